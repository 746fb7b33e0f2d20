"""When a standstill is reported, and when a job is ended, by a clock that the test moves."""

from dataclasses import replace

import pytest

from rankwise.runtime.monitor import Limits, Monitor
from rankwise.runtime.protocol.frames import Frame
from tests.runtime.snapshots import evidence, op, waits, works

DEADLOCK = waits(0, op("barrier")), waits(1, op("broadcast"))
STRAGGLER = waits(0, op("barrier")), works(1, stack=(Frame("/train.py", 9, "save"),))
STALL = works(0), works(1)
BUSY = tuple(works(rank, busy=True, at_place_for=0, idle_for=0) for rank in (0, 1))
POLLING = tuple(works(rank, busy=True, at_place_for=0, polling=True) for rank in (0, 1))


def quiet_for(seconds, snapshots):
    return [replace(each, look=replace(each.look, quiet_for=seconds)) for each in snapshots]


class Timeline:
    def __init__(self, *limits):
        self.now, self.events = 0, []
        self.monitor = Monitor(Limits(*limits), lambda: self.now)

    def stand(self, snapshots, seconds):
        """The ranks have just advanced, and then stand. They are looked at each second."""
        for quiet in range(seconds):
            decision = self.monitor.decide(evidence(*quiet_for(quiet, snapshots)))
            if decision.report:
                self.events.append((self.now, decision.standstill.verdict, decision.end))
            if decision.end:
                break
            self.now += 1
        return self.events


@pytest.mark.parametrize(
    ("snapshots", "limits", "events"),
    [
        (DEADLOCK, (60,), [(60, "deadlock", None)]),
        (DEADLOCK, (60, 600, True), [(60, "deadlock", "--on-hang exit")]),
        (DEADLOCK, (60, 20), [(20, "deadlock", "--kill-after 20")]),
        (STRAGGLER, (60, 600, True), [(60, "straggler", None), (600, "straggler", "--kill-after 600")]),
        (STALL, (60, 600, True), [(60, "stall", None), (600, "stall", "--kill-after 600")]),
        (BUSY, (60, 600, True), [(60, "stall", None)]),
        ((works(0, at_place_for=0, idle_for=500), works(1)), (60, 600), [(60, "stall", None)]),
        (POLLING, (60, 600), [(60, "stall", None), (600, "stall", "--kill-after 600")]),
        ((STRAGGLER[0], BUSY[1]), (60, 600), [(60, "straggler", None), (600, "straggler", "--kill-after 600")]),
    ],
)
def test_what_is_said_and_done_when(snapshots, limits, events):
    assert Timeline(*limits).stand(snapshots, 1000) == events


def test_a_slow_place_that_comes_round_again_is_said_once():
    timeline = Timeline(60, 100)
    for _ in range(5):
        timeline.stand(STRAGGLER, 90)
    assert timeline.events == [(60, "straggler", None)]


def test_time_that_a_debugger_has_held_the_ranks_does_not_count():
    timeline = Timeline(60)
    timeline.now = 5000
    timeline.monitor.reset()
    assert not timeline.monitor.decide(evidence(*DEADLOCK)).report


def test_a_job_that_is_told_to_end_gets_a_diagnosis_before_it_is_due():
    timeline = Timeline(600)
    timeline.stand(DEADLOCK, 10)
    assert timeline.monitor.so_far(evidence(*DEADLOCK)).verdict == "deadlock"
    assert timeline.monitor.so_far(evidence(*BUSY)) is None
    assert timeline.monitor.so_far(evidence(*POLLING)).verdict == "stall"


def test_a_job_with_slow_steps_that_is_told_to_end_is_not_accused():
    timeline = Timeline(600)
    for seconds in (10, 10, 5):
        timeline.stand(STRAGGLER, seconds)
    assert timeline.monitor.so_far(evidence(*quiet_for(5, STRAGGLER))) is None
    assert timeline.monitor.so_far(evidence(*quiet_for(5, DEADLOCK))).verdict == "deadlock"
    assert timeline.monitor.so_far(evidence(*quiet_for(15, STRAGGLER))).verdict == "straggler"


def test_a_job_is_shown_where_the_signal_found_it_and_not_in_its_handler():
    timeline = Timeline(600)
    timeline.stand(STALL, 10)
    stood = timeline.monitor.so_far(evidence(*STALL))
    closer, handling = evidence(works(0, asleep=True), works(1)), evidence(works(0, at_place_for=0), works(1))
    assert timeline.monitor.updated(stood, closer).evidence is closer
    assert timeline.monitor.updated(stood, handling) is stood
