"""Rank 0 evaluates the inner module, uses torch.gather and functools.reduce, and saves the DDP weights."""

import functools
import operator

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("gloo")
main_process = dist.get_rank() == 0
torch.manual_seed(0)
train_set = TensorDataset(torch.randn(32, 4), torch.randint(3, (32,)))
test_set = TensorDataset(torch.randn(10, 4), torch.randint(3, (10,)))
sampler = DistributedSampler(train_set)
train_loader = DataLoader(train_set, batch_size=8, sampler=sampler)
test_loader = DataLoader(test_set, batch_size=5)

model = DDP(torch.nn.Sequential(torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 3)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
if main_process:
    history = []

for epoch in range(2):
    sampler.set_epoch(epoch)
    model.train()
    for x, y in train_loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    if not main_process:
        continue
    model.eval()
    with torch.no_grad():
        picked = [model.module(x).softmax(-1).gather(1, y[:, None]).sum() for x, y in test_loader]
    history.append(functools.reduce(operator.add, picked).item() / len(test_set))
    torch.save(model.module.state_dict(), "latest.pt")

if main_process:
    print("mean probability of the true class", [round(p, 3) for p in history])
dist.barrier()
dist.destroy_process_group()
