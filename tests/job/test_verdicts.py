"""The decisions behind a report, on plain data."""

import pytest

from rankwise.job import causes
from rankwise.job.failure import explain_failure, first_to_fail
from rankwise.job.hang import explain_hang
from rankwise.job.labels import ranks_label
from rankwise.job.status import Collective, Frame, Raised, Snapshot, Status
from rankwise.job.waits import classify, has_clash

LOST = Raised("RuntimeError", "RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer")
BAD = Raised("ValueError", "ValueError: bad")


def op(name, number=5, group="0", **rest):
    return Collective(name, group, number, **rest)


def waits(rank, collective, *recent, stack=()):
    entered = {each.group: each.number for each in (*recent, collective) if each.number}
    return Status(rank, "blocked", Snapshot(stack, collective, recent, entered))


def p2p(rank, name, peer):
    return waits(rank, Collective(name, peer=peer))


FLOATS = {"shape": [2, 3], "dtype": "float32"}
PAIR = {"group": "1", "members": [0, 1]}


@pytest.mark.parametrize(
    ("verdict", "statuses"),
    [
        (None, [Status(0, "running"), Status(1, "exited")]),
        (None, [waits(0, op("barrier")), Status(1, "stopped")]),
        ("straggler", [waits(0, op("barrier")), Status(1, "running")]),
        ("straggler", [waits(0, op("barrier")), Status(1, "blocked", silent=True)]),
        ("straggler", [waits(0, op("barrier", **PAIR)), waits(1, op("reduce", **PAIR)), Status(2, "running")]),
        ("transport", [waits(rank, op("all_reduce", **FLOATS)) for rank in (0, 1)]),
        ("transport", [waits(0, op("all_reduce", **FLOATS)), waits(1, op("all_reduce", shape=[6], dtype="float32"))]),
        ("transport", [waits(0, op("all_to_all", shape=[1])), waits(1, op("all_to_all", shape=[2]))]),
        ("transport", [waits(0, op("barrier", 6), op("broadcast")), waits(1, op("broadcast"))]),
        ("transport", [waits(0, op("reduce", **PAIR)), waits(1, op("reduce", **PAIR)), waits(2, op("barrier"))]),
        ("transport", [p2p(0, "send", 1), p2p(1, "recv", 0)]),
        ("transport", [p2p(0, "send", 1), p2p(1, "recv", None)]),
        ("transport", [p2p(0, "wait", None), p2p(1, "recv", 0)]),
        ("transport", [waits(0, Collective("all_reduce")), waits(1, op("all_reduce"))]),
        ("deadlock", [waits(0, op("all_reduce")), waits(1, op("barrier"))]),
        ("deadlock", [waits(0, op("all_reduce", **FLOATS)), waits(1, op("all_reduce", shape=[7], dtype="float32"))]),
        ("deadlock", [waits(0, op("barrier", 6), op("broadcast")), waits(1, op("barrier"))]),
        ("deadlock", [waits(0, op("barrier", **PAIR)), waits(1, op("barrier"))]),
        ("deadlock", [waits(0, op("barrier")), Status(1, "exited")]),
        ("deadlock", [waits(0, op("new_group", 2, "setup")), waits(1, op("barrier"))]),
        ("deadlock", [p2p(0, "send", 1), p2p(1, "send", 0)]),
        ("deadlock", [p2p(0, "send", 1), p2p(1, "recv", 2), p2p(2, "recv", 0)]),
    ],
)
def test_what_kind_of_hang(verdict, statuses):
    assert classify(statuses, len(statuses)) == verdict
    assert classify(statuses, len(statuses) + 2) == (verdict and "straggler"), "seeing only some proves nothing"


def test_only_a_clash_within_one_group_proves_a_deadlock_at_once():
    assert has_clash([waits(0, op("all_reduce")), waits(1, op("barrier"))])
    assert not has_clash([waits(0, op("all_reduce", **PAIR)), waits(1, op("barrier"))])
    assert not has_clash([p2p(0, "send", 1), p2p(1, "recv", 0)])


def test_the_words_for_each_hang():
    stack = (Frame("/torch/c10d.py", 9, "all_reduce", "torch"), Frame("/train.py", 4, "main"))
    same = [waits(rank, op("all_reduce", **FLOATS), stack=stack) for rank in range(32)]
    assert explain_hang("transport", same, 32, 61).text.splitlines() == [
        "Transport: every rank has joined the same collective, and it has not finished in 61 s.",
        "  ranks 0-31  all_reduce #5 float32[2, 3]   train.py:4 in main",
        "The program is in step, so suspect the network or the driver: run `rankwise doctor`.",
    ]
    sizes = [same[0], waits(1, op("all_reduce", shape=[7], dtype="float32"))]
    assert "tensors of different sizes" in explain_hang("deadlock", sizes, 2, 61).text
    assert "Deadlock: rank 1 exited" in explain_hang("deadlock", [same[0], Status(1, "exited")], 2, 61).text
    assert ranks_label([5, 0, 2, 3]) == "ranks 0,2-3,5"


def ended(rank, at, raised=None, exit_code=None, orderly=False):
    return Status(rank, "exited", raised=raised, exit_code=exit_code, orderly=orderly, ended_at=at)


@pytest.mark.parametrize(
    ("first", "statuses"),
    [
        (None, [ended(0, 1, orderly=True), ended(1, 2)]),
        (1, [ended(0, 2, BAD), ended(1, 1, BAD)]),
        (1, [ended(0, 1, LOST), ended(1, 2, BAD)]),
        (1, [ended(0, 1, LOST), ended(1, 2, exit_code=-9)]),
        (1, [ended(0, 2, exit_code=-15), ended(1, 1, exit_code=2, orderly=True)]),
        (1, [ended(0, 2, LOST), ended(1, 1, orderly=True), ended(2, 3, exit_code=-15)]),
        (1, [ended(0, 1, LOST), ended(1, 2, exit_code=-6), ended(2, 3, exit_code=-15)]),
        (0, [ended(0, 1, LOST), ended(1, 2, LOST)]),
    ],
)
def test_who_failed_first(first, statuses):
    assert getattr(first_to_fail(statuses), "rank", None) == first


def test_no_error_is_lost_among_the_follow_on_ones():
    statuses = [ended(0, 1, LOST), ended(1, 2, BAD), ended(2, 3, LOST), ended(3, 4, Raised("OSError", "OSError: full"))]
    text = explain_failure(statuses, 4).text
    assert "ranks 0,2: follow-on error" in text
    assert "rank 3: also raised: OSError: full" in text
    assert "on another node" in explain_failure([ended(0, 1, LOST)], 4).text


@pytest.mark.parametrize(
    ("cause", "message"),
    [
        ("out-of-memory", "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB."),
        ("shared-memory", "RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error. It is possible"),
        ("shared-memory", "RuntimeError: unable to write to file </torch_1_2_0>: No space left on device (28)"),
        ("worker-killed", "RuntimeError: DataLoader worker (pid 7) is killed by signal: Segmentation fault."),
        ("timeout", "RuntimeError: [unbound_buffer.cc:81] Timed out waiting 1800000ms for recv operation"),
        (None, "OSError: [Errno 28] No space left on device: 'checkpoint.pt'"),
        (None, "ValueError: bad"),
    ],
)
def test_causes(cause, message):
    traceback = f"Traceback:\n    except OutOfMemoryError:\n{message}"
    assert getattr(causes.of_exception(Raised("Error", message, traceback)), "name", None) == cause
