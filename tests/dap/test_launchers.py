"""Every way to launch gives the same session."""

import shlex
import sys

import pytest

from tests.dap.client import SCRIPTS
from tests.runtime.backends import Backend, on_real_gpus

pytest.importorskip("accelerate")

TRAIN = shlex.quote(str(SCRIPTS / "train.py"))
MOST, VARIABLES = (2, Backend("cuda").variables) if on_real_gpus() else (4, {})
WAYS = {
    "torchrun": ({"nproc": MOST}, MOST),
    "accelerate": ({"launcher": "accelerate"}, 2),
    "spawn": ({"launcher": "python", "args": ["spawn"]}, 2),
    "notebook_launcher": ({"launcher": "python", "args": "notebook"}, 2),
    "shell script": ({"program": "train.sh"}, 2),
    "uv run": ({"command": f"uv run --offline --no-project torchrun --nproc-per-node 2 {TRAIN}"}, 2),
}


@pytest.mark.parametrize("way", WAYS)
def test_ranks_stop_together_step_together_and_finish(client, way, tmp_path):
    configuration, count = WAYS[way]
    (tmp_path / "train.sh").write_text(f"set -e\npython -c 'print(1)'\ntorchrun --nproc-per-node 2 {TRAIN}\n")
    client.launch("train.py", ["wrap"], cwd=str(tmp_path), python=sys.executable, env=VARIABLES, **configuration)

    def step(rank):
        client.step(rank, ranks=count)
        return client.marks(count)

    assert client.next_stop(count)["reason"] == "breakpoint"
    assert client.thread_names() == [f"rank {rank}" for rank in range(count)]
    assert step(1) == ["wrapped"] * count

    client.break_at(("backward", {"condition": "step in (1, 2)"}))
    client.resume()
    client.next_stop(count)
    assert [client.watch("step", rank) for rank in range(count)] == ["1"] * count
    assert [client.watch("batch[0, 0].item()", rank) for rank in range(count)] == [
        f"{10 * rank + 1}.0" for rank in range(count)
    ]
    # The guarded rank has the focus: the others wait for it after the block.
    others = ["barrier"] * (count - 1)
    assert step(0) == ["guard"] * count
    assert step(0) == ["log", *others]
    assert step(0) == ["save", *others]
    assert step(0) == ["barrier", *others]
    assert step(0) == ["update"] * count

    # Another rank has the focus: rank 0 is carried through the block, and past the breakpoint that rank 1 has left.
    client.resume()
    client.next_stop(count)
    client.break_at("barrier")
    assert step(1) == ["guard"] * count
    assert step(1) == ["log", *others]
    assert step(1) == ["update"] * count
    assert client.console("step") == f"ranks 0-{count - 1}: 2"

    client.break_at()
    client.resume()
    client.finish()
    assert all(f"[rank {rank}] finished\n" in client.output for rank in range(count))
    assert "[rank 0] step 3\n" in client.output


def test_the_chosen_gpus_win_over_accelerates_configuration_in_a_command(client, tmp_path):
    config = "compute_environment: LOCAL_MACHINE\ndistributed_type: 'NO'\nnum_processes: 1\ngpu_ids: '0'\n"
    (tmp_path / "config.yaml").write_text(config)
    (tmp_path / "show.py").write_text("import os\nprint('visible', os.environ['CUDA_VISIBLE_DEVICES'])\n")
    command = "accelerate launch --config_file config.yaml show.py"
    client.launch("train.py", command=command, gpus=[3], python=sys.executable, cwd=str(tmp_path))
    client.finish()
    assert "visible 3\n" in client.output
