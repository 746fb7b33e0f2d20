"""Finds the file that an import means, as Python would, by looking at paths."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from rankwise.checker.environment import Environment, environments
from rankwise.checker.files import Files, real
from rankwise.checker.roots import Roots
from rankwise.checker.sys_path import added_folders
from rankwise.libraries.index import MOSTLY_UNTABLED, PACKAGES

_LIBRARIES = PACKAGES - sys.stdlib_module_names | {"tensorboard"}
# Projects can use these few standard names for modules of their own. Hiding any other breaks torch's imports.
_STANDARD = sys.stdlib_module_names - {"code", "test", "trace", "parser"}


def is_named_like_library(path: Path) -> bool:
    """What imports of that name mean then depends on the file's text."""
    return (path.parent.name if path.stem == "__init__" else path.stem) in _LIBRARIES


class Modules:
    """A module is its file, or its folder if it is a package without `__init__.py`."""

    def __init__(self, files: Files, roots: Roots, python: Path | None) -> None:
        self._files = files
        self._roots = roots
        self._python = python
        self._environments: dict[Path, list[Environment]] = {}
        self._added: dict[Path, tuple[Path, ...]] = {}
        self._found: dict[tuple[str, int, Path, tuple[Path, ...]], Path | None] = {}

    def find(self, name: str, level: int, importer: Path, program: Path | None = None) -> Path | None:
        """`program` is the file that was started, whose folder decides what hides a library for all that it imports."""
        if program and not level and name.partition(".")[0] in _LIBRARIES:
            importer = program
        key = (name, level, importer.parent, () if level else self._added_by(importer))
        if key not in self._found:
            found = self._relative(name, level, importer.parent) if level else self._absolute(name, *key[2:])
            self._found[key] = found and real(found)
        found = self._found[key]
        # `import datasets` in a file called datasets.py can only mean another.
        return None if found == importer and not level and "." not in name and found.stem == name else found

    def find_installed(self, name: str, importer: Path) -> Path | None:
        parts = name.split(".")
        for environment in self._environments_of(importer.parent):
            if site := environment.installed(parts[0]):
                found = self._descend(site, parts)
                return found and real(found)
        return None

    def version(self, distribution: str, program: Path) -> tuple[int, ...] | None:
        releases = (environment.version(distribution) for environment in self._environments_of(program.parent))
        return next(filter(None, releases), None)

    def is_editable(self, path: Path, project: Path) -> bool:
        """Whether a file belongs to a package that is installed as editable for a project."""
        top = self._roots.package(path.parent) or path
        places = (environment.editable(top.stem) for environment in self._environments_of(project))
        return any(place and real(place) == top for place in places)

    def forget(self, importer: Path) -> None:
        self._added.pop(importer, None)

    def _relative(self, name: str, level: int, folder: Path) -> Path | None:
        for _ in range(level - 1):
            folder = folder.parent
        return self._descend(folder, name.split(".") if name else [])

    def _absolute(self, name: str, folder: Path, added: Sequence[Path]) -> Path | None:
        parts = name.split(".")
        top = parts[0]
        if top in _STANDARD:
            return None
        namespace = None
        for base in self._search_path(folder, added):
            found = self._descend(base, parts)
            if found is None:
                continue
            if top in _LIBRARIES and not self._hides_library(base, top, folder, added):
                continue
            if found.suffix == ".py":
                return found
            if namespace is None and self._holds_code(found):
                namespace = found
        return namespace or self._editable(parts, folder)

    def _search_path(self, folder: Path, added: Sequence[Path]) -> Iterator[Path]:
        yield from added
        root = self._roots.project(folder)
        package = self._roots.package(folder)
        if self._is_script_folder(folder):
            yield folder
        if package:
            yield package.parent
        yield from (root, root / "src")
        # A script may be run from any folder on its way, whatever __init__.py files lie there.
        for above in self._roots.upwards(folder):
            if above == root:
                break
            yield above

    def _editable(self, parts: list[str], folder: Path) -> Path | None:
        if parts[0] in sys.stdlib_module_names or parts[0] in _LIBRARIES:
            return None
        for environment in self._environments_of(folder):
            if environment.installed(parts[0]):
                return None
            if top := environment.editable(parts[0]):
                return self._descend(top.parent, [top.stem, *parts[1:]])
        return None

    def _descend(self, folder: Path, parts: Sequence[str]) -> Path | None:
        for index, part in enumerate(parts, 1):
            names = self._files.listing(folder)
            is_package = names.get(part) and "__init__.py" in self._files.listing(folder / part)
            if not is_package and index == len(parts) and names.get(f"{part}.py") is False:
                return folder / f"{part}.py"
            if not names.get(part):
                return None
            folder /= part
        return folder / "__init__.py" if "__init__.py" in self._files.listing(folder) else folder

    def _is_script_folder(self, folder: Path) -> bool:
        return "__init__.py" not in self._files.listing(folder)

    def _hides_library(self, base: Path, name: str, folder: Path, added: Sequence[Path]) -> bool:
        """Whether a program in `folder` gets something else than the library, from the module of its name in `base`."""
        own = self._descend(base, [name])
        # A folder of logs or examples yields to an installed package, and a package's modules are not on the path.
        if own is None or own.suffix != ".py" or not self._is_script_folder(base):
            return False
        text = self._files.text(own)
        if own.stem == name and re.search(rf"(?m)^\s*(?:import|from) {name}\b", text):
            return False  # It wraps the library, so its folder cannot be on the path.
        if own.stem != name and "__version__" in text and name not in MOSTLY_UNTABLED:
            return False  # The library's own source, or a copy of it, for which the table holds.
        is_first = base in (folder, (self._roots.package(folder) or folder / name).parent, *added)
        return is_first or not any(environment.installed(name) for environment in self._environments_of(folder))

    def _holds_code(self, folder: Path) -> bool:
        """Tells a package from a folder of data or logs with a library's name."""
        names = self._files.listing(folder)
        inner = [folder / name for name, is_folder in names.items() if is_folder and name.isidentifier()][:20]
        return any(name.endswith(".py") for place in (folder, *inner) for name in self._files.listing(place))

    def _added_by(self, importer: Path) -> tuple[Path, ...]:
        if importer not in self._added:
            self._added[importer] = tuple(
                real(base / added)
                for added in added_folders(importer, self._files.text(importer))
                for base in (importer.parent, self._roots.project(importer.parent))
                if "\0" not in added and os.path.isdir(base / added)
            )
        return self._added[importer]

    def _environments_of(self, folder: Path) -> list[Environment]:
        root = self._roots.project(folder)
        if root not in self._environments:
            self._environments[root] = list(environments(self._files, self._python, root))
        return self._environments[root]
