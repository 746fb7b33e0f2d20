import os
import pickle
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.ranks.job import Job

ENVIRONMENT = {
    "ACCELERATE_USE_CPU": "true",
    "CUDA_VISIBLE_DEVICES": "",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    "PYTHONUNBUFFERED": "1",
    # Or a rank with nothing to exchange may exit while its peer is still connecting.
    "TORCH_DIST_INIT_BARRIER": "1",
}


@pytest.fixture(scope="session")
def warm_process(pytestconfig, tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("the ranks are forked, which is safe only on Linux")
    for library in ("torch", "accelerate", "transformers"):
        if not find_spec(library):
            pytest.skip(f"{library} is not installed")
    # Nothing else is inherited: no token, and no RANK from a cluster.
    inherited = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH") if name in os.environ}
    with subprocess.Popen(
        [sys.executable, "-m", "tests.ranks.warm"],
        cwd=pytestconfig.rootpath,
        env={**inherited, **ENVIRONMENT, "HOME": str(tmp_path_factory.mktemp("home"))},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:
        yield process


@pytest.fixture
def run(warm_process, tmp_path_factory):
    """Runs a script's text, in a new folder unless one is given, and returns a `Rank` for each process."""

    def run(text, *, launcher="torchrun", probe="None", folder=None, slow_writer=0):
        script = (folder or tmp_path_factory.mktemp("job")) / "train.py"
        script.write_text(text)
        pickle.dump(Job(str(script), launcher, probe, slow_writer), warm_process.stdin)
        warm_process.stdin.flush()
        ranks = pickle.load(warm_process.stdout)
        for index, rank in enumerate(ranks):
            print(f"--- rank {index}: {rank.state} {rank.error} at {rank.line!r}\n{rank.output}")
        return ranks

    return run
