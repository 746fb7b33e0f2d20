"""Rank 0 prints the scores of a few fixed probes after each epoch."""

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)))
probes = torch.randn(6, 4).split(2)
for epoch in range(2):
    model(torch.randn(8, 4)).square().mean().backward()
    if dist.get_rank() == 0:
        with torch.no_grad():
            print(list(map(lambda probe: model(probe).mean(), probes)))  # expect: rank-guarded-forward
dist.destroy_process_group()
