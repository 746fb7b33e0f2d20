"""Stopping in processes that are no ranks: DataLoader workers, other children, and the script that starts the ranks."""

import importlib.util
import sys

import pytest

from tests.dap.client import SCRIPTS
from tests.dap.plain import launch
from tests.runtime.processes import row_of
from tools.pythons import at_hand

PYTHONS = at_hand()
on_every_python = pytest.mark.parametrize("python", PYTHONS.values(), ids=PYTHONS.keys())
with_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")


def loading_threads(client, size, waits_for=0):
    waiting = rf"\(waiting for worker {waits_for}, loading.py:{row_of(client.script, 'next')}\)"
    return [f"rank {rank}{rest}" for rank in range(size) for rest in (f" {waiting}", ", worker 0", ", worker 1")]


@with_torch
@pytest.mark.parametrize(("method", "size"), [("fork", 2), ("spawn", 1)])
def test_the_spawning_process_and_persistent_workers_stop(client, method, size):
    """The loader's timeout is a millisecond, so any wait would trip it."""
    marks = ["before", ("got", {"hitCondition": "3"}), "epoch"]
    client.launch("loading.py", marks, launcher="python", args=[method], env={"SIZE": size})
    spawner = r"loading.py, process \d+"
    assert client.next_stop(1)["threadId"] == client.thread_id(spawner)
    client.step(spawner, ranks=1)
    assert (client.mark_at(spawner), client.watch("size", spawner)) == ("spawn", str(size))

    client.request("next", threadId=client.thread_id(spawner))
    client.next_stop(size)
    client.step(0, ranks=size)  # It does not wait for the step over `start_processes`.
    assert client.compare("batch")["taken"].endswith("with epoch = 0, batches fetched = 3 on rank 0.")
    client.resume()
    client.next_stop(size)
    untraced = [(index, False) for index in range(4)]
    assert client.watch("batches", 0) == repr(untraced), "a breakpoint in the training loop costs the workers nothing"

    client.break_at("item")
    client.resume()
    stop = client.next_stop(3 * size)
    client.wait_for_threads(spawner, *loading_threads(client, size))
    assert stop["threadId"] in [client.thread_id(f"rank {r}, worker {w}") for r in range(size) for w in (0, 1)]
    worker, ranks = f"rank {size - 1}, worker 1", "ranks 0-1" if size > 1 else "rank 0"
    names = [frame["name"] for frame in client.frames(worker)]
    assert names[0] == "__getitem__"
    assert "main" not in names, "a forked worker's copy of its rank's stack is left out"
    assert client.console("index", worker) == f"{ranks}, worker 0: 0\n{ranks}, worker 1: 1"
    assert client.watch("__rank__", worker) == str(size - 1)
    assert [row["label"] for row in client.compare("index", worker)["rows"]] == [f"{ranks}, worker {w}" for w in (0, 1)]
    groups = client.request("rankwise/ranks")["groups"]
    assert [(group["label"], group["state"]) for group in groups] == [
        (ranks, "blocked"),
        (f"{ranks}, workers 0-1", "stopped"),
    ]

    client.break_at()
    client.step(worker, ranks=2 * size)
    client.step(worker, "stepOut", ranks=2 * size)
    assert {client.mark_at(worker), client.mark_at("rank 0, worker 0")} == {"collate"}
    client.resume()
    client.finish()
    assert client.output.count("] epoch 1 [(0, True), (1, True), (2, True), (3, True)]") == size


@with_torch
def test_an_exception_in_a_worker_stops_there_once(client):
    client.launch("loading.py", launcher="python", args=["fork", "bad"])
    stop = client.next_stop(1)
    assert (stop["reason"], stop["description"]) == ("exception", "KeyError: 'label'")
    (worker,) = [each["name"] for each in client.request("threads")["threads"] if each["id"] == stop["threadId"]]
    assert client.mark_at(worker) == "raise"
    assert client.locals(worker)["row"]["value"] in ("{'index': 1}", "{'index': 2}")
    client.resume()
    client.finish(exit_code=1)
    assert len(client.focus_changes) == 1, "neither in another worker, nor in torch's reraise"
    assert "Caught KeyError in DataLoader worker process 1" in client.output


