"""Lets a test's script join its group on the backend that the test has chosen."""

import os
from datetime import timedelta

import torch
import torch.distributed as dist

BACKEND = os.environ.get("RANKWISE_TEST_BACKEND", "gloo")


def prepare(rank):
    """Returns the name for `init_process_group`."""
    if BACKEND == "cuda":
        device = torch.device("cuda", rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
        torch.set_default_device(device)
        return "nccl"
    if BACKEND == "gloo":
        return "gloo"
    from tests.nccl import backend

    backend.install(BACKEND)
    return backend.NAME


def prepare_thread(rank):
    """A new thread has to choose its GPU again. It gets a stream of its own, as in the stand-in."""
    if BACKEND == "cuda":
        prepare(rank)
        torch.cuda.set_stream(torch.cuda.Stream())


def join(rank, count):
    store = f"file://{os.getcwd()}/store{os.environ.get('TORCHELASTIC_RESTART_COUNT', '')}"
    dist.init_process_group(prepare(rank), store, timedelta(minutes=10), count, rank)
