"""What `rankwise explain` makes of Rankwise's own reports."""

import json
from dataclasses import replace

import pytest

from rankwise.runtime.diagnosis.failure import explain_failure
from rankwise.runtime.diagnosis.hang import explain_hang
from rankwise.runtime.protocol.frames import Frame
from rankwise.runtime.protocol.sharing import Bulletin, Ruling
from rankwise.runtime.protocol.snapshot import Evidence, Raised, Snapshot
from rankwise.runtime.sources.shared_folder import CALLS, NODES, SharedFolder
from tests.explain.made_up import LOST, cancelled, torchrun, traceback, watchdog
from tests.runtime.snapshots import ended, evidence, op, queued, waits, works

HERE, THERE = (Frame("/home/me/train.py", 41, "log"),), (Frame("/home/me/train.py", 58, "main"),)
STUCK = [waits(0, op("all_reduce"), stack=HERE), *(waits(rank, op("barrier"), stack=THERE) for rank in (1, 2, 3))]
DEADLOCK = explain_hang(evidence(*STUCK), 60)


@pytest.fixture
def saved(tmp_path):
    def save(data, name="report.json"):
        (tmp_path / name).write_text(json.dumps(data, indent=2))
        return tmp_path / name

    return save


def as_first_released(report):
    """Version 0.1.0 wrote only these keys."""
    data = report.as_json()
    of_rank = ("rank", "state", "collective", "stack", "library_stack", "collective_number", "exit_code", "error")
    kept = {key: data[key] for key in ("verdict", "findings", "world_size", "unseen_ranks", "global_step", "text")}
    return kept | {"ranks": [{key: rank[key] for key in of_rank} for rank in data["ranks"]]}


def test_a_report_comes_back_whole(explain, saved):
    assert explain(saved(DEADLOCK.as_json())).items() >= DEADLOCK.as_json().items()


def test_one_of_the_first_release_gains_the_new_keys(explain, saved):
    old = as_first_released(DEADLOCK)
    report = explain(saved(old))
    assert report.keys() >= DEADLOCK.as_json().keys()
    assert (report["text"], report["suspects"], report["ranks"][0]["host"]) == (old["text"], [0], None)
    assert all(new.items() >= each.items() for new, each in zip(report["ranks"], old["ranks"], strict=True))
    assert [(box["ranks"], box["waits_for"]) for box in report["waits"]] == [([0], [1]), ([1, 2, 3], [0])]
    failed = {"rank": 1, "state": "exited", "collective": None, "stack": [], "exit_code": -9, "error": None}
    old = {"verdict": "failure", "ranks": [failed], "findings": [], "first_rank": 1, "cause": "killed", "text": "No.\n"}
    assert explain(saved(old)).items() >= {"suspects": [1], "cause": "killed", "text": "No.\n"}.items()


def test_a_log_corrects_the_first_release_on_the_watchdog_s_abort(explain, saved):
    ranks = [{"rank": rank, "state": "exited", "exit_code": code} for rank, code in enumerate((-6, -15))]
    old = {"verdict": "failure", "ranks": ranks, "findings": [], "first_rank": 0, "cause": None, "text": "Rank 0.\n"}
    report = explain(saved(old), watchdog(0))
    assert (report["cause"], report["suspects"]) == ("timeout", [1])


def test_the_reports_of_two_nodes_prove_what_neither_could(explain, saved):
    ranks = [waits(rank, op("barrier" if rank < 2 else "all_reduce")) for rank in range(3)]
    nodes = [explain_hang(Evidence(tuple(part), 3), 60) for part in (ranks[:2], ranks[2:])]
    assert [each.verdict for each in nodes] == ["straggler", "straggler"]
    report = explain(*(saved(as_first_released(each), f"node{index}.json") for index, each in enumerate(nodes)))
    assert (report["verdict"], report["suspects"]) == ("deadlock", [2])


