"""The decisions of the barrier and of a step, with a clock that the test moves, and no process."""

import asyncio
import itertools
from types import SimpleNamespace

import pytest

from rankwise.dap.breakpoints import Breakpoints
from rankwise.dap.conductor import Conductor
from rankwise.dap.member import Stop
from rankwise.dap.sightings import Sighting
from rankwise.dap.threads import Threads
from rankwise.runtime.protocol.frames import Frame
from rankwise.runtime.protocol.positions import LoopCounter, Position

SYNC_TIMEOUT = 2.0


def at(row):
    return (Frame("/train.py", row, "main"),)


class FakeRank:
    raised = exit_code = None
    last_stack = ()

    def __init__(self, number, log):
        self.number, self.name, self.process, self.stack, self._log = number, f"rank {number}", number, at(1), log
        self.may_answer = asyncio.Event()
        self.may_answer.set()

    async def ask(self, request):
        await self.may_answer.wait()
        self._log.append((self.number, type(request).__name__))


class Stage:
    """Stands in for the editor, the lookout and the ranks' debuggers."""

    def __init__(self, size=2, attached=None):
        self.now, self.shown, self.log = 100.0, [], []
        self.sightings, self.undebugged, self.during_look = {}, {}, lambda: None
        self.job = SimpleNamespace(ranks=[], local_size=size)
        self.threads = Threads(self, Breakpoints(self))
        self.conductor = Conductor(self.job, self.threads, self, SYNC_TIMEOUT, lambda: None, lambda: self.now)
        self.members = []
        for _ in range(attached or size):
            self.attach()

    def attach(self):
        self.job.ranks.append(rank := FakeRank(len(self.members), self.log))
        self.members.append(member := self.threads.add(rank))
        member.ready, member.send = True, lambda command, **_: self.log.append((rank.number, command))
        self.conductor.joined(member)

    def event(self, event, **body):
        if event == "stopped":
            self.shown.append((body["threadId"] - 1, body["reason"], "focus" * ("preserveFocusHint" not in body)))

    async def look(self, since):
        seen = {each: self.sightings.get(each.number, Sighting()) for each in self.members if not each.stops}
        self.during_look()
        return seen

    def arrive(self, rank, row, reason="breakpoint", step=0):
        member, position = self.members[rank], Position((LoopCounter("loop", "step", step),), True, str(row))
        member.stops[1] = Stop(member, 1, member.thread_id, None, at(row), {"reason": reason}, position)
        self.sightings.pop(rank, None)
        self.conductor.stopped(member.stops[1])

    def block(self, rank, row, awaited):
        self.sightings[rank], self.members[rank].rank.stack = Sighting("waiting in barrier", {awaited}), at(row)

    async def wait(self, seconds=0.1):
        self.now += seconds
        await self.conductor.look()
        await self.settle()

    async def settle(self):
        for _ in range(10):  # Turns of the event loop, for the tasks that are ready.
            await asyncio.sleep(0)

    def news(self):
        shown, self.shown = self.shown, []
        return shown

    def commands(self):
        sent, self.log[:] = [each for each in self.log if each[1] not in ("Release", "ForgetValues")], []
        return sent


async def test_a_breakpoint_waits_for_every_rank():
    stage = Stage(3)
    stage.arrive(1, 5)
    stage.arrive(0, 5)
    await stage.wait(SYNC_TIMEOUT - 0.1)
    assert stage.news() == []
    stage.block(2, 9, awaited=0)
    await stage.wait(0.06)
    assert stage.news() == [(0, "breakpoint", "focus"), (1, "breakpoint", ""), (2, "blocked", "")]


async def test_the_timeout_counts_from_when_the_last_rank_has_attached():
    stage = Stage(2, attached=1)
    stage.arrive(0, 5)
    await stage.wait(10)
    stage.attach()
    await stage.wait(SYNC_TIMEOUT - 0.1)
    assert stage.news() == []
    await stage.wait(0.2)
    assert stage.news() == [(0, "breakpoint", "focus")]


async def left_behind():
    stage = Stage()
    stage.arrive(1, 5)
    await stage.wait(SYNC_TIMEOUT)
    assert stage.news() == [(1, "breakpoint", "focus")]
    assert stage.threads.listing()[0]["name"] == "rank 0 (on its way, train.py:1)"
    return stage


async def test_a_late_rank_joins_without_the_focus():
    stage = await left_behind()
    stage.arrive(0, 5)
    assert stage.news() == [(0, "breakpoint", "")]
    assert stage.threads.listing()[0]["name"] == "rank 0"


@pytest.mark.parametrize(("row", "step", "passes"), [(5, 0, True), (5, 1, False), (7, 0, False)])
async def test_after_continue_it_passes_only_the_stop_that_it_has_missed(row, step, passes):
    stage = await left_behind()
    stage.conductor.resume(2, alone=False)
    stage.arrive(0, row, step=step)
    await stage.wait(SYNC_TIMEOUT)
    assert stage.commands() == [(1, "continue"), *[(0, "continue")] * passes]
    assert stage.news() == ([] if passes else [(0, "breakpoint", "focus")])


async def test_it_makes_up_the_steps_and_is_not_waited_for_meanwhile():
    stage = await left_behind()
    for command, row in [("next", 6), ("stepIn", 20)]:
        stage.conductor.step(command, 2, alone=False)
        await stage.settle()
        stage.arrive(1, row, "step")
        assert stage.news() == [(1, "step", "focus")]
    stage.commands()
    for row, reason in [(5, "breakpoint"), (6, "step"), (20, "step")]:
        stage.arrive(0, row, reason)
    assert stage.commands() == [(0, "next"), (0, "stepIn")]
    assert stage.news() == [(0, "step", "")]


