"""Jobs that hang or fail: `scenes.py SCENE`.

Unless a launcher has started it, it forks its own ranks, so that torch is imported only once.
"""

import contextlib
import ctypes
import fcntl
import importlib
import os
import signal
import socket
import struct
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from tests.runtime.joining import BACKEND, join, prepare_thread


def until_told(name="go"):
    """On one line, so that every look finds it at the same place."""
    while not os.path.exists(name): time.sleep(0.05)  # fmt: skip # noqa: E701 # @told


def connected(group):
    dist.barrier(group)
    return group


def log_metrics(values):
    dist.all_reduce(values)  # @reduce
    return values.tolist()  # @read


def guarded(rank):
    values = torch.ones(2)
    dist.all_reduce(values)
    if dist.get_rank() == 0:
        log_metrics(values)  # @log
    dist.barrier()  # @barrier


def never_called(model):
    """The checker finds a hang here too, but not the job's."""
    if dist.get_rank() == 0:
        dist.broadcast(model, 0)  # @unrelated


def crossed(rank):
    prepare_thread(rank)
    value = torch.ones(1)
    (dist.send if rank else dist.recv)(value, 1 - rank)
    dist.recv(value, 1 - rank)  # @recv
    value.item()


def gives_up_waiting(rank):
    """On gloo, where a wait that times out can be taken up again."""
    work = None if rank else dist.all_reduce(torch.ones(1), async_op=True)
    while work and not os.path.exists("go"):
        with contextlib.suppress(RuntimeError):
            work.wait(timedelta(seconds=2))
    (dist.recv if rank else dist.send)(torch.ones(1), 1 - rank)
    (work or dist.all_reduce(torch.ones(1), async_op=True)).wait()


def unequal_roots(rank):
    dist.broadcast(torch.ones(1), src=rank)


def unequal_tags(rank):
    (dist.recv if rank else dist.send)(torch.ones(1), 1 - rank, tag=rank)


def in_backward(rank):
    model = DistributedDataParallel(torch.nn.Linear(2, 1))
    loss = model(torch.ones(1, 2)).sum()
    if rank == 0:
        loss.backward()  # @backward
    dist.barrier()  # @skipped


def across_groups(rank):
    mesh = connected(dist.new_group([0, 1]))
    value = torch.ones(3)
    if rank == 0:
        dist.all_reduce(value)  # @extra
    dist.all_gather([torch.ones(3), torch.ones(3)], value, group=mesh)  # @mesh
    value.tolist()


def first_use(rank):
    group = dist.new_group([0, 1])
    if rank == 0:
        DistributedDataParallel(torch.nn.Linear(2, 1), process_group=group)  # @wrap
    dist.barrier()


def first_use_of_two(rank):
    groups = [dist.new_group([0, 1]) for _ in range(2)]
    dist.all_reduce(torch.ones(1), group=groups[rank])


def shifted(rank):
    """Rank 0's extra all-reduce pairs with the loop's first, and it is left over only at the end."""
    if rank == 0:
        dist.all_reduce(torch.ones(1))  # @surplus
    for _ in range(3):
        dist.all_reduce(torch.ones(1))  # @loop
    dist.broadcast(torch.ones(4), 0)
    dist.barrier()


def scalar_for_barrier(rank):
    if rank == 0:
        dist.all_reduce(torch.ones(1))  # @scalar
    else:
        dist.barrier()  # @paired


def on_a_thread(rank):
    """As under Ray Train. A heartbeat's thread can release nobody."""
    threading.Thread(target=heartbeat, daemon=True).start()
    trainer = threading.Thread(target=crossed, args=[rank], name="trainer")
    trainer.start()
    trainer.join()


def heartbeat():
    while True:
        time.sleep(1)


def thread_sends(rank):
    value = torch.ones(1)
    (dist.send if rank else dist.recv)(value, 1 - rank)
    group = dist.new_group([0, 1])
    (dist.send if rank else dist.recv)(value, 1 - rank, group)

    def feed():
        prepare_thread(rank)
        until_told()
        dist.send(torch.ones(1), 1, group)

    if rank == 0:
        threading.Thread(target=feed, name="feeder").start()
        dist.recv(value, 1)
    else:
        dist.recv(value, 0, group)
        dist.send(value, 0)
    value.item()


