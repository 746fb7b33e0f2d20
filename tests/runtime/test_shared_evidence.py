"""What the judge makes of bulletins: their files, their clocks, and their age."""

import asyncio
import functools
import json
from dataclasses import replace

import pytest

from rankwise.runtime.diagnosis.failure import explain_failure
from rankwise.runtime.diagnosis.hang import explain_hang
from rankwise.runtime.monitor import Limits
from rankwise.runtime.node import rank as rank_module
from rankwise.runtime.node.link import wait_for
from rankwise.runtime.protocol.codec import ProtocolError, encode
from rankwise.runtime.protocol.sharing import Bulletin, from_file, to_file
from rankwise.runtime.protocol.snapshot import Raised
from rankwise.runtime.sharing import roll
from rankwise.runtime.sharing.background import nap, until
from rankwise.runtime.sharing.calls import BEAT, LEASE, Bench
from rankwise.runtime.sharing.judge import _is_unchanged
from rankwise.runtime.sources.shared import merged
from tests.runtime.simulated import SimulatedNode
from tests.runtime.snapshots import ended, op, queued, waits, works
from tests.waiting import PATIENCE


def bulletin(*snapshots, **rest):
    host = f"node{snapshots[0].rank}"
    return Bulletin(f"{host}-0", host, 3, tuple(replace(each, host=host) for each in snapshots), **rest)


def test_a_bulletin_comes_back_from_its_file_and_a_part_of_one_is_refused():
    earlier = [op("all_reduce", number, shape=(2,), dtype="float32") for number in range(1, 5)]
    sent = bulletin(waits(0, op("barrier"), *earlier), waits(1, op("barrier"), *earlier), ended(2, at=1.5))
    content = to_file(sent)
    assert from_file(content, Bulletin) == sent
    assert content.count(b"all_reduce") == len(earlier)
    for broken in (b"", content[:-1], b"[]", b"\0" * 99, content.replace(b'"version": 1', b'"version": 2')):
        with pytest.raises(ProtocolError):
            from_file(broken, Bulletin)


def test_what_a_silent_node_last_showed_proves_no_deadlock():
    ours, theirs = bulletin(queued(0, op("barrier")), queued(1, op("barrier"))), bulletin(queued(2, op("broadcast")))
    assert explain_hang(merged([ours, theirs], []), 60).verdict == "deadlock"
    report = explain_hang(merged([ours], [theirs]), 60)
    assert (report.verdict, report.suspects, report.cause) == ("straggler", [2], "node-lost")
    assert report.text.startswith("Straggler: ranks 0-1 waited 60 s for rank 2, not heard from.")
    assert explain_hang(merged([bulletin(works(0), works(1))], [theirs]), 60).suspects == [2]


def test_a_node_whose_clock_is_behind_is_not_taken_to_have_failed_first():
    ended_by_scheduler = bulletin(ended(0, at=-3600, exit_code=-15), ended(1, at=-3600, exit_code=-9))
    guilty = bulletin(ended(2, raised=Raised("ValueError", "ValueError")), failing=True)
    assert explain_failure(merged([ended_by_scheduler, guilty], [])).suspects == [2]


def test_a_judge_lives_for_as_long_as_its_call_changes():
    bench = Bench("a1", ["a1-3.claim", "a1-3-7-2-look.call", "b2-9.claim"])
    bench.see(["a1-3-7-2-look.call"], 3 * BEAT)
    assert (bench.call.term, bench.is_taken) == (3, False), "it is an earlier job's"
    bench.see(["a1-3-8-2-look.call"], 1)
    bench.see([], LEASE - 1)
    assert bench.is_taken
    bench.see(["a1-3-8-2-look.call"], 1)
    assert not bench.is_taken
    bench.see(["a1-4.claim"], 1)
    assert bench.is_taken
    bench.see(["a1-4-1-0-closed.call"], 1)
    assert not bench.is_taken


