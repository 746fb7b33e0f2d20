"""Moves the ranks together, and decides when a stop is announced.

Each request to move starts a `_Move`. Ranks that stop are held in silence until the others have stopped too, or are
blocked, or have had their time. Then the move is announced, with one rank in focus. Whatever happens after that is
shown without taking the focus.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from rankwise.dap import moves
from rankwise.dap.member import Member, Stop
from rankwise.dap.threads import Threads
from rankwise.dap.wire import RequestError
from rankwise.runtime.diagnosis.causes import is_follow_on
from rankwise.runtime.diagnosis.graph import WaitGraph
from rankwise.runtime.node.job import Job
from rankwise.runtime.node.link import RankError
from rankwise.runtime.protocol.frames import Frame, Stack, without_plumbing
from rankwise.runtime.protocol.messages import CatchUp, Follow, ForgetValues, Pause, Release
from rankwise.runtime.protocol.snapshot import Evidence

_FIRST_LOOK, _SLOWEST_LOOK = 0.05, 0.25
_UNRECORDED_WAIT = 0.5
"""How long a rank must stand in a wait that the recorder does not number, before it counts as blocked."""
_ATTACH_WITHIN = 20.0
"""Ranks of one launcher start seconds apart. `syncTimeout` counts from when they are all there."""


@dataclass
class _Move:
    kind: Literal["run", "step", "pause"]
    focus: Member | None = None
    movers: list[Member] = field(default_factory=list)
    origin: Stack = ()
    alone: bool = False
    out: bool = False
    reason: str = "blocked"
    """What the editor is told, if the rank in focus turns out to be blocked."""
    started_at: float = field(default_factory=time.monotonic)
    gathering_since: float | None = None
    announced: bool = False


class Conductor:
    def __init__(self, job: Job, threads: Threads, sync_timeout: float, on_show: Callable[[], None]) -> None:
        """`on_show` is called before ranks are shown in a new state."""
        self.focus: Member | None = None
        self._job, self._threads, self._sync_timeout, self._on_show = job, threads, sync_timeout, on_show
        self._move = _Move("run")
        self._awaited: dict[int, set[int]] = {}
        self._changed_at = self._joined_at = time.monotonic()
        """What a rank was seen doing before the last stop or move says nothing about now."""
        self._stepped_from: set[Frame] = set()
        """Since the last `continue`."""
        self._stirred = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()

    def resume(self, thread_id: int, alone: bool) -> None:
        members = [self._threads.find(thread_id)[0]] if alone else list(self._threads.members)
        self._begin(_Move("run", self.focus, alone=alone), thread_id, members)
        self._stepped_from.clear()
        for member in members:
            member.expected = False
            self._later(member.rank.ask(Release()))
            for stop in list(member.stops.values()):
                self._let_go(stop, "continue")

    def step(self, command: str, thread_id: int, alone: bool) -> None:
        focus, stop = self._threads.find(thread_id)
        if stop is None and self._threads.shown.get(thread_id) is not focus:
            raise RequestError(f"rank {focus.number} is running. Pause it first.")
        origin = stop.stack if stop else without_plumbing(focus.stack)
        blocked = [subject for subject in self._threads.shown.values() if isinstance(subject, Member)]
        blocked = [member for member in blocked if not member.stops]
        stops = [stop] if stop else []
        if not alone:
            # A rank that stands at an exception could only step on to its end, which would take the job with it.
            stops += [
                other
                for other in self._threads.stops()
                if other.member is not focus
                and moves.same_place(other.stack, origin)
                and (other.reason != "exception" or (stop is not None and stop.reason == "exception"))
            ]
        beside = [member for member in blocked if moves.same_place(without_plumbing(member.stack), origin)]
        movers = list(dict.fromkeys([focus, *(each.member for each in stops), *([] if stop or alone else beside)]))
        self._begin(_Move("step", focus, movers, origin, alone, out=command == "stepOut"), thread_id, [focus])
        self._stepped_from.update(origin[:1])
        for member in [*movers, *blocked]:
            member.expected = True
        # At once, or a review that comes before the task would announce these old stops as the end of the step.
        for each in stops:
            self._take_off(each)
        self._later(self._start_step(self._move, command, stops, blocked))

    async def _start_step(self, move: _Move, command: str, stops: list[Stop], blocked: list[Member]) -> None:
        # First, or a rank that this step releases from its collective would run away.
        following = [asyncio.create_task(self._follow(member, move)) for member in blocked]
        if following:
            await asyncio.wait(following, timeout=1.0)
        for stop in stops:
            stop.member.send(command, threadId=stop.native_id)

    async def _follow(self, member: Member, move: _Move) -> None:
        depth = moves.rejoin_depth(member.stack, move.origin)
        with contextlib.suppress(RankError):
            await member.rank.ask(Follow(depth, out=move.out and depth == len(move.origin)))

    def pause(self, thread_id: int | None, reason: str = "pause") -> None:
        focus = next((member for member in self._threads.members if member.thread_id == thread_id), self.focus)
        self._move = _Move("pause", focus, reason=reason, gathering_since=time.monotonic())
        self._interrupt_the_free()
        self._stir()

    def _interrupt_the_free(self) -> None:
        """Repeated until they stop: a rank cannot be paused before it has attached, or has left its last stop."""
        for member in self._free():
            member.expected = True
            if member.ready:
                self._later(member.rank.ask(Pause()))

    def show_focused(self, member: Member) -> None:
        subject = member.stop or self._threads.shown.get(member.thread_id)
        if subject is None:
            raise RequestError(f"rank {member.number} is running. Pause it to see where it is.")
        self.focus = member
        self._threads.show(subject, focus=True)

    def joined(self, member: Member) -> None:
        """Its debugger is ready."""
        self._joined_at = time.monotonic()
        self._stir()

    def left(self) -> None:
        if not self._threads.shown and not any(each.stops or each.expected for each in self._threads.members):
            self._move = _Move("run")  # Nothing is left of the last move, so the next stop is news.
        self._stir()

    def stopped(self, stop: Stop) -> None:
        member = stop.member
        raised = member.rank.raised
        # Its peers' lost connections are no news to someone who has just let the first failure take its course.
        echo = stop.reason == "exception" and raised and is_follow_on(raised) and self._failed_before(member)
        if echo or (stop.reason in ("step", "pause") and not member.expected):
            self._let_go(stop, "continue")
            return
        if self._move.kind == "pause" and stop.reason == "step":
            stop.event["reason"] = "pause"
        member.expected, member.blocked = False, None
        member.values.clear()
        self._stir()

    def _failed_before(self, member: Member) -> bool:
        others = [rank for rank in self._job.ranks if rank is not member.rank]
        held = [stop.member.rank for stop in self._threads.stops()]
        return any((rank.raised or rank.exit_code) and rank not in held for rank in others)

    def _begin(self, move: _Move, thread_id: int, moved: list[Member]) -> None:
        self._move, self.focus = move, move.focus
        if not move.alone:
            self._threads.hide_all(thread_id)
        for member in moved if move.alone else self._threads.members:
            for each in {member.thread_id, *(stop.thread_id for stop in member.stops.values())}:
                self._threads.hide(each)
            if member.blocked:
                self._forget_values(member)
            member.blocked = None
        self._awaited.clear()
        self._changed_at = time.monotonic()
        self._stirred.set()

    def _forget_values(self, member: Member) -> None:
        """The agent keeps what it has shown of a blocked rank alive, and that may be GPU memory."""
        member.values.clear()
        self._later(member.rank.ask(ForgetValues()))

    def _take_off(self, stop: Stop) -> None:
        stop.member.stops.pop(stop.native_id, None)
        stop.member.values.clear()

    def _let_go(self, stop: Stop, command: str) -> None:
        self._take_off(stop)
        stop.member.send(command, threadId=stop.native_id, singleThread=True)

    def _later(self, work: Coroutine[Any, Any, Any]) -> None:
        async def unless_gone() -> None:
            with contextlib.suppress(RankError):
                await work

        self._tasks.add(task := asyncio.create_task(unless_gone()))
        task.add_done_callback(self._tasks.discard)

    def _stir(self) -> None:
        """What a rank did on its way here may have released others, so they have to be looked at again."""
        self._changed_at, self._awaited = time.monotonic(), {}
        for member in self._threads.members:
            if self._threads.shown.get(member.thread_id) is not member:
                member.blocked = None
        self._stirred.set()
        self._review()

    async def run(self) -> None:
        """Looks at the ranks that are not held, for as long as something depends on whether they are blocked."""
        while True:
            self._stirred.clear()
            holding = bool(self._threads.stops() or self._threads.shown) or self._move.kind != "run"
            if not holding or all(member.stops for member in self._threads.members):
                if holding and not self._move.announced:
                    await asyncio.sleep(_FIRST_LOOK)  # Only for ranks that have yet to attach.
                    self._review()
                else:
                    await self._stirred.wait()
                continue
            await asyncio.sleep(min(_SLOWEST_LOOK, _FIRST_LOOK + (time.monotonic() - self._changed_at) / 10))
            if self._move.kind == "pause" and not self._move.announced:
                self._interrupt_the_free()
            if time.monotonic() - self._changed_at >= _FIRST_LOOK:
                await self._look()
            self._review()

    async def _look(self) -> None:
        ranks = [rank for rank in self._job.ranks if not rank.exited]
        await asyncio.gather(*(rank.observe("pending") for rank in ranks))
        await asyncio.gather(*(rank.look_from_outside() for rank in ranks if rank.silent and not rank.last_stack))
        if any(rank.asked_at <= self._changed_at and not rank.silent for rank in ranks):
            return
        # A held rank is in no collective, even if it is held inside torch's code for one.
        held = {member.rank for member in self._threads.members if member.stops}
        snapshots = [replace(rank.snapshot(), presence="held") if rank in held else rank.snapshot() for rank in ranks]
        graph = WaitGraph(Evidence(tuple(snapshots), self._job.world_size))
        self._awaited = {}
        for rank in ranks:
            collective = rank.collective if graph.waits[rank.number] else None
            patience = _UNRECORDED_WAIT if collective and collective.number is None else 0.0
            if collective and rank.still_for > patience:
                self._awaited[rank.number] = graph.awaited_by(rank.number)
        for member in self._threads.members:
            member.blocked = None if member.stops else self._blocked_in(member)

    def _blocked_in(self, member: Member) -> str | None:
        rank, move = member.rank, self._move
        if rank.silent:
            return "in native code that holds the GIL"
        paused = member.expected and move.kind == "pause" and time.monotonic() - move.started_at > _UNRECORDED_WAIT
        stuck = member.ready and (paused or member.blocked) and rank.still_for > _UNRECORDED_WAIT
        if rank.collective and (self._awaited.get(rank.number) or stuck):
            return f"waiting in {rank.collective.name}"
        return "in native code" if stuck else None

    def _review(self) -> None:
        move = self._move
        if not move.announced:
            if move.kind == "step" and not move.alone:
                self._catch_up(move)
            lead = self._lead(move)
            if lead is None:
                move.gathering_since = move.gathering_since if move.kind == "pause" else None
            elif self._is_gathered(move, lead):
                move.announced = True
                self.focus = lead.member if isinstance(lead, Stop) else lead
                self._on_show()
                self._threads.show(lead, focus=True, reason=move.reason)
        if move.announced or (move.alone and self._threads.shown):
            self._show_the_rest(move)

    def _show_the_rest(self, move: _Move) -> None:
        shown = self._threads.shown
        arrived = [stop for stop in self._threads.stops() if move.announced and shown.get(stop.thread_id) is not stop]
        blocked = [each for each in self._threads.members if each.blocked and each.thread_id not in shown]
        released = [each for each in shown.values() if isinstance(each, Member) and not each.blocked and not each.stop]
        if arrived or blocked or released:
            self._on_show()
        for member in released:
            self._forget_values(member)
            self._threads.hide(member.thread_id)
        for stop in arrived:
            # A step that was shown as blocked has ended after all, and the editor should follow it.
            lands = move.kind == "step" and stop.member is move.focus is self.focus and len(stop.member.stops) == 1
            self._threads.show(stop, focus=lands and not stop.announced)
        for member in blocked:
            self._threads.show(member)

    def _interrupts(self, stop: Stop, move: _Move) -> bool:
        """Whether a stop is an event of its own, and not just the end of the move."""
        if stop.announced:
            return False
        landed = move.kind == "step" and stop.member in move.movers and len(stop.stack) <= len(move.origin)
        return stop.reason == "exception" or (stop.reason not in ("step", "pause") and not landed)

    def _lead(self, move: _Move) -> Stop | Member | None:
        """What is to take the focus, if the move were announced now."""
        focus = move.focus if move.focus in self._threads.members else None
        events = [stop for stop in self._threads.stops() if self._interrupts(stop, move)]
        if raised := [stop for stop in events if stop.reason == "exception"]:
            return min(raised, key=lambda stop: stop.member.rank.ended_at)
        if move.kind == "run":
            return min(events, key=lambda stop: stop.member is not focus, default=None)
        if focus and focus.stops:
            return max(focus.stops.values(), key=lambda stop: not stop.announced)
        if events:
            return events[0]
        if move.kind == "step" and focus:
            return focus if focus.blocked and (move.alone or not any(each.expected for each in self._free())) else None
        blocked = [member for member in (focus, *self._threads.members) if member and member.blocked]
        return next(iter(self._threads.stops()), None) or next(iter(blocked), None)

    def _free(self) -> list[Member]:
        return [member for member in self._threads.members if not member.stops and not member.blocked]

    def _is_gathered(self, move: _Move, lead: Stop | Member) -> bool:
        """A step waits for the ranks that it has moved. A breakpoint waits for all, even those yet to attach."""
        now = time.monotonic()
        move.gathering_since = move.gathering_since or now
        if move.alone:
            return True
        is_barrier = isinstance(lead, Stop) and self._interrupts(lead, move)
        starting = len(self._job.ranks) < self._job.local_size or not all(each.ready for each in self._threads.members)
        if starting and is_barrier and now - move.gathering_since < _ATTACH_WITHIN:
            return False
        coming = any(is_barrier or member.expected for member in self._free())
        return not coming or now - max(move.gathering_since, self._joined_at) >= self._sync_timeout

    def _catch_up(self, move: _Move) -> None:
        assert move.focus
        held = {
            member.number: stop
            for member in self._threads.members
            if (stop := member.stop) and stop.reason != "exception" and not self._interrupts(stop, move)
        }
        movers = [member.number for member in move.movers]
        for number in moves.to_catch_up(move.focus.number, movers, held, self._awaited):
            stop = held[number]
            self._take_off(stop)
            stop.member.expected = True
            self._changed_at, self._awaited = time.monotonic(), {}
            self._later(self._start_catching_up(stop, move))

    async def _start_catching_up(self, stop: Stop, move: _Move) -> None:
        depth = moves.rejoin_depth(stop.stack, move.origin)
        await stop.member.rank.ask(CatchUp(depth, tuple(self._stepped_from)))
        stop.member.send("next", threadId=stop.native_id)
