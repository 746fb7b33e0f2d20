"""Rank 1 changes a weight before step 25, and gets a NaN in step 33. `--verify` would sample neither step."""

import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
rank = dist.get_rank()
model = DistributedDataParallel(torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 1)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
torch.manual_seed(0 if os.environ.get("SAME_BATCHES") else rank)


def train(step):
    batch = torch.randn(4, 2)  # @batch
    if rank == 1 and step == 25:
        model.module[1].weight.data.mul_(2)
    if rank == 1 and step == 33:
        batch[0] = float("nan")
    loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()  # @step
    optimizer.zero_grad()  # @zero


for step in range(1, 36):
    train(step)
    if step in (22, 23):
        if rank == 0:
            print("saving")  # @save
        dist.barrier()
dist.destroy_process_group()
