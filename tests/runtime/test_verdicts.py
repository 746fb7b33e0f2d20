"""The decisions behind a report, on plain data."""

import signal
from dataclasses import replace

import pytest

from rankwise.runtime.diagnosis import causes
from rankwise.runtime.diagnosis.failure import explain_failure, first_to_fail
from rankwise.runtime.diagnosis.hang import explain_hang
from rankwise.runtime.diagnosis.labels import ranks_label
from rankwise.runtime.protocol.collectives import BATCH, SETUP, Collective, Group, Record
from rankwise.runtime.protocol.frames import Frame
from rankwise.runtime.protocol.snapshot import Ending, Evidence, Look, Raised, Snapshot, Thread
from tests.runtime.snapshots import ended, evidence, op, queued, waits, with_thread, works

LOST = Raised("RuntimeError", "RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer")
BAD = Raised("ValueError", "ValueError: bad")
FLOATS = {"shape": (2, 3), "dtype": "float32"}
PAIR = "1"


def p2p(rank, name, peer, tag=0):
    return waits(rank, Collective(name, "0", peer=peer, tag=tag))


def sized(name, *shape, number=5):
    return op(name, number, shape=shape, dtype="float32")


@pytest.mark.parametrize(
    ("verdict", "suspects", "snapshots"),
    [
        ("stall", [0], [works(0), ended(1, orderly=True)]),
        ("stall", [0, 1], [works(0), works(1)]),
        ("stall", [1], [works(0, busy=True), works(1)]),
        ("stall", [1], [works(0, busy=True), works(1, busy=True, polling=True)]),
        ("straggler", [1], [waits(0, op("barrier")), works(1)]),
        ("straggler", [1], [waits(0, op("barrier")), replace(works(1), presence="silent")]),
        ("straggler", [2], [p2p(0, "recv", 1), p2p(1, "recv", 2), works(2)]),
        ("transport", [], [waits(rank, op("all_reduce", **FLOATS)) for rank in (0, 1)]),
        ("transport", [], [waits(0, sized("all_reduce", 2, 3)), waits(1, sized("all_reduce", 6))]),
        ("transport", [], [waits(0, sized("all_to_all", 1)), waits(1, sized("all_to_all", 2))]),
        ("transport", [1], [waits(0, op("barrier", 6), op("broadcast")), waits(1, op("broadcast"))]),
        ("transport", [], [*(waits(rank, op("reduce", group=PAIR)) for rank in (0, 1)), waits(2, op("barrier"))]),
        ("transport", [], [p2p(0, "send", 1), p2p(1, "recv", 0)]),
        ("transport", [], [p2p(0, "send", 1), p2p(1, "recv", None)]),
        ("deadlock", [0, 1], [waits(0, op("all_reduce")), waits(1, op("barrier"))]),
        ("deadlock", [1], [waits(0, op("barrier")), waits(1, op("all_reduce")), waits(2, op("barrier"))]),
        ("deadlock", [0, 1], [waits(0, sized("all_reduce", 2, 3)), waits(1, sized("all_reduce", 7))]),
        ("deadlock", [0, 1], [waits(0, op("barrier", 6), op("broadcast")), waits(1, op("barrier"))]),
        ("deadlock", [0, 1], [waits(0, op("barrier", group=PAIR)), waits(1, op("barrier"))]),
        ("deadlock", [0, 1], [waits(0, op("barrier", group=PAIR)), waits(1, op("reduce", group=PAIR)), works(2)]),
        ("deadlock", [1], [waits(0, op("barrier")), ended(1, orderly=True)]),
        ("deadlock", [0, 1], [waits(0, Collective("new_group", SETUP)), waits(1, op("barrier"))]),
        ("deadlock", [0, 1], [p2p(0, "send", 1), p2p(1, "send", 0)]),
        ("deadlock", [0, 1], [p2p(0, "send", 1, tag=1), p2p(1, "recv", 0, tag=2)]),
        ("transport", [], [p2p(0, "send", 1, tag=1), p2p(1, "recv", 0, tag=1)]),
        ("deadlock", [2], [waits(rank, op("broadcast", root=root)) for rank, root in enumerate((0, 0, 2))]),
        ("transport", [], [waits(rank, op("broadcast", root=1)) for rank in (0, 1)]),
        ("deadlock", [0, 1, 2], [p2p(0, "send", 1), p2p(1, "recv", 2), p2p(2, "recv", 0)]),
        ("deadlock", [1, 2], [p2p(0, "recv", 1), p2p(1, "recv", 2), p2p(2, "recv", 1)]),
    ],
)
def test_what_kind_of_hang(verdict, suspects, snapshots):
    report = explain_hang(evidence(*snapshots), 61)
    assert (report.verdict, report.suspects) == (verdict, suspects)


