"""Training on the stand-in for NCCL, where a collective returns as soon as it is queued."""

import os

import torch
import torch.distributed as dist

from tests.runtime import joining


def report(gradient):
    return gradient  # @hook


def main(rank):
    joining.join(rank, 2)
    weight = torch.ones(1, requires_grad=True)
    weight.register_hook(report)
    for step in range(3):
        total = torch.full((1,), float(step))
        if rank == 0:
            total += 1  # @guarded
        dist.all_reduce(total)  # @reduce
        loss = weight * 2  # @reduced
    loss.sum().backward()
    if rank == 0:  # @sides
        total += 1  # @prepare
        dist.send(total, 1)
    else:
        dist.recv(total, 0)  # @recv
    print("got", total.item())  # @exchanged
    dist.barrier()


main(int(os.environ["RANK"]))
