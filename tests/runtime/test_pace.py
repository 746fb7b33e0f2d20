"""`slow-rank`: what is one and what is none, on made-up evidence and on real ranks."""

import itertools
from dataclasses import replace
from pathlib import Path

import pytest

from rankwise.runtime.diagnosis.pace import is_plainly_slow, profile_of, seems_slow, slow_ranks
from rankwise.runtime.protocol.collectives import Group
from rankwise.runtime.protocol.frames import Frame
from rankwise.runtime.protocol.pace import Glimpse, Profile, Steps
from rankwise.runtime.protocol.steps import steps_in
from rankwise.runtime.suspicion import Suspicion
from tests.runtime.backends import chosen
from tests.runtime.processes import row_of
from tests.runtime.watched import Watched

SCENES = Path(__file__).parent / "scripts/paces.py"
PROFILED = ("-m", "tests.runtime.scripts.profiled")
GET_BATCH = Frame("/train.py", 7, "get_batch")
STEADY = Steps(count=6, usual=1.0)


def waiter(rank, waits=0.96):
    return Profile(rank, 4.0, 1 - waits, waits, collectives=4, advances=4)


def slow(rank=1, **changes):
    return replace(Profile(rank, 4.0, 0.98, 0.02, 0.0, 4, 4, place=GET_BATCH, steps=STEADY), **changes)


NO_SLOW_RANK = {
    "all work": [slow(0), slow(1)],
    "all wait, for the network": [waiter(0), waiter(1)],
    "a little slower": [waiter(0, 0.5), slow(works=0.8)],
    "one of the others does not wait": [waiter(0), slow(), replace(waiter(2, 0.1), works=0.0)],
    "most are at work": [waiter(0), slow(1), slow(2)],
    "kept from the CPU": [waiter(0, 0.85), slow(works=0.9, starved=0.7)],
    "checkpoints": [waiter(1), slow(0, is_first=True, steps=Steps(40, 0.06, outliers=3.0))],
    "one long pause": [waiter(0), slow(longest=0.8)],
    "start-up": [waiter(0), slow(steps=Steps(2, 1.0))],
    "preparing files": [waiter(1), slow(0, is_first=True, steps=replace(STEADY, only_barriers=True))],
    "a pipeline": [waiter(0), slow(steps=replace(STEADY, transfers=True))],
    "a pipeline, with no recorder": [replace(waiter(0), transfers=True), slow(steps=None)],
    "rank 0's runs of steps, with no recorder": [waiter(1), slow(0, is_first=True, steps=None, collectives=20)],
    "other groups": [waiter(0), waiter(1), *(slow(rank, steps=replace(STEADY, peers=(2, 3))) for rank in (2, 3))],
}


@pytest.mark.parametrize("case", NO_SLOW_RANK)
def test_what_is_no_slow_rank(case):
    assert slow_ranks(NO_SLOW_RANK[case], len(NO_SLOW_RANK[case])) is None


def test_a_slow_rank_is_named_with_the_time_that_it_costs():
    found = slow_ranks([waiter(0), slow(), waiter(2)], 3)
    assert found.message == "The others waited 94% of the time for rank 1, mostly in get_batch. A step takes 1.00 s."
    assert (found.ranks, found.names, found.place) == ((1,), ("get_batch",), GET_BATCH)
    assert slow_ranks([waiter(0), slow()], 4).message.startswith("The others on this node waited")
    assert slow_ranks([waiter(0), slow(starved=0.7)], 2), "its own work is slow, on a loaded machine too"
    assert slow_ranks([waiter(0), slow(steps=None)], 2)
    assert slow_ranks([waiter(1), slow(0, is_first=True)], 2)
    assert slow_ranks([waiter(0), slow(steps=Steps(40, 0.06, outliers=3.0))], 2).message.endswith("get_batch.")


def test_part_of_a_profile_is_enough_only_if_the_steps_before_were_as_slow():
    assert seems_slow([waiter(1), slow(0, steps=None)])
    assert not seems_slow([waiter(1), slow(0, steps=None, advances=2)])
    assert is_plainly_slow([waiter(1), slow(0, is_first=True)])
    for steps in (None, Steps(40, 0.06, outliers=3.0), Steps(4, 1.0)):
        assert not is_plainly_slow([waiter(0), slow(steps=steps)])
    assert not any(map(is_plainly_slow, NO_SLOW_RANK.values()))


def test_a_slow_node_is_named():
    profiles = [replace(each, host=f"node{each.rank // 2}") for each in (waiter(0), waiter(1), slow(2), slow(3))]
    assert "for ranks 2-3 on node1, mostly" in slow_ranks(profiles, 4).message


def test_the_place_is_the_innermost_function_that_has_most_of_the_time():
    loop, library = Frame("/train.py", 30, "main"), Frame("/PIL/Image.py", 1, "open", "PIL")
    inner = itertools.cycle([Frame("/train.py", 2, "decode"), Frame("/train.py", 4, "augment")])
    glimpses = [Glimpse("works", at, stack=(library, next(inner), GET_BATCH, loop)) for at in range(20)]
    assert profile_of(1, glimpses).place == GET_BATCH


def entries(*steps, stack=()):
    """Each step is its duration, and then DDP's buckets follow: most of them alike."""
    now, made = 0.0, []
    for seconds in steps:
        now += seconds
        for size in (1, *[25] * 12, 7):
            now += 0.001
            made.append({"profiling_name": "nccl:all_reduce", "process_group": ("0",), "input_sizes": [[size]]})
            made[-1] |= {"time_created_ns": int(now * 1e9), "frames": stack}
    return made


