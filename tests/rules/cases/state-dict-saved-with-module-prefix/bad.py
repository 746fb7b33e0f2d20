"""Train with DDP, write a checkpoint and check that a fresh network can read it."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

PATH = "last.pt"


def make_net():
    return nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Linear(8, 2))


def main():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(100 + rank)
    net = DDP(make_net())
    opt = torch.optim.SGD(net.parameters(), lr=0.1)
    for step in range(4):
        opt.zero_grad()
        nn.functional.cross_entropy(net(torch.randn(8, 5)), torch.randint(2, (8,))).backward()
        opt.step()

    if rank == 0:
        snapshot = {"step": step, "weights": net.state_dict()}  # expect: wrapped-state-dict
        torch.save(snapshot, PATH)
    dist.barrier()

    deployed = make_net()
    deployed.load_state_dict(torch.load(PATH, map_location="cpu")["weights"])
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
