"""Shard a model with FSDP2 and export the full weights between epochs."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def export(model, rank, path):
    options = StateDictOptions(full_state_dict=True, cpu_offload=True)
    weights = get_model_state_dict(model, options=options)
    if rank == 0:
        torch.save(weights, path)
        print(f"wrote {len(weights)} tensors to {path}")
    dist.barrier()


def main():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8))
    fully_shard(model, mesh=mesh)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    data_rng = torch.Generator().manual_seed(rank)

    for epoch in range(2):
        for _ in range(3):
            x = torch.randn(4, 8, generator=data_rng)
            nn.functional.mse_loss(model(x), x).backward()
            optimizer.step()
            optimizer.zero_grad()
        export(model, rank, f"weights_{epoch}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
