"""The breakpoints "Non-finite values" and "Replicas diverge", with the real debugpy on real ranks."""

import asyncio
import contextlib
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from rankwise.dap import training
from tests.dap.client import SCRIPTS
from tools.pythons import at_hand


def turn_on(client, *labels):
    offered = next(each for each in client.messages if each.get("command") == "initialize")["body"]
    filters = {each["label"]: each["filter"] for each in offered["exceptionBreakpointFilters"]}
    client.request("setExceptionBreakpoints", filters=[filters[label] for label in ("Uncaught Exceptions", *labels)])


def comparison(client, count):
    client.wait(lambda: len(client.events("rankwise/observation")) == count, "the comparison")
    return client.events("rankwise/observation")[-1]["comparison"]


def test_all_ranks_stop_at_the_step_with_the_comparison(client):
    pytest.importorskip("torch")
    client.launch("goes_wrong.py", [("batch", {"condition": "step == 21"})])
    client.next_stop()
    turn_on(client, "Replicas diverge", "Non-finite values")
    client.break_at("save")
    for _ in range(2):  # Other breakpoints work as ever.
        client.resume()
        client.next_stop()
        assert client.mark_at(0) == "save"
    client.resume()

    assert client.next_stop()["reason"] == "replicas-diverged"
    assert client.marks() == ["step", "step"]
    assert client.console("step") == "ranks 0-1: 25"
    table = comparison(client, 1)
    assert table["summary"] == "1.weight differs between rank 0 and rank 1."
    assert [row["ranks"] for row in table["rows"]] == [[0], [1]]
    client.wait_for_output("replicas-diverged at step 25: ")
    client.step(0)
    assert client.marks() == ["zero", "zero"]
    client.resume()

    stop = client.next_stop()
    assert (stop["reason"], stop["threadId"]) == ("non-finite", client.thread_id(1))
    assert client.marks() == ["step", "step"]
    assert client.console("step, bool(batch.isnan().any())") == "rank 0: (33, False)\nrank 1: (33, True)"
    healthy, bad = comparison(client, 2)["rows"]
    assert (bad["ranks"], bad["odd"], bad["cells"]) == ([1], True, ["NaN in the batch", "not finite", "not finite"])
    assert not healthy["odd"] and float(healthy["cells"][1]) > 0
    client.resume()
    client.finish()
    assert len(client.focus_changes) == 6, "each stops once"
    assert "duplicate-data" not in client.output


@pytest.mark.parametrize("version", [each for each in at_hand() if each == "3.12"])
def test_a_step_follows_such_a_stop_where_python_monitors_in_place_of_tracing(client, tmp_path, version):
    """That Python has no torch here, so the script stops as the hook on the optimiser would."""
    script = tmp_path / "stops.py"
    script.write_text(
        "import gc\n"
        "[attachment] = [each for each in gc.get_objects() if type(each).__name__ == 'Attachment']\n"
        "def train():\n"
        "    attachment.stop_for('non-finite')  # @step\n"
        "    return 1  # @next\n"
        "train()\n"
    )
    start = {"program": str(SCRIPTS / "start.py"), "args": ["2", str(script)], "launcher": "python"}
    client.launch(script, python=at_hand()[version], **start)
    client.next_stop()
    assert client.marks() == ["step", "step"]
    client.step(0)
    assert client.marks() == ["next", "next"]


def test_the_checks_spare_short_steps_unless_they_are_asked_for():
    async def modes(verify, seconds):
        clock, told = [0.0], []

        async def reached(step):
            clock[0] += 50 * seconds
            if step > 500:
                raise asyncio.CancelledError
            return step

        async def ask(request):
            told.append(request.mode)

        job = SimpleNamespace(ranks=[SimpleNamespace(exited=False, ask=ask)], notify=lambda _: None)
        verifier, breakpoints = SimpleNamespace(reached=reached, made=[]), SimpleNamespace(observations=())
        checks = training.Training(
            job, verifier, breakpoints, *[None] * 3, SimpleNamespace(sync_timeout=2, verify=verify)
        )
        with (
            contextlib.suppress(asyncio.CancelledError),
            patch.object(training, "time", SimpleNamespace(monotonic=lambda: clock[0])),
        ):
            await checks.spare_short_steps()
        return told

    assert [asyncio.run(modes(*case)) for case in [(None, 0.002), (None, 0.1), (True, 0.002)]] == [["off"], [], []]


def test_only_the_chosen_kind_stops_and_only_the_debugged_ranks(client):
    pytest.importorskip("torch")
    client.launch("goes_wrong.py", filters=["non-finite"], ranks=[1], env={"SAME_BATCHES": "1"})
    assert client.next_stop(ranks=1)["reason"] == "non-finite"
    assert (client.mark_at(1), client.watch("step", 1)) == ("step", "33")
    assert [row["odd"] for row in comparison(client, 1)["rows"]] == [False, True]
    client.wait_for_output("duplicate-data at step")
    client.wait_for_output("replicas-diverged at step 25: ")
    client.resume()
    client.finish()
