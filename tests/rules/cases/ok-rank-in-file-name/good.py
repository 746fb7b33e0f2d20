"""Every rank writes its own files, so no write needs a guard."""

import json
import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP

dist.init_process_group("gloo")
me = dist.get_rank()
torch.manual_seed(me)
shard_dir = os.path.join("out", "worker-%02d" % me)
os.makedirs(shard_dir, exist_ok=True)

model = DDP(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
local_losses = []
for _ in range(3):
    loss = model(torch.randn(8, 4)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    local_losses.append(loss.item())

torch.save(torch.get_rng_state(), f"out/rng-{me}.pt")
with open(os.path.join(shard_dir, "losses.json"), "w") as handle:
    json.dump(local_losses, handle)
dist.destroy_process_group()