async def test_a_job_is_not_ended_on_a_deadlock_that_a_node_no_longer_confirms(tmp_path, monkeypatch):
    """Node 1 shows a deadlock until the judge looks closely. From then on its files do not arrive."""
    nodes = [SimulatedNode(tmp_path, f"node{rank}", [rank], 2, Limits(0.5, end_on_deadlock=True)) for rank in (0, 1)]
    judge, other = nodes

    async def cut_off():
        monkeypatch.setattr(roll, "SILENT_AFTER", 0.5)
        monkeypatch.setattr(roll, "_CLOSE_LOOK_TAKES", 0)
        await asyncio.Event().wait()

    other.watch._source.look_from_outside = cut_off
    try:
        judge.ranks[0].stand(waits(0, op("barrier")).look)
        assert await until(lambda: list(tmp_path.glob("calls/*.claim")), PATIENCE)
        other.ranks[0].stand(waits(1, op("broadcast")).look)
        assert await until(lambda: judge.printed, PATIENCE)
        assert (judge.kept[0]["verdict"], judge.kept[0]["suspects"]) == ("straggler", [1])
        assert not any(node.watch.to_end.done() for node in nodes)
    finally:
        for node in nodes:
            node.close()


async def test_ranks_of_two_jobs_make_no_deadlock_though_their_true_peers_answer_late(tmp_path, monkeypatch):
    monkeypatch.setattr(roll, "SILENT_AFTER", PATIENCE)
    limits = Limits(0.5, end_on_deadlock=True)
    nodes = [SimulatedNode(tmp_path, f"node{number}", [number % 2], 2, limits) for number in range(4)]

    async def late_look(depth_for):
        await asyncio.sleep(3)
        return True

    try:
        for node in nodes:
            node.job.ranks = []  # Until each has seen that the folder holds no earlier job's files.
        assert await until(lambda: all(node.watch._earlier for node in nodes), PATIENCE)
        for node in nodes:
            node.job.ranks = node.ranks
            node.watch.ranks_changed()
        nodes[1].watch._source.look = nodes[2].watch._source.look = late_look
        assert await until(lambda: len({path.name.split("-")[1] for path in tmp_path.glob("nodes/*")}) == 4, PATIENCE)
        nodes[0].ranks[0].stand(waits(0, op("barrier")).look)
        nodes[3].ranks[0].stand(waits(1, op("broadcast")).look)
        assert await until(lambda: any(node.said or node.watch.to_end.done() for node in nodes), PATIENCE)
        assert not any(node.watch.to_end.done() for node in nodes)
        assert "another job with the same ranks" in "".join(text for node in nodes for text in node.said)
    finally:
        for node in nodes:
            node.close()


def test_what_was_decided_without_a_node_is_void_once_that_answers():
    def roll_of(*heard):
        return roll.Roll(list(heard), [], merged(heard, []), mixed=False)

    ours, theirs = bulletin(works(0), works(1)), bulletin(works(2, busy=True))
    assert _is_unchanged(roll_of(ours), roll_of(ours))
    assert not _is_unchanged(roll_of(ours), roll_of(ours, theirs))


async def test_a_visitor_is_shown_the_answer_of_a_rank_that_is_a_little_late(tmp_path, monkeypatch):
    monkeypatch.setattr(rank_module, "_ANSWER_WITHIN", 0.01)
    monkeypatch.setattr(rank_module, "_SILENT_AFTER", PATIENCE)
    node, look = SimulatedNode(tmp_path, "node0", [0], 1, Limits(0)), works(0).look

    async def answer(request):
        await asyncio.sleep(0.1)
        return json.loads(json.dumps(encode(look)))

    [rank] = node.ranks
    rank.observe, rank.ask = functools.partial(rank_module.Rank.observe, rank), answer
    try:
        assert (await node.watch.survey(closely=False)).evidence.snapshots[0].look.threads == look.threads != ()
    finally:
        node.close()


@pytest.mark.parametrize("waiting", [lambda e: nap(PATIENCE, e), lambda e: wait_for(e.wait(), PATIENCE)])
@pytest.mark.parametrize("turns", range(4))
async def test_a_wait_that_is_cancelled_as_it_ends_is_cancelled(turns, waiting):
    """Or the loop around it would go on, and `rankwise run` would never exit."""
    alarm = asyncio.Event()
    napping = asyncio.create_task(waiting(alarm))
    for _ in range(3):
        await asyncio.sleep(0)
    alarm.set()
    for _ in range(turns):
        await asyncio.sleep(0)
    was_cancelled = napping.cancel()
    await asyncio.wait([napping])
    assert napping.cancelled() == was_cancelled
