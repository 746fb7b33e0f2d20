"""Reads the top-level settings of the file that `accelerate launch` would use."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from rankwise.checker import launch_configs


def config_path(words: Sequence[str], environment: Mapping[str, str], cwd: Path) -> Path:
    """`words` are the launcher's arguments."""
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, _, value = word.partition("=")
        if name in ("--config_file", "--config-file"):
            return cwd / (value or following)
    cache = os.path.join(environment.get("XDG_CACHE_HOME", "~/.cache"), "huggingface")
    return Path(os.path.expanduser(environment.get("HF_HOME", cache)), "accelerate", "default_config.yaml")


def read_config(path: Path) -> dict[str, str] | None:
    """The plain top-level settings, as text. None if there is no such file."""
    config = launch_configs.read_config(path) or {}
    settings = {name: value for name in config if (value := launch_configs.setting(config, name)) is not None}
    return settings if os.path.exists(path) else None
