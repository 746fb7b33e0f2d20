"""Lets another program of the same user look into a watched job: `rankwise inspect`, or an editor that attaches.

A visitor connects as an agent does, with the token from the environment of one of the job's processes.
"""

import asyncio
import contextlib
import os
import socket
from collections.abc import Awaitable, Callable
from typing import Any

from rankwise.runtime.node.job import Job
from rankwise.runtime.node.link import Link, RankError
from rankwise.runtime.node.rank import Rank
from rankwise.runtime.node.server import LONGEST_LINE
from rankwise.runtime.protocol import codec
from rankwise.runtime.protocol.messages import (
    Answer,
    ForgetValues,
    Hello,
    ProcessId,
    Relay,
    Request,
    Survey,
    Surveyed,
    from_line,
    to_line,
)
from rankwise.runtime.protocol.settings import Settings


class Reception:
    """The watcher's end, for one visitor."""

    def __init__(self, job: Job, survey: Callable[[bool], Awaitable[Surveyed]]) -> None:
        self._job, self._survey = job, survey
        self._read: set[Rank] = set()
        """Those that hold on to values for this visitor."""

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Returns when the visitor has gone. A request that takes long holds up no other."""

        async def reply(request: Request, number: int) -> None:
            try:
                answer = Answer(await self._answer(request))
            except Exception as error:  # Nothing that a visitor asks may disturb the watcher.
                answer = Answer(error=str(error) if isinstance(error, RankError) else repr(error))
            writer.write(to_line(answer, number))

        replies: set[asyncio.Task[None]] = set()
        try:
            with contextlib.suppress(codec.ProtocolError):
                while (line := await reader.readline()).endswith(b"\n"):
                    replies.add(task := asyncio.create_task(reply(*from_line(line, Request))))
                    task.add_done_callback(replies.discard)
        finally:
            for task in replies:
                task.cancel()
            self._forget_values()

    async def _answer(self, request: Request) -> Any:
        if isinstance(request, Survey):
            return await self._survey(request.closely)
        if isinstance(request, ForgetValues):
            return self._forget_values()
        if not isinstance(request, Relay):
            raise RankError(f"a visitor may not ask for {type(request).__name__}")
        if not (rank := next((each for each in self._job.ranks if each.process.pid == request.pid), None)):
            raise RankError("the rank has exited")
        self._read.add(rank)
        return await rank.ask(request)

    def _forget_values(self) -> None:
        for rank in self._read:
            rank.link.tell(Relay.of(rank.process.pid, ForgetValues()))
        self._read.clear()


class Visit:
    """The visitor's end."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writer, self._link = writer, Link(writer)
        self.over = asyncio.create_task(self._link.listen(reader))

    @classmethod
    async def begin(cls, settings: Settings) -> "Visit":
        """Raises `OSError`."""
        if isinstance(settings.address, str):
            reader, writer = await asyncio.open_unix_connection(settings.address, limit=LONGEST_LINE)
        else:
            reader, writer = await asyncio.open_connection("127.0.0.1", settings.address, limit=LONGEST_LINE)
        writer.write(
            to_line(Hello(codec.VERSION, settings.token, "visit", ProcessId(socket.gethostname(), os.getpid())))
        )
        return cls(reader, writer)

    async def ask(self, request: Request) -> Any:
        """Raises `RankError`."""
        return await self._link.ask(request, "the job")

    def tell(self, request: Request) -> None:
        self._link.tell(request)

    def end(self) -> None:
        self._writer.close()
