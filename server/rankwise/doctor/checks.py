"""Gathers the facts, and runs the checks on them."""

import os
import platform
import re
import shutil
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rankwise.doctor import all_reduce, machine
from rankwise.doctor.check import Check
from rankwise.runtime.node import interpreter
from rankwise.runtime.node.accelerate_config import config_path, read_config
from rankwise.runtime.node.gpus import visible_gpus

_PACKAGES = ("torch", "accelerate", "transformers", "deepspeed", "peft")
_PROCESS_COUNT = re.compile(r"--nproc[-_]per[-_]node[= ](\d+)|--num[-_]processes[= ](\d+)")
_OVERRIDES_CONFIG = re.compile(r"--(multi[-_]gpu|num[-_]processes|use[-_](fsdp|deepspeed))\b")


def all_checks(python: str, nproc: int | None, time_limit: float) -> Iterator[Check]:
    environment, cwd = os.environ, Path.cwd()
    yield from _cheap(environment, nproc)
    yield _accelerate_config((), environment, cwd)
    packages: Mapping[str, str] = {}
    try:
        found = interpreter.inspect(python, _PACKAGES, environment, cwd)
    except interpreter.InterpreterError as error:
        yield Check("libraries", "error", str(error), "Name the interpreter that you train with, with --python.")
    else:
        packages = found.packages
        yield machine.libraries(python, found.version, packages)
    if "torch" in packages:
        yield from all_reduce.check(lambda variables: all_reduce.attempt(python, variables, time_limit), environment)
    else:
        yield Check("all-reduce", "skipped", "It needs torch.")


def quick_warnings(
    words: Sequence[str], environment: Mapping[str, str], cwd: Path, nproc: int | None = None
) -> list[str]:
    """For the start of a job: only what takes no time, and only what is wrong."""
    line = " ".join(words)
    # accelerate counts the processes of all machines.
    if (counts := _PROCESS_COUNT.findall(line)) and not re.search(r"--num[-_]machines[= ](?!1\b)", line):
        nproc = int("".join(counts[-1]))
    checks = list(_cheap(environment, nproc))
    if re.search(r"accelerate(\.commands\.|[ -])launch", line) and not _OVERRIDES_CONFIG.search(line):
        checks.append(_accelerate_config(words, environment, cwd))
    # Those who tune NCCL have their reasons, and 1024 files is most systems' default: neither is worth a nag.
    minor = ("nccl-variables", "open-files") if (_open_file_limit() or 1024) >= 1024 else ("nccl-variables",)
    worth_saying = [
        check for check in checks if check.is_problem and (check.status == "error" or check.name not in minor)
    ]
    return [f"{check.message} {check.remedy}" for check in worth_saying]


def _cheap(environment: Mapping[str, str], nproc: int | None) -> Iterator[Check]:
    yield machine.kernel(platform.system(), platform.release())
    usage = shutil.disk_usage("/dev/shm") if os.path.isdir("/dev/shm") else None
    yield machine.shared_memory((usage.total, usage.free) if usage and usage.total else None)
    yield machine.open_files(_open_file_limit())
    yield machine.gpus(visible_gpus(environment), nproc)
    try:
        interfaces = [name for _, name in socket.if_nameindex()]
    except OSError:
        interfaces = None
    yield machine.nccl_variables(environment, interfaces)


def _accelerate_config(words: Sequence[str], environment: Mapping[str, str], cwd: Path) -> Check:
    path = config_path(words, environment, cwd)
    return machine.accelerate_config(path, read_config(path))


def _open_file_limit() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
