"""The export helpers are unguarded because their only caller checks the rank."""

import json

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def write_card(width):
    with open("card.json", "w") as f:
        json.dump({"width": width}, f)


def export(model):
    torch.save(model.state_dict(), "weights.pt")
    write_card(model.in_features)


def main():
    dist.init_process_group("gloo")
    chief = not dist.get_rank()
    torch.manual_seed(dist.get_rank())
    model = DistributedDataParallel(torch.nn.Linear(9, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(4):
        optimizer.zero_grad()
        model(torch.randn(4, 9)).square().mean().backward()
        optimizer.step()
        if step % 2 == 1 and chief:
            export(model.module)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
