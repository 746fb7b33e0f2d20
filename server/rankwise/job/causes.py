"""Failures that we recognise, and what to do about each."""

import re
import signal
from dataclasses import dataclass

from rankwise.job.status import Raised

SHARED_MEMORY_REMEDY = (
    "Give it more room (docker run --shm-size=8g or --ipc=host; in Kubernetes, an emptyDir with medium: Memory at "
    "/dev/shm), or use fewer DataLoader workers, a smaller prefetch_factor, or num_workers=0."
)
_HOST_MEMORY_REMEDY = (
    "Look for the OOM killer in dmesg, or at the job's memory limit. Each rank and each DataLoader worker holds "
    "its own copy of the data, so use fewer workers, or memory-map the data set."
)


@dataclass(frozen=True)
class Cause:
    name: str
    text: str
    remedy: str


SIZE_MISMATCH = Cause(
    "size-mismatch",
    "The ranks passed tensors of different sizes to one collective, or two different collectives were paired.",
    "Pad to one shape first (accelerator.pad_across_processes) or use gather_object, and make sure that every rank "
    "calls the same collectives in the same order.",
)

# The first that matches wins.
_SIGNS = [
    (
        r"insufficient shared memory|out of shared memory|killed by signal: Bus error|unable to allocate shared memory"
        r"|unable to (write to|resize) file </torch_|while creating shared memory segment|/dev/shm.*No space left",
        Cause(
            "shared-memory",
            "Shared memory (/dev/shm) ran out. DataLoader workers pass their batches through it, and NCCL uses it too.",
            SHARED_MEMORY_REMEDY,
        ),
    ),
    (
        r"worker \(pid [\d ,]+\) is killed by signal: Killed",
        Cause(
            "worker-killed",
            "A DataLoader worker was killed with SIGKILL, most often because the machine ran out of memory.",
            _HOST_MEMORY_REMEDY,
        ),
    ),
    (
        r"DataLoader worker \(pid.*(is killed by signal|exited unexpectedly)",
        Cause(
            "worker-killed",
            "A DataLoader worker was killed by a signal, or crashed, in the data set or the collator.",
            "Run with num_workers=0 to meet the error in the rank itself.",
        ),
    ),
    (
        r"OutOfMemoryError|CUDA (error: )?out of memory|CUBLAS_STATUS_ALLOC_FAILED",
        Cause(
            "out-of-memory",
            "The GPU ran out of memory.",
            "Lower the batch size and accumulate gradients, or use gradient checkpointing, mixed precision or FSDP. If "
            "only GPU 0 fills up, look for torch.load without map_location, or a missing torch.cuda.set_device.",
        ),
    ),
    (
        r"^MemoryError|_ArrayMemoryError|can't allocate memory|Cannot allocate memory|std::bad_alloc",
        Cause("out-of-memory", "The machine ran out of memory.", _HOST_MEMORY_REMEDY),
    ),
    (
        r"EADDRINUSE|[Aa]ddress already in use|another process is utilizing it",
        Cause(
            "port-in-use",
            "The port is in use, perhaps by another job, or by the ranks of an earlier run.",
            "Pick another with torchrun --master-port, accelerate launch --main_process_port or MASTER_PORT, or let "
            "torchrun --standalone find a free one.",
        ),
    ),
    (
        r"op\.preamble\.length <= op\.nbytes|Received data size doesn't match|mismatch between collectives on ranks"
        r"|ProcessGroupGloo::\w+: invalid tensor size|Cannot apply desired operation due to shape mismatches",
        SIZE_MISMATCH,
    ),
    (
        r"Timed out waiting \d+ms for (recv|send)|Watchdog caught collective operation timeout",
        Cause(
            "timeout",
            "A collective timed out: some rank did not join it in time.",
            "Run with --hang-after below the process group's timeout, to see where each rank is.",
        ),
    ),
]

_LOST_PEER = re.compile(
    r"closed by peer|reset by peer|Broken pipe|remote process exited|failed to recv|Socket closed", re.I
)
_TRANSPORT = re.compile(r"gloo|nccl|DistNetworkError|DistBackendError|DistStoreError", re.I)


def is_follow_on(raised: Raised) -> bool:
    """Whether it only says that another rank has gone."""
    return bool(_LOST_PEER.search(raised.message) and _TRANSPORT.search(raised.message))


def of_exception(raised: Raised) -> Cause | None:
    if raised.unpicklable:
        return _unpicklable(**raised.unpicklable)
    # The messages of chained exceptions count, and quoted source, which is indented, does not.
    messages = (
        "\n".join(line for line in raised.traceback.splitlines() if not line.startswith(" ")) + "\n" + raised.message
    )
    return next((cause for sign, cause in _SIGNS if re.search(sign, messages, re.MULTILINE)), None)


def _unpicklable(path: str, what: str) -> Cause:
    if re.match(r"DataLoader\.collate_fn.*\.model\b", path):
        remedy = "Do not give the collator the model: leave out model=, or give it only the values that it needs."
    elif "lambda" in what or "local" in what:
        remedy = "Define it at the top level of a module, and pass its arguments with functools.partial."
    else:
        remedy = "Create it in the process that uses it, on first use, or leave it out in __getstate__."
    if path.startswith("DataLoader"):
        remedy += " With num_workers=0 nothing is pickled."
    return Cause("unpicklable", f"{path} cannot be pickled: it is {what}.", remedy)


def signal_name(exit_code: int) -> str:
    try:
        return signal.Signals(-exit_code).name
    except ValueError:
        return f"signal {-exit_code}"


def of_signal(exit_code: int) -> Cause | None:
    name = signal_name(exit_code)
    if name == "SIGKILL":
        return Cause(
            "killed", "Unless someone killed it, the machine or the job ran out of memory.", _HOST_MEMORY_REMEDY
        )
    if name == "SIGBUS":
        return Cause("shared-memory", "A bus error most often means that /dev/shm ran out.", SHARED_MEMORY_REMEDY)
    return None
