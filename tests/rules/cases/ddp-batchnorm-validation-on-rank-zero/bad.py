"""Train a BatchNorm network with DDP and validate it on the first process only."""

import argparse
import os

import torch
import torch.distributed as dist
import torch.nn as nn
from torch.nn.parallel import DistributedDataParallel as DDP


@torch.no_grad()
def validate(net, x):
    net.eval()
    return nn.functional.mse_loss(net(x), x[:, :1]).item()


def main(args):
    dist.init_process_group("gloo")
    torch.manual_seed(args.seed + dist.get_rank())
    model = DDP(nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 1)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    holdout = torch.randn(32, 4)

    for epoch in range(args.epochs):
        model.train()
        for _ in range(4):
            x = torch.randn(16, 4)
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x), x[:, :1]).backward()
            optimizer.step()
        if args.local_rank in (-1, 0):
            score = validate(model, holdout)  # expect: rank-guarded-forward
            print(f"epoch {epoch}: val {score:.4f}")
        dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--local-rank", "--local_rank", type=int, default=int(os.getenv("LOCAL_RANK", -1)))
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=1)
    main(parser.parse_args())
