"""Rank 1 raises in the second step: `raises.py [spawn]`."""

import os
import sys

import torch
import torch.distributed as dist
import torch.multiprocessing as mp


@torch.compile(backend="eager", fullgraph=True)
def scale(batch):
    return batch * 2  # @compiled


def train(rank):
    for step in range(3):
        batch = scale(torch.full((2,), float(rank)))
        if rank == 1 and step == 1:
            raise ValueError("a bad batch")  # @raise
        dist.all_reduce(batch)  # @reduce


def main(rank):
    dist.init_process_group("gloo", rank=rank, world_size=2)
    try:
        train(rank)
    finally:
        dist.destroy_process_group()


if __name__ == "__main__":
    if "spawn" in sys.argv:
        mp.spawn(main, nprocs=2)
    else:
        main(int(os.environ["RANK"]))
