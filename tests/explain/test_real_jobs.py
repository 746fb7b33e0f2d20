"""Logs and dumps that real ranks have left."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.waiting import PATIENCE

pytestmark = pytest.mark.skipif(not find_spec("torch"), reason="it needs torch")

SCRIPT = """\
import os, pathlib, pickle, time, torch, torch.distributed as dist
os.environ["TORCH_FR_BUFFER_SIZE"] = "50"
dist.init_process_group("gloo")
rank = dist.get_rank()
dist.all_reduce(torch.ones(4))
if rank == 0:
    work = dist.barrier(async_op=True)
native = torch._C._distributed_c10d
# gloo wakes the caller before it notes in the recorder that a collective has finished.
def is_noted(dump):
    return dump["entries"][0]["retired"] and int(dump["pg_status"]["0"]["last_completed_collective"]) > 0
while not is_noted(pickle.loads(native._dump_fr_trace())):
    time.sleep(0.05)
pathlib.Path(f"pickles/trace_{rank}").write_bytes(native._dump_fr_trace())
pathlib.Path(f"json/trace_{rank}.json").write_bytes(native._dump_fr_trace_json())
if rank == 0:
    pathlib.Path("dumped").touch()
    work.wait()
while not os.path.exists("dumped"):
    time.sleep(0.05)
layers = torch.nn.ModuleList([torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)])
layers.forward = layers[0].forward
alone = dist.new_group([1], use_local_synchronization=True)
model = torch.nn.parallel.DistributedDataParallel(layers, process_group=alone)
for step in range(2):
    model(torch.ones(2)).sum().backward()
"""


def test_the_log_and_the_dumps_of_a_job_on_gloo(explain, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "pickles").mkdir()
    (tmp_path / "json").mkdir()
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2", "train.py"]
    with (tmp_path / "job.log").open("w") as log:
        subprocess.run(command, cwd=tmp_path, stdout=log, stderr=log, timeout=PATIENCE, check=False)

    report = explain(tmp_path / "job.log")
    assert (report["cause"], report["suspects"]) == ("unused-parameters", [1])
    assert report["ranks"][1]["stack"][0]["row"] == len(SCRIPT.splitlines())
    assert "Parameter indices which did not receive grad for rank 0: 2 3" in report["text"]
    assert explain(tmp_path / "json")["suspects"] == [1]
    report = explain(tmp_path / "pickles")
    assert (report["verdict"], report["suspects"]) == ("straggler", [1])
    assert "rank 0  barrier #2" in report["text"]
    assert "Likely cause: train.py:7 rank-guarded-collective" in report["text"]
