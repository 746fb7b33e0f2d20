"""Reads the nearest `rankwise.toml`, or `[tool.rankwise]` of `pyproject.toml`."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from rankwise.analysis.project import Strategy
from rankwise.checker.files import read_bytes, read_text
from rankwise.checker.names import ALL, SELECTORS, SYNTAX_ERROR, rules_named, unknown, unknown_rule
from rankwise.checker.patterns import Patterns
from rankwise.rules.finding import Severity
from rankwise.source.saved import SourceError

SETTINGS_FILES = ("rankwise.toml", "pyproject.toml")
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
    errors: list[str] = field(default_factory=list)
    """What was wrong in the file, and left out. The rest of it applies."""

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
    try:
        path = own if own.is_file() else shared
    except OSError:
        return None
    # Somebody else's broken pyproject.toml is not our error.
    if path is shared and "rankwise" not in read_text(shared):
        return None
    try:
        table = _parse_toml(read_bytes(path, 1_000_000).decode("utf-8-sig"))
    except (SourceError, ValueError, RecursionError) as error:
        return Settings(errors=[f"{path}: {error}"])
    if path is shared:
        tools = table.get("tool")
        if not isinstance(tools, dict) or "rankwise" not in tools:
            return None
        table = tools["rankwise"]
    return _Reader(path).read(table)


def _parse_toml(text: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        from tomllib import loads
    else:
        from tomli import loads
    table: dict[str, Any] = loads(text)
    return table


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._settings = Settings()

    def read(self, table: object) -> Settings:
        readers: dict[str, Callable[[str, object], None]] = {
            "select": self._select,
            "ignore": self._ignore,
            "exclude": self._exclude,
            "per-file-ignores": self._per_file_ignores,
            "severity": self._severity,
            "strategies": self._strategies,
        }
        for key, value in self._table("tool.rankwise", table).items():
            if key in readers:
                readers[key](key, value)
            elif key == "tool":
                self._settings.errors.append(f"{self._path}: write the settings with no [tool.rankwise] above them")
            else:
                self._settings.errors.append(f"{self._path}: {unknown('setting', key, readers)}")
        return self._settings

    def _select(self, key: str, value: object) -> None:
        rules = self._rules(key, value)
        # A typo must not switch every rule off.
        if rules or value == []:
            self._settings.select = rules

    def _ignore(self, key: str, value: object) -> None:
        self._settings.ignore = self._rules(key, value)

    def _exclude(self, key: str, value: object) -> None:
        self._settings.exclude = self._patterns(key, self._strings(key, value))

    def _per_file_ignores(self, key: str, value: object) -> None:
        for pattern, rules in self._table(key, value).items():
            entry = (self._patterns(key, [pattern]), self._rules(f'{key}."{pattern}"', rules))
            self._settings.per_file_ignores.append(entry)

    def _severity(self, key: str, value: object) -> None:
        # Wider names first, so that a rule's own entry wins over its family's.
        for name, level in sorted(self._table(key, value).items(), key=lambda item: -len(SELECTORS.get(item[0], ()))):
            if level in get_args(Severity):
                self._settings.severity.update(dict.fromkeys(self._rules(key, [name]), level))
            else:
                self._complain(f"{key}.{name}", unknown("severity", str(level), get_args(Severity)))

    def _strategies(self, key: str, value: object) -> None:
        for name in dict.fromkeys(self._strings(key, value)):
            if name in _STRATEGIES:
                self._settings.strategies += (_STRATEGIES[name](self._path.name),)
            else:
                self._complain(key, unknown("strategy", name, _STRATEGIES))

    def _rules(self, key: str, value: object) -> frozenset[str]:
        names = self._strings(key, value)
        for name in names:
            if name not in SELECTORS:
                self._complain(key, unknown_rule(name))
        return rules_named(names)

    def _patterns(self, key: str, lines: list[str]) -> Patterns:
        patterns = Patterns(self._path.parent, ["/" + line[2:] if line.startswith("./") else line for line in lines])
        for line in patterns.invalid:
            self._complain(key, f"`{line}` is not a valid pattern")
        return patterns

    def _strings(self, key: str, value: object) -> list[str]:
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            return value
        self._complain(key, f"expected a list of strings, found {value!r}")
        return []

    def _table(self, key: str, value: object) -> dict[str, Any]:
        if isinstance(value, dict):
            return value
        self._complain(key, f"expected a table, found {value!r}")
        return {}

    def _complain(self, key: str, problem: str) -> None:
        self._settings.errors.append(f"{self._path}: in `{key}`: {problem}")
