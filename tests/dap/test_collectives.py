"""What only shows on real torch ranks."""

import inspect
import os
import re
import signal
import sys
import time

import pytest

from rankwise.runtime.protocol.settings import free_port
from tests.dap.client import SCRIPTS, RefusedError
from tests.runtime.processes import row_of

pytest.importorskip("torch")


def waiting(client, rank, collective, mark):
    return f"rank {rank} (waiting in {collective}, {client.script.name}:{row_of(client.script, mark)})"


def test_a_tour(client):
    client.launch("tour.py", ["first"])
    client.next_stop()
    client.step(0, singleThread=True)
    client.step(0)
    assert client.marks() == ["small", "small"], "rank 1 is carried through init_process_group"
    assert "gloo in place of NCCL" in client.output

    client.break_at("values", "guarded")
    client.resume()
    client.next_stop()
    look_at_values(client)
    use_the_console(client)

    client.resume()
    assert client.next_stop()["threadId"] == 1
    assert client.thread_names() == ["rank 0", waiting(client, 1, "barrier", "barrier")]
    assert client.marks() == ["guarded", "barrier"]
    assert client.locals(1)["small"]["value"] == "[2] float32 cpu = [0.2, 3.0]"
    assert client.watch("rank + 1", 1) == "2"
    with pytest.raises(RefusedError, match="refused: it also needs rank 1"):
        client.console("dist.all_reduce(small)")
    time.sleep(2)  # Longer than the script's own timeout.
    client.step(0)
    assert client.marks() == ["barrier", "barrier"]
    client.step(0)
    assert client.marks() == ["exchange", "exchange"], "the blocked rank has rejoined"

    client.step(1, "stepIn")
    client.step(1)
    client.step(1)
    assert client.marks() == ["prepare", "recv"]
    client.step(1)
    assert client.marks() == ["exchanged", "exchanged"]

    client.break_at(("loop", {"condition": "__rank__ == 1 and step == 1"}))
    client.resume()
    assert client.next_stop()["threadId"] == 2
    assert client.thread_names() == [waiting(client, 0, "all_reduce", "reduce"), "rank 1"]
    assert [client.watch("step", rank) for rank in (0, 1)] == ["1", "1"]
    client.step(0)
    assert client.marks() == ["for step in range(3):"] * 2, "a step on the blocked rank moves the held one"

    client.step(0)
    client.step(0)
    assert client.step(1, singleThread=True)["reason"] == "blocked"
    assert client.thread_names() == ["rank 0", waiting(client, 1, "all_reduce", "reduce")]

    client.step(0, singleThread=True)
    client.wait(lambda: client.stopped.get(2, {}).get("reason") == "step", "the end of rank 1's step")
    assert client.marks() == ["for step in range(3):"] * 2

    client.resume()
    client.next_stop()
    assert client.marks() == ["written", "written"]
    client.resume()
    client.finish()
    assert all(f"[rank {rank}] {method} [0, 1]\n" in client.output for rank in (0, 1) for method in ("fork", "spawn"))
    assert "[rank 1] finished 2 2.0" in client.output
    assert {event["threadId"] for event in client.events("thread")} == {1, 2}, "no worker is shown"


def look_at_values(client):
    variables = client.locals(1)
    assert variables["small"]["value"] == "[2] float32 cpu = [0.1, 2.0]"
    assert variables["huge"]["value"].startswith("[1000000, 1000000] float32 cpu = [0.0, 0.0,")
    assert variables["nested"]["value"].startswith("{'batch': [[1000000, 1000000] float32")
    assert variables["sharded"]["value"] == "[4] float32 cpu DTensor, here [2] = [2.0, 3.0]"
    assert "Chatty object" in variables["chatty"]["value"], "its repr would start a collective"
    assert client.children(variables["small"])["max"]["value"] == "2.0"
    assert "[99]" in client.children(variables["huge"])


def use_the_console(client):
    for expression in ("@0 dist.all_reduce(small)", "@1 sharded.full_tensor()", "@0 dist.send(small, 1)"):
        with pytest.raises(RefusedError, match="refused"):
            client.console(expression)
    with pytest.raises(RefusedError, match="refused"):
        client.watch("dist.barrier()", 0)
    assert client.console("dist.all_reduce(small)") == ""
    assert client.console("small") == "ranks 0-1: [2] float32 cpu = [0.2, 3.0]"
    assert client.console("sharded.full_tensor().tolist()") == "ranks 0-1: [0.0, 1.0, 2.0, 3.0]"
    assert client.console("torch.arange(100) * (torch.arange(100) != 50 + rank)").count("checksum") == 2


def test_a_step_that_waits_for_a_rank_without_a_debugger_keeps_the_focus(client, tmp_path):
    command = f"RANK=0 MASTER_ADDR=127.0.0.1 MASTER_PORT={free_port()} {sys.executable} {SCRIPTS / 'waits.py'}"
    client.launch("waits.py", ["barrier"], command=command, ranks=[0], cwd=str(tmp_path))
    client.next_stop(ranks=1)
    assert client.step(0, ranks=1)["reason"] == "blocked"
    (tmp_path / "go").touch()
    assert client.next_stop(ranks=1)["reason"] == "step"
    assert client.mark_at(0) == "after"
    assert client.thread_names() == ["rank 0"]


