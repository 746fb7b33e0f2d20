"""A DDP loop that can be started in every way: `train.py [spawn|notebook]`."""

import datetime
import os
import sys

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch.nn.parallel import DistributedDataParallel

ON_GPUS = bool(os.environ.get("CUDA_VISIBLE_DEVICES"))
DEVICE = "cuda" if ON_GPUS else "cpu"
KEEP = []  # gloo can abort if a DDP model is freed just after its group.


def save(model):
    total = 0
    for index in range(2000):
        total += index  # @saving
    return total


def train(rank):
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 1, device=DEVICE)
    model = DistributedDataParallel(model)  # @wrap
    KEEP.append(model)  # @wrapped
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(4):
        batch = torch.full((2, 4), float(10 * rank + step), device=DEVICE)
        loss = model(batch).mean()  # @forward
        loss.backward()  # @backward
        if rank == 0:  # @guard
            print("step", step)  # @log
            save(model)  # @save
        dist.barrier()  # @barrier
        optimizer.step()  # @update
        optimizer.zero_grad()  # @zero
    print("finished")  # @finished


def main(index=None):
    if index is not None:
        os.environ.update(RANK=str(index), WORLD_SIZE="2")
    if ON_GPUS:
        torch.cuda.set_device(int(os.environ["RANK"]))
    timeout = datetime.timedelta(seconds=float(os.environ.get("TIMEOUT", 600)))
    dist.init_process_group("nccl" if ON_GPUS else "gloo", timeout=timeout)
    train(dist.get_rank())
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    if "spawn" in sys.argv:
        mp.spawn(main, nprocs=2)
    elif "notebook" in sys.argv:
        from accelerate import notebook_launcher

        notebook_launcher(main, num_processes=2)
    else:
        main()
