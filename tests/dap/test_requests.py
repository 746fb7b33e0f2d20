"""What any Python debugger does, on every Python at hand. Only the test's own has debugpy or Rankwise installed."""

import ast
import inspect
import json
import sys

import pytest

from tests.dap.client import RefusedError
from tests.dap.plain import launch
from tests.runtime.processes import row_of
from tools.pythons import at_hand

PYTHONS = at_hand()
on_every_python = pytest.mark.parametrize("python", PYTHONS.values(), ids=PYTHONS.keys())


@on_every_python
def test_stepping_variables_and_breakpoints(client, python, tmp_path):
    marks = [("add", {"hitCondition": "3"}), ("library", {"logMessage": "twice {twice} on {__rank__}"})]
    launch(client, tmp_path, "count", marks, python=python, stopOnEntry=True)
    assert client.next_stop()["reason"] == "entry"
    assert [[frame["name"] for frame in client.frames(rank)] for rank in (0, 1)] == [["<module>"]] * 2
    assert client.frames(1)[0]["line"] == 1

    client.resume()
    assert len(client.next_stop()["hitBreakpointIds"]) == 1
    assert client.console("index, total") == "ranks 0-1: (2, 1)"
    assert "[rank 1] twice 2 on 1\n" in client.output
    assert client.step(1)["reason"] == "step"
    client.step(1, "stepIn")
    assert client.marks() == ["inside", "inside"]
    client.step(0, "stepOut")
    assert client.marks() == ["call", "call"]
    client.step(0)
    client.step(0, "stepIn")
    assert client.marks() == ["for index in range(5):"] * 2, "justMyCode steps over json"

    client.step(0, singleThread=True)
    assert client.marks() == ["add", "for index in range(5):"]
    assert client.request("rankwise/setStepping", stepping="one") == {"stepping": "one"}
    client.step(1)
    client.step(1)
    assert client.marks() == ["add", "call"]
    client.request("rankwise/setStepping", stepping="all")
    client.step(0)
    assert client.marks() == ["call", "call"]

    scope = client.local_scope(1)["variablesReference"]
    assert client.request("setVariable", variablesReference=scope, name="total", value="100")["value"] == "100"
    assert client.console("total") == "rank 0: 6\nrank 1: 100"
    assert client.console("@0 total += 1") == ""
    assert client.console("@0 total", rank=1) == "rank 0: 7"
    assert client.console("1 // RANK").startswith("rank 0: Traceback")
    assert client.children(client.children(client.evaluate("[RANK, 5]"))["rank 1"])["0"]["value"] == "1"
    frame = client.frames(0)[0]["id"]
    targets = client.request("completions", frameId=frame, text="tot", column=4)["targets"]
    assert "total" in [target["label"] for target in targets]
    for expression, reason in [("nothing", "ranks 0-1: .*\nNameError"), ("@7 total", "no rank 7")]:
        with pytest.raises(RefusedError, match=f"(?s){reason}"):
            client.console(expression)

    client.break_at()
    client.request("setFunctionBreakpoints", breakpoints=[{"name": "double", "condition": "value == 4"}])
    client.resume()
    assert client.next_stop()["reason"] == "function breakpoint"
    with pytest.raises(RefusedError, match="moved on"):
        client.request("scopes", frameId=frame)
    client.resume()
    assert client.next_stop()["reason"] == "breakpoint"
    assert client.marks() == ["written", "written"]
    assert "[rank 1] total 104 8\n" in client.output
    client.resume()
    client.finish()
    assert {"category": "stderr", "output": "[rank 0] to stderr\n"} in client.events("output")
    assert "[rank 1] native \N{SNOWMAN}\n" in client.output


@on_every_python
def test_pause_breakpoints_while_running_and_threads(client, python, tmp_path):
    launch(client, tmp_path, "spin", ["early"], python=python)
    client.next_stop()
    client.resume()
    client.break_at(("spin", {"condition": "turns > 5"}))
    client.next_stop()
    client.break_at("inside")
    client.resume()
    client.request("pause", threadId=2)
    assert client.next_stop()["threadId"] == 2
    client.wait(lambda: [stop["reason"] for stop in client.stopped.values()] == ["pause"] * 2, "both paused")
    assert [client.frames(rank)[0]["name"] for rank in (0, 1)] == ["spin", "spin"]

    client.resume()
    (tmp_path / "stop").touch()
    stop = client.next_stop()
    assert client.thread_names() == ["rank 0", "loader of rank 0", "rank 1", "loader of rank 1"]
    client.request("next", threadId=stop["threadId"])
    assert client.next_stop()["threadId"] == stop["threadId"]
    frame = client.request("stackTrace", threadId=stop["threadId"])["stackFrames"][0]["id"]
    assert (
        client.request("evaluate", expression="result", frameId=frame, context="repl")["result"]
        == "rank 0: 0\nrank 1: 2"
    )
    client.resume()
    client.finish()


