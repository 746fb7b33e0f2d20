"""The barrier and stepping on the stand-in for NCCL."""

from pathlib import Path

import pytest

from tests.dap.client import SCRIPTS
from tests.runtime.backends import BACKEND_VARIABLE, torch_version
from tests.runtime.processes import row_of

pytestmark = pytest.mark.skipif(torch_version() < (2, 9), reason="the stand-in needs a recent torch")


def test_peers_wait_in_the_collective_and_steps_carry_them_along(client, tmp_path):
    options = {"program": str(SCRIPTS / "start.py"), "args": ["2", str(SCRIPTS / "queued.py")], "launcher": "python"}
    variables = {BACKEND_VARIABLE: "2.13", "PYTHONPATH": str(Path(__file__).parents[2])}
    client.launch("queued.py", [("guarded", {"condition": "step == 1"})], cwd=str(tmp_path), env=variables, **options)
    assert client.next_stop()["threadId"] == 1
    waiting = f"rank 1 (waiting in all_reduce, queued.py:{row_of(client.script, 'reduce')})"
    assert client.thread_names() == ["rank 0", waiting]
    assert client.watch("step", 1) == "1", "it has not run on"
    client.step(0)
    client.step(0)
    assert client.marks() == ["reduced", "reduced"]
    assert client.console("total.item()") == "ranks 0-1: 3.0"

    client.break_at("hook", "sides")
    client.resume()
    client.next_stop()
    assert client.console("torch.autograd.is_multithreading_enabled()") == "ranks 0-1: False"
    client.resume()
    client.next_stop()
    client.step(1)
    assert client.marks() == ["prepare", "recv"]
    client.step(1)
    assert client.marks() == ["exchanged", "exchanged"], "rank 0 is moved along to its send, and no further"
    client.resume()
    client.finish()
    assert "[rank 1] got 6.0" in client.output