async def test_a_step_that_needs_the_late_rank_ends_when_that_has_caught_up():
    stage = await left_behind()
    stage.conductor.step("next", 2, alone=False)
    stage.block(1, 5, awaited=0)
    await stage.wait()
    assert stage.news() == [(1, "blocked", "focus")]
    stage.arrive(0, 5)
    stage.arrive(0, 6, "step")
    stage.arrive(1, 6, "step")
    assert stage.news() == [(0, "step", ""), (1, "step", "focus")]


async def test_a_rank_that_waits_only_for_the_slow_one_is_late_too():
    stage = Stage(3)
    stage.arrive(1, 5)
    stage.block(2, 4, awaited=0)
    await stage.wait(SYNC_TIMEOUT)
    stage.conductor.resume(2, alone=False)
    stage.arrive(2, 5)
    assert stage.commands() == [(1, "continue"), (2, "continue")]


async def test_a_rank_whose_checkpoint_holds_the_gil_is_late_but_not_one_that_waits_for_the_stop():
    stage = Stage(4)
    stage.arrive(1, 5)
    stage.sightings[0] = Sighting("in native code that holds the GIL")
    stage.block(2, 9, awaited=3)
    stage.block(3, 8, awaited=1)
    await stage.wait()
    stage.conductor.step("next", 2, alone=False)
    await stage.settle()
    stage.arrive(0, 5)
    assert stage.commands() == [(2, "Follow"), (3, "Follow"), (1, "next"), (0, "next")]


async def test_a_stop_that_a_rank_never_came_to_does_not_make_it_run_past_a_later_step():
    stage = await left_behind()
    stage.conductor.resume(2, alone=False)
    stage.arrive(1, 9)
    stage.block(0, 10, awaited=1)
    await stage.wait()
    stage.conductor.step("next", 2, alone=False)
    await stage.settle()
    stage.commands()
    stage.arrive(0, 11, "step")
    assert stage.commands() == []


async def test_an_exception_is_never_passed_as_a_missed_stop():
    stage = await left_behind()
    stage.conductor.resume(2, alone=False)
    stage.members[0].rank.ended_at = stage.now
    stage.arrive(0, 5, "exception")
    await stage.wait(SYNC_TIMEOUT)
    assert stage.news() == [(0, "exception", "focus")]


async def together(rows=(5, 5)):
    stage = Stage(len(rows))
    for rank, row in enumerate(rows):
        stage.arrive(rank, row)
    assert len(stage.news()) == len(rows)
    return stage


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
async def test_a_step_ends_when_all_have_landed_and_keeps_the_focus(order):
    stage = await together((5, 5, 5))
    stage.conductor.step("next", 2, alone=False)
    await stage.settle()
    for rank in order:
        assert stage.news() == []
        stage.arrive(rank, 6, "step")
    assert stage.news() == [(1, "step", "focus"), (0, "step", ""), (2, "step", "")]


async def test_a_held_rank_is_moved_along_only_once_the_step_waits_for_it():
    stage = await together((3, 5))
    stage.conductor.step("next", 2, alone=False)
    await stage.wait()
    assert stage.commands() == [(1, "next")]
    stage.block(1, 5, awaited=0)
    await stage.wait()
    assert stage.commands() == [(0, "CatchUp"), (0, "next")]
    assert stage.news() == []


async def test_race_a_review_before_the_step_is_sent_does_not_announce_the_old_stops():
    stage = await together()
    stage.conductor.step("next", 1, alone=False)
    stage.conductor.review()
    assert (stage.news(), stage.commands()) == ([], [])
    await stage.settle()
    assert stage.commands() == [(0, "next"), (1, "next")]


async def test_race_a_blocked_rank_is_told_to_follow_before_the_step_can_release_it():
    stage = Stage()
    stage.arrive(0, 5)
    stage.block(1, 5, awaited=0)
    await stage.wait()
    stage.members[1].rank.may_answer.clear()
    stage.conductor.step("next", 1, alone=False)
    await stage.settle()
    assert stage.commands() == []
    stage.members[1].rank.may_answer.set()
    await stage.settle()
    assert stage.commands() == [(1, "Follow"), (0, "next")]


async def test_race_a_look_from_before_the_last_arrival_does_not_count():
    """On its way to the breakpoint, rank 1 has released rank 2, which was seen waiting for it."""
    stage = Stage(3)
    stage.arrive(0, 5)
    stage.block(2, 4, awaited=1)
    stage.during_look = lambda: stage.arrive(1, 5)
    await stage.wait()
    assert stage.news() == []
    stage.arrive(2, 5)
    assert [rank for rank, reason, _ in stage.news() if reason == "breakpoint"] == [0, 1, 2]


async def test_race_a_pause_is_repeated_for_a_rank_that_could_not_take_it_yet():
    stage = Stage()
    stage.members[1].ready = False
    stage.conductor.pause(1)
    await stage.settle()
    assert stage.commands() == [(0, "Pause")]
    stage.arrive(0, 5, "step")
    stage.members[1].ready = True
    await stage.wait()
    assert stage.commands() == [(1, "Pause")]


async def test_race_a_step_that_lands_after_continue_runs_on():
    stage = await together()
    stage.conductor.step("next", 1, alone=False)
    await stage.settle()
    stage.conductor.resume(1, alone=False)
    stage.commands()
    stage.arrive(1, 6, "step")
    assert (stage.commands(), stage.news()) == ([(1, "continue")], [])
