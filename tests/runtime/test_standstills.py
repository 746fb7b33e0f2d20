"""Jobs that stand still outside any collective, and their ends. These ranks have no torch."""

import os
import signal

import pytest

READS = """\
import os
def load(name):
    return open(name).read()
load("first")
load("second")
"""
POLLS_OR_READS = 'while os.environ["RANK"] == "1": os.path.exists(os.path.realpath("never"))\nload("first")'
LEAPING_CLOCK = """\
import os, time
time.monotonic = lambda real=time.monotonic: real() + 3600 * os.path.exists("go")
"""
TWO_RANKS = ("sh", "-c", "export WORLD_SIZE=2; RANK=0 python train.py & RANK=1 python train.py; wait")


@pytest.fixture
def job(job):
    """Its ranks wait for a pipe that nobody writes to."""
    (job.folder / "train.py").write_text(READS)
    for name in ("first", "second"):
        os.mkfifo(job.folder / name)
    return job


def test_a_stall_is_said_once_for_each_place_and_the_job_left_to_finish(job):
    job.start("env", "RANK=0", "python", "train.py", options=("--hang-after", "0.5", "--on-hang", "exit"))
    for row, name in ((4, "first"), (5, "second")):
        assert job.wait_for_report(f"train.py:{row} in <module>")["verdict"] == "stall"
        (job.folder / name).open("w").close()
    assert job.wait() == 0
    assert [job.errors.count(f"train.py:{row} in <module>") for row in (4, 5)] == [1, 1]
    assert job.report["verdict"] == "ok"


def test_kill_after_ends_a_stall_and_shows_every_rank(job):
    """One rank is blocked, and the other goes round in a polling loop."""
    (job.folder / "train.py").write_text(READS.replace('load("first")', POLLS_OR_READS))
    job.start(*TWO_RANKS, options=("--kill-after", "5"))
    assert job.wait() == 3
    assert (job.report["verdict"], job.report["suspects"]) == ("stall", [0, 1])
    assert job.places == [(None, 3), (None, 4)]
    assert "ending the job, as --kill-after 5 asks" in job.errors
    assert job.processes.pids() == []


@pytest.mark.parametrize(("last_line", "verdict"), [("", "stall"), ("1 / 0", "failure")])
def test_a_process_that_hangs_on_its_way_out(job, last_line, verdict):
    """As in a native destructor, after Python's exit handlers."""
    code = f"import ctypes; libc = ctypes.CDLL(None); libc.on_exit(libc.pause, None); {last_line}"
    assert job.run("env", "RANK=0", "python", "-c", code, options=("--kill-after", "5")) == 3
    assert job.report["verdict"] == verdict
    assert ("its process does not exit" in job.errors) == (verdict == "stall")
    assert job.processes.pids() == []


def test_a_rank_that_becomes_another_program_is_not_taken_for_stuck(job):
    code = "import os; os.execvp('sleep', ['sleep', '8'])"
    assert job.run("env", "RANK=0", "python", "-c", code, options=("--kill-after", "5")) == 0


def test_time_in_suspension_is_no_standstill(job):
    """As after `scontrol suspend`. The clock of each process leaps by an hour."""
    (job.folder / "sitecustomize.py").write_text(LEAPING_CLOCK)
    options, variables = ("--hang-after", "0.5", "--kill-after", "1800"), {"PYTHONPATH": str(job.folder)}
    job.start("env", "RANK=0", "python", "train.py", options=options, variables=variables)
    job.wait_for_report("train.py:4 in <module>")
    job.tell()
    (job.folder / "first").open("w").close()
    job.wait_for_report("train.py:5 in <module>")
    (job.folder / "second").open("w").close()
    assert job.wait() == 0


def test_sigterm_prints_the_diagnosis_that_stands(job):
    job.start("env", "RANK=0", "python", "train.py", options=("--hang-after", "0.5"), start_new_session=True)
    job.wait_for_report("train.py:3 in load")
    os.killpg(job.process.pid, signal.SIGTERM)
    assert job.wait() == 128 + signal.SIGTERM
    assert "train.py:3 in load" in job.errors.partition("The job is told to end")[2]
    assert job.report["verdict"] == "stall"


def test_ranks_that_start_slowly_are_not_called_missing(job):
    slow = "from rankwise.runtime import watch; watch._NO_RANK_AFTER = 0; import rankwise.cli.main as m; m.main()"
    job.start(
        "sh",
        "-c",
        "cat first; RANK=0 python -c 'open(\"second\").read()'",
        options=("--hang-after", "0.5"),
        program=("-c", slow),
    )
    job.wait_for("No rank has been seen so far")
    (job.folder / "first").open("w").close()
    job.wait_for("A rank has started after all")
    (job.folder / "second").open("w").close()
    assert job.wait() == 0
    assert "No rank attached" not in job.errors
