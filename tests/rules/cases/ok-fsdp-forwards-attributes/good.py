"""FSDP forwards unknown attributes to the wrapped network."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP


class Mixer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.width = width
        self.layer = nn.Linear(width, width)

    def describe(self):
        return f"mixer of width {self.width}"

    def forward(self, x):
        return self.layer(x)


on_gpu = torch.cuda.is_available()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu")
if on_gpu:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if on_gpu else "gloo")
torch.manual_seed(0)
model = FSDP(Mixer(8), device_id=device)
torch.manual_seed(dist.get_rank())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(2):
    optimizer.zero_grad()
    model(torch.randn(4, model.width, device=device)).square().mean().backward()
    optimizer.step()

if dist.get_rank() == 0:
    print(model.describe())
dist.barrier()
dist.destroy_process_group()
