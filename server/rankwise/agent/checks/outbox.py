"""Sends readings to the watcher from the program's own thread, which never waits for it."""

import contextlib
import json
import os
import socket
import sys
import zlib
from typing import Any

from ...runtime.protocol import codec
from ...runtime.protocol.samples import Reading
from ...runtime.protocol.settings import MARKS_OF_A_JOB, Settings
from .. import groups, link

_MOST_UNSENT = 1 << 24
_LAST_PATIENCE = 1.0


class Outbox:
    def __init__(self, settings: Settings) -> None:
        self.rank, self.world_size, self._job = 0, 1, ""
        self._settings = settings
        self._connection: socket.socket | None = None
        self._unsent = bytearray()
        self._is_closed = False

    def identify(self) -> None:
        """What was known of a process group holds after it is destroyed."""
        if groups.exist():
            c10d = sys.modules[groups.C10D]
            self.rank, self.world_size = c10d.get_rank(), c10d.get_world_size()
        elif self._job:
            return
        elif all(os.environ.get(name, "").isdecimal() for name in ("RANK", "WORLD_SIZE")):
            self.rank, self.world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        marks = [*map(os.environ.get, MARKS_OF_A_JOB), self.world_size] if self.world_size > 1 else os.getpid()
        self._job = f"{zlib.crc32(repr(marks).encode()):08x}"

    def send(self, **content: Any) -> None:
        """Takes a field of `Reading`."""
        if self._is_closed:
            return
        reading = Reading(self._job, self.rank, self.world_size, **content)
        self._unsent += json.dumps(codec.encode(reading)).encode() + b"\n"
        self.flush()

    def flush(self, last: bool = False) -> None:
        if not self._unsent:
            return
        try:
            self._connection = self._connection or link.connect(self._settings, "checks")
            self._connection.settimeout(_LAST_PATIENCE if last else 0)
            while self._unsent:
                del self._unsent[: self._connection.send(self._unsent, link.NO_SIGNAL)]
        except BlockingIOError:
            if len(self._unsent) > _MOST_UNSENT:
                self.close()
        except OSError:  # The watcher has gone.
            self.close()

    def close(self) -> None:
        self._is_closed, self._unsent = True, bytearray()
        if self._connection:
            with contextlib.suppress(OSError):
                self._connection.close()
