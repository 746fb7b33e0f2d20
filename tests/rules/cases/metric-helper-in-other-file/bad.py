"""DDP training whose epoch summary comes from a meter class in another module."""

import torch
import torch.distributed as dist
from bad_utils import Meter, get_rank, is_main
from torch import nn


def train_one_epoch(model, optimizer):
    meter = Meter()
    for _ in range(4):
        x = torch.randn(8, 4)
        loss = nn.functional.mse_loss(model(x), x.flip(1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        meter.update(loss.item())
    return meter


def main():
    dist.init_process_group(backend="gloo")
    torch.manual_seed(7 + get_rank())
    model = nn.parallel.DistributedDataParallel(nn.Linear(4, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for epoch in range(2):
        meter = train_one_epoch(model, optimizer)
        if is_main():
            print(f"epoch {epoch}: {meter.average():.4f}")  # expect: rank-guarded-collective
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
