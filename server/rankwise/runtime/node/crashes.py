"""Receives what `faulthandler` writes when a fatal signal ends a rank.

gloo aborts a rank that is sent a larger tensor than it expects, and the shapes would die with it. So the rank writes to
a socket with a tiny buffer: until we read, the thread that crashed stays in its signal handler, and the agent's thread
can still answer one look. If we have died, the writes fail at once.
"""

import asyncio
import re
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path

from rankwise.runtime.node.procfs import stack_of
from rankwise.runtime.protocol.frames import Stack

_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)


class CrashLog:
    def __init__(self) -> None:
        self._written = b""
        self._connection: socket.socket | None = None

    async def receive(self, connection: socket.socket, on_crash: Callable[[], Awaitable[None]]) -> None:
        """Returns when the rank and its forked children have gone. `on_crash` holds up the crash: be brief."""
        loop = asyncio.get_running_loop()
        with connection:
            self._connection = connection
            while True:
                readable = asyncio.Event()
                loop.add_reader(connection, readable.set)
                try:
                    await readable.wait()
                finally:
                    loop.remove_reader(connection)
                if not self._written and connection.recv(1, socket.MSG_PEEK):
                    await on_crash()
                if not self._read():
                    return

    def _read(self) -> bool:
        """Takes what has come. Returns whether more may."""
        try:
            while self._connection and (data := self._connection.recv(1 << 16)):
                self._written += data
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    @property
    def began_as_abort(self) -> bool:
        return self._written.startswith(b"Fatal Python error: Aborted")

    def main_stack(self, file: Path, stdlib: str) -> Stack:
        """Without Unix sockets, the rank has written to `file`."""
        self._read()
        written = file.read_bytes() if file.exists() else self._written
        # Threads come newest first.
        blocks = written.decode(errors="replace").split("\n\n")
        threads = [frames for block in blocks if (frames := _FRAME.findall(block))]
        return stack_of(threads[-1] if threads else [], stdlib)
