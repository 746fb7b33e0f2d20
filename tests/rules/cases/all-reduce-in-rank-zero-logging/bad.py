"""Linear regression with DDP that logs the loss averaged over all ranks."""

import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP

RANK = int(os.environ["RANK"])
WORLD_SIZE = int(os.environ["WORLD_SIZE"])
LOG_EVERY = 5

dist.init_process_group("gloo")
torch.manual_seed(100 + RANK)

model = DDP(torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

for step in range(1, 11):
    x = torch.randn(16, 8)
    loss = (model(x) - x.sum(dim=1, keepdim=True)).pow(2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

    if RANK == 0 and step % LOG_EVERY == 0:
        shown = loss.detach().clone()
        dist.all_reduce(shown)  # expect: rank-guarded-collective
        print(f"step {step}: loss {shown.item() / WORLD_SIZE:.4f}")

dist.destroy_process_group()