def test_a_rank_that_is_not_seen_may_yet_come():
    report = explain_hang(Evidence((waits(0, op("barrier")), p2p(1, "recv", 2)), 4), 61)
    assert report.verdict == "straggler"
    assert "Not seen: ranks 2-3" in report.text


def test_ranks_that_do_not_find_each_other_are_told_to_check_their_store():
    report = explain_hang(evidence(*(waits(rank, Collective("init_process_group", SETUP)) for rank in (0, 1))), 61)
    assert report.cause == "rendezvous"
    assert "delete the file" in report.text
    assert "suspect the network" not in report.text


def test_another_thread_may_yet_release_the_ranks():
    crossed = [p2p(0, "recv", 1), p2p(1, "recv", 0)]
    for bystander, verdict in ((False, "stall"), (True, "deadlock")):
        threaded = with_thread(crossed[0], Thread(name="feeder", bystander=bystander))
        assert explain_hang(evidence(threaded, crossed[1]), 61).verdict == verdict


def test_on_a_gpu_a_collective_is_stuck_behind_one_of_another_group():
    gather = op("all_gather", 3, group=PAIR)
    report = explain_hang(evidence(queued(0, op("all_reduce"), gather), queued(1, gather)), 61)
    assert report.verdict == "deadlock"
    assert "On rank 0, all_gather #3 is queued behind all_reduce #5.\n" in report.text


def test_a_deadlock_in_the_queues_of_ranks_that_are_still_at_work():
    one, other = op("barrier"), op("barrier", group=PAIR)
    crossed = [queued(0, one, other), queued(1, other, one)]
    working = [replace(each, look=replace(each.look, threads=(Thread(),))) for each in crossed]
    report = explain_hang(evidence(*working, queued(2, one)), 61)
    assert (report.verdict, report.suspects) == ("deadlock", [0, 1])


def test_a_batch_lacks_only_its_own_peers():
    def ring(rank):
        parts = (op(name, 1, peer=(rank + step) % 4, side="device") for name, step in (("send", 1), ("recv", -1)))
        return queued(rank, op(BATCH, None, parts=tuple(parts)))

    text = explain_hang(evidence(ring(0), ring(1), ring(2), works(3, side="device")), 61).text
    assert "missing from batch_isend_irecv with ranks 1,3: rank 3." in text
    assert "with ranks 0,2: rank 3" not in text


def test_a_gpu_that_has_stopped_is_found_behind_the_ranks_that_wait_for_it():
    """Rank 1 has finished what rank 0 has not, and rank 2 waits for rank 0's send, which is queued behind that."""
    reduce, send, receive = op("reduce", group=PAIR), op("send", None, peer=2), op("recv", None, peer=0)
    snapshots = queued(0, reduce, send), queued(1, op("barrier"), finished=[reduce]), queued(2, receive)
    report = explain_hang(evidence(*snapshots), 61)
    assert (report.verdict, report.suspects) == ("transport", [0])
    assert "a collective has finished elsewhere, but not on rank 0" in report.text
    assert "On rank 0, send to rank 2 is queued behind reduce #5 among 0-1.\n" in report.text


def test_the_words_for_each_hang():
    stack = (Frame("/torch/c10d.py", 9, "all_reduce", "torch"), Frame("/train.py", 4, "main"))
    same = [waits(rank, op("all_reduce", **FLOATS), stack=stack) for rank in range(32)]
    assert explain_hang(evidence(*same), 61).text.splitlines() == [
        "Transport: every rank has joined the same collective, and it has not finished in 61 s.",
        "  ranks 0-31  all_reduce #5 float32[2, 3]   train.py:4 in main",
        "The program is in step, so suspect the network, the driver or a GPU: run `rankwise doctor`.",
    ]
    assert "Deadlock: rank 1 exited" in explain_hang(evidence(same[0], ended(1, orderly=True)), 61).text
    assert ranks_label([5, 0, 2, 3]) == "ranks 0,2-3,5"


@pytest.mark.parametrize(
    ("name", "remedy"),
    [("all_gather", "Pad to one shape"), ("all_reduce", "reduce a sum"), ("broadcast", "shape first")],
)
def test_sizes_that_differ_are_shown_with_the_remedy_for_that_collective(name, remedy):
    report = explain_hang(evidence(queued(0, sized(name, 2, 3)), queued(1, sized(name, 7))), 61)
    assert (report.verdict, report.cause) == ("deadlock", "size-mismatch")
    assert all(each in report.text for each in ("float32[2, 3]", "float32[7]", remedy))