@on_every_python
@pytest.mark.parametrize(("scene", "kind"), [("fail", "ValueError"), ("fail_in_library", "JSONDecodeError")])
def test_the_first_exception_stops_once_with_its_locals(client, python, scene, kind, tmp_path):
    launch(client, tmp_path, scene, python=python, syncTimeout=0.2)
    stop = client.next_stop(ranks=1)
    assert (stop["threadId"], stop["reason"]) == (2, "exception")
    assert kind in client.request("exceptionInfo", threadId=2)["exceptionId"]
    if scene == "fail":
        assert client.mark_at(1) == "raise"
        assert client.locals(1)["batch"]["value"] == "[1, 'seven']"
    else:
        assert client.frames(1)[0]["name"] == "raw_decode"
        assert client.watch("s", 1) == "'{'"
    assert client.thread_names() == ["rank 0", "rank 1"]
    client.resume()
    (tmp_path / "go").touch()
    client.finish(exit_code=1)
    assert len(client.focus_changes) == 1
    assert f"rank 1 failed first: it raised {kind}" in client.output


def test_a_breakpoint_binds_in_a_library_generator_that_has_run_before(client, tmp_path):
    launch(client, tmp_path, "walk", [("walk", {"hitCondition": "2"})])
    client.next_stop()
    lines, start = inspect.getsourcelines(ast.walk)
    row = start + next(index for index, line in enumerate(lines) if line.strip() == "yield node")
    client.request("setBreakpoints", source={"path": ast.__file__}, breakpoints=[{"line": row}])
    client.resume()
    client.next_stop()
    assert client.marks() == ["yield node", "yield node"]


def test_a_late_rank_joins_without_taking_the_focus(client, tmp_path):
    launch(client, tmp_path, "late", ["meet"], syncTimeout=0.2)
    assert client.next_stop(ranks=1)["threadId"] == 1
    assert list(client.stopped) == [1]
    with pytest.raises(RefusedError, match="rank 1 is running"):
        client.request("rankwise/focus", rank=1)
    (tmp_path / "go").touch()
    assert client.wait(lambda: client.stopped.get(2), "rank 1")["preserveFocusHint"]
    client.request("rankwise/focus", rank=1)
    assert client.next_stop()["threadId"] == 2
    assert client.request("continue", threadId=2, singleThread=True) == {"allThreadsContinued": False}
    client.wait(lambda: {"reason": "exited", "threadId": 2} in client.events("thread"), "rank 1's exit")
    assert client.mark_at(0) == "meet"


def test_ranks_in_native_code_show_their_stacks(client, tmp_path):
    launch(client, tmp_path, "native")
    client.wait(lambda: client.output.count("ready") == 2, "both ranks")
    while len(client.stopped) < 2 or any(
        stop["reason"] == "pause" and "text" not in stop for stop in client.stopped.values()
    ):
        if client.stopped:  # Caught between the print and the call.
            client.resume()
        client.request("pause", threadId=1)
        client.next_stop()
    sleep = row_of(client.script, "sleep")
    assert client.thread_names()[0] == f"rank 0 (in native code, plain.py:{sleep})"
    assert client.children(client.locals(0)["secret"])["'rank'"]["value"] == "0"
    assert "holds the GIL" in client.thread_names()[1]
    assert client.mark_at(1) == "gil", "py-spy finds it"
    with pytest.raises(RefusedError, match="read-only"):
        client.request(
            "setVariable", variablesReference=client.local_scope(0)["variablesReference"], name="secret", value="1"
        )


def test_only_the_chosen_ranks_are_debugged_and_restart_keeps_breakpoints(client, tmp_path):
    launch(client, tmp_path, "count", ["print"], ranks=3)
    client.next_stop(3)
    first = client.console("os.getpid()")
    client.request("restart")
    client.next_stop(3)
    assert client.marks(3) == ["print"] * 3
    assert client.console("os.getpid()") != first
    assert not client.events("terminated")

    command = f"{sys.executable} {client.script.with_name('start.py')} 3 {client.script}"
    client.request("restart", arguments={"command": command, "ranks": [1], "cwd": str(tmp_path)})
    assert client.next_stop(1)["threadId"] == 2
    assert client.thread_names() == ["rank 1"]
    client.wait_for_output("[rank 2] total 10")


def test_the_environment_is_the_users(client, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("import os\nos.environ['CHAINED'] = 'yes'\n")
    (tmp_path / ".env").write_text("# A comment\nexport A='one two'\nB=${A}! # why\nC=lost\n")
    variables = {"C": "won", "HOME": None, "PYTHONPATH": str(tmp_path / "site")}
    launch(
        client,
        tmp_path,
        "show é",
        ranks=1,
        env=variables,
        envFile=".env",
        offline=True,
        gpus=[3, 1],
        noDebug=True,
        justMycode=True,
    )
    client.finish()
    seen = json.loads(client.output.partition("[rank 0] ")[2].splitlines()[0])
    assert (seen["cwd"], seen["args"]) == (str(tmp_path), ["é"])
    expected = {"A": "one two", "B": "one two!", "C": "won", "CHAINED": "yes", "WANDB_MODE": "offline"}
    assert seen["env"].items() >= (expected | {"CUDA_VISIBLE_DEVICES": "3,1"}).items()
    assert "HOME" not in seen["env"]
    assert not [entry for entry in seen["path"] if "agent" in entry or "debugpy" in entry]
    assert 'Did you mean "justMyCode"?' in client.output