@on_every_python
def test_children_that_are_running_get_the_debugger_when_a_breakpoint_needs_it(client, python, tmp_path):
    launch(client, tmp_path, "children fork spawn", ranks=1, python=python, syncTimeout=0)
    client.wait_for_output("fork idle")
    client.break_at("inside")
    (tmp_path / "go").touch()
    child = r"rank 0, process \d+"
    assert client.next_stop(1)["threadId"] == client.thread_id(child)
    assert (client.mark_at(child), client.watch("value", child)) == ("inside", "1")
    client.step(child, ranks=1)
    assert client.watch("result", child) == "2"

    client.break_at()
    client.request("setFunctionBreakpoints", breakpoints=[{"name": "double"}])
    client.resume()
    client.next_stop(1)
    assert client.frames(child)[0]["name"] == "double"
    client.wait_for_output("[rank 0] fork 2\n")
    client.resume()
    client.finish()
    assert "[rank 0] spawn 2\n" in client.output


@on_every_python
def test_a_launcher_of_the_users_own_stops_too(client, python, tmp_path):
    arguments = ["1", str(SCRIPTS / "plain.py"), "show"]
    client.launch("start.py", ["count"], args=arguments, launcher="python", python=python)
    client.next_stop(1)
    assert client.mark_at(r"start.py, process \d+") == "count"
    client.resume()
    client.finish()


def test_an_exception_before_the_ranks_start_stops_there(client):
    client.launch("start.py", launcher="python", python=sys.executable)
    assert client.next_stop(1)["description"] == "IndexError: list index out of range"
    assert client.mark_at(r"start.py, process \d+") == "count"
    client.resume()
    client.finish(exit_code=1)
    assert len(client.focus_changes) == 1


@pytest.mark.parametrize(
    "variables",
    [
        "SLURM_STEP_ID=0 SLURM_PROCID=$rank SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NUM_NODES=1",
        "OMPI_COMM_WORLD_RANK=$rank OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE=2",
    ],
    ids=["srun", "mpirun"],
)
def test_tasks_without_the_variable_rank_stop_before_they_join_a_group(client, variables, tmp_path):
    (tmp_path / "task.py").write_text("import os\n\nprint(os.getpid())  # @early\n")
    command = f"for rank in 0 1; do {variables} {sys.executable} task.py & done; wait"
    client.launch(tmp_path / "task.py", ["early"], command=command, cwd=str(tmp_path))
    client.next_stop()
    assert client.thread_names() == ["rank 0", "rank 1"]
    client.resume()
    client.finish()


@with_torch
def test_a_process_that_turns_out_to_be_a_rank_keeps_its_step(client, tmp_path):
    """As Lightning's first process does."""
    (tmp_path / "first.py").write_text(
        "import torch.distributed as dist\n\n"
        "dist.init_process_group('gloo', rank=0, world_size=1)  # @join\n"
        "dist.destroy_process_group()  # @joined\n"
    )
    client.launch(tmp_path / "first.py", ["join"], launcher="python")
    client.request("next", threadId=client.next_stop(1)["threadId"])
    assert client.next_stop(1)["threadId"] == 1
    assert (client.thread_names(), client.mark_at(0)) == (["rank 0"], "joined")


def test_a_forked_child_does_not_keep_the_id_that_pydevd_gave_its_parents_thread(client, tmp_path):
    """pydevd would renew it at a moment of its own. If that is during a stop, the editor never hears of the stop."""
    (tmp_path / "forking.py").write_text(
        "import os, threading\n"
        "child = os.fork()  # @fork\n"
        "known = getattr(threading.current_thread(), '__pydevd_id__', '')\n"
        "if child:\n"
        "    os.wait()\n"
        "else:\n"
        "    print('inherited:', known.startswith(f'pid_{os.getppid()}_'), flush=True)\n"
        "    os._exit(0)\n"
    )
    client.launch(tmp_path / "forking.py", ["fork"], launcher="python", python=sys.executable)
    client.next_stop(1)
    client.resume()
    client.finish()
    assert "inherited: False" in client.output
