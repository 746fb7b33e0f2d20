"""Tells from a thread's stack what kind of thing it is doing, and so whether it may be waiting for other ranks."""

import itertools
import re
from typing import Literal

from .collectives import plain_name
from .frames import PLUMBING, Stack

Activity = Literal["collective", "handle", "device", "backward", "native", "loader", "parked", "joining", "host"]
"""
- `collective`: inside one of torch's calls that communicate.
- `handle`: waiting for something that it has started, as in `work.wait()`.
- `device`: waiting for the GPU, as in `loss.item()`.
- `backward`: inside autograd's engine, where DDP waits for its all-reduce.
- `native`: anything else outside the standard library. Once a GPU's queue is full, any use of it may block.
- `loader`: waiting for a DataLoader worker.
- `parked`, `joining`: waiting, with no timeout, to be woken by another thread, or for one to end.
- `host`: sleeping, reading, writing, or in the standard library.
"""

SETUP_CALLS = ("init_process_group", "new_group", "split_group")

_C10D = "distributed/distributed_c10d.py"
_CALLS = frozenset(
    {"all_reduce", "all_gather", "all_to_all", "barrier", "broadcast", "gather", "reduce", "reduce_scatter", "scatter"}
    | {"send", "recv", "isend", "irecv", "batch_isend_irecv", "monitored_barrier"}
)
# DDP starts these from C++, so no frame of the call itself shows.
_DDP_CALLS = {
    "_verify_param_shape_across_processes": "all_gather",
    "_sync_params_and_buffers": "broadcast",
    "_distributed_broadcast_coalesced": "broadcast",
}
_WAITING_FILES = ("nn/parallel/distributed.py", "distributed/_functional_collectives", "futures/")
_DEVICE_FILES = ("cuda/", "accelerator/", "_tensor_str.py")
_SYNCHRONISES = re.compile(r"\.(item|cpu|tolist|numpy|nonzero|synchronize)\(")
_STAYS_ON_HOST = re.compile(r"\b(sleep|open|read\w*|write\w*|flush|input|acquire|recv\w*|accept|select|system)\(")


def collective_call(stack: Stack) -> tuple[int, str] | None:
    """If the thread is inside a call that communicates: the index of that call's frame, and the collective's name."""
    inside = list(itertools.takewhile(lambda frame: frame.library in PLUMBING, stack))
    for index, frame in reversed(list(enumerate(inside))):
        if frame.in_torch == _C10D and frame.function in SETUP_CALLS:
            return index, frame.function
    for index, frame in enumerate(itertools.takewhile(lambda frame: frame.library == "torch", stack)):
        name = plain_name(frame.function)
        if frame.in_torch.startswith((_C10D, "distributed/_functional_collectives")) and name in _CALLS:
            return index, name
        if frame.function in _DDP_CALLS:
            return index, _DDP_CALLS[frame.function]
    return None


def activity_of(stack: Stack, calling: str) -> Activity:
    """`calling` is the source of the call that the innermost frame is making, or its whole line."""
    if collective_call(stack):
        return "collective"
    top = stack[0]
    caller = next((frame for frame in stack if frame.library != "stdlib"), top)
    if caller.in_torch == "utils/data/dataloader.py" and caller.function == "_try_get_data":
        return "loader"
    if top.library == "stdlib" or _STAYS_ON_HOST.search(calling):
        return "host"
    if top.in_torch.startswith("autograd/") and top.function in ("_engine_run_backward", "backward"):
        return "backward"
    files = [frame.in_torch for frame in stack[: 2 if top.in_torch == "_ops.py" else 1]]
    if ".wait(" in calling or files[-1].startswith(_WAITING_FILES) or top.function == "destroy_process_group":
        return "handle"
    return "device" if top.in_torch.startswith(_DEVICE_FILES) or _SYNCHRONISES.search(calling) else "native"
