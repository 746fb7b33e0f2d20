"""Decides which folder is a file's project, and so how far to look for the files that import it."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from rankwise.checker.files import Files, real

_MARKERS = (".git", ".hg", "rankwise.toml", "pyproject.toml", "setup.py", "setup.cfg")
_INSTALL_FOLDERS = ("site-packages", "dist-packages")
_SHARED_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm", "/home", "/Users", "/mnt", "/media", "/opt", "/usr", "/scratch")


class Roots:
    def __init__(self, files: Files, folders: Sequence[Path]) -> None:
        self._files = files
        self._folders = folders
        self._roots: dict[Path, Path] = {}

    def is_shared(self, folder: Path) -> bool:
        """Whether a folder holds many unrelated things, as a home folder does. Such a folder is never searched."""
        return folder in self._shared or folder.name in _INSTALL_FOLDERS or folder.parent == folder

    def upwards(self, folder: Path) -> Iterator[Path]:
        """The folder, and those above it up to the first shared one."""
        yield folder
        while not self.is_shared(folder) and not self.is_shared(folder.parent):
            folder = folder.parent
            yield folder

    def package(self, folder: Path) -> Path | None:
        """The outermost regular package around a folder."""
        outermost = None
        for above in self.upwards(folder):
            if "__init__.py" in self._files.listing(above):
                outermost = above
            elif outermost or not above.name.isidentifier():
                break
        return outermost

    def project(self, folder: Path) -> Path:
        if folder not in self._roots:
            self._roots[folder] = self._marked(folder) or self._unmarked(folder)
        return self._roots[folder]

    def _marked(self, folder: Path) -> Path | None:
        for above in self.upwards(folder):
            names = self._files.listing(above)
            # In a package, setup.py is an ordinary module.
            if any(name in names and not (name == "setup.py" and "__init__.py" in names) for name in _MARKERS):
                return above
        return None

    def _unmarked(self, folder: Path) -> Path:
        """The workspace folder, or as far up as each folder holds Python files, whichever is wider."""
        chain = list(self.upwards(folder))
        reach = max((index for index, above in enumerate(chain) if above in self._folders), default=0)
        reach = max(reach, chain.index(self.package(folder) or folder))
        while reach + 1 < len(chain) and (
            chain[reach + 1].name == "src"
            or any(name.endswith((".py", ".ipynb")) for name in self._files.listing(chain[reach + 1]))
        ):
            reach += 1
        return chain[reach]

    @cached_property
    def _shared(self) -> set[Path]:
        home = real(Path(os.path.expanduser("~")))
        temporary = (os.environ.get(name) for name in ("TMPDIR", "TEMP", "TMP"))
        personal = (home / name for name in ("Desktop", "Documents", "Downloads"))
        return {home, *home.parents, *personal, *(real(Path(name)) for name in (*_SHARED_FOLDERS, *temporary) if name)}
