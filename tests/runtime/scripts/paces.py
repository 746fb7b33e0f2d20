"""Jobs that advance at some pace until there is a file `go`: `paces.py SCENE...`

Each scene but the last goes on until the watcher has judged one profile of it, which `profiled.py` makes known.
"""

import importlib
import os
import sys
import time

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch.nn.parallel import DistributedDataParallel

from tests.runtime.joining import BACKEND, join

PAUSE = 0.5


def get_batch(seconds):
    time.sleep(seconds)  # @slow
    return torch.ones(1, 2)


def train(model, rank, seconds=0.0):
    batch = get_batch(seconds)
    model(batch).sum().backward()
    if BACKEND != "gloo":  # The stand-in waits for DDP's all-reduce. With this one the CPU runs ahead.
        dist.all_reduce(batch)


def slow(model, rank, step):
    train(model, rank, PAUSE if rank == dist.get_world_size() - 1 else 0)


def slow_first(model, rank, step):
    train(model, rank, 0 if rank else PAUSE)


def checkpoints(model, rank, step):
    train(model, rank)
    if step % 4 == 0:
        get_batch(0 if rank else PAUSE)
        dist.barrier()


def pipeline(model, rank, step):
    """The light stage does its waiting in a collective."""
    (dist.recv if rank else dist.send)(value := torch.ones(1), 1 - rank)
    get_batch(PAUSE * rank)
    dist.all_reduce(value)
    value.item()


def verdicts():
    return len(os.listdir("verdicts")) if os.path.isdir("verdicts") else 0


def main(rank, scenes):
    join(rank, 2) if "RANK" not in os.environ else dist.init_process_group("gloo")
    model = DistributedDataParallel(torch.nn.Linear(2, 1))
    for scene in scenes:
        before, step, over = verdicts(), 0, torch.zeros(1)
        while not (step % 4 == 0 and over.item()):
            globals()[scene](model, rank, step := step + 1)
            if step % 4 == 0:
                # The first may be of a profile that had begun in the scene before.
                is_judged = verdicts() > before + (scene != scenes[0])
                dist.all_reduce(over.fill_(os.path.exists("go") if scene == scenes[-1] else is_judged))
        print(f"{scene} is over", file=sys.stderr, flush=True)


if __name__ == "__main__":
    if "RANK" in os.environ:
        main(int(os.environ["RANK"]), sys.argv[1:])
    else:
        importlib.import_module("torch._dynamo")  # Or DDP would, in each rank.
        mp.start_processes(main, (sys.argv[1:],), 2, start_method="spawn" if BACKEND == "cuda" else "fork")
