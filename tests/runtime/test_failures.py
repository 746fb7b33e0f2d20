"""`rankwise run` on real ranks that really fail."""

import socket
import subprocess
from pathlib import Path

import pytest

from rankwise.runtime.protocol.frames import OWN_FOLDER
from tests.runtime.processes import row_of

pytest.importorskip("torch")

SCENES = Path(__file__).parent / "scripts/scenes.py"
END_SOON = ("--hang-after", "1", "--on-hang", "exit")
TORCHRUN = ("torchrun", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2")
SMALL_SHARED_MEMORY = ("unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=2m tmpfs /dev/shm && exec "$@"', "-")


def test_the_first_traceback_is_shown_once(job):
    assert job.run(*TORCHRUN, SCENES, "raises") == 1
    row = row_of(SCENES, "raise")
    assert f"Failure: rank 1 failed first: it raised ValueError at scenes.py:{row} in raises." in job.errors
    assert job.errors.count("Traceback") == 1
    assert "ValueError: a bad batch" in job.errors
    assert (job.report["verdict"], job.report["first_rank"], job.report["suspects"]) == ("failure", 1, [1])
    assert job.report["ranks"][1]["stack"][0]["row"] == row


def test_an_exception_is_shown_though_destroying_the_group_blocks(on_each_backend):
    @on_each_backend
    def check(job):
        job.start("python", SCENES, "raises_in_finally", options=END_SOON)
        report = job.wait_for_report("ValueError: a bad batch")
        assert (report["verdict"], report["suspects"]) == ("failure", [1])
        assert report["ranks"][1]["stack"][0]["row"] == row_of(SCENES, "unwinds")
        assert OWN_FOLDER not in job.errors


def test_a_timeout_is_blamed_on_the_rank_that_was_late(on_each_backend):
    """NCCL's watchdog aborts the rank that waited, with no exception."""

    @on_each_backend
    def check(job):
        assert job.run("python", SCENES, "late") == 1
        report = job.report
        assert (report["verdict"], report["cause"], report["suspects"]) == ("failure", "timeout", [0])
        assert "rank 1 timed out" in report["text"]
        assert f"scenes.py:{row_of(SCENES, 'told')} in until_told" in report["text"]
        assert "init_process_group(timeout=" in report["text"]
        assert "--hang-after" not in report["text"]


def test_tensors_of_different_sizes(on_each_backend):
    """gloo aborts, and NCCL hangs."""

    @on_each_backend
    def check(job):
        job.start("python", SCENES, "sizes", options=END_SOON)
        if not job.backend.shows_waits:
            assert job.wait_for_report("No flight recorder can be read")["verdict"] == "stall"
            return
        assert job.wait() == (3 if job.backend.is_nccl else 1)
        assert job.report["cause"] == "size-mismatch"
        assert "Pad to one shape first" in job.errors
        # On gloo rank 1 may have got through, and then only a recorder knows what it passed.
        sizes = (4, 8) if job.backend.is_nccl or job.backend.records else (4,)
        assert all(f"float32[{size}]" in job.errors for size in sizes)


def test_a_rank_that_leaves_early(on_each_backend):
    """gloo loses the connection, and NCCL waits."""

    @on_each_backend
    def check(job):
        assert job.run("python", SCENES, "leaves", options=END_SOON) == (3 if job.backend.is_nccl else 1)
        assert "rank 1 exited" in job.report["text"]
        assert job.report["suspects"] == [1]
        assert job.backend.is_nccl or job.report["cause"] == "peer-exited"


@pytest.mark.parametrize(
    ("scene", "rank", "cause", "said"),
    [
        ("killed", 1, "killed", "it was killed by SIGKILL"),
        ("worker_killed", 1, "worker-killed", "A DataLoader worker was killed"),
        ("out_of_memory", None, "out-of-memory", "The machine ran out of memory"),
        ("unpicklable", None, "unpicklable", "DataLoader.collate_fn.model.forward cannot be pickled"),
    ],
)
def test_the_cause_is_named_with_a_remedy(on_each_backend, scene, rank, cause, said):
    @on_each_backend
    def check(job):
        assert job.run("python", SCENES, scene) == 1
        assert said in job.errors
        assert (job.report["verdict"], job.report["cause"]) == ("failure", cause)
        assert rank in (None, job.report["first_rank"])
        assert "\nRemedy: " in job.errors
        assert "Traceback" not in job.errors.replace(job.report["text"], "")
        assert OWN_FOLDER not in job.errors


def test_a_script_that_was_started_without_its_launcher(job):
    assert job.run("python", "-c", "import torch.distributed as dist; dist.init_process_group('gloo')") == 1
    assert job.report["cause"] == "no-launcher"
    assert "No rank attached" not in job.errors
    assert OWN_FOLDER not in job.errors


def test_an_attempt_is_explained_while_the_next_one_runs(job):
    (job.folder / "train.py").write_text(
        "import os, time\n"
        "attempt = os.environ['TORCHELASTIC_RESTART_COUNT']\n"
        "assert (attempt, os.environ['RANK']) != ('0', '1')\n"
        "print('attempt', attempt, flush=True)\n"
        "while not os.path.exists('go'): time.sleep(0.05)\n"
    )
    job.start(*TORCHRUN, "--max-restarts", "1", "train.py")
    job.wait_for("attempt 1")
    job.wait_for("rank 1 failed first")
    job.tell()
    assert job.wait() == 0
    assert job.errors.count("failed first") == 1
    assert job.report["verdict"] == "ok"


def test_full_shared_memory(job):
    if subprocess.run(["sh", "-c", '"$@"', "-", *SMALL_SHARED_MEMORY, "true"], check=False).returncode:
        pytest.skip("this user may not mount a file system")
    job.start("python", SCENES, "big_batches", prefix=SMALL_SHARED_MEMORY)
    job.wait_for("Cause: Shared memory (/dev/shm) ran out.")
    # Older releases of torch do not reserve the memory first, so the worker dies of a bus error.
    assert "so its rank will wait for ever. RuntimeError." in job.errors or "Bus error" in job.errors
    job.tell()
    assert job.wait() == 1
    assert job.report["cause"] == "shared-memory"
    assert "--shm-size" in job.report["text"]
    assert "rankwise: /dev/shm holds 2 MiB" in job.errors, "it was foreseen at the start"


def test_a_port_in_use(job):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert job.run("torchrun", "--master-addr", "127.0.0.1", "--master-port", port, SCENES, "raises") == 1
    assert job.report["cause"] == "port-in-use"
    assert "torchrun --master-port" in job.errors
    assert "No rank attached" not in job.errors, "the cause is known, and it is another"
