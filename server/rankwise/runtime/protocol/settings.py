"""What the watcher tells a job's processes, through their environment."""

import json
import os
import socket
from collections.abc import Mapping
from dataclasses import dataclass

from . import codec
from .frames import OWN_FOLDER

STARTUP_FOLDER = os.path.join(OWN_FOLDER, "agent", "startup")
"""It holds our `sitecustomize`, and goes first on a job's PYTHONPATH."""

JOB_VARIABLE = "RANKWISE_JOB"
OWNER_VARIABLE = "RANKWISE_RANK_PID"
"""Set by a rank, so that the processes it starts do not take themselves for ranks."""
MARKS_OF_A_JOB = ("SLURM_JOB_ID", "TORCHELASTIC_RUN_ID", "MASTER_PORT")
"""Variables that all ranks of a job have in common."""

RECORDER_VARIABLE, OLD_RECORDER_VARIABLE = "TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"
"""How many collectives torch's flight recorder keeps. A torch that knows the first name warns about the second."""
RECORDER_SIZE = 2000


@dataclass(frozen=True)
class Debugging:
    debugpy: str
    """The folder of the package."""
    ranks: tuple[int, ...] | None
    just_my_code: bool
    stop_on_entry: bool
    cpu_only: bool
    single_process: bool
    """The launcher starts one process and gives it no `RANK`."""
    gpus_are_chosen: bool = False
    inherited: tuple[str | None, ...] = ()
    """The `task_variables` that the job was started with."""


@dataclass(frozen=True)
class Settings:
    address: str | int
    """A Unix socket, or a loopback port."""
    token: str
    folder: str
    inherited: tuple[str | None, ...] = ()
    """The `rank_variables` that the job was started with. A cluster may set them for the node, not for a rank."""
    streams: tuple[tuple[int, ...], ...] = ((), ())
    """Device and inode of the job's standard output and error, to tell whether a script has redirected its own."""
    tethered: bool = False
    """An editor owns the job: ranks label their output, and die with it."""
    debugging: Debugging | None = None
    recorder_is_ours: bool = False
    """The user has not chosen a size for the recorder, so the watcher has set `OLD_RECORDER_VARIABLE`."""
    verify: bool = False

    def encode(self) -> str:
        return json.dumps({"version": codec.VERSION, **codec.encode(self)})

    @classmethod
    def decode(cls, text: str) -> "Settings":
        data = json.loads(text)
        codec.check_version(data.get("version") if isinstance(data, dict) else None)
        return codec.decode(cls, data)


def rank_variables(environment: Mapping[str, str]) -> tuple[str | None, ...]:
    return tuple(environment.get(name) for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID"))


def task_variables(environment: Mapping[str, str]) -> tuple[str | None, ...]:
    """Those by which srun, mpirun and Lightning number their processes, in place of `RANK`."""
    names = ("SLURM_STEP_ID", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "LOCAL_RANK")
    return tuple(environment.get(name) for name in names)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
