"""A first experiment with data parallel training on one machine."""

import os

import torch
import torch.distributed as dist
from torch.multiprocessing import spawn

WORLD = 2
os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
os.environ.setdefault("MASTER_PORT", "29792")


def train(rank):
    dist.init_process_group("gloo", rank=rank, world_size=WORLD)
    torch.manual_seed(rank)
    layer = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 3))
    opt = torch.optim.SGD(layer.parameters(), lr=0.1)
    for _ in range(3):
        opt.zero_grad()
        layer(torch.randn(5, 3)).square().sum().backward()
        opt.step()
    dist.destroy_process_group()


def launch():
    spawn(train, nprocs=WORLD, join=True)


if __name__ == "__main__":
    launch()
