"""Training whose settings are defaults that the command line overrides."""

import json
from dataclasses import dataclass

import fire
import torch
import torch.distributed as dist


@dataclass
class Settings:
    cluster: bool = False
    rate: float = 0.01


def main(**overrides):
    settings = Settings()
    for key, value in overrides.items():
        setattr(settings, key, value)
    model = torch.nn.Linear(4, 4)
    if settings.cluster:
        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=settings.rate)
    model(torch.randn(2, 4)).sum().backward()
    optimizer.step()
    if settings.cluster and dist.get_rank() == 0:
        with open("cluster_run.json", "w") as file:
            json.dump(vars(settings), file)


if __name__ == "__main__":
    fire.Fire(main)
