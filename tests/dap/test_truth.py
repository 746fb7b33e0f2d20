"""The console, comparisons and breakpoints say only what is so."""

import sys

import pytest

from tests.dap.client import RefusedError
from tests.dap.plain import launch
from tests.runtime.processes import row_of


def test_only_equal_values_are_merged_or_called_the_same(client, tmp_path):
    launch(client, tmp_path, "drift", ["uncounted"])
    client.next_stop()
    assert client.request("rankwise/ranks")["warning"] is None
    first, second, note = client.console("ids").splitlines()
    assert (first.replace("rank 0", "rank 1"), note) == (second, "They look alike, but first differ in [77].")
    assert client.console("ids[:77]").startswith("ranks 0-1: [2, 1, 2,")
    assert client.console("'x' * 10**5 + str(RANK) + 'x' * 10**5").endswith("They look alike, but differ.")
    assert client.console("type('Same', (), {'__repr__': lambda _: 'same'})()") == "ranks 0-1: same"

    table = client.compare("ids")
    assert table["summary"] == "ids differs between rank 0 and rank 1. The first difference is in ids[77]."
    assert [(row["odd"], row["cells"][-1]) for row in table["rows"]] == [(False, "77"), (False, "78")]
    client.console("import random; seeded = random.Random(RANK); lazy = (n for n in [RANK])")
    assert not client.compare("seeded")["same"]
    assert client.compare("random.Random(1)")["same"]
    table = client.compare("lazy")
    assert (table["same"], table["summary"]) == (
        False,
        "lazy cannot be compared: reading a generator would consume it.",
    )
    assert client.console("next(lazy)") == "rank 0: 0\nrank 1: 1"

    for expression in ("exit()", "import sys; sys.exit(3)", "raise GeneratorExit"):
        with pytest.raises(RefusedError, match=r"ranks 0-1: (This would end the process|GeneratorExit)"):
            client.console(expression)
    with pytest.raises(RefusedError, match="would end the process"):
        client.watch("sys.exit()", 1)
    assert client.console("item") == "ranks 0-1: 'a'"


def test_a_bad_condition_is_reported_once_and_marked(client, tmp_path):
    launch(client, tmp_path, "count", ["early"])
    client.next_stop()
    misspelt, unfinished, unbound_at_first, both = client.break_at(
        ("inside", {"condition": "vaule == 1"}),
        ("call", {"condition": "index =="}),
        ("add", {"condition": "any(twice == n * index for n in [100])"}),
        ("library", {"condition": "index % 2", "hitCondition": "2"}),
    )
    assert (unfinished["verified"], unfinished["message"][:38]) == (False, "Its condition is no Python expression:")
    client.resume()
    assert client.next_stop()["hitBreakpointIds"] == [both["id"]]
    assert client.console("index") == "ranks 0-1: 3", "the second time that the condition holds"

    def changed_to(breakpoint, verified):
        latest = {event["breakpoint"]["id"]: event["breakpoint"] for event in client.events("breakpoint")}
        shown = latest.get(breakpoint["id"])
        return shown and shown["verified"] == verified and shown

    grey = client.wait(lambda: changed_to(misspelt, False), "a grey breakpoint")
    assert "NameError: name 'vaule' is not defined" in grey["message"]
    client.wait(lambda: changed_to(unbound_at_first, True), "a breakpoint that is red again")
    for mark in ("inside", "call"):
        assert client.output.count(f"the breakpoint at plain.py:{row_of(client.script, mark)} does not stop") == 1
    assert "Traceback" not in client.output


def test_a_breakpoint_that_cannot_fire_is_grey_with_the_reason(client, tmp_path):
    (tmp_path / "model.py").write_text("# A comment\n\n@torch.jit.script\ndef gelu(x):\n    return x\n")
    (tmp_path / "train.sh").write_text("python train.py\n")

    def set_in(name, *lines):
        wanted = [{"line": line} for line in lines]
        shown = client.request("setBreakpoints", source={"path": str(tmp_path / name)}, breakpoints=wanted)
        return [None if each["verified"] else each["message"] for each in shown["breakpoints"]]

    assert set_in("model.py", 1, 3, 5) == [
        "There is no code on this line, or above it.",
        None,
        'TorchScript compiles gelu, so no Python runs here. Set PYTORCH_JIT=0 in "env".',
    ]
    assert set_in("train.sh", 1) == ["Only Python scripts and modules can be stopped in."]
    assert set_in("gone.py", 1) == ["No such file."]
    launch(client, tmp_path, "show", noDebug=True)
    assert set_in("model.py", 3) == ["The job was started without debugging."]


def test_a_breakpoint_in_a_checkout_is_grey_if_the_job_imports_another_copy(client, tmp_path):
    for folder in ("checkout", "installed"):
        (tmp_path / folder / "models").mkdir(parents=True)
        (tmp_path / folder / "models/__init__.py").write_text("size = 1  # @size\n")
    (tmp_path / "train.py").write_text("import models\n\nbreakpoint()\nprint(models.size)\n")
    command = f"RANK=0 {sys.executable} train.py"
    options = {"command": command, "cwd": str(tmp_path), "env": {"PYTHONPATH": "installed"}}
    client.launch(tmp_path / "checkout/models/__init__.py", ["size"], **options)
    shown = client.wait(lambda: client.events("breakpoint"), "a change")[-1]["breakpoint"]
    assert not shown["verified"]
    assert shown["message"].startswith(f"The job imports models from {tmp_path.resolve()}/installed/models/")


def test_missing_arguments_are_said_once_and_passed_to_the_editor(client, tmp_path):
    launch(client, tmp_path, "strict")
    client.finish(exit_code=2)
    assert client.output.count("the following arguments are required: --data") == 1
    assert client.events("rankwise/badArguments") == [
        {"message": "the following arguments are required: --data", "usage": "usage: plain.py [-h] --data DATA\n"}
    ]
