"""The one socket that a job's processes connect to.

This is the trust boundary. A connection can make the editor show anything, and is sent code to run. So the socket lies
in a folder that only this user may enter, and each connection opens with a token that only the job's environment has.
Where there are no Unix sockets, the token alone guards a loopback port.
"""

import asyncio
import contextlib
import hmac
import os
import secrets
import socket
import tempfile
from collections.abc import Awaitable, Callable

from rankwise.runtime.protocol.codec import ProtocolError, check_version
from rankwise.runtime.protocol.messages import Hello, from_line

Accept = Callable[[Hello, asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]

LONGEST_LINE = 1 << 26
_LONGEST_FOLDER = 70  # A socket's path must fit in about 100 bytes.


class AgentServer:
    def __init__(self, accept: Accept, notify: Callable[[str], None]) -> None:
        short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_FOLDER or os.name != "posix"
        self.folder = tempfile.mkdtemp(prefix="rankwise-", dir=None if short else "/tmp")
        self.token = secrets.token_hex(16)
        self._accept, self._notify = accept, notify
        self._server: asyncio.Server | None = None

    async def open(self, unix: bool = hasattr(socket, "AF_UNIX")) -> str | int:
        if unix:
            path = os.path.join(self.folder, "job")
            self._server = await asyncio.start_unix_server(self._serve, path, limit=LONGEST_LINE, backlog=1024)
            return path
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, limit=LONGEST_LINE, backlog=1024)
        return int(self._server.sockets[0].getsockname()[1])

    def close(self) -> None:
        if self._server:
            self._server.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # Before Python 3.12.1, asyncio logs an error for a connection's task that is cancelled at exit.
        with contextlib.closing(writer), contextlib.suppress(asyncio.CancelledError, ConnectionError):
            if hello := await self._authenticate(reader):
                try:
                    check_version(hello.version)
                    await self._accept(hello, reader, writer)
                except ProtocolError as error:
                    self._notify(f"A process of the job is not understood, and may not be watched: {error}")

    async def _authenticate(self, reader: asyncio.StreamReader) -> Hello | None:
        try:
            hello = from_line(await reader.readline(), Hello)[0]
        except ValueError:
            return None
        return hello if hmac.compare_digest(hello.token.encode(errors="replace"), self.token.encode()) else None