@pytest.mark.parametrize(
    ("first", "snapshots"),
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
def test_who_failed_first(first, snapshots):
    assert getattr(first_to_fail(snapshots), "rank", None) == first


def test_no_error_is_lost_among_the_follow_on_ones():
    full = Raised("OSError", "OSError: full")
    text = explain_failure(evidence(ended(0, 1, LOST), ended(1, 2, BAD), ended(2, 3, LOST), ended(3, 4, full))).text
    assert "ranks 0,2: follow-on error" in text
    assert "rank 3: also raised: OSError: full" in text
    report = explain_failure(Evidence((ended(0, 1, LOST),), 4))
    assert "on another node" in report.text
    assert report.suspects == []


def test_an_error_that_differs_only_in_numbers_is_printed_once():
    messages = [f"OSError: GPU {rank} of process {rank + 70} is full\nand much more" for rank in range(4)]
    snapshots = [ended(rank, rank, Raised("OSError", each, each)) for rank, each in enumerate(messages)]
    text = explain_failure(evidence(*snapshots)).text
    assert text.count("is full") == 1
    assert "ranks 1-3: raised the same, but for its numbers" in text


@pytest.mark.parametrize(("quiet_for", "cause", "suspects"), [(599, "timeout", [1]), (20, None, [0])])
def test_an_abort_is_the_watchdogs_only_once_the_timeout_has_passed(quiet_for, cause, suspects):
    look = replace(queued(0, op("all_reduce")).look, quiet_for=quiet_for)
    aborted = replace(ended(0, exit_code=-signal.SIGABRT), look=look)
    report = explain_failure(evidence(aborted, works(1, side="device")))
    assert (report.cause, report.suspects) == (cause, suspects)


def test_a_peer_that_has_gone_on_is_not_taken_for_the_partner_of_an_aborted_rank():
    def without_recorder(snapshot, count):
        return replace(snapshot.look, record=Record(), groups={"0": Group(started={"host": count})})

    look = without_recorder(waits(0, sized("all_gather", 4)), 2)
    aborted = replace(ended(0, exit_code=-signal.SIGABRT), look=look)
    peer = replace(works(1), look=without_recorder(waits(1, op("barrier")), 3))
    text = explain_failure(evidence(aborted, peer)).text
    assert "rank 0: all_gather float32[4]" in text
    assert "different sizes or types to all_gather" in text


@pytest.mark.parametrize(("world_size", "cause"), [(2, "rendezvous"), (4, "network")])
def test_the_network_is_not_blamed_for_a_refused_connection_within_one_node(world_size, cause):
    refused = Raised("RuntimeError", "RuntimeError: Gloo connectFullMesh failed with SO_ERROR: Connection refused")
    assert explain_failure(Evidence((ended(0, 1, refused), works(1)), world_size)).cause == cause


NCCL = "DistBackendError: NCCL error in: NCCLUtils.cpp:77, unhandled system error\nLast error:\n"


@pytest.mark.parametrize(
    ("cause", "message"),
    [
        ("out-of-memory", "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB."),
        ("out-of-memory", f"{NCCL}Cuda failure 2 'out of memory'"),
        ("locked-memory", f"{NCCL}Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory"),
        ("duplicate-gpu", f"{NCCL}Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1000"),
        ("network", f"{NCCL}Bootstrap : no socket interface found"),
        ("no-such-gpu", "RuntimeError: CUDA error: invalid device ordinal"),
        ("no-launcher", "KeyError: 'LOCAL_RANK'"),
        ("rendezvous", "DistStoreError: Timed out after 901 seconds waiting for clients. 1/3 clients joined."),
        ("timeout", "DistBackendError: [1] is retrieving ncclUniqueId from [0], but got error: wait timeout after 9ms"),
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


def test_a_long_stack_keeps_the_users_frames_among_a_frameworks():
    inside = [Frame(f"/lightning/loop{depth}.py", 1, "run", "lightning") for depth in range(12)]
    stack = (*inside[:6], Frame("/train.py", 8, "training_step"), *inside[6:], Frame("/train.py", 13, "<module>"))
    text = explain_hang(evidence(waits(0, op("barrier"), stack=stack), works(1)), 60).text
    assert all(
        place in text for place in ("loop0.py:1 in run", "train.py:8 in training_step", "train.py:13 in <module>")
    )
    assert text.count(" in run") == 4


@pytest.mark.parametrize(("ended_at", "first"), [(10.3, 1), (500.0, 0)])
def test_a_rank_whose_exit_code_the_launcher_took_is_still_the_first_to_fail(ended_at, first):
    terminated = Snapshot(0, Look(), "exited", Ending(exit_code=-signal.SIGTERM, at=ended_at))
    vanished = Snapshot(1, Look(), "exited", Ending(at=10.0))
    assert first_to_fail([terminated, vanished]).rank == first
