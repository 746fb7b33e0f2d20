"""One rank's process, as seen through its agent."""

import asyncio
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from rankwise.runtime.diagnosis.standing import Standing
from rankwise.runtime.node import procfs, spy
from rankwise.runtime.node.crashes import CrashLog
from rankwise.runtime.node.link import Link, RankError, answer_within
from rankwise.runtime.protocol.codec import ProtocolError, decode
from rankwise.runtime.protocol.collectives import Collective, Group, Record
from rankwise.runtime.protocol.frames import Stack
from rankwise.runtime.protocol.gradients import Unused
from rankwise.runtime.protocol.messages import Arrival, Depth, FindUnused, ProcessId, Request, TakeLook
from rankwise.runtime.protocol.snapshot import Ending, Look, Presence, Raised, Snapshot, Thread, Worker

_SILENT_AFTER = 3.0
_ANSWER_WITHIN = 0.5
_UNUSED_WITHIN = 1.5
_STUCK_UNWINDING_AFTER = 3.0


@dataclass(frozen=True)
class WorkerProcess:
    index: int
    pid: int
    link: Link


class Rank:
    def __init__(self, process: ProcessId, arrival: Arrival, link: Link, notify: Callable[[str], None]) -> None:
        self.process, self.arrival, self.link = process, arrival, link
        self.number, self.world_size = arrival.rank, arrival.world_size
        self.in_group = False
        self.look = Look(quiet_for=0.0)
        self.with_glimpse = False
        """Whether looks are to bring one."""
        self.asked_at = 0.0
        """When the question was sent whose answer has the stacks in `look`."""
        self.workers: list[WorkerProcess] = []
        self.raised: Raised | None = None
        self.sources: tuple[str, ...] = ()
        """The user's files that it had imported when it raised."""
        self.exit_code: int | None = None
        self.orderly = False
        self.ended_at = math.inf
        self.last_stack: Stack = ()
        """Where it crashed, or where py-spy found it."""
        self.crash_log = CrashLog()
        self.last_record: Record | None = None
        self._notify, self._alive = notify, True
        self._unwinding: tuple[Raised, float] | None = None
        self._seen_workers: tuple[Worker, ...] = ()
        self._unused: Unused | None = None
        self._has_history = False
        self._answered_at = self._observing_since = time.monotonic()
        self._observation: asyncio.Task[None] | None = None

    @property
    def name(self) -> str:
        return f"rank {self.number}"

    @property
    def gone(self) -> bool:
        return self.link.closed

    @property
    def exited(self) -> bool:
        return self.gone or self.orderly

    @property
    def is_alive(self) -> bool:
        """Once it has been seen dead, its process id may be another's."""
        self._alive = self._alive and procfs.is_alive(self.process.pid)
        return self._alive

    @property
    def overdue(self) -> bool:
        """The last question is still open, so `look` is old."""
        return self._observation is not None and not self._observation.done()

    @property
    def silent(self) -> bool:
        return self.overdue and time.monotonic() - self._observing_since > _SILENT_AFTER

    @property
    def stack(self) -> Stack:
        """Of the main thread, or of one that the debugger holds."""
        return self.look.threads[0].stack if self.look.threads else ()

    @property
    def collective(self) -> Collective | None:
        """What it was last seen to wait in."""
        return Standing.of(Snapshot(self.number, self.look)).collective

    @property
    def still_for(self) -> float:
        """For how long it has been seen not to move."""
        return Standing.of(Snapshot(self.number, self.look)).thread.still_for if self.look.threads else 0.0

    @property
    def unprinted_error(self) -> tuple[Raised, float] | None:
        """An exception that got no further than `destroy_process_group`, and when it got there."""
        stuck = any(each.still_for >= _STUCK_UNWINDING_AFTER for each in self._destroying())
        return self._unwinding if stuck or (self.gone and not self.orderly) or self.exit_code else None

    @property
    def is_unwinding(self) -> bool:
        """It stands in `destroy_process_group`, with an exception that Python has not printed."""
        return self._unwinding is not None and not self.exited and any(not each.busy for each in self._destroying())

    def _destroying(self) -> list[Thread]:
        inside = (
            each for each in self.look.threads if any(one.function == "destroy_process_group" for one in each.stack)
        )
        return list(inside)

    def snapshot(self) -> Snapshot:
        presence: Presence = "exited" if self.exited else "silent" if self.silent else "answering"
        look = self.look
        if presence != "answering":
            look = replace(look, quiet_for=look.quiet_for + min(self.ended_at, time.monotonic()) - self._answered_at)
        if presence == "silent":  # It may have gone on since it last answered.
            look = replace(look, threads=(Thread(self.last_stack),), record=None)
        raised, at = (self.raised, self.ended_at) if self.raised else self.unprinted_error or (None, self.ended_at)
        ending = Ending(
            raised, self.exit_code, self.orderly, at, self.last_stack if self.gone else (), self.last_record
        )
        process, launched = self.process, self.arrival.launched
        workers, unused = self._seen_workers, (raised and raised.unused) or self._unused
        return Snapshot(self.number, look, presence, ending, workers, process.host, process.pid, launched, unused)

    def note_end(self) -> None:
        self.ended_at = min(self.ended_at, time.monotonic())

    def note_unwinding(self, raised: Raised) -> None:
        self._unwinding = (raised, time.monotonic())

    def note_groups(self, groups: Mapping[str, Group]) -> None:
        self.look = replace(self.look, groups=groups or self.look.groups)

    async def ask(self, request: Request) -> Any:
        return await self.link.ask(request, self.name)

    async def observe(self, depth: Depth, even_if_busy: bool = False) -> None:
        """Brings `look` up to date, without waiting long for a rank that cannot answer."""
        if self.exited or self.silent:
            return
        if self._observation is None or not self.overdue:
            self._observing_since = time.monotonic()
            self._observation = asyncio.create_task(self._observe(depth, even_if_busy))
        await asyncio.wait([self._observation], timeout=_ANSWER_WITHIN)

    async def wait_for_answer(self) -> None:
        observation = self._observation
        while observation and not observation.done() and not self.silent:
            await asyncio.wait([observation], timeout=_ANSWER_WITHIN)

    async def _observe(self, depth: Depth, even_if_busy: bool) -> None:
        asked_at, before = time.monotonic(), self.look
        asked: Depth = "pending" if depth == "history" and self._has_history else depth
        try:
            look = decode(Look, await self.ask(TakeLook(asked, even_if_busy, self.with_glimpse)))
        except (RankError, ProtocolError) as error:
            if not self.exited:
                self._notify(f"Cannot look into a rank, so a hang may go unexplained: {error}")
            return
        if self.exited or (self.raised and not self.arrival.debugged):
            return  # Where it stood before that says more.
        same = look.beat == before.beat
        self._unused = self._unused if same else None
        if same and depth == "counters":
            look = replace(before, quiet_for=look.quiet_for, glimpse=look.glimpse)
        elif same and self._has_history and look.record and before.record:
            look = replace(look, record=replace(look.record, history=before.record.history))
        self._has_history = look.record is not None and (asked == "history" or (same and self._has_history))
        self.look = replace(look, groups=look.groups or self.look.groups)
        self.asked_at = self.asked_at if depth == "counters" else asked_at
        self._answered_at, self.last_stack, self._seen_workers = time.monotonic(), (), ()
        if self._unwinding and asked_at > self._unwinding[1] + _STUCK_UNWINDING_AFTER and not self._destroying():
            self._unwinding = None  # The program has handled it.

    async def look_from_outside(self) -> None:
        """Adds what takes longer: the stack of a rank that does not answer, or those of its DataLoader workers."""
        await self.find_unused()
        if self.silent:
            self.last_stack = await spy.main_stack(self.process.pid)
        elif not self.exited and any(thread.activity == "loader" for thread in self.look.threads):
            self._seen_workers = tuple(await asyncio.gather(*map(self._look_at_worker, self.workers)))

    async def look_before_crash(self) -> None:
        """A process that is crashing is held meanwhile, so this takes no longer than one look may."""
        deadline = time.monotonic() + _ANSWER_WITHIN
        await self.observe("history", even_if_busy=True)
        await self.find_unused(max(deadline - time.monotonic(), 0))

    async def find_unused(self, within: float = _UNUSED_WITHIN) -> None:
        if not (self.exited or self.overdue or self.raised):
            answer = await answer_within(within, self.ask(FindUnused()))
            self._unused = decode(Unused, answer) if answer else self._unused if self.exited else None

    async def _look_at_worker(self, worker: WorkerProcess) -> Worker:
        answer = await answer_within(_SILENT_AFTER, worker.link.ask(TakeLook("stacks"), "the worker"))
        stack = decode(Look, answer).threads[0].stack if answer else ()
        return Worker.at(worker.index, worker.pid, stack or await spy.main_stack(worker.pid))
