"""A shared folder and what can go wrong with it. Each watcher has one rank, as under srun, and there is no torch."""

import os
import signal
import subprocess

import pytest

from rankwise.runtime.sharing.watch import Sharing
from rankwise.runtime.sources.shared import read_folder
from tests.waiting import until

SOON = ("--hang-after", "0.5")
WATCHER = "from tests.runtime.scripts.watcher import main, member; {}; exit(main())"
BROKEN = {
    "read-only": 'mount -t tmpfs -o ro tmpfs "$CLUSTER/shared"',
    "full": 'mount -t tmpfs -o size=4k tmpfs "$CLUSTER/shared" && head -c 4096 /dev/zero > "$CLUSTER/shared/filler"',
}


def hosts(report):
    return [rank["host"] for rank in report["ranks"]]


def test_a_healthy_job_under_slurm_writes_next_to_nothing(cluster):
    slurm = {"SLURM_JOB_ID": "77", "SLURM_SUBMIT_DIR": str(cluster.folder)}
    cluster.shared = cluster.folder / "rankwise-77"
    assert cluster.task(0, 1, "pass", shared=False, variables=slurm).wait() == 0
    assert not cluster.shared.exists(), "a job that one watcher sees whole needs no folder"
    for rank in range(2):
        cluster.task(rank, 2, "wait()", shared=False, variables=slurm)
    cluster.wait_for_bulletins(2)
    cluster.tell()
    assert cluster.wait() == [0, 0, 0]
    assert [path.name for path in cluster.shared.iterdir()] == ["nodes"]
    written = [int(name.removesuffix(".json").rpartition("-")[2]) for name in cluster.bulletins]
    assert len(written) == 2
    assert max(written) <= 4, "at the start, once soon after it, when the rank exits, and when the command does"
    assert "share" not in cluster.errors


def test_under_slurm_a_watcher_whose_ranks_come_one_by_one_judges_them_by_itself(cluster):
    slurm = {"SLURM_JOB_ID": "77", "SLURM_SUBMIT_DIR": str(cluster.folder), "SLURM_JOB_NUM_NODES": "1"}
    assert Sharing.under_slurm(slurm) is Sharing.under_slurm(slurm | {"SLURM_NTASKS": "1"}) is None
    cluster.shared = cluster.folder / "rankwise-77"
    rank = 'WORLD_SIZE=2 python -c "from tests.runtime.scripts.waiting import wait; wait()"'
    command = f"RANK=0 {rank} & until [ -e ../second ]; do sleep 0.1; done; RANK=1 {rank}; wait"
    node = cluster.add("sh", "-c", command, shared=False, variables=slurm | {"SLURM_NTASKS": "2"})
    cluster.wait_for_bulletins(1)
    cluster.tell("second")
    until(lambda: not os.listdir(cluster.shared / "nodes"), "the bulletin's removal")
    cluster.tell()
    assert (node.wait(), node.report["verdict"], len(node.report["ranks"])) == (0, "ok", 2)
    assert not cluster.bulletins


def test_kill_after_ends_every_task_with_one_report(cluster):
    for rank in range(3):
        cluster.task(rank, 3, "wait('never')", options=("--kill-after", "2"))
    assert cluster.wait() == [3, 3, 3]
    report = cluster.common_report()
    assert (report["verdict"], hosts(report)) == ("stall", ["node0", "node1", "node2"])
    assert cluster.errors.count("Stall") == 1


def test_a_job_that_is_told_to_end_has_one_last_word(cluster):
    """As at a time limit, before a report is due. The ranks get the signal at the same moment as their watchers."""
    shows = "from rankwise.runtime.monitor import Monitor as M; real = M.follow; "
    shows += "M.follow = lambda m, e: (real(m, e), m.is_notable(e) and print('stands', flush=True))"
    for rank in range(2):
        how = {"program": ("-c", WATCHER.format(shows)), "start_new_session": True}
        cluster.task(rank, 2, "wait('never')", **how)
    for node in cluster.nodes:
        node.wait_for("stands")
    for node in cluster.nodes:
        os.killpg(node.process.pid, signal.SIGTERM)
    assert cluster.wait() == [128 + signal.SIGTERM] * 2
    report = cluster.common_report()
    assert (report["verdict"], [rank["stack"][0]["function"] for rank in report["ranks"]]) == ("stall", ["wait"] * 2)
    assert cluster.errors.count("The job is told to end") == cluster.errors.count("Stall") == 1
    assert read_folder(cluster.shared).report == report


