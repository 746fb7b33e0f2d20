"""Failures that we recognise, and what to do about each."""

import functools
import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rankwise.runtime.protocol.collectives import Collective
from rankwise.runtime.protocol.snapshot import Raised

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
    "Make every rank call the same collectives in the same order, with tensors of the same shape and type.",
)
_PAD = (
    "Pad to one shape first (accelerator.pad_across_processes), or gather objects (all_gather_object, gather_object)."
)
_SAME_SHAPE = (
    "Give it the same shape on every rank: reduce a sum and a count, not a batch. In backward, build the same model on "
    "every rank. If the shapes were meant to be equal, one rank has called a collective that the others have not."
)
_SEND_THE_SHAPE = "Send the shape first, and make the receiving tensor that size, or use broadcast_object_list."
_SIZE_REMEDIES = {
    **dict.fromkeys(("all_gather", "gather"), _PAD),
    **dict.fromkeys(("all_reduce", "reduce", "reduce_scatter"), _SAME_SHAPE),
    **dict.fromkeys(("broadcast", "scatter", "send", "recv"), _SEND_THE_SHAPE),
    "all_to_all": "Exchange the split sizes first, and pass them as input_split_sizes and output_split_sizes.",
}
TIMEOUT = Cause(
    "timeout",
    "A collective timed out: some rank did not join it in time.",
    "If the late rank is meant to take that long, raise the timeout: init_process_group(timeout=timedelta(hours=2)), "
    "InitProcessGroupKwargs(timeout=...) in accelerate, or ddp_timeout in TrainingArguments. Otherwise share its work "
    "among the ranks, or find what holds it up.",
)
NO_LAUNCHER = Cause(
    "no-launcher",
    "The script expects a launcher to start one process for each rank, and it was started without one.",
    "Start it with torchrun --nproc-per-node N or accelerate launch, or start the ranks with mp.spawn.",
)
RENDEZVOUS = Cause(
    "rendezvous",
    "Not all ranks found each other at the start.",
    "Check that as many ranks are started as the world size says, that all have the same MASTER_ADDR and MASTER_PORT, "
    "and that every node can reach that port.",
)

HOST_MEMORY = Cause("out-of-memory", "The machine ran out of memory.", _HOST_MEMORY_REMEDY)
TIME_LIMIT = Cause(
    "time-limit",
    "The job reached its time limit, and the scheduler ended it.",
    "Ask for more time (sbatch --time), or save checkpoints and resume from them: sbatch --signal=USR1@300 gives five "
    "minutes' notice. If the job had hung before, `rankwise run --kill-after SECONDS` says where, and frees its GPUs.",
)
GARBAGE_SIZE = Cause(
    SIZE_MISMATCH.name,
    "No memory is short: that size is garbage. A collective of objects, such as all_gather_object, has read it from "
    "another collective that it was paired with, or from one that had timed out.",
    SIZE_MISMATCH.remedy,
)
CONTAINER_NETWORK = Cause(
    "network",
    "NCCL has chosen interfaces of containers, over which other nodes most likely cannot be reached.",
    "Name an interface that all nodes share in NCCL_SOCKET_IFNAME, or set it to ^lo,docker,br-,veth.",
)
UNUSED_PARAMETERS = Cause(
    "unused-parameters",
    "Some parameters got no gradient in the step before, so DDP never finished its all-reduce.",
    "Make every parameter count towards the loss, or freeze the others with requires_grad_(False) before "
    "wrapping. If they vary from step to step, pass find_unused_parameters=True to DDP (in accelerate, "
    "DistributedDataParallelKwargs; in Trainer, ddp_find_unused_parameters). TORCH_DISTRIBUTED_DEBUG=INFO "
    "names them.",
)
READY_TWICE = Cause(
    "marked-ready-twice",
    "A parameter got its gradient twice in one step, which DDP cannot follow. Most often reentrant gradient "
    "checkpointing runs it twice, or it is also used outside forward.",
    "Checkpoint with use_reentrant=False (in Trainer, gradient_checkpointing_kwargs), leave "
    "find_unused_parameters off, and use parameters only inside the wrapped model's forward. If every step "
    "has the same graph, static_graph=True works too. TORCH_DISTRIBUTED_DEBUG=DETAIL names the parameter.",
)
"""These two are for when only the text of the error is known. `gradients` says more."""

_LAUNCHER_VARIABLES = "(RANK|LOCAL_RANK|WORLD_SIZE|LOCAL_WORLD_SIZE)"

