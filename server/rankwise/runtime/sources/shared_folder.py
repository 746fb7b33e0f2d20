"""The files of a shared folder, whose format is in `protocol.sharing`. Any call here may block, as on NFS."""

import contextlib
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from rankwise.runtime.protocol.codec import ProtocolError
from rankwise.runtime.protocol.sharing import Bulletin, Dispatch, Ruling, from_file, to_file

NODES, CALLS, NOTES = "nodes", "calls", "notes"
NEWS = ".news"
T = TypeVar("T", Bulletin, Ruling, Dispatch)

_BULLETIN = re.compile(r"([0-9a-f]+)-([0-9a-f]+)-(\d+)-(\d+)\.json")
_LARGEST_FILE = 1 << 28


@dataclass(frozen=True, order=True)
class BulletinName:
    job: str
    watcher: str
    attempt: int
    serial: int

    def __str__(self) -> str:
        return f"{self.job}-{self.member}-{self.serial}.json"

    @property
    def member(self) -> str:
        return f"{self.watcher}-{self.attempt}"


def latest_bulletins(names: Iterable[str]) -> list[BulletinName]:
    """One for each member, a watcher's attempts in their order."""
    matches = filter(None, map(_BULLETIN.fullmatch, names))
    parsed = sorted(BulletinName(each[1], each[2], int(each[3]), int(each[4])) for each in matches)
    return list({(name.job, name.member): name for name in parsed}.values())


class SharedFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._owner: int | None = None
        """Whom the file system takes us for. Once that is known, other users' files are refused."""

    def names(self, part: str) -> list[str]:
        """Opening a folder makes NFS ask the server about it, which looking up a name in it does not."""
        try:
            return os.listdir(self.root / part)
        except FileNotFoundError:
            return []

    def read(self, part: str, name: str, kind: type[T]) -> T:
        """Raises `OSError` or `ProtocolError`."""
        path = self.root / part / name
        status = path.stat()
        if self._owner not in (None, status.st_uid):
            raise ProtocolError("it belongs to another user")
        if status.st_size > _LARGEST_FILE or not path.is_file():
            raise ProtocolError(f"it is not a file of at most {_LARGEST_FILE >> 20} MiB")
        return from_file(path.read_bytes(), kind)

    def post(self, part: str, name: str, compose: Callable[[float], Bulletin | Ruling | Dispatch]) -> None:
        """`compose` is given the time by the file system's clock. The name appears only when the file is whole."""
        (self.root / part).mkdir(parents=True, exist_ok=True)
        draft = self.root / part / f".{name}"
        try:
            with draft.open("xb") as file:
                status = os.fstat(file.fileno())
                self._owner = status.st_uid
                file.write(to_file(compose(status.st_mtime)))
            draft.replace(draft.with_name(name))
        except OSError:
            self.remove(part, draft.name)
            raise

    def create(self, part: str, name: str) -> bool:
        """An empty file. Of several that try at once, one succeeds."""
        (self.root / part).mkdir(parents=True, exist_ok=True)
        try:
            (self.root / part / name).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def remove(self, part: str, *names: str) -> None:
        for name in names:
            with contextlib.suppress(OSError):
                (self.root / part / name).unlink()