def test_a_failure_is_printed_once_and_an_earlier_jobs_files_are_left_out(cluster):
    survivor = cluster.task(0, 2, "wait(); raise SystemExit(1)")
    cluster.wait_for_bulletins(1)
    failed = cluster.task(1, 2, "wait('fail'); raise ValueError('a bad batch')")
    cluster.wait_for_bulletins(2)
    cluster.tell("fail")
    assert failed.wait() == 1
    report = survivor.wait_for_report("rank 1 failed first")
    assert (report["suspects"], hosts(report)) == ([1], ["node0", "node1"])
    cluster.tell()
    assert survivor.wait() == 1
    assert cluster.common_report() == report == read_folder(cluster.shared).report
    assert cluster.errors.count("ValueError: a bad batch") == 1

    # The next job has the same folder, size and variables, and its rank 1 never starts.
    job = cluster.bulletins[0].partition("-")[0]
    again = cluster.task(0, 2, "wait('again')", options=(*SOON, "--on-hang", "exit"))
    cluster.leave_alone(again)
    until(lambda: len(cluster.bulletins) > 2, "its bulletin")
    whole = next(cluster.shared.glob("calls/*.verdict")).read_bytes()
    (cluster.shared / f"nodes/{job}-0bad-0-1.json").write_bytes(whole[:50])
    (cluster.shared / f"calls/{job}-1-99.verdict").write_bytes(whole[:50])
    report = again.wait_for_report("in wait")
    assert (report["verdict"], report["unseen_ranks"], hosts(report)) == ("stall", [1], ["node2"])
    cluster.tell("again")
    assert (again.wait(), again.report["verdict"]) == (0, "ok")
    remains = read_folder(cluster.shared)
    assert ([each.host for each in remains.evidence.snapshots], remains.report) == (["node2"], None)
    assert [problem.rpartition(": ")[2] for problem in remains.problems] == ["it is cut short, or not Rankwise's"] * 2


def test_each_attempt_of_an_elastic_job_is_judged_by_itself(cluster):
    """Node 1's rank fails, and both start again. Then node 0's does."""
    scripts = {
        0: ("wait('restart')", "wait('fail'); raise KeyError('second')"),
        1: ("wait('begin'); raise ValueError('first')", "wait('end')"),
    }
    for rank, attempts in scripts.items():
        programs = (f'python -c "from tests.runtime.scripts.waiting import wait; {code}"' for code in attempts)
        cluster.add("sh", "-c", f"export RANK={rank} WORLD_SIZE=2; " + "; ".join(programs))
    cluster.wait_for_bulletins(2)
    cluster.tell("begin")
    first = cluster.wait_for_report("ValueError: first")
    cluster.tell("restart")
    until(lambda: sum(name.split("-")[2] == "1" for name in cluster.bulletins) >= 2, "both restarts")
    cluster.tell("fail")
    second = cluster.wait_for_report("KeyError: 'second'")
    cluster.tell("end")
    assert cluster.wait() == [1, 0]
    assert (first["suspects"], second["suspects"], second["ranks"][1]["state"]) == ([1], [0], "running")
    assert {rank["pid"] for rank in first["ranks"]}.isdisjoint(rank["pid"] for rank in second["ranks"])
    assert cluster.common_report() == second
    assert cluster.errors.count("failed first") == 2


def test_when_the_judge_goes_silent_another_takes_over_and_names_it(cluster):
    judge = cluster.task(0, 2, "wait()", options=SOON)
    until(lambda: list(cluster.shared.glob("calls/*.claim")), "a judge")
    other = cluster.task(1, 2, "wait()", options=(*SOON, "--on-hang", "exit"))
    cluster.wait_for_report("task0.py", "task1.py")
    judge.process.send_signal(signal.SIGSTOP)
    cluster.leave_alone(other)
    report = other.wait_for_report("its node does not answer")
    assert (report["suspects"], report["cause"]) == ([0], "node-lost")
    assert "Nothing is heard of rank 0 on node0" in other.errors
    judge.process.send_signal(signal.SIGCONT)
    cluster.tell()
    assert cluster.wait() == [0, 0]
    assert [node.report["verdict"] for node in cluster.nodes] == ["ok", "ok"]


def test_two_jobs_that_cannot_be_told_apart_are_each_judged_alone(cluster):
    for _ in range(2):
        cluster.task(0, 2, "wait()", options=SOON)
    for node in cluster.nodes:
        node.wait_for("another job with the same ranks uses it too")
    cluster.tell()
    assert cluster.wait() == [0, 0]


@pytest.mark.parametrize("fault", ["read-only", "full", "a file", "hanging"])
def test_a_folder_that_cannot_be_used_does_not_hurt_the_job(cluster, fault):
    how = {}
    if fault in BROKEN:
        if subprocess.run(["sh", "-c", "unshare -rm mount -t tmpfs tmpfs /mnt"], check=False).returncode:
            pytest.skip("this user may not mount a file system")
        cluster.shared.mkdir()
        how["prefix"] = ("unshare", "-rm", "sh", "-c", f'{BROKEN[fault]} && exec "$@"', "-")
    elif fault == "a file":
        cluster.shared.touch()
    else:
        hangs = "import time; member.SharedFolder.post = lambda *_: time.sleep(1e6); member._HUNG_AFTER = 1"
        how["program"] = ("-c", WATCHER.format(hangs))
    node = cluster.task(0, 2, "wait(); print('finished'); 1 / 0", options=SOON, **how)
    assert node.wait_for_report("in wait")["unseen_ranks"] == [1]
    cluster.tell()
    assert (node.wait(), node.out) == (1, "finished\n")
    reason = {"read-only": "Read-only", "full": "No space", "a file": "Not a directory", "hanging": "its file system"}
    assert node.errors.count(f"Cannot share through {cluster.shared}: {reason[fault]}") == 1
    assert node.errors.count("ZeroDivisionError: ") == 1
    assert node.report["verdict"] == "failure"
