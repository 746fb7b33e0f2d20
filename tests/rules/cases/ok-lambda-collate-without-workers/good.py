"""Lambdas are harmless under spawn when the loader has no worker processes."""

import os

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler


def worker(rank, world_size, lr=0.1):
    dist.init_process_group("gloo", rank=rank, world_size=world_size)
    rows = [[float(i), 1.0] for i in range(16)]
    sampler = DistributedSampler(rows, shuffle=True)
    loader = DataLoader(rows, 4, shuffle=False, sampler=sampler, num_workers=0, collate_fn=lambda b: torch.tensor(b))
    model = DDP(torch.nn.Linear(2, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=lr)
    for epoch in range(2):
        sampler.set_epoch(epoch)
        for batch in loader:
            optimizer.zero_grad()
            model(batch).abs().mean().backward()
            optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
    os.environ.setdefault("MASTER_PORT", "29794")
    mp.spawn(worker, args=[2], nprocs=2)
