"""Rank 2 steps its optimizer twice, and then the ranks deadlock."""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def main():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    model = DistributedDataParallel(torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 1)))
    optimizer = torch.optim.SGD(model.module[1].parameters(), lr=0.1)
    model(torch.ones(1, 2)).sum().backward()
    scores = torch.tensor([1.0, 3.0, float("nan") if rank == 1 else 5.0])
    if rank == 2:  # @before
        optimizer.step()
    if rank == 0:  # @after
        dist.all_reduce(scores)  # @reduce
    dist.barrier()  # @barrier


main()
