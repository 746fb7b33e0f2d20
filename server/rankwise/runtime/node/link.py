"""The watcher's end of a connection on which an agent answers requests."""

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable
from typing import Any

from rankwise.runtime.protocol.messages import Answer, Request, from_line, to_line


class RankError(Exception):
    """A rank refused a request, or has gone. The text is for the user."""


async def wait_for(question: Awaitable[Any], seconds: float) -> Any:
    """Like `asyncio.wait_for`, which before Python 3.12 loses a cancellation that comes together with the answer."""
    asking = asyncio.ensure_future(question)
    try:
        await asyncio.wait([asking], timeout=seconds)
        if not asking.done():
            raise asyncio.TimeoutError
        return asking.result()
    finally:
        asking.cancel()


async def answer_within(seconds: float, question: Awaitable[Any]) -> Any:
    """None if it is refused or late."""
    with contextlib.suppress(RankError, asyncio.TimeoutError):
        return await wait_for(question, seconds)
    return None


class Link:
    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self.closed = False
        self._writer = writer
        self._numbers = itertools.count()
        self._answers: dict[int, asyncio.Future[Answer | None]] = {}

    async def ask(self, request: Request, name: str) -> Any:
        """Returns the answer as JSON values. `name` is what an error calls the process."""
        answer = None
        if not self.closed:
            number = next(self._numbers)
            self._answers[number] = asyncio.get_running_loop().create_future()
            self._writer.write(to_line(request, number))
            try:
                answer = await self._answers[number]
            finally:
                del self._answers[number]
        if answer is None:
            raise RankError(f"{name} has exited")
        if answer.error is not None:
            raise RankError(answer.error)
        return answer.result

    def tell(self, request: Request) -> None:
        """Its answer is not waited for."""
        if not self.closed:
            self._writer.write(to_line(request, next(self._numbers)))

    async def listen(self, reader: asyncio.StreamReader) -> None:
        """Returns when the process has gone."""
        try:
            with contextlib.suppress(OSError):
                # A process that is killed may leave half a line.
                while (line := await reader.readline()).endswith(b"\n"):
                    answer, number = from_line(line, Answer)
                    if (waiting := self._answers.get(number)) and not waiting.done():
                        waiting.set_result(answer)
        finally:
            self.closed = True
            for waiting in self._answers.values():
                if not waiting.done():
                    waiting.set_result(None)
