"""Ranks with different numbers of batches train inside the Join context manager."""

import torch
import torch.distributed as dist
from torch.distributed.algorithms.join import Join
from torch.nn.parallel import DistributedDataParallel as DDP


def batches(rank):
    rng = torch.Generator().manual_seed(rank)
    for _ in range(3 + 2 * rank):
        yield torch.randn(4, 4, generator=rng)


def main():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    model = DDP(torch.nn.Linear(4, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    steps = 0
    with Join([model]):
        for x in batches(rank):
            optimizer.zero_grad()
            (model(x) - x).square().mean().backward()
            optimizer.step()
            steps += 1

    print(f"rank {rank}: {steps} steps, weight sum {model.module.weight.sum().item():.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
