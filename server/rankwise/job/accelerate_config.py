"""Reads the top-level settings of the file that `accelerate launch` would use."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

_SETTING = re.compile(r"^(\w+):[ \t]*['\"]?([^'\"#\n]*)", re.MULTILINE)


def config_path(words: Sequence[str], environment: Mapping[str, str], cwd: Path) -> Path:
    """`words` are the launcher's arguments."""
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, _, value = word.partition("=")
        if name in ("--config_file", "--config-file"):
            return cwd / (value or following)
    cache = os.path.join(environment.get("XDG_CACHE_HOME", "~/.cache"), "huggingface")
    return Path(os.path.expanduser(environment.get("HF_HOME", cache)), "accelerate", "default_config.yaml")


def read_config(path: Path) -> dict[str, str] | None:
    """None if there is no such file. accelerate writes these flat, so a YAML parser is not worth its weight."""
    try:
        text = path.read_text(errors="replace")
        if path.suffix == ".json":
            return {name: str(value) for name, value in dict(json.loads(text)).items()}
    except (OSError, ValueError, TypeError):
        return None
    return {name: value.strip() for name, value in _SETTING.findall(text)}
