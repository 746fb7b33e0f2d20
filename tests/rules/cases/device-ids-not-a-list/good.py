"""Wrap a small convolutional network for one process per device."""

import os

import torch
from torch import distributed, nn


def main():
    gpu = int(os.environ["LOCAL_RANK"])
    on_gpu = torch.cuda.is_available()
    if on_gpu:
        torch.cuda.set_device(gpu)
    device = torch.device("cuda", gpu) if on_gpu else torch.device("cpu")
    distributed.init_process_group("nccl" if on_gpu else "gloo")
    torch.manual_seed(distributed.get_rank())

    cnn = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(72, 2)).to(device)
    cnn = nn.parallel.DistributedDataParallel(cnn, device_ids=[gpu] if on_gpu else None)
    optimizer = torch.optim.SGD(cnn.parameters(), lr=0.01)
    for _ in range(3):
        images = torch.randn(4, 1, 8, 8, device=device)
        optimizer.zero_grad()
        nn.functional.cross_entropy(cnn(images), torch.randint(2, (4,), device=device)).backward()
        optimizer.step()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
