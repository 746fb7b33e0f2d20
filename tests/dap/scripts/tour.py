"""Many things to stop at, in one job: starting torch is what a test pays for."""

import datetime
import os

import torch
import torch.distributed as dist
from torch.distributed._tensor import Shard, distribute_tensor  # torch 2.4 has only this name.
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import DataLoader


class Numbers:
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return index


class Chatty:
    def __repr__(self):
        dist.barrier()
        return "spoke to the others"


def exchange(rank):
    token = torch.tensor([7.0 * rank])
    if rank == 0:  # @sides
        token += 1  # @prepare
        dist.send(token, 1)  # @send
    else:
        dist.recv(token, 0)  # @recv
    return token  # @exchanged


def main():
    rank = int(os.environ["RANK"])  # @first
    dist.init_process_group("nccl", timeout=datetime.timedelta(seconds=1))  # @init
    small = torch.tensor([0.1, rank + 1.0])  # @small
    huge = torch.zeros(1).expand(10**6, 10**6)
    sharded = distribute_tensor(torch.arange(4.0), init_device_mesh("cpu", (2,)), [Shard(0)])
    nested, chatty = {"batch": [huge]}, Chatty()
    if rank == 0:  # @values
        small += 0  # @guarded
    dist.barrier()  # @barrier
    exchange(rank)  # @exchange
    for step in range(3):
        total = torch.full((1,), step / 2)  # @loop
        dist.all_reduce(total)  # @reduce
    dist.breakpoint()
    for method in ("fork", "spawn"):  # @written
        loader = DataLoader(Numbers(), num_workers=1, multiprocessing_context=method)
        print(method, [int(item) for item in loader])
    print("finished", step, total.item(), len(nested), type(chatty).__name__, sharded.ndim)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