def test_a_deadlock_stands_and_a_straggler_gives_way_to_a_later_failure(explain, saved):
    report = explain(saved(DEADLOCK.as_json()), torchrun({1: -6, 0: -15}))
    assert (report["verdict"], report["suspects"]) == ("deadlock", [0])
    slow = saved(explain_hang(evidence(waits(0, op("barrier")), works(1)), 60).as_json())
    assert explain(slow, traceback("MemoryError", 1))["cause"] == "out-of-memory"
    report = explain(slow, cancelled())
    assert (report["verdict"], report["suspects"]) == ("straggler", [1])
    assert "DUE TO TIME LIMIT" in report["text"]


def test_a_stall_stands_when_the_job_is_ended_from_outside(explain, saved):
    stall = explain_hang(evidence(works(0), works(1)), 60)
    assert explain(saved(stall.as_json()), cancelled())["verdict"] == "stall"


def test_the_rank_that_the_watchdog_aborted_on_one_node_is_not_blamed(explain, saved):
    look = replace(queued(0, op("all_reduce")).look, quiet_for=599)
    aborted = explain_failure(Evidence((replace(ended(0, exit_code=-6), look=look),), 2))
    other = explain_hang(Evidence((works(1),), 2), 60)
    report = explain(saved(aborted.as_json()), saved(other.as_json(), "other.json"))
    assert (report["cause"], report["suspects"]) == ("timeout", [1])


def test_a_report_that_is_printed_in_the_log(explain):
    report = explain(f"step 1\n\n{DEADLOCK.text}{cancelled()}")
    assert (report["verdict"], report["suspects"]) == ("deadlock", [0])
    assert report["ranks"][0]["stack"] == [{"filename": "train.py", "row": 41, "function": "log"}]


@pytest.mark.parametrize(
    ("culprit", "cause"),
    [
        (ended(3, exit_code=-9), "killed"),
        (ended(3, orderly=True), "peer-exited"),
        (Snapshot(3, presence="lost", host="node2"), "node-lost"),
    ],
)
def test_the_logs_of_a_watched_job_have_no_tracebacks_of_the_innocent(explain, culprit, cause):
    others = (ended(rank, 1, Raised("RuntimeError", LOST), 1) for rank in range(3))
    printed = explain_failure(evidence(*others, culprit)).text
    notice = torchrun({0: 1}).partition("Traceback")[0]
    elsewhere = f"{notice}rankwise: The whole job's report is printed on node2.\n"
    report = explain(elsewhere, f"{notice}\n{printed}")
    assert (report["suspects"], report["cause"], report["text"]) == ([3], cause, printed)
    report = explain(elsewhere)
    assert report["suspects"] == []
    assert "printed on node2" in report["text"]
    assert "that is its rank on its own node" in explain(notice)["text"]


def test_a_shared_folder_with_and_without_its_verdict(explain, tmp_path):
    folder = SharedFolder(tmp_path / "shared")
    for node, ranks in enumerate((STUCK[:2], STUCK[2:])):
        bulletin = Bulletin(
            f"a{node}-0", f"node{node}", 4, tuple(replace(each, host=f"node{node}") for each in ranks), (1, 1)
        )
        folder.post(NODES, f"f-a{node}-0-1.json", lambda now, bulletin=bulletin: replace(bulletin, written_at=now))
    report = explain(folder.root)
    assert (report["verdict"], report["suspects"]) == ("deadlock", [0])
    assert "Look at rank 0 on node0." in report["text"]
    folder.post(
        CALLS, "f-1-1.verdict", lambda now: Ruling("hang", ("a0-0",), "node0", DEADLOCK.as_json(), written_at=now)
    )
    assert explain(folder.root)["text"] == DEADLOCK.text


def test_a_damaged_report_is_named(explain, saved):
    assert "report.json: it looks like a report" in explain(saved({"verdict": "deadlock", "ranks": [{"rank": "x"}]}))
