"""Build a loader that works both with and without a process group."""

import torch
import torch.distributed as dist
import torch.utils.data as tud
from torch.nn.parallel import DistributedDataParallel


def make_loader(dataset, batch_size):
    sampler = tud.DistributedSampler(dataset) if dist.is_initialized() else None
    loader = tud.DataLoader(dataset, batch_size=batch_size, sampler=sampler, shuffle=sampler is None)
    return loader, sampler


def main():
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    loader, sampler = make_loader(tud.TensorDataset(torch.randn(32, 4), torch.randn(32, 1)), 4)
    model = DistributedDataParallel(torch.nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for epoch in range(2):
        if sampler is not None:
            sampler.set_epoch(epoch)
        for x, y in loader:
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(x), y).backward()
            optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
