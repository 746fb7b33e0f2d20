"""A session that attaches to a real `rankwise run`."""

import subprocess
import sys

import pytest

from tests.dap.client import SCRIPTS, RefusedError
from tests.runtime.watched import Watched
from tests.waiting import until

PLAIN = """\
import os, threading, time
class Batch:
    def __del__(self):
        open(f"freed-{rank}", "w").close()
def wait(name, batch):
    os.mkdir(f"{name}-{rank}")
    while not os.access(name, 0): time.sleep(0.05)
def save(name):
    os.mkdir(f"{name}-{rank}")
    while not os.access(name, 0): time.sleep(0.05)
def train(seed):
    wait("first", Batch())
    save("second")
rank = int(os.environ["RANK"])
train(7 if rank == 1 else 0)
print("finished with", threading.active_count())
"""
TORCH = """\
import os, time, torch, torch.distributed as dist, torch.multiprocessing as mp
def train(rank):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    loss = torch.full([2], rank + 1.0)
    open(f"first-{rank}", "w").close()
    while rank and not os.access("first", 0): time.sleep(0.05)
    dist.all_reduce(loss)
    print(loss.tolist(), flush=True)
    dist.barrier()
mp.start_processes(train, nprocs=2, start_method="fork")
"""


@pytest.fixture
def job(tmp_path):
    watched = Watched(tmp_path)
    yield watched
    watched.close()


def reach(job, name, ranks):
    until(lambda: all((job.folder / f"{name}-{rank}").exists() for rank in range(ranks)), name)


def attach(client, pid):
    client.request("initialize", adapterID="rankwise")
    client.request("attach", pid=pid)
    client.request("configurationDone")


def look_until_all_answer(client, ranks):
    """On a busy machine, a rank can be late enough to count as silent."""

    def all_answer():
        stop = client.next_stop(ranks)
        if all(each["state"] == "running" for each in client.request("rankwise/ranks")["groups"]):
            return stop
        client.resume()
        return None

    return until(all_answer, "an answer from every rank")


def frame(client, rank, function):
    return next(each["id"] for each in client.frames(rank) if each["name"] == function)


def variables(client, frame_id):
    return client.children(client.request("scopes", frameId=frame_id)["scopes"][0])


def test_every_rank_is_read_and_compared_and_the_job_runs_on(client, job):
    (job.folder / "train.py").write_text(PLAIN)
    job.start("python", SCRIPTS / "start.py", "3", "train.py")
    reach(job, "first", 3)
    attach(client, str(job.process.pid))
    assert look_until_all_answer(client, 3)["threadId"] == 1
    assert client.thread_names() == ["rank 0", "rank 1", "rank 2"]
    assert [each["name"] for each in client.frames(1)] == ["wait", "train", "<module>"]
    assert variables(client, frame(client, 1, "train"))["seed"]["value"] == "7"
    waiting = frame(client, 2, "wait")
    assert variables(client, waiting)["batch"]["type"] == "Batch"
    assert client.evaluate("rank * 2", 2)["result"] == "4"
    compared = client.request("rankwise/compare", expression="seed", frameId=frame(client, 0, "train"))
    assert compared["summary"] == "seed differs: rank 1 is the odd one."
    assert compared["warning"].startswith("Not stopped: ranks 0-2.")

    [breakpoint] = client.request("setBreakpoints", source={"path": "train.py"}, breakpoints=[{"line": 13}])[
        "breakpoints"
    ]
    assert not breakpoint["verified"]
    with pytest.raises(RefusedError, match="only reads"):
        client.request("next", threadId=1)

    (job.folder / "first").touch()
    reach(job, "second", 3)
    with pytest.raises(RefusedError, match="the rank has left wait"):
        variables(client, waiting)
    client.resume()
    look_until_all_answer(client, 3)
    assert client.frames(2)[0]["name"] == "save"
    reach(job, "freed", 3)  # What was shown is not kept alive.

    client.request("disconnect", terminateDebuggee=True)
    client.adapter.wait()
    (job.folder / "second").touch()
    assert job.wait() == 0
    assert job.out.count("finished with") == job.out.count("1") == 3


def test_a_rank_that_waits_in_a_collective_is_read_and_cannot_be_made_to_start_another(client, job):
    pytest.importorskip("torch")
    (job.folder / "train.py").write_text(TORCH)
    job.start("python", "train.py")
    reach(job, "first", 2)
    attach(client, job.process.pid)

    expected = [("rank 0", "waiting in all_reduce, train.py:7"), ("rank 1", "running, train.py:6")]

    def stands_as_expected():
        client.next_stop()
        shown = [(each["label"], each["description"]) for each in client.request("rankwise/ranks")["groups"]]
        if shown != expected:
            client.resume()
        return shown == expected

    until(stands_as_expected, expected)
    assert "[2., 2.]" in client.locals(1)["loss"]["value"].replace(".0", ".")
    assert [row["cells"][5] for row in client.compare("loss")["rows"]] == ["1", "2"]
    with pytest.raises(RefusedError, match="was refused"):
        client.evaluate("dist.all_reduce(loss)", 1)
    (job.folder / "first").touch()
    client.wait(lambda: client.events("terminated"), "the end of the job")
    assert job.wait() == 0
    assert job.out.count("[3.0, 3.0]") == 2


def test_what_cannot_be_attached_to_is_refused(client):
    client.request("initialize", adapterID="rankwise")
    with pytest.raises(RefusedError, match='"pid" must be the id of a process'):
        client.request("attach", pid="${input:pid}")
    with pytest.raises(RefusedError, match="there is no process 99999999"):
        client.request("attach", pid=99999999)
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE, env={"RANK": "0"}) as unwatched:
        with pytest.raises(RefusedError, match="Only a job that was started with `rankwise run"):
            client.request("attach", pid=unwatched.pid)
        unwatched.communicate(b"\n")
