"""What `rankwise explain` makes of flight-recorder dumps, alone and with logs."""

import os
import pickle
import random

import pytest

from rankwise.cli.main import main
from tests.explain.made_up import Job, cancelled, traceback, watchdog, write_dumps

JOB = Job(8, 40)


@pytest.fixture
def late(tmp_path):
    return write_dumps(tmp_path / "dumps", JOB.with_late_rank(5))


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize("only_active", [False, True])
def test_the_rank_that_has_not_joined(explain, tmp_path, as_json, only_active):
    report = explain(write_dumps(tmp_path / "dumps", JOB.with_late_rank(5, only_active=only_active), as_json))
    assert (report["verdict"], report["suspects"], report["world_size"]) == ("straggler", [5], 8)
    assert "ranks 0-4,6-7  all_reduce #10 float32[4096]   train.py:14 in step" in report["text"]
    assert [(box["ranks"], box["waits_for"]) for box in report["waits"]] == [([5], []), ([0, 1, 2, 3, 4, 6, 7], [0])]
    [table] = report["sequences"]
    assert table["first_difference"] == 10
    assert [column["cells"][-1]["state"] for column in table["columns"]] == ["not started", "unfinished"]


@pytest.mark.parametrize("only_active", [False, True])
def test_a_gpu_that_has_not_finished_what_its_peer_has(explain, tmp_path, only_active):
    dumps = [JOB.dump(rank, JOB.program(), 2 if rank == 2 else 1, only_active) for rank in range(8)]
    report = explain(write_dumps(tmp_path / "dumps", dumps))
    assert (report["verdict"], report["suspects"]) == ("transport", [2])


def test_a_surplus_collective_long_before_the_hang(explain, tmp_path):
    usual = [(True, "all_reduce", 1, 14 + index % 2) for index in range(40)]
    odd = [*usual[:6], (True, "all_reduce", 1, 20), *usual[6:]]
    ending = [(True, "broadcast", 9, 21)]
    dumps = [JOB.dump(rank, *((odd + ending, 2) if rank == 3 else (usual + ending, 1))) for rank in range(8)]
    report = explain(write_dumps(tmp_path / "dumps", dumps))
    assert (report["verdict"], report["suspects"]) == ("deadlock", [3])
    [table] = report["sequences"]
    assert (table["first_difference"], table["numbers"][:5]) == (7, [5, 6, 7, 8, 9])
    assert [column["cells"][2]["place"]["row"] for column in table["columns"]] == [20, 14]


def test_dumps_with_nothing_unfinished(explain, tmp_path):
    report = explain(write_dumps(tmp_path / "dumps", [JOB.dump(rank, JOB.program(), 0) for rank in range(8)]))
    assert (report["verdict"], report["suspects"]) == ("ok", [])


def test_dumps_of_a_recorder_that_was_off(explain, tmp_path):
    dumps = write_dumps(tmp_path / "dumps", [{"version": "2.4", "pg_config": {}, "pg_status": {}, "entries": []}] * 4)
    assert "it records no collective" in explain(dumps)
    assert explain(dumps, "".join(map(watchdog, (0, 1, 3))))["suspects"] == [2]


def test_dumps_with_only_counters_that_are_older_than_the_timeout(explain, tmp_path):
    job = Job(4, 8)
    dumps = write_dumps(tmp_path / "dumps", (job.dump(rank, job.program(), 0, only_active=True) for rank in range(4)))
    assert explain(dumps, "".join(map(watchdog, (0, 1, 3))))["suspects"] == [2]


def test_a_rank_that_wrote_no_dump_or_whose_dump_is_an_earlier_job_s(explain, late):
    (late / "trace_5").write_bytes(pickle.dumps(JOB.dump(5, JOB.program() * 2, 0, at=1_760_000_000)))
    report = explain(late)
    assert (report["suspects"], report["unseen_ranks"]) == ([5], [5])
    assert "trace_5: it ends over an hour before the others begin" in report["text"]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_bad_files_are_named_and_the_rest_is_used(explain, late, tmp_path):
    (late / "trace_0").write_bytes((late / "trace_0").read_bytes()[:-50])
    (late / "trace_1").write_bytes(pickle.dumps({"version": "2.10", "entries": [Trap(tmp_path / "sprung")]}))
    (late / "trace_2").write_bytes(b"")
    (late / "trace_x").write_bytes((late / "trace_3").read_bytes())
    (late / "model_7.pkl").write_bytes(pickle.dumps([1, 2]))
    (late / "trace_9").write_bytes(pickle.dumps({"version": "2.10", "entries": [{"profiling_name": 3}]}))
    (late / "trace_10").write_bytes(b"\x80\x02}r\xff\xff\xff\x7f.")
    (late / "config.json").write_text('{"lr": 1')
    report = explain(late, tmp_path / "gone")
    assert report["suspects"] == [5]
    assert not (tmp_path / "sprung").exists()
    reasons = {os.path.basename(each["filename"]): each["reason"] for each in report["unused_files"]}
    expected = {
        "trace_0": "cut short",
        "trace_1": "asks for posix.mkdir",
        "trace_2": "empty",
        "trace_x": "has to end in its rank",
        "model_7.pkl": "neither",
        "trace_9": "not those of the flight recorder",
        "trace_10": "damaged",
        "config.json": "damaged",
        "gone": "no such file",
    }
    assert reasons.keys() == expected.keys()
    assert all(words in reasons[name] and name in report["text"] for name, words in expected.items())
    assert "Nothing is known of ranks 0-2 either" in report["text"]


def test_no_damage_to_one_dump_is_fatal(explain, tmp_path):
    folder = write_dumps(tmp_path / "dumps", Job(4, 4).with_late_rank(1))
    whole, chance = (folder / "trace_2").read_bytes(), random.Random(0)
    for _ in range(150):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] = chance.randrange(256)
        (folder / "trace_2").write_bytes(damaged)
        assert {0, 1, 3} <= {rank["rank"] for rank in explain(folder)["ranks"]}


def test_with_logs(explain, late):
    report = explain(late, watchdog(0, number=10))
    assert (report["verdict"], report["cause"], report["suspects"]) == ("failure", "timeout", [5])
    assert report["waits"][1]["waits_for"] == [0]
    report = explain(late, cancelled())
    assert (report["verdict"], report["suspects"]) == ("straggler", [5])
    assert "DUE TO TIME LIMIT" in report["text"]
    report = explain(late, watchdog(0, number=10) + traceback("MemoryError", 5))
    assert (report["cause"], report["suspects"]) == ("out-of-memory", [5])


def test_a_thousand_ranks_stay_readable(explain, tmp_path):
    job = Job(1024, 4, width=8)
    dumps = (
        job.dump(rank, job.program()[: 1 if rank == 700 else 4], 0 if rank == 700 else 3 if rank // 8 == 87 else 1)
        for rank in range(1024)
    )
    report = explain(write_dumps(tmp_path / "dumps", dumps))
    assert report["suspects"] == [700]
    assert len(report["text"].splitlines()) < 20
    assert [(box["label"], box["waits_for"]) for box in report["waits"]] == [
        ("rank 700", []),
        ("ranks 0-695,704-1023", [0]),
        ("ranks 696-699,701-703", [0]),
    ]


def test_the_report_never_overwrites_the_evidence(late, capsys):
    before = (late / "trace_0").read_bytes()
    assert main(["explain", str(late), "--report", str(late / "trace_0")]) == 2
    assert "would overwrite" in capsys.readouterr().err
    assert (late / "trace_0").read_bytes() == before
