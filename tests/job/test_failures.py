"""`rankwise run` on real ranks that really fail."""

import socket
import subprocess
from pathlib import Path

import pytest

from tests.job.processes import row_of

pytest.importorskip("torch")

SCENES = Path(__file__).parent / "scripts/scenes.py"
TORCHRUN = ("torchrun", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2")
SMALL_SHARED_MEMORY = ("unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=2m tmpfs /dev/shm && exec "$@"', "-")


def test_the_first_traceback_is_shown_once(job):
    assert job.run(*TORCHRUN, SCENES, "raises") == 1
    row = row_of(SCENES, "raise")
    assert f"Failure: rank 1 failed first: it raised ValueError at scenes.py:{row} in raises." in job.errors
    assert job.errors.count("Traceback") == 1
    assert "ValueError: a bad batch" in job.errors
    assert (job.report["verdict"], job.report["first_rank"]) == ("failure", 1)
    assert job.report["ranks"][1]["stack"][0]["row"] == row


@pytest.mark.parametrize(
    ("scene", "rank", "cause", "said"),
    [
        ("killed", 1, "killed", "it was killed by SIGKILL"),
        ("sizes", 0, "size-mismatch", "tensors of different sizes"),
        ("leaves", 1, "peer-exited", "rank 1 exited while other ranks still needed it"),
        ("worker_killed", 1, "worker-killed", "A DataLoader worker was killed"),
        ("out_of_memory", None, "out-of-memory", "The machine ran out of memory"),
        ("unpicklable", None, "unpicklable", "DataLoader.collate_fn.model.forward cannot be pickled"),
    ],
)
def test_the_cause_is_named_with_a_remedy(job, scene, rank, cause, said):
    assert job.run("python", SCENES, scene) == 1
    assert said in job.errors
    assert (job.report["verdict"], job.report["cause"]) == ("failure", cause)
    assert rank in (None, job.report["first_rank"])
    assert "\nRemedy: " in job.errors
    assert "Traceback" not in job.errors.replace(job.report["text"], "")


def test_full_shared_memory(job):
    if subprocess.run(["sh", "-c", '"$@"', "-", *SMALL_SHARED_MEMORY, "true"], check=False).returncode:
        pytest.skip("this user may not mount a file system")
    job.start("python", SCENES, "big_batches", prefix=SMALL_SHARED_MEMORY)
    job.wait_for("so its rank will wait for ever. RuntimeError.\nCause: Shared memory (/dev/shm) ran out.")
    (job.folder / "go").touch()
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
