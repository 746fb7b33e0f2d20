"""The scripts in examples/ do what their README says."""

import json
from pathlib import Path

from tests.ranks.proofs import hangs, prints, raises

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name):
    return (EXAMPLES / name).read_text(encoding="utf-8")


def notebook_as_script(without=None):
    cells = json.loads(example("notebook.ipynb"))["cells"]
    code = [cell["source"] for cell in cells if cell["cell_type"] == "code" and cell["id"] != without]
    return "".join(f"{line.rstrip()}\n" for source in code for line in source if not line.startswith("%"))


def test_accelerate_loop_works_alone_and_fails_on_two_ranks(run):
    assert prints("epoch 2: loss")(run(example("accelerate_loop.py"), launcher="python"))
    assert raises("AttributeError: .* 'save_pretrained'")(run(example("accelerate_loop.py")))


def test_trainer_collator_cannot_start_its_workers(run):
    assert raises("local object")(run(example("trainer_collator.py")))


def test_ddp_hang_hangs(run):
    assert hangs(("all_reduce", "dist.all_reduce"), ("barrier", "dist.barrier"))(run(example("ddp_hang.py")))


def test_notebook_fails_at_the_launch_and_then_at_the_load(run):
    assert raises("inside your training function")(run(notebook_as_script(), launcher="python"))
    assert raises("module.weight")(run(notebook_as_script(without="device"), launcher="python"))
