"""Rank 1 joins the barrier when it is told to. Run as a node of a cluster would: `RANK` is the node's number."""

import os
import time

import torch.distributed as dist
import torch.multiprocessing as mp


def main(rank):
    dist.init_process_group("gloo", rank=rank, world_size=2)
    while rank == 1 and not os.path.exists("go"):
        time.sleep(0.05)
    dist.barrier()  # @barrier
    dist.barrier()  # @after


if __name__ == "__main__":
    mp.start_processes(main, nprocs=2, start_method="fork")
