"""All that follows from which files exist: roots, settings, modules, importers and strategies."""

import os
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from rankwise.analysis.project import Strategy
from rankwise.checker.discovery import CONFIG_SUFFIXES, Discovery, Found
from rankwise.checker.files import Files
from rankwise.checker.importers import Importers
from rankwise.checker.modules import Modules
from rankwise.checker.roots import Roots
from rankwise.checker.settings import SETTINGS_FILES, SettingsFinder
from rankwise.checker.strategies import Configs, may_name_strategy

MAX_IMPORTERS = 100
MAX_PROJECT_ENTRIES = 100_000
_TEST_FILE = re.compile(r"(test_.*|.*_test|conftest)\.py")


class _Scope:
    """The files of one project."""

    def __init__(self, root: Path, found: Found, files: Files, modules: Modules) -> None:
        self._root = root
        self.found = found
        unsaved = (path for path in files.buffers if path.is_relative_to(root) and not os.path.exists(path))
        self.programs = {*found.programs, *unsaved}
        self.importers = Importers(files, modules, self.programs)

    @cached_property
    def configs(self) -> Configs:
        return Configs(self._root, self.found.configs, self.programs)

    def has_used(self, path: Path) -> bool:
        """Whether this is, or was, a folder with programs, or a strategy's file or folder."""
        return path in self.configs.with_programs or self.configs.has_used(path)


class Layout:
    def __init__(self, files: Files, folders: Sequence[Path], python: Path | None) -> None:
        self._files = files
        self._folders = folders
        self._roots = Roots(files, folders)
        self._scopes: dict[Path, _Scope] = {}
        self._ignored: set[Path] = set()
        self.settings = SettingsFinder()
        self.discovery = Discovery(self._roots, self.settings)
        self.modules = Modules(files, self._roots, python)

    def forget(self, path: Path) -> None:
        """The text of a program has changed."""
        self.modules.forget(path)
        for scope in self._scopes.values():
            scope.importers.forget(path)

    def knows(self, path: Path) -> bool:
        """Whether nothing here was worked out while this program did not exist."""
        return path.name in self._files.listing(path.parent) and all(
            path in scope.programs or path in self._ignored
            for root, scope in self._scopes.items()
            if root in path.parents
        )

    def is_out_of_sight(self, path: Path) -> bool:
        """Whether a path lies in a folder that discovery skips, and into which no import has led."""
        around = [scope for root, scope in self._scopes.items() if root in path.parents]
        skipped = bool(around) and all(not scope.found.skipped.isdisjoint(path.parents) for scope in around)
        return skipped and not self._files.has_listed(path.parent)

    def depends_on(self, path: Path) -> bool:
        """Whether it matters that this path, which is not a program, has changed."""
        if path.name in (*SETTINGS_FILES, ".gitignore"):
            return True
        if os.path.isdir(path):
            found = self.discovery.walk(path, max_entries=MAX_PROJECT_ENTRIES)
            return bool(found.programs) or any(map(may_name_strategy, found.configs))
        if path.name.endswith(CONFIG_SUFFIXES) and may_name_strategy(path):
            return True
        return any(scope.has_used(path) for scope in self._scopes.values())

    def strategies(self, program: Path) -> tuple[Strategy, ...]:
        return self.settings.at(program.parent).strategies or self._scope_of(program).configs.near(program)

    def walk(self, root: Path) -> Found:
        """Within the limits of a search that the user has not asked for."""
        return self.discovery.walk(root, deep=not self._roots.is_shared(root), max_entries=MAX_PROJECT_ENTRIES)

    def count_programs(self, path: Path) -> int:
        """How many files would be searched for a file's importers."""
        return sum(len(scope.programs) for scope in self._scopes_of(path))

    def is_test(self, path: Path) -> bool:
        folders = path.parent.relative_to(self._roots.project(path.parent)).parts
        return bool(_TEST_FILE.fullmatch(path.name)) or any(folder in ("test", "tests") for folder in folders)

    def entries(self, path: Path) -> list[Path]:
        """The programs whose runs speak for a file: itself, then what imports it, nearest first."""
        scopes = self._scopes_of(path)
        entries = [path]
        seen = {path}
        for imported in entries:
            for importer in (importer for scope in scopes for importer in scope.importers.of(imported)):
                if importer not in seen:
                    if len(entries) > MAX_IMPORTERS:
                        return entries
                    seen.add(importer)
                    entries.append(importer)
        return entries

    def with_importers(self, paths: Sequence[Path]) -> list[Path]:
        """All entries of all these files. Where they are a whole project, no import has to be read to know that."""
        entries = set(paths)
        covered: dict[_Scope, bool] = {}
        for path in paths:
            scopes = self._scopes_of(path)
            covered.update({scope: scope.programs <= entries for scope in scopes if scope not in covered})
            if not all(covered[scope] for scope in scopes):
                entries.update(self.entries(path))
        return sorted(entries)

    def _scopes_of(self, path: Path) -> list[_Scope]:
        """Its own project, and those in which the user works, if they can import it."""
        roots = (self._roots.project(folder) for folder in self._folders)
        others = (
            root
            for root in roots
            if root != self._roots.project(path.parent)
            and ((self._roots.is_shared(root) and root in path.parents) or self.modules.is_editable(path, root))
        )
        return [self._scope_of(path), *map(self._scope, others)]

    def _scope_of(self, path: Path) -> _Scope:
        scope = self._scope(self._roots.project(path.parent))
        if path in scope.programs:
            return scope
        # What git ignores, or what lies past the limit, is still checked when asked for: with its own package.
        self._ignored.add(path)
        return self._scope(self._roots.package(path.parent) or path.parent)

    def _scope(self, root: Path) -> _Scope:
        if root not in self._scopes:
            self._scopes[root] = _Scope(root, self.walk(root), self._files, self.modules)
        return self._scopes[root]
