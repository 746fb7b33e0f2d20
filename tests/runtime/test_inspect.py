"""`rankwise inspect` on real jobs, with and without a watcher. Other jobs may be running on the machine."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest

from rankwise.runtime.diagnosis.moment import explain_moment
from rankwise.runtime.node import finding, spy
from rankwise.runtime.protocol.snapshot import Look
from tests.runtime.processes import Marked, row_of
from tests.runtime.snapshots import evidence, op, waits, works
from tests.runtime.watched import ROOT
from tests.waiting import until

SCRIPTS = Path(__file__).parent / "scripts"
SCENES, NODES, START = SCRIPTS / "scenes.py", SCRIPTS / "nodes.py", ROOT / "tests/dap/scripts/start.py"
needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="it needs torch")


@pytest.fixture
def start(tmp_path):
    """Starts a Python program, with no watcher."""
    marked, started = Marked(), []

    def run(*words, **variables):
        own = {"PYTHONPATH": str(ROOT), "CLUSTER": str(tmp_path), "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
        environment = os.environ | own | marked.variables | variables
        started.append(subprocess.Popen([sys.executable, *words], cwd=tmp_path, env=environment))
        return started[-1]

    yield run
    marked.kill()
    for process in started:
        process.wait()


def inspect(*words, prefix=()):
    command = [*prefix, sys.executable, "-m", "rankwise", "inspect", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def descendants(process):
    return finding.all_processes()[process.pid].descendants


def listed(process, ranks):
    """Its entry in the list, once all its ranks are there."""

    def has_all():
        assert process.poll() is None
        jobs = finding.jobs_among(descendants(process))
        return [len(job.ranks) for job in jobs] == [ranks]

    until(has_all, "the ranks")
    [entry] = (
        job for job in json.loads(inspect("--list", "--output-format", "json").stdout) if job["pid"] == process.pid
    )
    return entry


def report_with(pid, folder, *texts):
    """A look may come before the ranks have got there."""

    def wanted():
        result = inspect(pid, "--report", folder / "inspected.json")
        if "py-spy cannot read" in result.stderr:  # Its Python is still starting.
            return None
        assert result.returncode == 0, result.stderr
        report = json.loads((folder / "inspected.json").read_text())
        assert report["text"] == result.stdout
        return all(text in result.stdout for text in texts) and report

    return until(wanted, texts)


@needs_torch
def test_a_deadlock_of_spawned_ranks_without_a_watcher(start, tmp_path):
    job = start(SCENES, "guarded", RANKS="3")
    assert listed(job, 3)["watched"] is False
    report = report_with(job.pid, tmp_path, "Deadlock", "Likely cause")
    assert (report["verdict"], report["suspects"]) == ("deadlock", [0])
    assert [rank["collective"] for rank in report["ranks"]] == ["all_reduce", "barrier", "barrier"]
    assert f"ranks 1-2  barrier      scenes.py:{row_of(SCENES, 'barrier')} in guarded" in report["text"]
    assert f"Likely cause: scenes.py:{row_of(SCENES, 'log')} rank-guarded-collective" in report["text"]
    assert job.poll() is None


@needs_torch
def test_a_watched_job_is_asked_through_its_agents(job):
    job.start("python", SCENES, "stuck_loader", options=("--hang-after", "3600"))
    assert listed(job.process, 2)["watched"] is True
    report = report_with(job.process.pid, job.folder, "Straggler", "in __getitem__", "barrier")
    assert (report["verdict"], report["suspects"]) == ("straggler", [1])
    assert (report["ranks"][0]["collective_number"] is not None) == job.backend.records
    job.tell()
    assert job.wait() == 0
    assert "Straggler" not in job.errors


@needs_torch
def test_the_workers_of_a_rank_are_read_and_any_of_the_processes_names_the_job(start, tmp_path):
    job = start(SCENES, "stuck_loader")
    listed(job, 2)

    def workers():
        return [each for each in descendants(job) if each.parent.pid != job.pid and each.is_python]

    [worker] = until(workers, "the worker")
    report = report_with(worker.pid, tmp_path, "Missing from barrier: rank 1", "DataLoader", "in __getitem__")
    assert report["ranks"][1]["workers"][0]["stack"][0]["row"] == row_of(SCENES, "told")
    assert (report["suspects"], report["world_size"]) == ([1], 2)
    (tmp_path / "go").touch()
    assert job.wait() == 0


@needs_torch
def test_a_job_that_trains_is_told_from_one_that_stands_and_goes_on_unharmed(start, tmp_path):
    torchrun = ("-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2")
    job = start(*torchrun, NODES, "trains")
    assert listed(job, 2)["cwd"] == str(tmp_path)
    assert report_with(job.pid, tmp_path, "ranks 0-1 advanced through collectives")["verdict"] == "ok"
    (tmp_path / "stop").touch()
    report = report_with(job.pid, tmp_path, "Straggler", f"nodes.py:{row_of(NODES, 'slow')}")
    assert report["suspects"] == [1]
    (tmp_path / "go").touch()
    assert job.wait() == 0


def test_a_busy_rank_is_told_from_a_stuck_one(start, tmp_path):
    (tmp_path / "train.py").write_text(
        "import itertools, os, time\n"
        "def train():\n"
        "    for step in itertools.count(): time.sleep(0.01)\n"
        "time.sleep(3600) if os.environ['RANK'] == '1' else train()\n"
    )
    job = start(START, "3", "train.py")
    [first] = until(lambda: [each for each in descendants(job) if each.rank == 2], "rank 2")
    report = report_with(first.pid, tmp_path, "Busy: ranks 0,2.\nNot moving on: rank 1.")
    assert (report["verdict"], report["suspects"]) == ("stall", [1])
    assert "ranks 0,2  working   train.py:3 in train" in report["text"]


def test_of_several_jobs_one_has_to_be_named(start):
    jobs = [start("-c", "import time; time.sleep(3600)", RANK="0") for _ in range(2)]
    for words in ((), (os.getpid(),)):
        result = inspect(*words)
        assert (result.returncode, result.stdout) == (2, "")
        assert "Name one: rankwise inspect PID" in result.stderr
        assert all(f"{job.pid}      1  no " in result.stderr for job in jobs)


def test_jobs_that_a_program_with_torch_has_started_are_listed_by_their_own_ids(start, monkeypatch):
    jobs = [start("-c", "import time; time.sleep(3600)", RANK="0") for _ in range(2)]
    monkeypatch.setattr(finding.Seen, "has_torch", property(lambda seen: seen.pid == os.getpid()))
    table = finding.all_processes()
    assert {each.head.pid for each in finding.jobs_among([table[job.pid] for job in jobs])} == {job.pid for job in jobs}


def test_what_is_no_job_is_refused(tmp_path):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as cat:
        assert f"process {cat.pid} is no Python program" in inspect(cat.pid).stderr
    result = inspect(cat.pid, "--report", tmp_path / "report.json")
    assert (result.returncode, result.stderr) == (
        2,
        f"rankwise inspect: there is no process {cat.pid} on this machine.\n",
    )
    assert not (tmp_path / "report.json").exists()


def test_where_reading_is_forbidden_it_says_what_to_do(start, tmp_path):
    code = "import ctypes, time; ctypes.CDLL(None).prctl(4, 0); open('ready', 'w'); time.sleep(3600)"  # Not dumpable.
    job = start("-c", code, RANK="0")
    until((tmp_path / "ready").exists, "the rank")
    if os.getuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("root may read any process")
    result = inspect(job.pid, prefix=("setpriv", "--bounding-set", "-sys_ptrace") if os.getuid() == 0 else ())
    assert result.returncode == 2
    assert f"The system forbids reading process {job.pid}." in result.stderr
    assert "--cap-add SYS_PTRACE" in result.stderr or f"-m rankwise inspect {job.pid}" in result.stderr


def test_yama_is_named_with_its_setting(monkeypatch):
    monkeypatch.setattr(spy, "_read", lambda path: "1\n" if "yama" in path else "CapBnd:\t000001ffffffffff\n")
    text = spy.why_forbidden(os.getpid())
    assert f"sudo {sys.executable} -m rankwise inspect {os.getpid()}\n" in text
    assert "sudo sysctl kernel.yama.ptrace_scope=0" in text


def after(snapshot, quiet_for, beat=0):
    return replace(snapshot, look=replace(snapshot.look, quiet_for=quiet_for, beat=beat))


@pytest.mark.parametrize(
    ("last", "verdict"),
    [
        ((after(waits(0, op("barrier")), 0.1, beat=1), after(works(1), 0.1, beat=1)), "ok"),
        ((after(waits(0, op("barrier")), 3, beat=1), after(works(1, busy=True), 3, beat=1)), "straggler"),
        ((after(waits(0, op("barrier")), 3, beat=1), after(waits(1, op("broadcast")), 3, beat=1)), "deadlock"),
        ((after(works(0, busy=True), 99), after(works(1, busy=True), 99)), "ok"),
        ((after(works(0, busy=True, polling=True), 99), after(works(1, busy=True), 99)), "stall"),
    ],
)
def test_a_few_seconds_are_judged_by_how_they_end(last, verdict):
    first = evidence(*(replace(each, look=Look()) for each in last))
    assert explain_moment(first, evidence(*last), 4, has_agents=True).verdict == verdict