# The first that matches wins.
_SIGNS = [
    (
        r"Expected to have finished reduction in the prior iteration|which did not receive grad for rank",
        UNUSED_PARAMETERS,
    ),
    (
        r"Expected to mark a variable ready only once|has been marked as ready twice",
        READY_TWICE,
    ),
    (r"CANCELLED AT \S+ DUE TO TIME LIMIT|job killed: walltime \d+ exceeded limit|TERM_RUNLIMIT", TIME_LIMIT),
    (r"SIGTERM came at the time limit", TIME_LIMIT),
    (
        rf"environment variable {_LAUNCHER_VARIABLES} expected, but not set|^KeyError: '{_LAUNCHER_VARIABLES}'",
        NO_LAUNCHER,
    ),
    (
        r"environment variable MASTER_(ADDR|PORT) expected, but not set",
        Cause(
            "rendezvous",
            "The ranks have not been told where to meet.",
            "Set MASTER_ADDR and MASTER_PORT before init_process_group, or start the script with torchrun.",
        ),
    ),
    (
        r"(Can't|[Cc]annot) (pickle|get local object) |PicklingError",
        Cause(
            "unpicklable",
            "An object could not be pickled, as those that go to a DataLoader worker or a spawned rank have to be.",
            "Define functions at the top level of a module, and create locks, files and handles in the process that "
            "uses them. With num_workers=0 a DataLoader pickles nothing.",
        ),
    ),
    (
        r"ibv_(reg_mr|create_(cq|qp))\w* failed.*Cannot allocate memory",
        Cause(
            "locked-memory",
            "InfiniBand could not pin memory. Most often the limit on locked memory is too low.",
            "Run `ulimit -l unlimited` before the job (docker run --ulimit memlock=-1; under SLURM, "
            "srun --propagate=NONE keeps the login node's limit out).",
        ),
    ),
    (
        r"Duplicate GPU detected",
        Cause(
            "duplicate-gpu",
            "Two ranks use the same GPU, and NCCL needs one for each.",
            "Call torch.cuda.set_device(local_rank) before any collective, and start at most one rank for each GPU.",
        ),
    ),
    (
        r"invalid device ordinal",
        Cause(
            "no-such-gpu",
            "A rank asked for a GPU that it cannot see.",
            "Choose the GPU by LOCAL_RANK, not by the global rank, start no more ranks on a node than it has GPUs, and "
            "check CUDA_VISIBLE_DEVICES.",
        ),
    ),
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
    (r"Tried to allocate more than 1EB", GARBAGE_SIZE),
    (
        r"unable to mmap \d+ bytes from file </torch_",
        Cause(
            "shared-memory",
            "A tensor in shared memory could not be mapped. Most often the process holds too many of them.",
            "Let DataLoader workers return a few large tensors, not many small ones, and clone those that you keep. Or "
            "raise vm.max_map_count.",
        ),
    ),
    (
        r"OutOfMemoryError(?!: out of resource)|(CUDA|HIP) (error: )?out of memory|CUBLAS_STATUS_ALLOC_FAILED"
        r"|Cuda failure (2 )?'out of memory'|Failed to CUDA calloc",
        Cause(
            "out-of-memory",
            "The GPU ran out of memory.",
            "Lower the batch size and accumulate gradients, or use gradient checkpointing, mixed precision or FSDP. If "
            "only GPU 0 fills up, look for torch.load without map_location, or a missing torch.cuda.set_device.",
        ),
    ),
    (
        r"^MemoryError|_ArrayMemoryError|can't allocate memory|Cannot allocate memory|std::bad_alloc"
        r"|Detected \d+ oom[-_]kill event|tasks? [\d,-]+: Out Of Memory",
        HOST_MEMORY,
    ),
    (
        r"EADDRINUSE|[Aa]ddress already in use|another process is utilizing it|server socket has failed to listen",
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
        r"Timed out waiting \d+ms for (recv|send)|Watchdog caught collective operation timeout"
        r"|timed out in blocking wait|WorkNCCL\(.*Timeout\(ms\)=\d+\) ran for"
        r"|failed to pass monitoredBarrier in|Application timeout caused pair closure"
        r"|retr(ie|ei)ving ncclUniqueId(?s:.*)(wait timeout|Socket Timeout|Timeout wait)",
        TIMEOUT,
    ),
    (
        r"watchdog got stuck for \d+ seconds",
        Cause(
            TIMEOUT.name,
            "NCCL's watchdog itself stood still, inside a call to CUDA or NCCL or for want of the GIL, so torch ended "
            "the process.",
            "Most often a collective hangs as well: run under `rankwise run` to see where. If the pause is meant, "
            "raise TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC.",
        ),
    ),
    (
        r"Timed out after \d+ seconds waiting for clients|client socket has timed out"
        r"|Rendezvous(Connection|Timeout)Error|Timed out initializing process group"
        r"|client socket has failed to connect to any network address|connection to the C10d store has failed",
        RENDEZVOUS,
    ),
    (
        r"no (socket|NCCL_SOCKET_IFNAME) interface found|socketStartConnect|socketPollConnect|NET/IB ?: Got completion"
        r"|Unable to find (address|interface) for|Gloo connectFullMesh failed|ncclSocketInit: |socketFinalizeAccept: "
        r"|WARN (Call to connect|Connect to \S+) failed|NET/OFI .*completed with error",
        Cause(
            "network",
            "The ranks cannot reach each other over the network.",
            "Name an interface that all nodes share in NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME, check the firewall, "
            "and run `rankwise doctor`. NCCL_DEBUG=INFO shows what NCCL tried.",
        ),
    ),
    (
        r"(DistStore|Runtime)Error: (Socket Timeout|wait timeout after(?!.*/terminal_state))",
        replace(RENDEZVOUS, text="A rank waited in vain for another at the store, where ranks meet to make a group."),
    ),
    (r"NET/Socket : Using .*\](br-|veth|docker)", CONTAINER_NETWORK),
]

