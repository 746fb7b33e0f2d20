"""`rankwise run` on real ranks that hang, or only seem to."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from rankwise.agent.torch_hooks import free_port
from tests.job.processes import row_of

pytest.importorskip("torch")

SCRIPTS = Path(__file__).parent / "scripts"
SCENES = SCRIPTS / "scenes.py"
END_SOON = ("--hang-after", "1", "--on-hang", "exit")


def test_a_deadlock_is_explained_and_ended(job):
    assert job.run("python", SCENES, "guarded", options=END_SOON) == 3
    assert job.processes.pids() == []
    reduce, barrier = row_of(SCENES, "reduce"), row_of(SCENES, "barrier")
    assert job.report["verdict"] == "deadlock"
    assert job.places == [("all_reduce", reduce), ("barrier", barrier), ("barrier", barrier)]
    assert job.report["ranks"][0]["stack"][0] == {"filename": str(SCENES), "row": reduce, "function": "log_metrics"}
    assert "Deadlock: the ranks wait in different collectives.\n" in job.errors
    assert f"  rank 0     all_reduce #3 float32[1]   scenes.py:{reduce} in log_metrics\n" in job.errors
    assert f"  ranks 1-2  barrier #3                 scenes.py:{barrier} in guarded\n" in job.errors
    assert "Missing from barrier #3: rank 0.\n" in job.errors
    assert job.report["findings"][0]["rule"] == "rank-guarded-collective"
    assert "Likely cause: scenes.py:" in job.errors
    assert "Traceback" not in job.errors


def test_without_on_hang_exit_a_deadlock_is_only_reported(job):
    job.start("python", SCENES, "crossed", options=("--hang-after", "1"))
    job.wait_for("Deadlock: the ranks wait for each other to send or receive.")
    assert "recv from rank 1" in job.errors
    assert len(job.processes.pids()) >= 4
    job.process.send_signal(signal.SIGTERM)
    assert job.wait() == 128 + signal.SIGTERM
    assert job.report["verdict"] == "deadlock"


def test_a_rank_that_works_alone_is_reported_once_and_left_to_finish(job):
    job.start("python", SCENES, "slow", options=END_SOON)
    place = f"scenes.py:{row_of(SCENES, 'wait')} in slow"
    job.wait_for(place)
    assert "for rank 0, still working. The job is left running." in job.errors
    (job.folder / "go").touch()
    assert job.wait() == 0
    assert job.errors.count(place) == 1
    assert job.out.count("finished") == 2
    assert job.report["verdict"] == "ok"


def test_a_rank_that_holds_the_gil_is_found_with_py_spy(job):
    job.start("python", SCENES, "frozen", options=END_SOON)
    job.wait_for("native code holds the GIL")
    assert f"scenes.py:{row_of(SCENES, 'gil')} in frozen" in job.errors
    assert job.process.poll() is None


def test_a_network_that_stops_is_no_deadlock(job):
    if subprocess.run(["sh", "-c", "unshare -rn true"], check=False).returncode:
        pytest.skip("this user may not make a network namespace")
    variables = {"GLOO_SOCKET_IFNAME": "lo", "OUTER_NETWORK": os.readlink("/proc/self/ns/net")}
    job.start("unshare", "-rn", "python", SCENES, "unplugged", options=END_SOON, variables=variables)
    job.wait_for("run `rankwise doctor`")
    assert "Transport: every rank has joined the same collective" in job.errors
    assert "Deadlock" not in job.errors
    assert job.process.poll() is None


def test_one_node_of_several_never_claims_a_deadlock(job):
    """Rank 1 is started without our environment, as on another node."""
    command = f"export WORLD_SIZE=2; RANK=1 PYTHONPATH= python {SCENES} crossed & RANK=0 python {SCENES} crossed"
    job.start("bash", "-c", command, options=END_SOON)
    job.wait_for("recv from rank 1")
    assert "Only 1 of 2 ranks are seen from here" in job.errors
    assert "Deadlock" not in job.errors
    assert job.process.poll() is None


def test_trainer_on_data_parallel_and_in_a_deadlock(job):
    pytest.importorskip("transformers")
    script = SCRIPTS / "trainer.py"
    variables = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "OMP_NUM_THREADS": "1"}
    assert job.run("python", script, options=END_SOON, variables=variables) == 3
    assert job.errors.count("One process drives several GPUs") == 1
    assert [collective for collective, _ in job.places] == ["barrier", "all_reduce"]
    assert job.places[0][1] == row_of(script, "wait")
    assert "calling backward" in job.errors
    assert "The Trainer's global_step is 2 on ranks 0-1." in job.errors


@pytest.mark.parametrize(
    ("rank_1", "headline"),
    [
        ("RANK=1 python -c pass", "Deadlock: rank 1 exited, and the others still wait."),
        ("(RANK=1 python -c pass; sleep 3600)", "Straggler: rank 0 waited"),
    ],
    ids=["for good", "inside a wrapper that goes on"],
)
def test_a_rank_that_exits_before_it_joins(job, rank_1, headline):
    job.start("bash", "-c", f"export WORLD_SIZE=2; {rank_1} & RANK=0 python {SCENES} raises; exit", options=END_SOON)
    job.wait_for(headline)
    assert "init_process_group" in job.errors
