"""The leader and the workers exchange a learning rate and a sample count."""

import os

import torch
from torch.distributed import all_reduce, broadcast, destroy_process_group, init_process_group


def leader(samples):
    lr = torch.tensor([0.01])
    broadcast(lr, src=0)
    all_reduce(samples)
    return lr.item(), samples.item()


def worker(samples):
    lr = torch.zeros(1)
    broadcast(lr, src=0)
    all_reduce(samples)
    return lr.item(), samples.item()


def main():
    init_process_group("gloo")
    rank = int(os.environ.get("RANK", "0"))
    samples = torch.tensor([100.0 + rank])
    if rank == 0:
        lr, total = leader(samples)
    else:
        lr, total = worker(samples)
    print(f"rank {rank}: lr {lr:.3f}, {total:.0f} samples")
    destroy_process_group()


if __name__ == "__main__":
    main()
