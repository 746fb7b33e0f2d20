"""`rankwise run` on real ranks that hang, or only seem to. Most tests run on gloo and on each stand-in for NCCL."""

import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from rankwise.runtime.protocol.settings import free_port
from tests.runtime.processes import row_of

pytest.importorskip("torch")

SCRIPTS = Path(__file__).parent / "scripts"
SCENES = SCRIPTS / "scenes.py"
END_SOON = ("--hang-after", "1", "--on-hang", "exit")


def row(mark):
    return row_of(SCENES, mark)


def rows(report):
    return [rank["stack"][0]["row"] for rank in report["ranks"]]


def deadlocks(job, scene, provable=True, inside=None, **variables):
    """Returns the report. Where the evidence proves nothing, that has to be said, and the job left running."""
    job.start("python", SCENES, scene, options=END_SOON, variables=variables)
    if not provable:
        report = job.wait_for_report("No flight recorder can be read", f" in {inside or scene}")
        assert report["verdict"] == "stall"
        assert job.process.poll() is None
        return report
    assert job.wait() == 3
    assert job.processes.pids() == []
    assert job.report["verdict"] == "deadlock"
    assert "Traceback" not in job.errors
    return job.report


def test_a_guarded_collective(on_each_backend):
    """On NCCL, rank 0 waits only where it reads the result, so the recorder has to be turned on."""

    @on_each_backend
    def check(job):
        backend, count = job.backend, 2 if job.backend.is_real_gpu else 3
        report = deadlocks(job, "guarded", backend.shows_waits, RANKS=str(count))
        assert rows(report) == [row("reduce" if backend.blocks else "read")] + [row("barrier")] * (count - 1)
        assert [rank["host"] for rank in report["ranks"]] == [socket.gethostname()] * count
        assert len({rank["pid"] for rank in report["ranks"]}) == count
        assert job.errors.count("Cannot read the flight recorder") == (backend.name == "2.3")
        if backend.shows_waits:
            assert [rank["collective"] for rank in report["ranks"]] == ["all_reduce"] + ["barrier"] * (count - 1)
            assert report["suspects"] == ([0] if count > 2 else [0, 1])
            assert f"Missing from barrier{' #3' * backend.records}: rank 0.\n" in job.errors
            assert f"scenes.py:{row('reduce')} in log_metrics\n" in job.errors
            assert [each["location"]["row"] for each in report["findings"]] == [row("log")]
            assert f"Likely cause: scenes.py:{row('log')} rank-guarded-collective" in job.errors


def test_a_rank_in_backward_and_its_peer_in_a_barrier(on_each_backend):
    @on_each_backend
    def check(job):
        provable = job.backend.records or not job.backend.is_nccl
        report = deadlocks(job, "in_backward", provable)
        assert job.backend.is_real_gpu or rows(report) == [row("backward"), row("skipped")]
        assert [rank["collective"] for rank in report["ranks"]] == ["all_reduce" if provable else None, "barrier"]


def test_a_deadlock_across_groups_is_not_blamed_on_the_network(on_each_backend):
    @on_each_backend
    def check(job):
        report = deadlocks(job, "across_groups", job.backend.shows_waits)
        if job.backend.shows_waits:
            assert [rank["collective"] for rank in report["ranks"]] == ["all_reduce", "all_gather"]
            assert f"scenes.py:{row('extra')} in across_groups" in job.errors
            assert ("in group 1 is queued behind all_reduce" in job.errors) == (not job.backend.blocks)


def test_ranks_that_are_stuck_in_the_first_use_of_two_groups(on_each_backend):
    @on_each_backend
    def check(job):
        report = deadlocks(job, "first_use_of_two")
        assert "in group 1" in job.errors
        assert "in group 2" in job.errors
        assert report["findings"] == [], "the script has many, and none of them has run"


def test_a_rank_that_is_stuck_while_ddp_connects(on_each_backend):
    @on_each_backend
    def check(job):
        report = deadlocks(job, "first_use")
        assert rows(report)[0] == row("wrap")
        assert [rank["collective"] for rank in report["ranks"]] == ["all_gather", "barrier"]


def test_the_first_difference_is_named_though_the_job_hangs_later(on_each_backend):
    @on_each_backend
    def check(job):
        report = deadlocks(job, "shifted", job.backend.shows_waits)
        if job.backend.records:
            assert "first differ at #2, which finished all the same, with wrong results" in job.errors
            assert [each["stack"][0]["row"] for each in report["first_difference"]] == [row("surplus"), row("loop")]
            assert report["findings"][0]["location"]["row"] == row("surplus")


def test_a_scalar_all_reduce_that_pairs_with_a_barrier(on_each_backend):
    @on_each_backend
    def check(job):
        if job.backend.is_nccl:
            assert job.run("python", SCENES, "scalar_for_barrier") == 0
            assert ("finished all the same, with wrong results" in job.errors) == job.backend.records
        else:
            assert rows(deadlocks(job, "scalar_for_barrier")) == [row("scalar"), row("paired")]


def test_a_deadlock_on_other_threads_than_the_main_one(on_each_backend):
    @on_each_backend
    def check(job):
        report = deadlocks(job, "on_a_thread", job.backend.shows_waits, inside="crossed")
        assert {rank["stack"][0]["function"] for rank in report["ranks"]} == {"crossed"}
        assert ("recv from rank 1" in job.errors) == job.backend.shows_waits


