"""Judges facts about the machine and its settings. Each takes plain values, and None for what could not be read."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from rankwise.doctor.check import Check
from rankwise.runtime.diagnosis.causes import SHARED_MEMORY_REMEDY
from rankwise.runtime.node.gpus import Gpu

_MIB = 1 << 20
_ENOUGH_SHARED_MEMORY = 1024 * _MIB
_ENOUGH_OPEN_FILES = 4096
# Variable, the values that matter, and what they do.
_NCCL_RISKS = [
    ("NCCL_P2P_DISABLE", "1", "keeps GPUs from talking directly, which is slow unless peer-to-peer is broken here"),
    ("NCCL_SHM_DISABLE", "1", "sends traffic between this node's processes through the network"),
    ("NCCL_IB_DISABLE", "1", "turns InfiniBand off, which is slow between nodes"),
    ("CUDA_LAUNCH_BLOCKING", "1", "makes every kernel wait, which is slow and can hang NCCL"),
    ("TORCH_NCCL_ASYNC_ERROR_HANDLING", "0", "lets a job hang for ever after an NCCL error"),
    ("TORCH_FR_BUFFER_SIZE", "0", "turns off the recorder that tells Rankwise which collective a rank waits in"),
    (
        "TORCH_NCCL_TRACE_BUFFER_SIZE",
        "0",
        "turns off the recorder that tells Rankwise which collective a rank waits in",
    ),
]

OLDEST = {"torch": (2, 4), "accelerate": (0, 34), "transformers": (4, 45)}
"""The oldest releases that are supported."""


def version_of(text: str) -> tuple[int, ...]:
    numbers = re.match(r"(\d+)\.(\d+)", text)
    return (int(numbers[1]), int(numbers[2])) if numbers else ()


def kernel(system: str, release: str) -> Check:
    if system != "Linux" or not version_of(release):
        return Check("kernel", "skipped", f"Only Linux kernels are checked, and this is {system} {release}.")
    if version_of(release) < (5, 5):
        message = f"Linux {release} is older than 5.5, on which distributed jobs are known to hang."
        return Check(
            "kernel", "warning", message, "Upgrade the kernel to 5.5 or newer. In a container it is the host's."
        )
    return Check("kernel", "ok", f"Linux {release}.")


def _size(size: int) -> str:
    return f"{size / _MIB:.0f} MiB" if size < 1024 * _MIB else f"{size / _MIB / 1024:.1f} GiB"


def shared_memory(total_and_free: tuple[int, int] | None) -> Check:
    if total_and_free is None:
        return Check("shared-memory", "skipped", "There is no /dev/shm.")
    total, free = total_and_free
    message = f"/dev/shm holds {_size(total)}, of which {_size(free)} is free."
    if free >= _ENOUGH_SHARED_MEMORY:
        return Check("shared-memory", "ok", message)
    leftovers = "Delete what dead jobs have left in it. " if total >= 2 * _ENOUGH_SHARED_MEMORY else ""
    message += " DataLoader workers and NCCL fail when it runs out."
    return Check("shared-memory", "warning", message, leftovers + SHARED_MEMORY_REMEDY)


def open_files(limit: int | None) -> Check:
    if limit is None:
        return Check("open-files", "skipped", "This system has no limit on open files that can be read.")
    if 0 <= limit < _ENOUGH_OPEN_FILES:
        message = f"A process may open only {limit} files, and each tensor from a DataLoader worker takes one."
        return Check("open-files", "warning", message, "Run `ulimit -n 65536` before the job.")
    return Check("open-files", "ok", f"A process may open {limit if limit >= 0 else 'any number of'} files.")


def gpus(visible: Sequence[Gpu] | None, nproc: int | None) -> Check:
    if visible is None:
        return Check("gpus", "skipped", "nvidia-smi is missing or cannot list the GPUs.")
    if not visible:
        return Check("gpus", "ok", "No GPU is visible, so ranks run on the CPU.")
    if nproc and nproc > len(visible):
        message = f"{nproc} processes would share {len(visible)} visible GPU(s), and NCCL needs one for each."
        return Check("gpus", "error", message, f"Start at most {len(visible)}, or name more in CUDA_VISIBLE_DEVICES.")
    return Check("gpus", "ok", f"{len(visible)} visible: {', '.join(sorted({gpu.name for gpu in visible}))}.")


def accelerate_config(path: Path, config: Mapping[str, str] | None) -> Check:
    if config is None:
        return Check("accelerate-config", "ok", f"There is no {path}, so accelerate launch uses every visible GPU.")
    kind, count = config.get("distributed_type", "NO"), config.get("num_processes")
    if kind == "NO" or count == "1":
        message = (
            f"{path} makes accelerate launch start only one process (distributed_type {kind}, num_processes {count})."
        )
        remedy = "Run `accelerate config` again, or pass --multi_gpu --num_processes N."
        return Check("accelerate-config", "warning", message, remedy)
    return Check("accelerate-config", "ok", f"{path} starts {count or 'several'} processes with {kind}.")


def nccl_variables(environment: Mapping[str, str], interfaces: Sequence[str] | None) -> Check:
    wanted = environment.get("NCCL_SOCKET_IFNAME", "")
    if wanted and not wanted.startswith("^") and interfaces is not None:
        names = wanted.removeprefix("=").split(",")
        if not any(
            each == name if wanted[0] == "=" else each.startswith(name) for each in interfaces for name in names
        ):
            message = f"NCCL_SOCKET_IFNAME={wanted} matches no network interface."
            return Check("nccl-variables", "error", message, f"Unset it, or name one of: {', '.join(interfaces)}.")
    if risks := [f"{name}={value} {effect}." for name, value, effect in _NCCL_RISKS if environment.get(name) == value]:
        return Check("nccl-variables", "warning", " ".join(risks), "Unset what is left over from another problem.")
    given = [
        f"{name}={value}" for name, value in sorted(environment.items()) if name.startswith(("NCCL_", "TORCH_NCCL_"))
    ]
    return Check("nccl-variables", "ok", f"Set: {', '.join(given)}." if given else "None is set.")


def libraries(python: str, version: Sequence[int], packages: Mapping[str, str]) -> Check:
    listed = ", ".join(
        [f"Python {'.'.join(map(str, version))}", *(f"{name} {each}".strip() for name, each in packages.items())]
    )
    if "torch" not in packages:
        return Check(
            "libraries",
            "error",
            f"torch is not installed in {python}.",
            "Install it, or name another interpreter with --python.",
        )
    if tuple(version) < (3, 10):
        return Check(
            "libraries",
            "warning",
            f"{listed}. Rankwise cannot watch or debug this Python.",
            "Use Python 3.10 or newer.",
        )
    old = [name for name, oldest in OLDEST.items() if () < version_of(packages.get(name, "")) < oldest]
    if old:
        wanted = " and ".join(f"{name} {'.'.join(map(str, OLDEST[name]))}" for name in old)
        message = f"{listed}. That is older than Rankwise supports, so a hang may go unexplained."
        return Check("libraries", "warning", message, f"Upgrade to {wanted}, or newer.")
    if "transformers" in packages and "accelerate" not in packages:
        return Check("libraries", "warning", f"{listed}. Trainer needs accelerate.", "pip install accelerate")
    return Check("libraries", "ok", f"{listed}.")
