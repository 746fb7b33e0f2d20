"""Spawn workers that share one configuration object."""

import os
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


@dataclass
class Config:
    world_size: int = 2
    lr: float = 0.05


def work(rank, cfg):
    dist.init_process_group("gloo", rank=rank, world_size=cfg.world_size)
    torch.manual_seed(rank)
    model = DistributedDataParallel(torch.nn.Linear(4, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=cfg.lr)
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.randn(6, 4)).square().mean().backward()
        optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
    os.environ.setdefault("MASTER_PORT", "29793")
    cfg = Config()
    torch.multiprocessing.spawn(work, args=(cfg,), nprocs=cfg.world_size)
