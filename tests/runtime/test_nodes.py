"""`rankwise run --shared-dir` on real torchrun nodes, on this machine's loopback.

RANKWISE_TEST_NODES=4x2 runs every test on four nodes of two ranks.
"""

import os
import re
from pathlib import Path

import pytest

from rankwise.runtime.sources.shared import read_folder
from tests.runtime.processes import row_of
from tests.waiting import until

pytest.importorskip("torch")

SCRIPT = Path(__file__).parent / "scripts/nodes.py"
END_SOON = ("--hang-after", "2", "--on-hang", "exit")


def start(cluster, scene, size="2x1", options=END_SOON):
    """Returns the ranks of the last node."""
    count, ranks = map(int, os.environ.get("RANKWISE_TEST_NODES", size).split("x"))
    cluster.torchrun(count, SCRIPT, scene, ranks=ranks, options=options)
    return list(range(count * ranks))[-ranks:]


def test_a_deadlock_across_nodes_is_printed_once_and_ends_every_node(cluster):
    odd = start(cluster, "deadlock", "4x1")[-1]
    assert set(cluster.wait()) == {3}
    report = cluster.common_report()
    assert (report["verdict"], report["suspects"]) == ("deadlock", [odd] if odd > 1 else [0, 1])
    assert [rank["collective"] for rank in report["ranks"]] == ["barrier"] * odd + ["all_reduce"]
    assert report["ranks"][odd]["host"] == f"node{len(cluster.nodes) - 1}"
    assert f"rank {odd} on node{len(cluster.nodes) - 1}" in report["text"]
    assert f"Likely cause: nodes.py:{row_of(SCRIPT, 'surplus')} rank-guarded-collective" in report["text"]
    assert cluster.errors.count("Deadlock") == 1
    assert "Traceback" not in cluster.errors
    assert read_folder(cluster.shared).report == report
    assert [node.processes.pids() for node in cluster.nodes] == [[]] * len(cluster.nodes)


def test_a_slow_node_is_named_once_and_left_to_finish(cluster):
    odd, place = start(cluster, "slow")[-1], f"nodes.py:{row_of(SCRIPT, 'slow')} in <module>"
    barrier = f"nodes.py:{row_of(SCRIPT, 'barrier')} in <module>"
    report = cluster.wait_for_report("Straggler", place, barrier)
    assert (report["verdict"], report["suspects"], report["unseen_ranks"]) == ("straggler", [odd], [])
    assert f"Look at rank {odd} on node{len(cluster.nodes) - 1}." in report["text"]
    assert read_folder(cluster.shared).report["suspects"] == [odd]
    cluster.tell()
    assert set(cluster.wait()) == {0}
    reports = [text for node in cluster.nodes for text in re.split("Straggler|Stall", node.errors)]
    assert sum(place in text and barrier in text for text in reports) == 1, "one may come before both ranks are there"
    assert all("finished" in node.out and node.report["verdict"] == "ok" for node in cluster.nodes)
    assert read_folder(cluster.shared).report is None


def test_a_killed_rank_is_blamed_and_not_those_that_lose_it(cluster):
    odd = start(cluster, "killed", options=())[-1]
    cluster.tell()
    assert set(cluster.wait()) == {1}
    report = cluster.common_report()
    assert (report["verdict"], report["suspects"], report["cause"]) == ("failure", [odd], "killed")
    assert cluster.errors.count("Failure") == 1
    assert "Traceback" not in cluster.errors


def test_a_killed_node_is_the_suspect(cluster):
    ranks = start(cluster, "killed", options=())
    for node in cluster.nodes:
        node.wait_for("joined")
    until(lambda: len(read_folder(cluster.shared).evidence.snapshots) > ranks[-1], "every rank is known")
    *others, last = cluster.nodes
    cluster.kill(last)
    if len(others) == 1:
        cluster.leave_alone(*others)
    assert set(cluster.wait(others)) == {1}
    report = cluster.common_report(others)
    assert (report["verdict"], report["suspects"], report["cause"]) == ("failure", ranks, "node-lost")
    assert f" on node{len(others)}" in report["text"].splitlines()[0]
    assert cluster.errors.count("Failure") == 1
