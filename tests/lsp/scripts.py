"""Small programs with one pitfall each."""

PREPARED = """\
import torch
from accelerate import Accelerator
from transformers import AutoModel

accelerator = Accelerator()
model = AutoModel.from_pretrained("gpt2")
model = accelerator.prepare(model)
"""
WRAPPED = PREPARED + "width = model.config.hidden_size\n"
WRITES = PREPARED + 'torch.save({"step": 1}, "state.pt")\n'

TOO_DEEP = PREPARED + "".join(f"def f{n}(model): f{n + 1}(model)\n" for n in range(60)) + "f0(model)\n"
HELPER = """\
import torch.distributed as dist


def report(loss):
    dist.all_reduce(loss)
"""
GUARDED_CALLER = """\
import torch
import torch.distributed as dist
from metrics import report

dist.init_process_group("gloo")
if dist.get_rank() == 0:
    report(torch.ones(1))
"""

READS_CONFIG = "def width(model):\n    return model.config.hidden_size\n"
PASSES_WRAPPER = f"from shapes import width\n{PREPARED}width(model)\n"