def after_a_batch(rank):
    """A finished batch, and then both ranks stand in native code."""
    operations = [dist.P2POp(each, torch.ones(2), 1 - rank) for each in (dist.isend, dist.irecv)]
    for work in dist.batch_isend_irecv(operations):
        work.wait()
    torch.ones(1).item()
    os.mkfifo(f"pipe-{rank}")
    ctypes.CDLL(None).fopen(f"pipe-{rank}".encode(), b"r")  # @native


def slow(rank):
    """Rank 0 has a collective pending that rank 1 is not in, and yet it is only working."""
    group = connected(dist.new_group([0, 1]))
    if rank == 0:
        pending = dist.all_reduce(torch.ones(1), group=group, async_op=True)
        until_told()
    dist.barrier()  # @wait
    if rank == 1:
        pending = dist.all_reduce(torch.ones(1), group=group, async_op=True)
    pending.wait()


def late(rank):
    group = dist.new_group([0, 1], timeout=timedelta(seconds=10))
    values = torch.ones(2)
    dist.all_reduce(values, group=group)
    if rank == 0:
        until_told()
    dist.all_reduce(values, group=group)  # @times_out
    values.tolist()


def stuck_loader(rank):
    if rank == 1:
        list(DataLoader(Rows(stuck=True), num_workers=1))  # @loader
    dist.barrier()


def raises(rank):
    if rank == 1:
        raise ValueError("a bad batch")  # @raise
    dist.barrier()


def raises_in_finally(rank):
    """On NCCL, destroying the group waits for rank 1's all-reduce, which rank 0 never joins."""
    group = connected(dist.new_group([0, 1]))
    try:
        if rank == 1:
            if BACKEND != "gloo":
                dist.all_reduce(torch.ones(5), group=group, async_op=True)
            raise ValueError("a bad batch")  # @unwinds
        dist.barrier()
    finally:
        dist.destroy_process_group()


def killed(rank):
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    dist.barrier()


def sizes(rank):
    parts = [torch.ones(4 + 4 * rank) for _ in range(2)]
    dist.all_gather(parts, torch.ones(4 + 4 * rank))  # @gather
    dist.barrier()


class Rows:
    def __init__(self, size=1, fatal=False, stuck=False):
        self.size, self.fatal, self.stuck = size, fatal, stuck

    def __len__(self):
        return 4

    def __getitem__(self, index):
        if self.fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        if self.stuck:
            until_told()  # @item
        return torch.ones(self.size, device="cpu")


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
    until_told()
    del unsent
    list(DataLoader(Rows(size=1 << 20), batch_size=2, num_workers=1))


def out_of_memory(rank):
    torch.empty(1 << 60, dtype=torch.uint8, device="cpu")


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
    if BACKEND == "gloo":
        set_loopback(up=False)
    else:
        Path("unplugged").touch()
    dist.all_reduce(values := torch.ones(3))
    values.tolist()


def busy_gpu(rank):
    """One rank is enough: its all-reduce is queued behind a kernel that runs for hours."""
    group = connected(dist.new_group([0], timeout=timedelta(seconds=float(os.environ["TIMEOUT"]))))
    values = torch.ones(3)
    dist.all_reduce(values, group=group)
    operations = [dist.P2POp(each, torch.ones(2), 0) for each in (dist.isend, dist.irecv)]
    for work in dist.batch_isend_irecv(operations):
        work.wait()
    values.tolist()
    if BACKEND == "cuda":
        torch.cuda._sleep(1 << 45)
    else:
        Path("unplugged").touch()
    dist.all_reduce(values, group=group)  # @queued
    Path("recorder.pickle").write_bytes(torch._C._distributed_c10d._dump_nccl_trace())
    values.tolist()  # @busy


def main(rank, scene, count):
    join(rank, count)
    dist.barrier()
    globals()[scene](rank)
    print("finished", flush=True)
    dist.barrier()


if __name__ == "__main__":
    if sys.argv[1] == "unplugged" and BACKEND == "gloo":
        set_loopback(up=True)
    if sys.argv[1] in ("in_backward", "first_use"):
        importlib.import_module("torch._dynamo")  # Or DDP would, in each rank.
    if "RANK" in os.environ:
        main(int(os.environ["RANK"]), sys.argv[1], int(os.environ["WORLD_SIZE"]))
    else:
        count = int(os.environ.get("RANKS", 2))
        mp.start_processes(main, (sys.argv[1], count), count, start_method="spawn" if BACKEND == "cuda" else "fork")
