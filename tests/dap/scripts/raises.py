"""Rank 1 raises in the second step: `raises.py [spawn|processes]`."""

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
    elif "processes" in sys.argv:
        children = [mp.get_context("fork").Process(target=main, args=(rank,)) for rank in range(2)]
        for child in children:
            child.start()
        for child in children:
            child.join()
        sys.exit(children[1].exitcode)
    else:
        main(int(os.environ["RANK"]))
