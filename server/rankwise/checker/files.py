"""The checker's view of the disk, with unsaved buffers laid over it."""

import os
import stat
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

from rankwise.source.saved import Saved, SourceError, require_size, size_limit
from rankwise.source.source import Source

# A tree takes about 30 times the memory of its text.
_KEPT_CHARACTERS = 7_000_000


def real(path: Path) -> Path:
    """The one name by which a file is known. Unlike `Path.resolve`, it does not raise on a loop of links."""
    return Path(os.path.realpath(path))


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        status = path.stat()
        # Opening a named pipe would wait for ever.
        if not stat.S_ISREG(status.st_mode):
            raise SourceError("it is not a regular file")
        require_size(status.st_size, limit)
        return path.read_bytes()
    except OSError as error:
        raise SourceError(f"it cannot be read: {error.strerror}") from None


def read_saved(path: Path) -> Saved:
    return Saved(path, read_bytes(path, size_limit(path)))


def read_text(path: Path, limit: int = 1_000_000) -> str:
    """The text of a file that is only a clue, or nothing if it cannot be read."""
    try:
        return read_bytes(path, limit).decode("utf-8-sig", "replace").replace("\r\n", "\n").replace("\r", "\n")
    except SourceError:
        return ""


class Files:
    def __init__(self, processes: int = 1) -> None:
        """`processes` share one budget of memory."""
        self._budget = _KEPT_CHARACTERS // processes
        self.buffers: dict[Path, Source] = {}
        self._saved: dict[Path, Source] = {}
        self._digests: dict[Path, str] = {}
        self._unparsed: WeakValueDictionary[Path, Source] = WeakValueDictionary()
        self._characters = 0
        self._listings: dict[Path, dict[str, bool]] = {}

    def source(self, path: Path) -> Source:
        """Raises `SourceError`."""
        if path in self.buffers:
            require_size(len(self.buffers[path].text))
            return self.buffers[path]
        source = self._saved.pop(path, None)
        if source is None:
            source = read_saved(path).source
            self._characters += len(source.text)
        self._saved[path] = source
        return source

    def unparsed(self, path: Path) -> Source:
        """The same program, to be kept for long: nobody will parse it. Raises `SourceError`."""
        return self._unparsed.get(path) or self._unparsed.setdefault(path, self.source(path).unparsed())

    def digest(self, path: Path) -> str:
        """Empty if the file cannot be read."""
        if path not in self._digests:
            self._digests[path] = ""
            with suppress(SourceError):
                self._digests[path] = self.source(path).digest
        return self._digests[path]

    def text(self, path: Path) -> str:
        """A program's text, to search in, without keeping it. Empty if it cannot be read."""
        source = self.buffers.get(path) or self._saved.get(path)
        if source is None and path.suffix == ".ipynb":
            with suppress(SourceError):
                source = read_saved(path).source
            return source.text if source else ""
        return source.text if source else read_text(path, size_limit(path))

    def listing(self, folder: Path) -> dict[str, bool]:
        """For each name in a folder, whether it is a folder."""
        if folder not in self._listings:
            names = {path.name: False for path in self.buffers if path.parent == folder}
            with suppress(OSError, ValueError), os.scandir(folder) as entries:
                for entry in entries:
                    names[entry.name] = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
            self._listings[folder] = names
        return self._listings[folder]

    def has_listed(self, folder: Path) -> bool:
        return folder in self._listings

    def forget(self, path: Path) -> None:
        self._digests.pop(path, None)
        self._unparsed.pop(path, None)
        if path in self._saved:
            self._characters -= len(self._saved.pop(path).text)

    def forget_all(self) -> None:
        self._saved.clear()
        self._digests.clear()
        self._unparsed.clear()
        self._listings.clear()
        self._characters = 0

    def trim(self, keep: Collection[Path]) -> bool:
        """Past a budget, lets the files that were used longest ago go, and says so."""
        if self._characters <= self._budget:
            return False
        before = self._characters
        for path in [path for path in self._saved if path not in keep]:
            if self._characters <= self._budget // 2:
                break
            self._characters -= len(self._saved.pop(path).text)
        return before - self._characters > self._budget // 4
