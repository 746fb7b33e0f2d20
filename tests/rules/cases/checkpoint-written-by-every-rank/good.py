"""Keep a rolling checkpoint while training a linear probe."""

import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

RANK = int(os.environ["RANK"])
CKPT_DIR = Path("checkpoints")


def rotate(model, step):
    torch.save(model.module.state_dict(), CKPT_DIR / f"step-{step}.pt")
    if step > 0:
        os.remove(CKPT_DIR / f"step-{step - 1}.pt")


def main():
    dist.init_process_group("gloo")
    CKPT_DIR.mkdir(exist_ok=True)
    torch.manual_seed(RANK)
    probe = DistributedDataParallel(torch.nn.Linear(12, 1))
    optimizer = torch.optim.SGD(probe.parameters(), lr=0.01)
    for step in range(4):
        optimizer.zero_grad()
        probe(torch.randn(4, 12)).square().mean().backward()
        optimizer.step()
        if RANK == 0:
            rotate(probe, step)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
