"""Reads the configuration files of accelerate and DeepSpeed, which are YAML or JSON."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rankwise.checker.files import read_text

MAX_CONFIG_BYTES = 64_000
Config = Mapping[Any, Any]


def read_config(path: Path, mentioning: tuple[str, ...] = ("",)) -> Config | None:
    """None unless the file is a readable mapping. One whose text has none of the words `mentioning` is not parsed."""
    text = "" if "\0" in str(path) else read_text(path, MAX_CONFIG_BYTES)
    if not text or not any(word in text for word in mentioning):
        return None
    import yaml

    try:
        # JSON is YAML, but for its tabs. Read so, it may have trailing commas and comments, which DeepSpeed allows.
        config = yaml.safe_load(text.expandtabs() if path.suffix == ".json" else text)
    # Besides its own errors, the loader passes on those of the constructors of dates, numbers and tagged values.
    except Exception:
        return None
    return config if isinstance(config, dict) else None


def sections(config: Config) -> Iterator[Config]:
    """The mapping and those inside it, outermost first: a framework's file may hold accelerate's as one section."""
    queue = [config]
    seen = {id(config)}
    for section in queue:
        yield section
        for value in section.values():
            # YAML's aliases can make a mapping hold itself.
            if isinstance(value, dict) and id(value) not in seen:
                seen.add(id(value))
                queue.append(value)


def setting(config: Config, name: str) -> str | None:
    """A plain value as text, whether it was quoted or not. YAML reads a bare `NO` as false."""
    value = config.get(name)
    return "NO" if value is False else str(value) if isinstance(value, str | int) else None
