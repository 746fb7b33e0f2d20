"""A job that SLURM ends at its time limit, beside one that gets the same signal at another time."""

import os
import signal
from dataclasses import replace

import pytest

from rankwise.runtime.diagnosis.failure import explain_failure
from rankwise.runtime.diagnosis.time_limit import cause_at_time_limit
from rankwise.runtime.explaining import explain
from rankwise.runtime.node.scheduler import is_at_time_limit
from rankwise.runtime.protocol.sharing import Bulletin
from rankwise.runtime.protocol.snapshot import Raised
from rankwise.runtime.sources.saved import read_paths
from rankwise.runtime.sources.shared import merged
from tests.runtime.snapshots import ended, evidence

END = {"SLURM_JOB_END_TIME": "1800000000"}
AT = "import time; time.time = lambda: {}; from rankwise.cli.main import main; exit(main())"
WORKS = "import signal; print('ready', flush=True); signal.pause()"
NEVER_STANDS = "from rankwise.runtime import monitor; monitor._NOTABLE = 3600; "
"""However busy the machine is."""
KILLED_WORKER = Raised(
    "RuntimeError", "RuntimeError: DataLoader worker (pid 8) is killed by signal: Terminated.", "..."
)


@pytest.mark.parametrize(("late", "is_limit"), [(-3600, False), (-30, False), (0, True), (29, True), (3600, False)])
def test_only_a_signal_soon_after_the_projected_end_is_the_limit(late, is_limit):
    assert is_at_time_limit(END, 1800000000 + late) == is_limit


@pytest.mark.parametrize("environment", [{}, *({"SLURM_JOB_END_TIME": each} for each in ("", "0", "Unknown", "nan"))])
def test_without_an_end_there_is_no_limit(environment):
    assert not is_at_time_limit(environment, 1800000000)


def test_what_fails_once_the_time_is_over_fails_of_that():
    failed = evidence(ended(0, 1, exit_code=-signal.SIGTERM), ended(1, 0, KILLED_WORKER))
    assert explain_failure(failed).suspects == [1]
    report = explain_failure(replace(failed, out_of_time=True))
    assert (report.cause, list(report.suspects)) == ("time-limit", [])
    assert "After that, rank 1 raised:" in report.text


def test_a_node_that_had_failed_before_its_signal_keeps_its_cause():
    signalled = Bulletin("a-0", "node0", 2, (ended(0, 1, exit_code=-signal.SIGTERM),), out_of_time=True)
    failed = Bulletin("b-0", "node1", 2, (ended(1, 0, KILLED_WORKER),), failing=True)
    assert not merged([signalled, failed], []).out_of_time
    assert merged([signalled, replace(failed, out_of_time=True)], []).out_of_time
    assert not merged([replace(signalled, exit_code=0)], []).out_of_time


def test_more_time_would_not_help_a_deadlock():
    assert [cause_at_time_limit(each, None) for each in ("deadlock", "transport", "stall")] == [
        None,
        None,
        "time-limit",
    ]
    assert cause_at_time_limit("straggler", "node-lost") == "node-lost"


@pytest.mark.parametrize(("now", "cause"), [(1800000012, "time-limit"), (1799990000, None)])
def test_a_job_that_advances(job, now, cause):
    how = {"program": ("-c", NEVER_STANDS + AT.format(now)), "variables": END, "start_new_session": True}
    job.start("env", "RANK=0", "python", "-c", WORKS, options=("--hang-after", "3600"), **how)
    job.wait_for("ready")
    os.killpg(job.process.pid, signal.SIGTERM)
    assert job.wait() == 128 + signal.SIGTERM
    assert (job.report["verdict"], job.report["cause"], job.report["suspects"]) == ("failure", cause, [])
    assert job.errors.count("ran out of time") == bool(cause)
    (job.folder / "log").write_text(f"Received 15 death signal, shutting down workers\n{job.errors}")
    assert explain(read_paths([job.folder / "log"]))["cause"] == cause


def test_a_job_that_stands_keeps_its_verdict(job):
    how = {"program": ("-c", AT.format(1800000012)), "variables": END, "start_new_session": True}
    os.mkfifo(job.folder / "pipe")
    job.start("env", "RANK=0", "python", "-c", "open('pipe').read()", options=("--hang-after", "0.5"), **how)
    job.wait_for_report("Stall")
    os.killpg(job.process.pid, signal.SIGTERM)
    job.wait()
    assert (job.report["verdict"], job.report["cause"]) == ("stall", "time-limit")


def test_on_several_nodes_it_is_said_once_and_the_folder_keeps_it(cluster):
    program = "from rankwise.runtime.node import scheduler; scheduler.is_at_time_limit = lambda *_: True; "
    program += "from tests.runtime.scripts.watcher import main; exit(main())"
    for rank in range(2):
        cluster.task(rank, 2, WORKS, program=("-c", NEVER_STANDS + program), start_new_session=True)
    cluster.wait_for_bulletins(2)
    for node in cluster.nodes:
        os.killpg(node.process.pid, signal.SIGTERM)
    cluster.wait()
    assert [node.report["cause"] for node in cluster.nodes] == ["time-limit"] * 2
    assert cluster.errors.count("ran out of time") == 1
    assert explain(read_paths([cluster.shared]))["cause"] == "time-limit"
