"""Moves the ranks together, and decides when a stop is announced.

Each request to move starts a `Move`. Ranks that stop are held in silence until the others have stopped too, or are
blocked, or have had their time (see `gathering`). Then the move is announced, with one rank in focus.
Whatever happens after that is shown without taking the focus. A rank that has missed a stop makes it up (`latecomers`).

Time comes from a clock that is given, and what running ranks do from a `Lookout`, so that the decisions can be tested.
"""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Coroutine
from typing import Any

from rankwise.dap import alignment, latecomers, moves
from rankwise.dap.gathering import Gathering, Move
from rankwise.dap.latecomers import Departure
from rankwise.dap.member import Member, Stop
from rankwise.dap.sightings import UNRECORDED_WAIT, Lookout, Sighting
from rankwise.dap.threads import Threads
from rankwise.dap.wire import RequestError
from rankwise.runtime.diagnosis.causes import is_follow_on
from rankwise.runtime.node.job import Job
from rankwise.runtime.node.link import RankError
from rankwise.runtime.protocol.frames import Frame, Stack, without_plumbing
from rankwise.runtime.protocol.messages import CatchUp, Follow, ForgetValues, Pause, Release

_FIRST_LOOK, _SLOWEST_LOOK = 0.05, 0.25


class Conductor:
    def __init__(
        self,
        job: Job,
        threads: Threads,
        lookout: Lookout,
        sync_timeout: float,
        on_show: Callable[[], None],
        clock: Callable[[], float],
    ) -> None:
        """`on_show` is called before ranks are shown in a new state."""
        self.focus: Member | None = None
        self.stop_number = 0
        """How many stops have been announced."""
        self.moves = 0
        """How often the user has continued or stepped."""
        self._job, self._threads, self._lookout = job, threads, lookout
        self._on_show, self._clock = on_show, clock
        self._gathering = Gathering(job, threads, sync_timeout, clock)
        self._move = Move("run")
        self._awaited: dict[int, Collection[int]] = {}
        """For each blocked rank, those that it has been seen to wait for since the last change."""
        self._seen_waits: dict[int, Collection[int]] = {}
        """As `_awaited`, but kept until the next look, as the ranks that are shown as blocked are."""
        self._changed_at = clock()
        """What a rank was seen doing before the last stop or move says nothing about now."""
        self._changes = 0
        self._dismissed: set[tuple[Stack, object]] = set()
        """The workers' exceptions that the user has gone on from."""
        self._stepped_from: set[Frame] = set()
        """Since the last `continue`."""
        self._stirred = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()

    def resume(self, thread_id: int, alone: bool) -> None:
        members = [self._threads.find(thread_id)[0]] if alone else list(self._threads.everyone)
        if not alone:
            self._note_departure(self._threads.stops(), "continue")
        self._begin(Move("run", self.focus, alone=alone), thread_id, members)
        self._stepped_from.clear()
        for member in members:
            member.expected = False
            self._later(member.rank.ask(Release()))
            for stop in list(member.stops.values()):
                self._let_go(stop, "continue")
            if member.companion and member.companion.owner:
                self._threads.unlist(member)

    def _note_departure(self, stops: list[Stop], command: str, movers: Collection[Member] = ()) -> list[Member]:
        """For the ranks that are on their way to these stops, which it returns: those that no held rank holds up."""
        left = [stop for stop in stops if stop.announced and _is_shared(stop)]
        others = [member for member in self._threads.members if not member.stops and member not in movers]
        if not left or not others:
            return []
        held = {member.number for member in self._threads.members if member.stops}
        late = [
            each
            for each in others
            if not each.blocked or held.isdisjoint(moves.needed_by(each.number, self._seen_waits))
        ]
        departures = {stop.position.site: self._departure(stop, command) for stop in left}
        for member in late:
            member.missed += departures.values()
        return late

    def _departure(self, stop: Stop, command: str) -> Departure:
        return Departure(stop.stack, alignment.since(stop.position, stop.member.baseline), command)

    def step(self, command: str, thread_id: int, alone: bool) -> None:
        focus, stop = self._threads.find(thread_id)
        if stop is None and self._threads.shown.get(thread_id) is not focus:
            raise RequestError(f"{focus.name} is running. Pause it first.")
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
                and bool(other.member.companion) == bool(focus.companion)
                and moves.same_place(other.stack, origin)
                and (other.reason != "exception" or (stop is not None and stop.reason == "exception"))
            ]
        beside = [member for member in blocked if moves.same_place(without_plumbing(member.stack), origin)]
        movers = list(dict.fromkeys([focus, *(each.member for each in stops), *([] if stop or alone else beside)]))
        late = [] if alone else self._note_departure(stops, command, movers)
        blocked = [member for member in blocked if member not in late]
        self._begin(Move("step", focus, movers, origin, alone, out=command == "stepOut"), thread_id, [focus])
        self._stepped_from.update(origin[:1])
        for member in [*movers, *blocked]:
            member.expected, member.missed = True, []
        # At once, or a review that comes before the task would announce these old stops as the end of the step.
        for each in stops:
            self._take_off(each)
        self._later(self._start_step(self._move, command, stops, blocked))

    async def _start_step(self, move: Move, command: str, stops: list[Stop], blocked: list[Member]) -> None:
        # First, or a rank that this step releases from its collective would run away.
        following = [asyncio.create_task(self._follow(member, move)) for member in blocked]
        if following:
            await asyncio.wait(following, timeout=1.0)
        for stop in stops:
            stop.member.send(command, threadId=stop.native_id)

    async def _follow(self, member: Member, move: Move) -> None:
        depth = moves.rejoin_depth(member.stack, move.origin)
        with contextlib.suppress(RankError):
            await member.rank.ask(Follow(depth, out=move.out and depth == len(move.origin)))

    def pause(self, thread_id: int | None, reason: str = "pause") -> None:
        focus = next((member for member in self._threads.everyone if member.thread_id == thread_id), self.focus)
        self._move = Move("pause", focus, reason=reason, started_at=self._clock(), gathering_since=self._clock())
        for member in self._threads.members:
            member.missed = []
        self._interrupt_the_free()
        self._stir()

    def _interrupt_the_free(self) -> None:
        """Repeated until they stop: a rank cannot be paused before it has attached, or has left its last stop."""
        for member in self._threads.free():
            if member.companion and member is not self._move.focus:
                continue  # It goes on until it needs its rank.
            member.expected = True
            if member.ready:
                self._later(member.rank.ask(Pause()))

    def show_focused(self, member: Member) -> None:
        subject = member.stop or self._threads.shown.get(member.thread_id)
        if subject is None:
            raise RequestError(f"{member.name} is running. Pause it to see where it is.")
        self.focus = member
        self._threads.show(subject, focus=True)

    def prefer(self, member: Member | None) -> None:
        """It is to have the focus at the coming stop, unless the user is moving another."""
        if member and self._move.kind == "run":
            self._move.focus = member

    def joined(self, member: Member) -> None:
        """Its debugger is ready."""
        if not member.companion:
            self._gathering.note_new_rank()
            self._stir()

    def left(self) -> None:
        if not self._threads.shown and not any(each.stops or each.expected for each in self._threads.everyone):
            self._move = Move("run")  # Nothing is left of the last move, so the next stop is news.
        self._stir()

    def stopped(self, stop: Stop) -> None:
        member = stop.member
        raised = member.rank.raised
        # Its peers' lost connections are no news to someone who has just let the first failure take its course.
        echo = stop.reason == "exception" and raised and is_follow_on(raised) and self._failed_before(member)
        if echo or (member.companion and stop.reason == "exception" and _exception_of(stop) in self._dismissed):
            self._let_go(stop, "continue")
            return
        if stop.reason in ("step", "pause") and not member.expected:
            self._let_go(stop, "continue")
            return
        if member.missed and self._makes_up(stop):
            return
        if self._move.kind == "pause" and stop.reason == "step":
            stop.event["reason"] = "pause"
        member.expected, member.blocked, member.coming = False, None, None
        member.values.clear()
        self._stir()

    def _makes_up(self, stop: Stop) -> bool:
        """Moves a rank on from a stop that the others have left."""
        member, move = stop.member, self._move
        position = alignment.since(stop.position, member.baseline)
        missed = member.missed if _is_shared(stop) else []
        command, member.missed = latecomers.make_up(missed, stop.stack, position, is_landing=stop.reason == "step")
        if command is None:
            return False
        member.expected, member.blocked = command != "continue", None
        if member.expected and move.kind == "step" and member not in move.movers:
            move.movers.append(member)
        self._let_go(stop, command)
        self._stir()
        return True

    def _failed_before(self, member: Member) -> bool:
        others = [rank for rank in self._job.ranks if rank is not member.rank]
        held = [stop.member.rank for stop in self._threads.stops()]
        return any((rank.raised or rank.exit_code) and rank not in held for rank in others)

    def _begin(self, move: Move, thread_id: int, moved: list[Member]) -> None:
        self._move, self.focus, move.started_at = move, move.focus, self._clock()
        self.moves += 1
        self._note_baselines()
        self._dismissed.update(_exception_of(stop) for stop in self._threads.stops() if stop.reason == "exception")
        if not move.alone:
            self._threads.hide_all(thread_id)
        for member in moved if move.alone else self._threads.everyone:
            for each in {member.thread_id, *(stop.thread_id for stop in member.stops.values())}:
                self._threads.hide(each)
            if member.blocked:
                self._forget_values(member)
            member.blocked = member.coming = None
        self._note_change()
        self._stirred.set()

    def _note_baselines(self) -> None:
        """Ranks that leave one line together have passed every breakpoint equally often, as far as it matters."""
        ranks = self._threads.members
        stops = [stop for member in ranks if (stop := member.stop)]
        on_one_line = len(stops) == len(ranks) and len({stop.position.site for stop in stops}) == 1
        if on_one_line and not self._threads.differences(ranks):
            for stop in stops:
                stop.member.baseline = stop.position.passes

    def _note_change(self) -> None:
        self._changed_at, self._awaited = self._clock(), {}
        self._changes += 1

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
        self._note_change()
        for member in self._threads.everyone:
            if self._threads.shown.get(member.thread_id) is not member:
                member.blocked = None
        self._stirred.set()
        self.review()

    async def run(self) -> None:
        """Looks at the ranks that are not held, for as long as something depends on whether they are blocked."""
        while True:
            self._stirred.clear()
            holding = bool(self._threads.stops() or self._threads.shown) or self._move.kind != "run"
            if not holding or not any(map(_is_watched, self._threads.everyone)):
                if holding and not self._move.announced:
                    await asyncio.sleep(_FIRST_LOOK)  # Only for ranks that have yet to attach.
                    self.review()
                else:
                    await self._stirred.wait()
                continue
            await asyncio.sleep(min(_SLOWEST_LOOK, _FIRST_LOOK + (self._clock() - self._changed_at) / 10))
            await self.look()

    async def look(self) -> None:
        if self._move.kind == "pause" and not self._move.announced:
            self._interrupt_the_free()
        if self._clock() - self._changed_at >= _FIRST_LOOK:
            changes = self._changes
            sightings = await self._lookout.look(self._changed_at)
            if sightings is not None and changes == self._changes:
                self._awaited = {**self._lookout.undebugged}
                for member, sighting in sightings.items():
                    member.blocked, member.seen_at = self._blocked_in(member, sighting), sighting.position
                    self._awaited |= {} if member.companion else {member.number: sighting.awaited}
                self._seen_waits = self._awaited
        self.review()

    def _blocked_in(self, member: Member, sighting: Sighting) -> str | None:
        move = self._move
        paused = member.expected and move.kind == "pause" and self._clock() - move.started_at > UNRECORDED_WAIT
        return sighting.waits_in or (sighting.stands_in if paused or member.blocked else None)

    def review(self) -> None:
        """Decides, from what is known now, which ranks move along and what the editor is shown."""
        move = self._move
        is_open = not move.announced or (move.focus is not None and move.focus.expected)
        if move.kind == "step" and not move.alone and is_open and any(self._awaited.values()):
            self._catch_up(move)
        if not move.announced:
            lead = self._gathering.lead(move)
            if lead is None:
                move.gathering_since = move.gathering_since if move.kind == "pause" else None
            elif self._gathering.is_complete(move, lead):
                move.announced = True
                self.stop_number += 1
                self.focus = lead.member if isinstance(lead, Stop) else lead
                self._on_show()
                self._threads.show(lead, focus=True, reason=move.reason)
        if move.announced or (move.alone and self._threads.shown):
            self._show_the_rest(move)
        self._note_who_is_coming(move)

    def _note_who_is_coming(self, move: Move) -> None:
        threads = self._threads
        lead = threads.position_of(self.focus) if self.focus and self.focus.stops else None
        for member in threads.members:
            if member.stops or member.blocked or not (move.announced and threads.shown):
                member.coming = None
                continue
            position = threads.position_of(member)
            is_past = lead and position and not member.missed and alignment.has_passed(position, lead)
            is_due = member.missed or member.expected or any(map(_is_shared, threads.stops()))
            member.coming = "on its way" if is_due and not is_past and not move.alone else "running"
        threads.renew_names()

    def _show_the_rest(self, move: Move) -> None:
        shown = self._threads.shown
        arrived = [stop for stop in self._threads.stops() if move.announced and shown.get(stop.thread_id) is not stop]
        blocked = [each for each in self._threads.everyone if each.blocked and each.thread_id not in shown]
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

    def _catch_up(self, move: Move) -> None:
        assert move.focus
        held = {
            member.number: stop
            for member in self._threads.members
            if (stop := member.stop) and stop.reason != "exception" and not move.is_interrupted_by(stop)
        }
        movers = [member.number for member in move.movers if not member.companion]
        for number in moves.to_catch_up(move.focus.number, movers, held, self._awaited):
            stop = held[number]
            self._take_off(stop)
            self._threads.hide(stop.thread_id)
            stop.member.expected = True
            self._note_change()
            self._later(self._start_catching_up(stop, move))

    async def _start_catching_up(self, stop: Stop, move: Move) -> None:
        depth = moves.rejoin_depth(stop.stack, move.origin)
        await stop.member.rank.ask(CatchUp(depth, tuple(self._stepped_from)))
        stop.member.send("next", threadId=stop.native_id)


def _is_shared(stop: Stop) -> bool:
    """Whether the other ranks can be expected to come to the same stop."""
    is_repeatable = stop.reason not in ("exception", "pause") and not stop.is_for_observation
    return is_repeatable and stop.thread_name is None and not stop.member.companion


def _is_watched(member: Member) -> bool:
    return not member.stops and (not member.companion or member.expected or bool(member.blocked))


def _exception_of(stop: Stop) -> tuple[Stack, object]:
    return stop.stack[:1], stop.event.get("text")
