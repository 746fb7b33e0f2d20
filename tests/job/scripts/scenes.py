"""Jobs that hang or fail: `scenes.py SCENE`.

Unless a launcher has started it, it forks its own ranks, so that torch is imported only once.
"""

import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch.utils.data import DataLoader


def log_metrics(loss):
    dist.all_reduce(loss)  # @reduce


def guarded(rank):
    loss = torch.ones(1)
    dist.all_reduce(loss)
    if dist.get_rank() == 0:
        log_metrics(loss)  # @log
    dist.barrier()  # @barrier


def crossed(rank):
    dist.recv(torch.ones(1), 1 - rank)  # @recv


def slow(rank):
    """Rank 0 has a collective pending that rank 1 is not in, and yet it is only working."""
    group = dist.new_group([0, 1])
    if rank == 0:
        pending = dist.all_reduce(torch.ones(1), group=group, async_op=True)
        while not os.path.exists("go"):
            time.sleep(0.05)
    dist.barrier()  # @wait
    if rank == 1:
        pending = dist.all_reduce(torch.ones(1), group=group, async_op=True)
    pending.wait()


def raises(rank):
    if rank == 1:
        raise ValueError("a bad batch")  # @raise
    dist.barrier()


def killed(rank):
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    dist.barrier()


def sizes(rank):
    parts = [torch.ones(4 + 4 * rank) for _ in range(2)]
    dist.all_gather(parts, torch.ones(4 + 4 * rank))  # @gather
    dist.barrier()


class Rows:
    def __init__(self, size=1, fatal=False):
        self.size, self.fatal = size, fatal

    def __len__(self):
        return 4

    def __getitem__(self, index):
        if self.fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        return torch.ones(self.size)


class Collator:
    def __init__(self, model):
        self.padding, self.model = 0, model


def unpicklable(rank):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2))
    original = model.forward

    def hooked(batch):
        return original(batch)

    model.owner = [model]
    model.forward = hooked
    list(DataLoader(Rows(), num_workers=1, collate_fn=Collator(model), multiprocessing_context="spawn"))


def worker_killed(rank):
    list(DataLoader(Rows(fatal=rank == 1), num_workers=1))
    dist.barrier()


def big_batches(rank):
    """Rows that are not collated reach shared memory on their way out of the worker, where an error is only printed."""
    unsent = iter(DataLoader(Rows(size=1 << 20), batch_size=None, num_workers=1))
    while unsent and not os.path.exists("go"):
        time.sleep(0.05)
    list(DataLoader(Rows(size=1 << 20), batch_size=2, num_workers=1))


def out_of_memory(rank):
    torch.empty(1 << 60, dtype=torch.uint8)


def frozen(rank):
    if rank == 1:
        ctypes.PyDLL(None).sleep(3600)  # @gil
    dist.barrier()


def leaves(rank):
    if rank == 1:
        sys.exit()
    dist.barrier()


def set_loopback(up):
    assert os.readlink("/proc/self/ns/net") != os.environ["OUTER_NETWORK"], "only in a network of the test's own"
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, 0x8914, struct.pack("16sH22x", b"lo", up))  # SIOCSIFFLAGS


def unplugged(rank):
    Path(f"ready-{rank}").touch()
    while not Path(f"ready-{1 - rank}").exists():
        time.sleep(0.01)
    set_loopback(up=False)
    dist.all_reduce(torch.ones(3))


def main(rank, scene, count):
    dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store", rank=rank, world_size=count)
    dist.barrier()
    globals()[scene](rank)
    print("finished", flush=True)
    dist.barrier()


if __name__ == "__main__":
    if sys.argv[1] == "unplugged":
        set_loopback(up=True)
    if "RANK" in os.environ:
        main(int(os.environ["RANK"]), sys.argv[1], int(os.environ["WORLD_SIZE"]))
    else:
        count = 3 if sys.argv[1] == "guarded" else 2
        mp.start_processes(main, (sys.argv[1], count), count, start_method="fork")
