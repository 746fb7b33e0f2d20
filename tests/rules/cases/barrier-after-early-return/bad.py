"""A trainer class that writes a snapshot after every epoch."""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


class Trainer:
    def __init__(self, net):
        self.rank = dist.get_rank()
        self.is_master = self.rank == 0
        self.net = DistributedDataParallel(net)
        self.opt = torch.optim.Adam(self.net.parameters(), lr=1e-2)
        self.rng = torch.Generator().manual_seed(self.rank)

    def run_epoch(self):
        for _ in range(3):
            x = torch.randn(8, 5, generator=self.rng)
            self.opt.zero_grad()
            (self.net(x) - x).abs().mean().backward()
            self.opt.step()

    def snapshot(self, epoch):
        if not self.is_master:
            return
        torch.save(self.net.module.state_dict(), f"snapshot_{epoch}.pt")
        print(f"saved epoch {epoch}")
        dist.barrier()  # expect: rank-guarded-collective

    def fit(self, epochs):
        for epoch in range(epochs):
            self.run_epoch()
            self.snapshot(epoch)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    Trainer(torch.nn.Linear(5, 5)).fit(2)
    dist.destroy_process_group()
