"""Decides when a move has come to its end, and which thread is to take the focus then."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from rankwise.dap.member import Member, Stop
from rankwise.dap.threads import Threads
from rankwise.runtime.node.job import Job
from rankwise.runtime.protocol.frames import Stack

_ATTACH_WITHIN = 20.0
"""Ranks of one launcher start seconds apart. `syncTimeout` counts from when they are all there."""


@dataclass
class Move:
    kind: Literal["run", "step", "pause"]
    focus: Member | None = None
    movers: list[Member] = field(default_factory=list)
    origin: Stack = ()
    alone: bool = False
    out: bool = False
    reason: str = "blocked"
    """What the editor is told, if the rank in focus turns out to be blocked."""
    started_at: float = 0.0
    gathering_since: float | None = None
    announced: bool = False

    def is_interrupted_by(self, stop: Stop) -> bool:
        """Whether a stop is an event of its own, and not just the end of the move."""
        if stop.announced:
            return False
        landed = self.kind == "step" and stop.member in self.movers and len(stop.stack) <= len(self.origin)
        return stop.reason == "exception" or (stop.reason not in ("step", "pause") and not landed)


class Gathering:
    def __init__(self, job: Job, threads: Threads, sync_timeout: float, clock: Callable[[], float]) -> None:
        self._job, self._threads, self._sync_timeout, self._clock = job, threads, sync_timeout, clock
        self._joined_at = clock()

    def note_new_rank(self) -> None:
        self._joined_at = self._clock()

    def lead(self, move: Move) -> Stop | Member | None:
        """What is to take the focus, if the move were announced now."""
        focus = move.focus if move.focus in self._threads.everyone else None
        events = [stop for stop in self._threads.stops() if move.is_interrupted_by(stop)]
        if raised := [stop for stop in events if stop.reason == "exception"]:
            return min(raised, key=lambda stop: stop.member.rank.ended_at)
        if move.kind == "run":
            return min(events, key=lambda stop: stop.member is not focus, default=None)
        if focus and focus.stops:
            return max(focus.stops.values(), key=lambda stop: not stop.announced)
        if events:
            return events[0]
        if move.kind == "step" and focus and not (focus.companion and focus.blocked and self._threads.stops()):
            return focus if focus.blocked and (move.alone or not self._awaits_anyone(move)) else None
        blocked = [member for member in (focus, *self._threads.members) if member and member.blocked]
        newest = min(self._threads.stops(), key=lambda stop: stop.announced, default=None)
        return newest or next(iter(blocked), None)

    def _awaits_anyone(self, move: Move) -> bool:
        """Not a rank that was late for an earlier stop, nor a script whose earlier step over `mp.spawn` goes on."""
        due = (member for member in self._threads.free() if member.expected and not member.missed)
        return any(not member.companion or member in (move.focus, *move.movers) for member in due)

    def is_complete(self, move: Move, lead: Stop | Member) -> bool:
        """A step waits for the ranks that it has moved. A breakpoint waits for all, even those yet to attach."""
        now = self._clock()
        move.gathering_since = now if move.gathering_since is None else move.gathering_since
        if move.alone:
            return True
        is_barrier = isinstance(lead, Stop) and move.is_interrupted_by(lead)
        starting = len(self._job.ranks) < self._job.local_size or not all(each.ready for each in self._threads.members)
        if starting and is_barrier and now - move.gathering_since < _ATTACH_WITHIN:
            return False
        coming = (
            any(not member.companion for member in self._threads.free()) if is_barrier else self._awaits_anyone(move)
        )
        return not coming or now - max(move.gathering_since, self._joined_at) >= self._sync_timeout
