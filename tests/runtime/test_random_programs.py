"""The diagnosis on random programs, which run on the model of NCCL. It sees the dumps and where the threads stand."""

import os
from dataclasses import replace

import pytest

from rankwise.runtime.diagnosis.hang import explain_hang
from rankwise.runtime.protocol.collectives import BATCH, Collective, Group, Record
from rankwise.runtime.protocol.entries import read_entries
from rankwise.runtime.protocol.snapshot import Ending, Evidence, Look, Snapshot, Thread
from tests.nccl.programs import Run, generate

SUBTLE = (653, 1283, 2183, 2349, 3108, 4610, 6295, 8395, 9134, 10461, 10791, 14665, 14745)
"""In each of these a rank that only waits is easily taken for a suspect."""
SEEDS = sorted({*range(int(os.environ.get("RANKWISE_TEST_PROGRAMS", 500))), *SUBTLE})


def thread_of(runner):
    step, name = runner.inside, f"thread-{runner.number}" if runner.number else None
    if runner.ended:
        return Thread(activity="joining")
    if not step.group:
        return Thread(activity="device" if step.name == "read" else "host", name=name)
    shape, dtype = (None, None) if step.name in ("barrier", "batch") else ((step.size,), "float32")
    call = Collective(BATCH if step.parts else step.name, step.group, None, "device", step.peer, shape, dtype)
    return Thread(activity="collective", call=call, name=name)


def locate(collective, entry):
    """As the agent does from the source of the line that an entry names."""
    [step] = entry["frames"]
    collective = replace(collective, name="barrier", shape=None, dtype=None) if step.name == "barrier" else collective
    return replace(collective, overlapped=step.asynchronous or bool(collective.parts))


def snapshot_of(run, device, recorded):
    groups = {
        name: Group(() if len(members) == run.program.world_size else members, {"device": device.collectives[name]})
        for name, members in run.program.groups.items()
        if device.rank in members
    }
    record = Record(("device",)) + read_entries(device.dump()["entries"], groups, 99, locate) if recorded else Record()
    runners = [runner for runner in run.runners if runner.rank == device.rank]
    if all(runner.ended for runner in runners):
        return Snapshot(device.rank, Look(groups=groups), "exited", Ending(orderly=True, record=record))
    threads = tuple(thread_of(runner) for runner in runners if not (runner.ended and runner.number))
    return Snapshot(device.rank, Look(threads=threads, groups=groups, record=record))


def standstills(run, recorded=True):
    """The report at each, with the ranks that pause then. Afterwards one of them goes on."""
    run.until_still()
    while not run.finished:
        evidence = Evidence(tuple(snapshot_of(run, device, recorded) for device in run.devices), len(run.devices))
        yield explain_hang(evidence, 60), {runner.rank for runner in run.paused}
        if not run.paused:
            return
        run.paused[0].inside = None
        run.until_still()


@pytest.mark.parametrize("profile", ["2.13", "2.4"])
def test_deadlock_is_said_exactly_of_programs_that_can_never_finish(profile):
    outcomes, misjudged = [], []
    for seed in SEEDS:
        program, faulty = generate(seed)
        run = Run(program, profile)
        reports = list(standstills(run))
        verdicts = [report.verdict for report, _ in reports]
        outcomes.append(run.finished)
        for report, _ in reports[-1:]:
            boxes = report.as_json()["waits"]
            assert sorted(rank for box in boxes for rank in box["ranks"]) == list(range(program.world_size))
        assert run.finished or faulty is not None, f"seed {seed}: the generator is wrong"
        if run.finished:
            assert set(verdicts) <= {"straggler", "stall"}, f"seed {seed}"
            for report, paused in reports:
                assert set() < set(report.suspects) <= paused, f"seed {seed}\n{report.text}"
        else:
            last = reports[-1][0]
            assert last.verdict == "deadlock", f"seed {seed}\n{last.text}"
            misjudged += [] if set() < set(last.suspects) <= run.roots() | {faulty} else [seed]
    assert misjudged == [], f"a suspect has only waited, of {outcomes.count(False)} programs that can never finish"
    assert min(outcomes.count(True), outcomes.count(False)) > len(SEEDS) / 4


def test_without_a_recorder_no_healthy_program_is_called_deadlocked_and_no_network_blamed():
    for seed in SEEDS:
        run = Run(generate(seed)[0], "2.13")
        verdicts = {report.verdict for report, _ in standstills(run, recorded=False)}
        assert "transport" not in verdicts, f"seed {seed}"
        assert not (run.finished and "deadlock" in verdicts), f"seed {seed}"
