"""`rankwise run --verify`, as the user sees it."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.runtime.cluster import Cluster
from tests.runtime.watched import Watched

SCRIPT = """\
import os, time
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler

dist.init_process_group("gloo")
model = DistributedDataParallel(torch.nn.Linear(1, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
dataset = torch.linspace(0, 1, 48)[:, None]
sampler = DistributedSampler(dataset)
loader = DataLoader(dataset, batch_size=4, sampler=sampler)
for epoch in range(3):
    for batch in loader:
        if epoch == 2 and dist.get_rank() == 1:
            batch = batch * float("nan")
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
while not os.path.exists("../go"):
    time.sleep(0.05)
dist.destroy_process_group()
"""


@pytest.fixture
def cluster(tmp_path):
    nodes = Cluster(tmp_path)
    yield nodes
    nodes.close()


def output_of(*words):
    command = [sys.executable, "-m", "rankwise", *words]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_two_nodes_say_each_observation_once_while_the_job_runs(cluster):
    if not find_spec("torch"):
        pytest.skip("It needs torch.")
    (script := cluster.folder / "train.py").write_text(SCRIPT)
    for rank in range(2):
        variables = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(cluster.port), "GLOO_SOCKET_IFNAME": "lo"}
        task = ("env", f"RANK={rank}", "WORLD_SIZE=2", "python", script)
        cluster.add(*task, options=("--verify",), variables=variables)
    cluster.nodes[0].wait_for("rankwise: non-finite at step 13: On rank 1, the batch holds NaN")
    cluster.nodes[0].wait_for("rankwise: repeated-order at step 7: On ranks 0-1")
    assert "non-finite at step 13" in output_of("inspect", str(cluster.nodes[0].process.pid))
    cluster.tell()
    assert cluster.wait() == [0, 0]
    assert cluster.errors.count("non-finite") == cluster.errors.count("repeated-order") == 1
    report, other = (node.report for node in cluster.nodes)
    assert (report["observations"], report["verified"]) == (other["observations"], other["verified"])
    repeated, non_finite = report["observations"]
    assert (report["verdict"], non_finite["ranks"], non_finite["place"]["row"]) == ("ok", [1], 17)
    assert repeated["finding"]["rule"] == "missing-set-epoch"
    assert "  At train.py:14 in <module>\n  Likely cause: train.py:" in cluster.errors
    assert report["verified"].startswith("2 observations. Verified in 18 steps on 2 ranks: replicas agree")
    assert all(node.errors.endswith(f"rankwise: {report['verified']}\n") for node in cluster.nodes)
    for path in (cluster.nodes[1].folder / "report.json", cluster.shared):
        text = output_of("explain", path)
        assert text.count("non-finite at step 13") == text.count("Remedy: Call `sampler.set_epoch") == 1
        assert report["verified"] in text


def test_a_job_that_never_trains_is_told_that_nothing_was_verified(tmp_path):
    job = Watched(tmp_path)
    try:
        assert job.run("env", "RANK=0", "python", "-c", "pass", options=("--verify",)) == 0
    finally:
        job.close()
    assert job.errors.splitlines()[-1].startswith("rankwise: Nothing was verified")
    assert job.report["observations"] == []
