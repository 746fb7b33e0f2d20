"""One rank's process, as seen through its agent."""

import asyncio
import contextlib
import itertools
import json
import math
import time
from dataclasses import dataclass
from typing import Any, Literal

from rankwise.job.status import Raised, Snapshot, Stack, State, Status

Depth = Literal["pulse", "stack", "recorder"]

_SILENT_AFTER = 3.0
_ANSWER_WITHIN = 0.5


class RankError(Exception):
    """A rank refused a request, or has gone. The text is for the user."""


@dataclass(frozen=True)
class Arrival:
    pid: int
    parent: int
    rank: int
    world_size: int | None
    local_size: int | None
    stdlib: str
    debugged: bool


class Rank:
    def __init__(self, arrival: Arrival, writer: asyncio.StreamWriter) -> None:
        self.arrival = arrival
        self.number, self.world_size = arrival.rank, arrival.world_size
        self.snapshot = Snapshot()
        self.raised: Raised | None = None
        self.last_stack: Stack = ()
        """Where it crashed, or where py-spy found it."""
        self.exit_code: int | None = None
        self.in_group = self.on_gloo = False
        self.orderly = False
        self.gone = False
        self.ended_at = math.inf
        self.progressed_at = time.monotonic()
        """When a collective last finished here."""
        self.asked_at = 0.0
        """When the question was sent that `snapshot` answers."""
        self._still_since = self.progressed_at
        self._marks: dict[str, Any] = {}
        self._writer = writer
        self._numbers = itertools.count()
        self._answers: dict[int, asyncio.Future[dict[str, Any]]] = {}
        self._observation: asyncio.Task[None] | None = None
        self._observing_since = 0.0

    @property
    def exited(self) -> bool:
        return self.gone or self.orderly

    @property
    def still_for(self) -> float:
        """For how long it has been seen not to move."""
        return max(0.0, self.asked_at - self._still_since)

    @property
    def overdue(self) -> bool:
        """The last question is still open, so `snapshot` is old."""
        return self._observation is not None and not self._observation.done()

    @property
    def silent(self) -> bool:
        return self.overdue and time.monotonic() - self._observing_since > _SILENT_AFTER

    def status(self, state: State) -> Status:
        """`state` is what the caller makes of a living rank."""
        if self.exited or self.raised:
            stack = self.raised.stack if self.raised else self.last_stack
            return Status(
                self.number,
                "exited" if self.exited else state,
                Snapshot(stack),
                raised=self.raised,
                exit_code=self.exit_code,
                orderly=self.orderly,
                ended_at=self.ended_at,
                on_gloo=self.on_gloo,
            )
        if self.silent and state != "stopped":
            return Status(self.number, "blocked", Snapshot(self.last_stack), silent=True)
        return Status(self.number, state, self.snapshot)

    def note_end(self) -> None:
        self.ended_at = min(self.ended_at, time.monotonic())

    async def ask(self, command: str, **arguments: Any) -> Any:
        if self.gone:
            raise RankError(f"rank {self.number} has exited")
        number = next(self._numbers)
        self._answers[number] = asyncio.get_running_loop().create_future()
        self._writer.write(json.dumps({"id": number, "command": command, "arguments": arguments}).encode() + b"\n")
        try:
            answer = await self._answers[number]
        finally:
            del self._answers[number]
        if "error" in answer:
            raise RankError(answer["error"])
        return answer["result"]

    async def listen(self, reader: asyncio.StreamReader) -> None:
        """Returns when the process has gone."""
        try:
            with contextlib.suppress(OSError, ValueError):
                async for line in reader:
                    answer = json.loads(line)
                    if (waiting := self._answers.get(answer["id"])) and not waiting.done():
                        waiting.set_result(answer)
        finally:
            self.gone = True
            self.note_end()
            for waiting in self._answers.values():
                if not waiting.done():
                    waiting.set_result({"error": f"rank {self.number} has exited"})

    async def observe(self, depth: Depth, even_if_busy: bool = False) -> None:
        """Brings `snapshot` up to date, without waiting long for a rank that cannot answer."""
        if self.exited or self.silent:
            return
        if self._observation is None or not self.overdue:
            self._observing_since = time.monotonic()
            self._observation = asyncio.create_task(self._observe(depth, even_if_busy))
        await asyncio.wait([self._observation], timeout=_ANSWER_WITHIN)

    async def _observe(self, depth: Depth, even_if_busy: bool) -> None:
        asked_at = time.monotonic()
        try:
            if depth == "pulse":
                answer = await self.ask("pulse")
            else:
                answer = await self.ask("snapshot", read_recorder=depth == "recorder", even_if_busy=even_if_busy)
        except RankError:
            return
        now, self.last_stack = time.monotonic(), self.last_stack if self.gone else ()
        # Without a recorder, starting a collective is the only sign that the one before has finished.
        answer["finished"] = answer["finished"] or answer["started"]
        marks = {name: answer[name] for name in ("started", "finished", "position") if name in answer}
        changed = {name for name, mark in marks.items() if mark != self._marks.get(name, mark)}
        if changed or not self._marks:
            self._still_since = now
        if "finished" in changed:
            self.progressed_at = now
        if depth != "pulse":
            self.snapshot, self.asked_at = Snapshot.read(answer), asked_at
        elif changed:
            self.snapshot = Snapshot()
            self._marks.pop("position", None)
        self._marks |= marks
