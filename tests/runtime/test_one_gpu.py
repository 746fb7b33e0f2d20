"""What a single GPU can show of NCCL. Without one, these run on the stand-in."""

import os
import shutil
from pathlib import Path

import pytest

from tests.runtime.backends import Backend, on_real_gpus
from tests.runtime.processes import row_of
from tests.runtime.watched import Watched

pytest.importorskip("torch")

SCENES = Path(__file__).parent / "scripts/scenes.py"


@pytest.fixture
def job(tmp_path):
    watched = Watched(tmp_path, Backend("cuda" if on_real_gpus() else "2.13"))
    yield watched
    watched.close()


def test_the_recorder_shows_what_is_queued_and_not_the_batch_that_has_finished(job):
    options = ("--hang-after", "1", "--on-hang", "exit")
    job.start("python", SCENES, "busy_gpu", options=options, variables={"RANKS": "1", "TIMEOUT": "600"})
    report = job.wait_for_report(f"scenes.py:{row_of(SCENES, 'busy')} in busy_gpu")
    if kept := os.environ.get("RANKWISE_TEST_DUMPS"):
        shutil.copy(job.folder / "recorder.pickle", kept)
    [rank] = report["ranks"]
    assert (report["verdict"], rank["collective"], rank["collective_number"]) == ("transport", "all_reduce", 3)
    assert f"scenes.py:{row_of(SCENES, 'queued')} in busy_gpu" in report["text"]
    assert job.process.poll() is None


def test_the_watchdogs_abort_is_a_timeout(job):
    assert job.run("python", SCENES, "busy_gpu", variables={"RANKS": "1", "TIMEOUT": "10"}) == 1
    assert (job.report["verdict"], job.report["cause"]) == ("failure", "timeout")


@pytest.mark.skipif(not on_real_gpus(), reason="it needs a GPU: python -m tools.gpu_tests")
def test_two_ranks_on_one_gpu(job):
    first = job.backend.variables["CUDA_VISIBLE_DEVICES"].split(",")[0]
    assert job.run("python", SCENES, "guarded", variables={"CUDA_VISIBLE_DEVICES": first}) == 1
    assert job.report["cause"] == "duplicate-gpu"
