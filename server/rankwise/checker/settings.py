"""Reads the nearest `rankwise.toml`, or `[tool.rankwise]` of `pyproject.toml`."""

import os
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from rankwise.analysis.project import Strategy
from rankwise.checker.files import read_bytes, read_text
from rankwise.checker.names import ALL, SELECTORS, SYNTAX_ERROR, Mistake, nearest, rules_named, unknown
from rankwise.checker.patterns import Patterns
from rankwise.checker.toml_places import span_of_error, span_of_words
from rankwise.rules.finding import Severity
from rankwise.source.saved import SourceError

SETTINGS_FILES = ("rankwise.toml", "pyproject.toml")
_Key = tuple[str, ...]
_STRATEGIES = {
    "ddp": lambda origin: Strategy("ddp", origin, declared=True),
    "fsdp": lambda origin: Strategy("fsdp", origin, sharded=True, declared=True),
    # The setting names no stage, so the one that can hang is assumed.
    "deepspeed": lambda origin: Strategy("deepspeed", origin, sharded=True, declared=True),
}


@dataclass(frozen=True)
class Overrides:
    """From the command line or the editor. `select` replaces the file's `select` and `ignore`; `ignore` adds."""

    select: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = ()


@dataclass
class Settings:
    select: frozenset[str] = SELECTORS[ALL]
    ignore: frozenset[str] = frozenset()
    exclude: Patterns | None = None
    per_file_ignores: list[tuple[Patterns, frozenset[str]]] = field(default_factory=list)
    severity: dict[str, Severity] = field(default_factory=dict)
    strategies: tuple[Strategy, ...] = ()
    file: Path | None = None
    mistakes: list[Mistake] = field(default_factory=list)
    """What was wrong in the file, and left out. The rest of it applies."""

    @property
    def errors(self) -> list[str]:
        return [f"{self.file}: {mistake.message}" for mistake in self.mistakes]

    def excludes(self, path: Path, is_folder: bool = False) -> bool:
        return bool(self.exclude and self.exclude.verdict(path, is_folder))

    def rules_for(self, path: Path, overrides: Overrides) -> frozenset[str]:
        if overrides.select is None:
            rules = (self.select | {SYNTAX_ERROR}) - self.ignore
        else:
            rules = rules_named(overrides.select) | ({SYNTAX_ERROR} - self.ignore)
        for patterns, ignored in self.per_file_ignores:
            if patterns.verdict(path):
                rules -= ignored
        return rules - rules_named(overrides.ignore)


class SettingsFinder:
    def __init__(self) -> None:
        self._by_folder: dict[Path, Settings] = {}

    def at(self, folder: Path) -> Settings:
        if folder not in self._by_folder:
            own = _read(folder)
            self._by_folder[folder] = own or (Settings() if folder.parent == folder else self.at(folder.parent))
        return self._by_folder[folder]


def _read(folder: Path) -> Settings | None:
    own, shared = (folder / name for name in SETTINGS_FILES)
    return read_settings(own if os.path.isfile(own) else shared)


def read_settings(path: Path, text: str | None = None) -> Settings | None:
    """None for a pyproject.toml that has no settings of ours. `text` stands in for what is saved."""
    is_shared = path.name != SETTINGS_FILES[0]
    # Somebody else's broken pyproject.toml is not our error.
    if is_shared and "rankwise" not in (read_text(path) if text is None else text):
        return None
    try:
        text = read_bytes(path, 1_000_000).decode("utf-8-sig") if text is None else text
        table = _parse_toml(text)
    except (SourceError, ValueError, RecursionError) as error:
        return Settings(file=path, mistakes=[Mistake(str(error), span_of_error(str(error), text or ""))])
    if is_shared:
        tools = table.get("tool")
        if not isinstance(tools, dict) or "rankwise" not in tools:
            return None
        table = tools["rankwise"]
    return _Reader(path, text).read(table)


def _parse_toml(text: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        from tomllib import loads
    else:
        from tomli import loads
    table: dict[str, Any] = loads(text)
    return table


class _Reader:
    def __init__(self, path: Path, text: str) -> None:
        self._path = path
        self._text = text
        self._settings = Settings(file=path)

    def read(self, table: object) -> Settings:
        readers: dict[str, Callable[[_Key, object], None]] = {
            "select": self._select,
            "ignore": self._ignore,
            "exclude": self._exclude,
            "per-file-ignores": self._per_file_ignores,
            "severity": self._severity,
            "strategies": self._strategies,
        }
        for name, value in self._table(("tool.rankwise",), table).items():
            if name in readers:
                readers[name]((name,), value)
            elif name == "tool":
                self._complain((), "write the settings with no [tool.rankwise] above them", name)
            else:
                self._unknown((), "setting", name, readers)
        return self._settings

    def _select(self, key: _Key, value: object) -> None:
        rules = self._rules(key, value)
        # A typo must not switch every rule off.
        if rules or value == []:
            self._settings.select = rules

    def _ignore(self, key: _Key, value: object) -> None:
        self._settings.ignore = self._rules(key, value)

    def _exclude(self, key: _Key, value: object) -> None:
        self._settings.exclude = self._patterns(key, self._strings(key, value))

    def _per_file_ignores(self, key: _Key, value: object) -> None:
        for pattern, rules in self._table(key, value).items():
            entry = (self._patterns(key, [pattern]), self._rules((*key, f'"{pattern}"'), rules))
            self._settings.per_file_ignores.append(entry)

    def _severity(self, key: _Key, value: object) -> None:
        # Wider names first, so that a rule's own entry wins over its family's.
        for name, level in sorted(self._table(key, value).items(), key=lambda item: -len(SELECTORS.get(item[0], ()))):
            if level in get_args(Severity):
                self._settings.severity.update(dict.fromkeys(self._rules(key, [name]), level))
            else:
                self._unknown((*key, name), "severity", str(level), get_args(Severity))

    def _strategies(self, key: _Key, value: object) -> None:
        for name in dict.fromkeys(self._strings(key, value)):
            if name in _STRATEGIES:
                self._settings.strategies += (_STRATEGIES[name](self._path.name),)
            else:
                self._unknown(key, "strategy", name, _STRATEGIES)

    def _rules(self, key: _Key, value: object) -> frozenset[str]:
        names = self._strings(key, value)
        for name in names:
            if name not in SELECTORS:
                self._unknown(key, "rule", name, SELECTORS)
        return rules_named(names)

    def _patterns(self, key: _Key, lines: list[str]) -> Patterns:
        patterns = Patterns(self._path.parent, ["/" + line[2:] if line.startswith("./") else line for line in lines])
        for line in patterns.invalid:
            self._complain(key, f"`{line}` is not a valid pattern", line)
        return patterns

    def _strings(self, key: _Key, value: object) -> list[str]:
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            return value
        self._complain(key, f"expected a list of strings, found {value!r}")
        return []

    def _table(self, key: _Key, value: object) -> dict[str, Any]:
        if isinstance(value, dict):
            return value
        self._complain(key, f"expected a table, found {value!r}")
        return {}

    def _unknown(self, key: _Key, kind: str, name: str, known: Collection[str]) -> None:
        self._complain(key, unknown(kind, name, known), name, nearest(name, known))

    def _complain(self, key: _Key, problem: str, word: str = "", meant: str | None = None) -> None:
        words = [each for part in (*key, word) if (each := part.strip('"'))]
        span, is_exact = span_of_words(self._text, words, is_shared=self._path.name != SETTINGS_FILES[0])
        message = f"in `{'.'.join(key)}`: {problem}" if key else problem
        self._settings.mistakes.append(Mistake(message, span, meant if is_exact else None))