_LOST_PEER = re.compile(
    r"closed by peer|reset by peer|Broken pipe|remote process exited|failed to recv|Socket closed"
    r"|closed by remote peer|communicator was aborted",
    re.I,
)
_WAIT_AT_STORE = re.compile(r"Socket Timeout|wait timeout after|waiting for clients|Timed out initializing process")
_TRANSPORT = re.compile(r"gloo|nccl|DistNetworkError|DistBackendError|DistStoreError", re.I)


def is_follow_on(raised: Raised) -> bool:
    """Whether it only says that another rank has gone."""
    return bool(_LOST_PEER.search(raised.message) and _TRANSPORT.search(raised.message))


def of_exception(raised: Raised) -> Cause | None:
    if raised.unpicklable:
        return _unpicklable(raised.unpicklable.path, raised.unpicklable.what)
    # The messages of chained exceptions count, and quoted source, which is indented, does not.
    return of_text("\n".join([*(line for line in raised.traceback.splitlines() if line[:1] != " "), raised.message]))


@functools.lru_cache(maxsize=256)
def of_text(messages: str) -> Cause | None:
    return next((cause for sign, cause in _SIGNS if re.search(sign, messages, re.MULTILINE)), None)


def same_error(one: Raised, other: Raised) -> bool:
    """Whether they differ at most in numbers, such as a rank, a GPU, a process id or an address."""
    return without_numbers(one.message) == without_numbers(other.message)


def without_numbers(message: str) -> str:
    return re.sub(r"0x[0-9a-f]+|\d+(\.\d+)?", "N", message)


def of_sizes(collectives: Sequence[Collective]) -> Cause:
    """For collectives that were paired with each other, and do not fit."""
    names = {"send" if each.name == "recv" else each.name for each in collectives}
    if len(names) > 1:
        return replace(SIZE_MISMATCH, text=f"Different collectives were paired: {' and '.join(sorted(names))}.")
    if not names:
        return SIZE_MISMATCH
    [name] = names
    if len({each.dtype for each in collectives if each.dtype}) > 1:
        remedy = "Convert the tensor to one dtype on every rank."
    else:
        remedy = _SIZE_REMEDIES.get(name, SIZE_MISMATCH.remedy)
    return Cause(SIZE_MISMATCH.name, f"The ranks passed tensors of different sizes or types to {name}.", remedy)


def is_timeout(raised: Raised | None) -> bool:
    """Whether the rank that raised it had only waited for others."""
    return raised is not None and of_exception(raised) is TIMEOUT


def has_waited_at_store(raised: Raised | None) -> bool:
    """Whether it only says that another rank did not come to make a group."""
    cause = raised and of_exception(raised)
    return bool(raised and cause and cause.name == RENDEZVOUS.name and _WAIT_AT_STORE.search(raised.message))


def is_vague(raised: Raised) -> bool:
    """NCCL's exceptions often leave the reason to a warning that it has printed, or to another rank."""
    return of_exception(raised) is None and (is_follow_on(raised) or "nccl" in raised.message.lower())


def advice(cause: Cause | None) -> list[str]:
    return [f"Cause: {cause.text}", f"Remedy: {cause.remedy}"] if cause else []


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