def test_trainer(client, tmp_path):
    transformers = pytest.importorskip("transformers")
    lines, start = inspect.getsourcelines(transformers.Trainer.training_step)
    backward = start + next(index for index, line in enumerate(lines) if "self.accelerator.backward(loss" in line)
    source = {"path": inspect.getsourcefile(transformers.Trainer)}
    client.launch("trainer.py", ["loss"], cwd=str(tmp_path))
    client.next_stop()
    assert client.marks() == ["loss", "loss"]
    assert client.console("len(self.accelerator.gather(inputs['input']).unique())") == "ranks 0-1: 4"

    client.break_at()
    wanted = [{"line": backward, "condition": "self.state.global_step == 1"}]
    assert client.request("setBreakpoints", source=source, breakpoints=wanted)["breakpoints"][0]["verified"]
    client.resume()
    client.next_stop()
    assert [client.frames(rank)[0]["line"] for rank in (0, 1)] == [backward] * 2
    client.step(1)
    tops = [client.frames(rank)[0] for rank in (0, 1)]
    assert all(top["name"] == "training_step" and top["line"] > backward for top in tops)

    client.request("setBreakpoints", source=source, breakpoints=[])
    client.break_at("loss")
    client.resume()
    client.next_stop()
    client.break_at()
    client.step(0, "stepOut")
    assert client.marks() == ["callback", "callback"], "the user's next code, and not the end of training"
    assert "Frame skipped" not in client.output
    client.resume()
    client.wait(lambda: client.output.count("] finished 3") == 2, "the end of training")


@pytest.mark.parametrize("way", ["torchrun", "spawn", "processes"])
def test_the_first_rank_to_raise_stops_while_its_peer_lives(client, way):
    configuration = {} if way == "torchrun" else {"launcher": "python", "args": [way]}
    client.launch("raises.py", [("compiled", {"hitCondition": "1"})], **configuration)
    client.next_stop()
    assert client.marks() == ["compiled", "compiled"]
    client.resume()
    stop = client.next_stop()
    assert (stop["threadId"], stop["reason"], stop["description"]) == (2, "exception", "ValueError: a bad batch")
    assert client.marks() == ["reduce", "raise"]
    assert client.locals(1)["step"]["value"] == "1"
    assert "<string>" not in [frame["source"]["path"] for rank in (0, 1) for frame in client.frames(rank)]
    assert client.thread_names()[0] == waiting(client, 0, "all_reduce", "reduce")
    client.resume()
    client.finish(exit_code=1)
    assert len(client.focus_changes) == 2
    assert client.output.count("ValueError: a bad batch") == 1
    assert "rank 1 failed first" in client.output
    assert "<string>" not in client.output


def test_a_killed_rank_is_named_and_restarted_ranks_attach_again(client):
    client.launch("train.py", ["wrap"], launcherArgs="--max-restarts 1")
    client.next_stop()
    os.kill(int(client.watch("os.getpid()", 1)), signal.SIGKILL)
    client.wait_for_output("Failure: ")
    # torchrun may take the exit code before the adapter can read it.
    assert re.search("rank 1 failed first: it (was killed by SIGKILL|vanished)", client.output)
    client.next_stop()
    assert client.thread_names() == ["rank 0", "rank 1"]
    assert client.console("os.environ['TORCHELASTIC_RESTART_COUNT']") == "ranks 0-1: '1'"
    client.request("disconnect")
    assert set(client.processes.pids()) <= {client.adapter.pid}


def test_comparing_ranks_and_a_deadlock_without_breakpoints(client):
    client.launch("diverges.py", ["before", "after", "reduce"], nproc=3, hangAfter=1)

    def compare(expression):
        return client.request("rankwise/compare", expression=expression, frameId=client.frames(0)[0]["id"])

    client.next_stop(3)
    assert compare("model")["summary"] == "The replicas are in sync on ranks 0-2."
    client.resume()
    client.next_stop(3)
    assert compare("model")["summary"] == (
        "The replicas are out of sync: rank 2 is the odd one. The first parameter that differs is module.1.weight."
    )
    assert compare("model.parameters()")["summary"] == (
        "model.parameters() differs: rank 2 is the odd one. The first difference is in model.parameters()[2]."
    )
    table = compare("scores")
    assert [(row["label"], row["odd"], row["cells"][:7]) for row in table["rows"]] == [
        ("ranks 0,2", False, ["[3]", "float32", "cpu", "1", "5", "3", "0"]),
        ("rank 1", True, ["[3]", "float32", "cpu", "1", "3", "2", "1"]),
    ]
    assert "refused" in compare("dist.barrier()")["summary"]

    client.resume()
    client.next_stop(3)
    earlier = client.events("rankwise/hang")  # A rank that was slow to start is a straggler.
    time.sleep(3)
    assert client.events("rankwise/hang") == earlier, "a rank that the user holds is no hang"
    groups = client.request("rankwise/ranks")["groups"]
    assert [(group["label"], group["state"], group["collective"], group["place"]["row"]) for group in groups] == [
        ("rank 0", "stopped", None, row_of(client.script, "reduce")),
        ("ranks 1-2", "blocked", "barrier", row_of(client.script, "barrier")),
    ]
    assert client.events("rankwise/ranksChanged")[-1]["groups"] == groups
    assert not compare("model")["same"], "blocked ranks take part"

    client.resume()
    assert client.next_stop(3)["reason"] == "deadlock"
    assert client.marks(3) == ["reduce", "barrier", "barrier"]
    hang = client.events("rankwise/hang")[-1]
    assert [rank["collective"] for rank in hang["report"]["ranks"]] == ["all_reduce", "barrier", "barrier"]
    assert hang["text"].startswith("Deadlock: the ranks wait in different collectives.")
    assert hang["text"] in client.output
