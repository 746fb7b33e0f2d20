"""Keeps the records of runs on disk, one JSON file for each folder of programs.

A file opens with a checksum of its content, its folder and Rankwise's own code. Whatever does not match, cannot be read
or cannot be written counts as absent: the cache saves time and nothing else. Whether a record still holds for the
project is decided in `store.py`.
"""

import hashlib
import json
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from rankwise.checker.files import read_bytes
from rankwise.source.saved import SourceError

MAX_CACHE_BYTES = 200_000_000
_BLOCK_BYTES = 4096
_SUFFIX = ".runs"


def user_cache() -> Path:
    named = os.environ.get("XDG_CACHE_HOME", "")
    return Path(named if os.path.isabs(named) else os.path.expanduser("~/.cache"), "rankwise")


@cache
def _code_digest() -> bytes:
    """Of this package, and of the Python whose parser it uses."""
    digest = hashlib.sha256(sys.version.encode())
    for folder, inner, names in os.walk(Path(__file__).parents[1]):
        inner[:] = sorted(name for name in inner if name != "__pycache__")
        for name in sorted(name for name in names if name.endswith(".py")):
            with open(os.path.join(folder, name), "rb") as file:
                digest.update(name.encode() + file.read())
    return digest.digest()


class Cache:
    def __init__(self, location: Path) -> None:
        self._location = location
        self._read: dict[Path, dict[str, Any]] = {}
        self._new: dict[Path, dict[str, Any]] = {}

    def take(self, program: Path) -> Any:
        """A program's record, or None. It is given once: the caller keeps it."""
        if program.parent not in self._read:
            self._read[program.parent] = self._load(program.parent)
        return self._read[program.parent].pop(program.name, None)

    def put(self, program: Path, record: Any) -> None:
        self._new.setdefault(program.parent, {})[program.name] = record

    def save(self) -> None:
        new, self._new = self._new, {}
        if not new:
            return
        with suppress(OSError):
            self._location.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self._is_ours():
                try:
                    for folder, records in new.items():
                        self._write(folder, records)
                finally:
                    self._prune()

    def _is_ours(self) -> bool:
        """Another user could plant findings, or hide them."""
        return not hasattr(os, "getuid") or self._location.stat().st_uid == os.getuid()

    def _file(self, folder: Path) -> Path:
        return self._location / (_checksum(folder, b"")[:32].decode() + _SUFFIX)

    def _load(self, folder: Path) -> dict[str, Any]:
        with suppress(OSError, SourceError):
            if self._is_ours():
                checksum, _, content = read_bytes(self._file(folder), MAX_CACHE_BYTES).partition(b"\n")
                if checksum == _checksum(folder, content):
                    with suppress(OSError):
                        os.utime(self._file(folder))  # Marks it as used.
                    return dict(json.loads(content))
        return {}

    def _write(self, folder: Path, new: dict[str, Any]) -> None:
        """Of two processes that write at once one wins, and what the other found is found again."""
        import tempfile

        kept = {name: record for name, record in self._load(folder).items() if os.path.exists(folder / name)}
        content = json.dumps(kept | new, separators=(",", ":")).encode()
        descriptor, temporary = tempfile.mkstemp(dir=self._location, suffix=_SUFFIX)
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(folder, content) + b"\n" + content)
            os.replace(temporary, self._file(folder))
        finally:
            Path(temporary).unlink(missing_ok=True)

    def _prune(self) -> None:
        """Deletes the files that were used longest ago."""
        with os.scandir(self._location) as entries:
            files = [(entry.stat(), entry.path) for entry in entries if entry.name.endswith(_SUFFIX)]
        total = 0
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
            total += max(status.st_size, _BLOCK_BYTES)
            if total > MAX_CACHE_BYTES:
                os.unlink(path)


def _checksum(folder: Path, content: bytes) -> bytes:
    return hashlib.sha256(_code_digest() + os.fsencode(folder) + b"\0" + content).hexdigest().encode()