def test_a_job_whose_thread_has_yet_to_send_is_left_to_finish(on_each_backend):
    @on_each_backend
    def check(job):
        job.start("python", SCENES, "thread_sends", options=END_SOON)
        report = job.wait_for_report("thread feeder: working")
        assert report["verdict"] in ("stall", "straggler")
        job.tell()
        assert job.wait() == 0
        assert "Deadlock" not in job.errors


def test_a_finished_batch_of_sends_is_no_deadlock(on_each_backend):
    @on_each_backend
    def check(job):
        job.start("python", SCENES, "after_a_batch", options=END_SOON)
        report = job.wait_for_report(f"ranks 0-1  working   scenes.py:{row('native')}")
        assert (report["verdict"], report["suspects"]) == ("stall", [0, 1])
        for rank in range(2):
            (job.folder / f"pipe-{rank}").open("w").close()
        assert job.wait() == 0


def test_a_rank_that_works_alone_is_reported_once_and_left_to_finish(on_each_backend):
    @on_each_backend
    def check(job):
        job.start("python", SCENES, "slow", options=END_SOON)
        place = f"scenes.py:{row('wait')} in slow"
        report = job.wait_for_report(place)
        assert (report["verdict"], report["suspects"]) == ("straggler", [0])
        assert "for rank 0, still working. The job is left running." in job.errors
        job.tell()
        assert job.wait() == 0
        assert job.errors.count(place) == 1
        assert job.out.count("finished") == 2
        assert job.report["verdict"] == "ok"


def test_a_rank_that_waits_for_its_loader_is_shown_with_the_workers_stack(on_each_backend):
    @on_each_backend
    def check(job):
        job.start("python", SCENES, "stuck_loader", options=("--hang-after", "1"))
        report = job.wait_for_report(f"scenes.py:{row('item')} in __getitem__")
        assert (report["verdict"], report["suspects"]) == ("straggler", [1])
        assert "waiting for its DataLoader" in report["text"]
        assert report["ranks"][1]["workers"][0]["stack"][0]["row"] == row("told")


def test_a_rank_that_holds_the_gil_is_found_with_py_spy(on_each_backend):
    @on_each_backend
    def check(job):
        job.start("python", SCENES, "frozen", options=END_SOON)
        report = job.wait_for_report(f"scenes.py:{row('gil')} in frozen")
        assert "native code holds the GIL" in report["text"]
        assert report["suspects"] == [1]
        assert job.process.poll() is None


def test_a_network_that_stops_is_no_deadlock(on_each_backend):
    @on_each_backend
    def check(job):
        backend = job.backend
        if backend.is_real_gpu:
            pytest.skip("a test cannot unplug GPUs")
        if not backend.is_nccl and subprocess.run(["sh", "-c", "unshare -rn true"], check=False).returncode:
            pytest.skip("this user may not make a network namespace")
        variables = {"GLOO_SOCKET_IFNAME": "lo", "OUTER_NETWORK": os.readlink("/proc/self/ns/net")}
        isolated = () if backend.is_nccl else ("unshare", "-rn")
        job.start(*isolated, "python", SCENES, "unplugged", options=END_SOON, variables=variables)
        report = job.wait_for_report("run `rankwise doctor`" if backend.shows_waits else "No flight recorder")
        assert report["verdict"] == ("transport" if backend.shows_waits else "stall")
        assert "Deadlock" not in job.errors
        assert job.process.poll() is None


def test_a_wait_with_a_timeout_proves_no_deadlock(job):
    job.start("python", SCENES, "gives_up_waiting", options=END_SOON)
    assert job.wait_for_report("The wait has a timeout in rank 0")["verdict"] == "stall"
    job.tell()
    assert job.wait() == 0


@pytest.mark.parametrize(
    ("scene", "said"),
    [("unequal_roots", "and is 0 on rank 0, 1 on rank 1.\n"), ("unequal_tags", "recv from rank 0 with tag 1")],
    ids=["roots", "tags"],
)
def test_arguments_that_differ_are_not_blamed_on_the_network(job, scene, said):
    assert said in deadlocks(job, scene)["text"]


def test_without_on_hang_exit_a_deadlock_is_only_reported(job):
    job.start("python", SCENES, "crossed", options=("--hang-after", "1"))
    job.wait_for("Deadlock: the ranks wait for each other to send or receive.")
    assert len(job.processes.pids()) >= 4
    job.process.send_signal(signal.SIGTERM)
    assert job.wait() == 128 + signal.SIGTERM
    assert job.report["verdict"] == "deadlock"


def test_one_node_of_several_never_claims_a_deadlock(job):
    """Rank 1 is started without our environment, as on another node."""
    other = f"env -u RANKWISE_JOB RANK=1 python {SCENES} crossed"
    job.start("bash", "-c", f"export WORLD_SIZE=2; {other} & RANK=0 python {SCENES} crossed", options=END_SOON)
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


def test_a_world_of_two_that_nothing_has_launched(job):
    code = "import torch.distributed as d; d.init_process_group('gloo', store=d.HashStore(), rank=0, world_size=2)"
    job.start("python", "-c", code, options=END_SOON)
    assert job.wait_for_report("No launcher started this process")["cause"] == "no-launcher"
