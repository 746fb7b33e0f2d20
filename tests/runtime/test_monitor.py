"""When a standstill is reported, and when a job is ended, by a clock that the test moves."""

from dataclasses import replace

import pytest

from rankwise.runtime.monitor import Limits, Monitor
from rankwise.runtime.protocol.frames import Frame
from tests.runtime.snapshots import evidence, op, waits, works

DEADLOCK = waits(0, op("barrier")), waits(1, op("broadcast"))
STRAGGLER = waits(0, op("barrier")), works(1, stack=(Frame("/train.py", 9, "save"),))
STALL = works(0), works(1)
BUSY = works(0, busy=True, at_place_for=0), works(1, busy=True, at_place_for=0)


class Timeline:
    def __init__(self, *limits):
        self.now, self.events = 0, []
        self.monitor = Monitor(Limits(*limits), lambda: self.now)

    def stand(self, snapshots, seconds):
        """The ranks have just advanced, and then stand. They are looked at each second."""
        for quiet in range(seconds):
            looks = (replace(each, look=replace(each.look, quiet_for=quiet)) for each in snapshots)
            decision = self.monitor.decide(evidence(*looks))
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
