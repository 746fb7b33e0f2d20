"""Finds the scripts, notebooks and configuration files under a folder."""

import os
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

from rankwise.checker.files import read_text, real
from rankwise.checker.patterns import Patterns
from rankwise.checker.roots import Roots
from rankwise.checker.settings import SettingsFinder

PROGRAM_SUFFIXES = (".py", ".ipynb")
CONFIG_SUFFIXES = (".yaml", ".yml", ".json")
_NEVER_ENTERED = {"__pycache__", "__pypackages__", "node_modules", "site-packages", "dist-packages"}
_ENVIRONMENT_SIGNS = ("pyvenv.cfg", "conda-meta")


@dataclass
class Found:
    programs: dict[Path, Path] = field(default_factory=dict)
    """For each file's real path, the path at which it was met."""
    configs: list[Path] = field(default_factory=list)
    skipped: set[Path] = field(default_factory=set)
    """The folders that were not entered."""
    errors: list[str] = field(default_factory=list)
    is_cut_short: bool = False
    """Whether there are folders that `deep` or `max_entries` kept it from."""


class Discovery:
    def __init__(self, roots: Roots, settings: SettingsFinder) -> None:
        self._roots = roots
        self._settings = settings
        self._gitignores: dict[Path, Patterns | None] = {}

    def walk(self, top: Path, *, deep: bool = True, max_entries: float = float("inf")) -> Found:
        """Goes level by level, so that a limit cuts off only the deepest. Links to folders are not followed."""
        found = Found()
        queue = deque([(top, self._inherited(top))])
        seen = 0
        while queue and seen < max_entries:
            folder, ignores = queue.popleft()
            try:
                with os.scandir(folder) as listing:
                    entries = {entry.name: entry for entry in listing}
            except OSError as error:
                found.errors.append(f"{folder}: it cannot be read: {error.strerror}")
                continue
            seen += len(entries)
            if folder != top and any(sign in entries for sign in _ENVIRONMENT_SIGNS):
                found.skipped.add(folder)
                continue
            if ".gitignore" in entries and (own := self._gitignore(folder)):
                ignores = (own, *ignores)
            for name, entry in sorted(entries.items()):
                is_folder = entry.is_dir(follow_symlinks=False)
                if not is_folder and not name.endswith(PROGRAM_SUFFIXES + CONFIG_SUFFIXES):
                    continue
                path = folder / name
                if self._is_left_out(path, is_folder, ignores):
                    found.skipped.update([path] if is_folder else [])
                elif is_folder and not deep:
                    found.skipped.add(path)
                    found.is_cut_short = True
                elif is_folder:
                    queue.append((path, ignores))
                elif name.endswith(CONFIG_SUFFIXES):
                    found.configs.append(path)
                elif not entry.is_symlink():
                    found.programs[path] = path
                elif not os.path.isdir(path):
                    found.programs.setdefault(real(path), path)
        found.is_cut_short |= bool(queue)
        return found

    def _is_left_out(self, path: Path, is_folder: bool, ignores: tuple[Patterns, ...]) -> bool:
        if path.name.startswith(".") or path.name in _NEVER_ENTERED:
            return True
        verdicts = (patterns.verdict(path, is_folder) for patterns in ignores)
        ignored = next((verdict for verdict in verdicts if verdict is not None), False)
        return ignored or self._settings.at(path.parent).excludes(path, is_folder)

    def _inherited(self, top: Path) -> tuple[Patterns, ...]:
        """The .gitignore files above a folder, nearest first. One that ignores the folder itself was overruled."""
        ignores = []
        for folder in self._roots.upwards(top):
            if folder != top and (patterns := self._gitignore(folder)) and not patterns.verdict(top, True):
                ignores.append(patterns)
            if os.path.exists(folder / ".git"):
                break
        return tuple(ignores)

    def _gitignore(self, folder: Path) -> Patterns | None:
        if folder not in self._gitignores:
            text = read_text(folder / ".gitignore")
            self._gitignores[folder] = Patterns(folder, text.split("\n")) if text else None
        return self._gitignores[folder]