def measured(made, pause=0.0):
    return steps_in(made, {"0": Group()}, 4.0, made[-1]["time_created_ns"] + int(pause * 1e9))


@pytest.mark.parametrize("cut", [0, 5])
def test_a_step_is_found_among_buckets_that_are_alike(cut):
    made = entries(30, *[0.05] * 20, *[1.0] * 7)
    steps = measured(made[: len(made) - cut], pause=0.3)
    assert (steps.count, steps.usual, steps.outliers) == (6, pytest.approx(1.014), 0)


@pytest.mark.parametrize(("steps", "pause"), [([0.05, 0.05, 1.0] * 9, 0), ([0.05, 1.0] * 9, 0), ([0.05] * 40, 3)])
def test_steps_with_a_checkpoint_are_outliers(steps, pause):
    assert measured(entries(*steps), pause).outliers > 2.5


def test_on_gloo_sends_show_only_in_the_groups_count():
    made = entries(*[1.0] * 7)
    for number, each in enumerate(made):
        each |= {"profiling_name": "gloo:all_reduce", "record_id": number, "collective_seq_id": number + 1}
    for sends in (0, 14):
        groups = {"0": Group((), {"host": len(made) + sends}, 600.0)}
        assert steps_in(made, groups, 4.0, made[-1]["time_created_ns"]).transfers == bool(sends)


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def profiles_in(seconds, glimpses_at, has_other_nodes=False):
    """When they are called for, with a look each second."""
    suspicion, called = Suspicion(clock := Clock()), []
    for clock.now in range(seconds):
        if suspicion.see(dict(enumerate(glimpses_at(clock.now))), has_other_nodes):
            suspicion.note_profile()
            called.append(clock.now)
    return called


def seen(*doings, started, queues=False):
    return [Glimpse(doing, 0.0, started, queues) for doing in doings]


@pytest.mark.parametrize("has_other_nodes", [False, True])
def test_a_healthy_job_is_never_profiled(has_other_nodes):
    assert not profiles_in(600, lambda now: seen("works", "works", started=now), has_other_nodes)
    assert not profiles_in(600, lambda now: seen("waits", "waits", started=now, queues=True), has_other_nodes)
    # A long checkpoint.
    assert not profiles_in(600, lambda now: seen("works", "waits", started=0), has_other_nodes)


def test_every_look_has_a_glimpse_at_first_and_few_have_later():
    suspicion, taken = Suspicion(clock := Clock()), []
    for clock.now in range(120):
        if suspicion.wants_glimpse:
            taken.append(clock.now)
            suspicion.see(dict(enumerate(seen("works", "works", started=clock.now))), False)
    assert taken[:20] == list(range(20)) and sum(each >= 60 for each in taken) == 20


def test_a_glimpse_now_and_then_finds_all_at_work_beside_a_slow_rank():
    assert profiles_in(10, lambda now: seen("waits" if now % 5 else "works", "works", started=now))


def test_a_suspicion_that_leads_nowhere_costs_little_until_the_job_slows_down():
    called = profiles_in(86_400, lambda now: seen("waits", started=100 * now), has_other_nodes=True)
    assert called[0] < 10 and len(called) < 60
    called = profiles_in(5000, lambda now: seen("waits", "works", started=100 * min(now, 4500) + now))
    assert any(4500 < each < 4540 for each in called)


def assert_names_the_slow_rank(job, rank):
    [found] = job.report["observations"]
    assert (found["kind"], found["ranks"], found["names"]) == ("slow-rank", [rank], ["get_batch"])
    assert found["place"]["row"] == row_of(SCENES, "slow")
    assert job.report["verdict"] == "ok"


@pytest.mark.parametrize(
    "backend", [each for each in chosen() if each.name in ("gloo", "2.13", "cuda")], ids=lambda each: each.name
)
def test_only_a_rank_that_is_slow_in_every_step_is_named(tmp_path, backend):
    pytest.importorskip("torch")
    job, healthy = Watched(tmp_path, backend), "pipeline" if backend.is_nccl else "checkpoints"
    scene, rank = ("slow_first", 0) if backend.records and not backend.is_nccl else ("slow", 1)
    try:
        job.start("python", SCENES, healthy, scene, program=PROFILED)
        job.wait_for("slow-rank: The others waited")
        job.tell()
        assert job.wait() == 0
    finally:
        job.close()
    assert job.errors.index(f"{healthy} is over") < job.errors.index("slow-rank")
    assert_names_the_slow_rank(job, rank)


def test_a_slow_rank_on_another_node_is_named_once_and_in_every_report(cluster):
    pytest.importorskip("torch")
    for rank in range(2):
        meeting = ("MASTER_ADDR=127.0.0.1", f"MASTER_PORT={cluster.port}", "GLOO_SOCKET_IFNAME=lo")
        cluster.add("env", f"RANK={rank}", "WORLD_SIZE=2", *meeting, "python", SCENES, "slow", program=PROFILED)
    first, second = cluster.nodes
    first.wait_for("of the time for rank 1 on node1, mostly in get_batch.")
    first.tell()
    assert cluster.wait() == [0, 0]
    assert cluster.errors.count("slow-rank") == 1
    assert_names_the_slow_rank(first, 1)
    assert_names_the_slow_rank(second, 1)
