"""Three hand-written ways of unwrapping that work with and without DDP."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.n_tags = 3
        self.proj = nn.Linear(4, self.n_tags)

    def forward(self, x):
        return self.proj(x)


def bare(net):
    return net.module if hasattr(net, "module") else net


rank = int(os.environ.get("RANK", 0))
torch.manual_seed(rank)
model = Tagger()
if "RANK" in os.environ:
    dist.init_process_group("gloo")
    model = DDP(model)

n_tags = getattr(model, "module", model).n_tags
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(3):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(torch.randn(4, 4)), torch.randint(n_tags, (4,))).backward()
    optimizer.step()

if isinstance(model, DDP):
    bias = model.module.proj.bias
else:
    bias = model.proj.bias
if rank == 0:
    torch.save({"weights": bare(model).state_dict(), "bias": bias.detach()}, "tagger.pt")
if dist.is_initialized():
    dist.destroy_process_group()
