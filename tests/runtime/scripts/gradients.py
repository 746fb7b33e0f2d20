"""Steps in which DDP gets too few gradients, or too many: `gradients.py SCENE...`

Each scene is a job of its own, on two forked ranks, so that torch is imported only once.
Its report is kept as SCENE.json.
"""

import contextlib
import importlib
import os
import subprocess
import sys

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from tests.runtime.joining import join
from tests.waiting import until


class Model(nn.Module):
    """DDP's indices are not those of `named_parameters`: it skips what is frozen, and counts a tied weight once."""

    def __init__(self, towers=1):
        super().__init__()
        self.frozen = nn.Linear(2, 2).requires_grad_(False)
        self.body, self.tied = nn.Linear(2, 2), nn.Linear(2, 2)
        self.tied.weight = self.body.weight
        self.tower = nn.Sequential(*(nn.Linear(2, 2) for _ in range(towers)))
        self.value_head = nn.Linear(2, 2)

    def forward(self, tower=True, head=True, run=lambda block, hidden: block(hidden)):
        hidden = self.tied(self.body(self.frozen(torch.ones(1, 2))))
        hidden = run(self.tower, hidden) if tower else hidden
        return (self.value_head(hidden) if head else hidden).sum()


def reentrant(block, hidden):
    return checkpoint(block, hidden, use_reentrant=True)


def train(model, loss_at, steps=20):
    for step in range(steps):
        model.zero_grad()
        loss_at(step).backward()
    torch.ones(1).item()


def never_used(rank):
    model = DistributedDataParallel(Model())  # @wrap
    train(model, lambda step: model(head=False))


def steps_all_the_same(rank):
    torch.manual_seed(rank)
    model = DistributedDataParallel(Model())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(2):
        (model(head=False) * (rank + 1)).backward()
        optimizer.step()


def on_one_rank(rank):
    model = DistributedDataParallel(Model())
    train(model, lambda step: model(head=rank == 0 or step < 3))


def on_each_its_own(rank):
    model = DistributedDataParallel(Model())
    train(model, lambda step: model(head=rank == 0, tower=rank == 1))


def before_logging(rank):
    """DDP never gets to raise: rank 1's all-reduce of the loss takes the place of its gradients'."""
    model = DistributedDataParallel(Model())
    for step in range(5):
        model(head=rank == 0 or step < 3).backward()
        dist.all_reduce(loss := torch.ones(1))
        loss.item()


def before_a_barrier(rank):
    model = DistributedDataParallel(Model())
    model(head=rank == 0).backward()
    dist.barrier()


def many_later(rank):
    model = DistributedDataParallel(Model(towers=70))
    train(model, lambda step: model(tower=step < 13))


def frozen_late(rank):
    model = DistributedDataParallel(Model())
    model.module.tower.requires_grad_(False)
    model.module.frozen.requires_grad_(True)
    train(model, lambda step: model())


def static_graph(rank):
    model = DistributedDataParallel(Model(), static_graph=True)
    train(model, lambda step: model(head=step < 3))


def second_model(rank):
    first, second = DistributedDataParallel(nn.Linear(2, 2)), DistributedDataParallel(Model())
    train(second, lambda step: first(torch.ones(2)).sum() + second(tower=False))


def checkpoint_hides(rank):
    model = DistributedDataParallel(Model(), find_unused_parameters=True)
    train(model, lambda step: model(run=reentrant))


def checkpointed_twice(rank):
    model = DistributedDataParallel(Model())
    train(model, lambda step: model(run=reentrant) + model(run=reentrant))


def checkpointed_and_not(rank):
    model = DistributedDataParallel(Model())
    train(model, lambda step: model(run=lambda block, hidden: reentrant(block, block(hidden))))


def second_forward(rank):
    model = DistributedDataParallel(Model(), find_unused_parameters=True)
    train(model, lambda step: model() + model(head=False))


def outside_forward(rank):
    model = DistributedDataParallel(Model(), find_unused_parameters=True)
    train(model, lambda step: model(head=False) + model.module.value_head.weight.sum())


def second_backward(rank):
    model = DistributedDataParallel(Model())
    hidden = []
    loss = model(run=lambda block, value: hidden.append(value) or block(value))
    hidden[0].sum().backward(retain_graph=True)
    loss.backward()


def with_accelerate(rank):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    model = accelerator.prepare(Model())
    for _ in range(2):
        accelerator.backward(model(head=False))


def adapted_model():
    from peft import LoraConfig, get_peft_model
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 2}
    return get_peft_model(LlamaForCausalLM(LlamaConfig(vocab_size=8, **sizes)), LoraConfig(target_modules=["q_proj"]))


def run_trainer(model, **options):
    from transformers import Trainer, TrainingArguments

    arguments = TrainingArguments("run", max_steps=3, use_cpu=True, report_to="none", disable_tqdm=True, **options)
    rows = [{"input_ids": torch.ones(4, dtype=torch.long), "labels": torch.ones(4, dtype=torch.long)}] * 64
    Trainer(model, arguments, train_dataset=rows).train()


def trainer_unused(rank):
    model = adapted_model()
    model.value_head = nn.Linear(8, 1)
    run_trainer(model, ddp_find_unused_parameters=False)


def trainer_twice(rank):
    model = adapted_model()
    model.enable_input_require_grads()
    checkpointing = {"gradient_checkpointing": True, "gradient_checkpointing_kwargs": {"use_reentrant": True}}
    run_trainer(model, ddp_find_unused_parameters=True, **checkpointing)


def main(rank, scene):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    join(rank, 2)
    globals()[scene](rank)


if __name__ == "__main__":
    libraries = ["peft", "transformers.trainer", "transformers.models.llama.modeling_llama"]
    for name in ["torch._dynamo", *(libraries if any("trainer" in scene for scene in sys.argv[1:]) else ())]:
        importlib.import_module(name)
    for scene in sys.argv[1:]:
        os.mkdir(scene)
        os.chdir(scene)
        with contextlib.suppress(mp.ProcessRaisedException, mp.ProcessExitedException):
            mp.start_processes(main, (scene,), 2, start_method="fork")
        os.chdir("..")
        subprocess.run(["env", "RANK=0", sys.executable, "-c", ""], check=True)  # A new rank brings the report at once.
        until(lambda: os.path.exists("report.json"), "the report")
        os.replace("report.json", f"{scene}.json")
