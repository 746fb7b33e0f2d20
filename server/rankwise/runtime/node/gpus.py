"""The machine's GPUs, from nvidia-smi: importing torch to ask would take seconds."""

import csv
import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass

_DEVICE_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg", "/dev/accel")


@dataclass(frozen=True)
class Gpu:
    index: int
    uuid: str
    name: str
    free_mib: int | None
    total_mib: int | None


def visible_gpus(environment: Mapping[str, str]) -> list[Gpu] | None:
    """None if nvidia-smi cannot say."""
    command = ["nvidia-smi", "--query-gpu=index,uuid,name,memory.free,memory.total", "--format=csv,noheader,nounits"]
    try:
        output = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=10, check=True
        ).stdout
        rows = csv.reader(output.splitlines(), skipinitialspace=True)
        gpus = [Gpu(int(index), uuid, name, _mib(free), _mib(total)) for index, uuid, name, free, total in rows]
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    if "CUDA_VISIBLE_DEVICES" not in environment:
        return gpus
    visible = []
    for word in map(str.strip, environment["CUDA_VISIBLE_DEVICES"].split(",")):
        if word.startswith("MIG-"):
            return None  # This query does not list the slices of a GPU.
        named = [
            gpu for gpu in gpus if word == str(gpu.index) or (word.startswith("GPU-") and gpu.uuid.startswith(word))
        ]
        if not named:
            break  # CUDA too stops at the first that it does not know.
        visible.append(named[0])
    return visible


def _mib(text: str) -> int | None:
    return int(text) if text.isdecimal() else None


def is_cpu_only(environment: Mapping[str, str]) -> bool:
    if environment.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return True
    return not any(map(os.path.exists, _DEVICE_FILES)) and not visible_gpus(environment)
