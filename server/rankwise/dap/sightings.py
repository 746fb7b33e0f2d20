"""Looks at the processes that the debugger does not hold, to tell those that are blocked from those that are coming."""

import asyncio
import contextlib
from dataclasses import dataclass, replace
from typing import Any

from rankwise.dap.member import Member
from rankwise.dap.threads import Threads
from rankwise.runtime.diagnosis.graph import WaitGraph
from rankwise.runtime.diagnosis.labels import numbers
from rankwise.runtime.node.job import Job
from rankwise.runtime.node.link import RankError, wait_for
from rankwise.runtime.node.rank import Rank
from rankwise.runtime.protocol.codec import decode
from rankwise.runtime.protocol.messages import ListAwaitedWorkers, Locate, Request
from rankwise.runtime.protocol.positions import Position
from rankwise.runtime.protocol.snapshot import Evidence

UNRECORDED_WAIT = 0.5
"""How long a rank must stand in a wait that the recorder does not number, before it counts as blocked."""
_ANSWER_WITHIN = 0.5


@dataclass(frozen=True)
class Sighting:
    """What one look has shown of a process that is not stopped."""

    waits_in: str | None = None
    """Such as `waiting in barrier`, if it cannot go on by itself."""
    awaited: frozenset[int] = frozenset()
    """The ranks that have yet to do their part of that."""
    stands_in: str | None = None
    """Where it has not moved for a while, though nothing is known to hold it up."""
    position: Position | None = None


class Lookout:
    def __init__(self, job: Job, threads: Threads) -> None:
        self._job, self._threads = job, threads
        self.undebugged: dict[int, frozenset[int]] = {}
        """For each rank that is not debugged, the ranks that it waited for at the last look."""

    async def look(self, since: float) -> dict[Member, Sighting] | None:
        """None unless every rank has answered a question that was sent after that time."""
        ranks = [rank for rank in self._job.ranks if not rank.exited]
        companions = [each for each in self._threads.companions if each.expected or each.blocked]
        processes = ranks + [each.rank for each in companions]
        await asyncio.gather(*(each.observe("pending") for each in processes))
        await asyncio.gather(*(rank.look_from_outside() for rank in ranks if rank.silent and not rank.last_stack))
        if any(each.asked_at <= since and not each.silent and not each.exited for each in processes):
            return None
        # A held rank is in no collective, even if it is held inside torch's code for one.
        held = {member.rank for member in self._threads.members if member.stops}
        snapshots = [replace(rank.snapshot(), presence="held") if rank in held else rank.snapshot() for rank in ranks]
        graph = WaitGraph(Evidence(tuple(snapshots), self._job.world_size))
        free = [member for member in self._threads.members if not member.stops and member.rank in ranks]
        seen = dict(zip(free, await asyncio.gather(*(self._rank(member, graph) for member in free)), strict=True))
        # A rank without the debugger may stand between a step and the rank that it needs.
        self.undebugged = {rank.number: _awaited(rank, graph) for rank in ranks if not rank.arrival.debugged}
        return seen | {each: _companion(each) for each in companions}

    async def _rank(self, member: Member, graph: WaitGraph) -> Sighting:
        rank = member.rank
        if rank.silent:
            return Sighting("in native code that holds the GIL")
        doing = f"waiting in {rank.collective.name}" if rank.collective else "in native code"
        awaited = _awaited(rank, graph)
        waits_in = doing if awaited else await self._awaited_workers(member)
        stands_in = doing if member.ready and rank.still_for > UNRECORDED_WAIT else None
        located = await _ask(member, Locate(running=not (waits_in or stands_in)))
        return Sighting(waits_in, awaited, stands_in, None if located is None else decode(Position, located))

    async def _awaited_workers(self, member: Member) -> str | None:
        held = [each.companion for each in self._threads.companions if each.stops]
        indices = {each.process.pid: each.index for each in held if each and each.owner is member.rank}
        pids = await _ask(member, ListAwaitedWorkers()) if indices else None
        awaited = [index for pid in pids or () if (index := indices.get(pid)) is not None]
        return f"waiting for worker{'s' * (len(awaited) > 1)} {numbers(awaited)}" if awaited else None


def _awaited(rank: Rank, graph: WaitGraph) -> frozenset[int]:
    patience = UNRECORDED_WAIT if rank.collective and rank.collective.number is None else 0.0
    waits = rank.collective and graph.waits.get(rank.number) and rank.still_for > patience
    return frozenset(graph.awaited_by(rank.number) if waits else ())


def _companion(member: Member) -> Sighting:
    rank = member.rank
    caller = next((frame for frame in rank.stack if frame.library != "stdlib"), None)
    if rank.still_for <= UNRECORDED_WAIT:
        return Sighting()
    is_idle = caller is not None and caller.function == "_worker_loop"
    return Sighting("waiting for work") if is_idle else Sighting(stands_in="in native code")


async def _ask(member: Member, request: Request) -> Any:
    """None if the rank cannot say."""
    with contextlib.suppress(RankError, asyncio.TimeoutError):
        return await wait_for(member.rank.ask(request), _ANSWER_WITHIN) if member.ready else None
    return None
