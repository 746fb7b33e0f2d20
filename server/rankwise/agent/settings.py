"""What a job tells its processes, through their environment."""

import json
from collections.abc import Mapping
from typing import NamedTuple

JOB_VARIABLE = "RANKWISE_JOB"
OWNER_VARIABLE = "RANKWISE_RANK_PID"
"""Set by a rank, so that the processes it starts do not take themselves for ranks."""


class Debugging(NamedTuple):
    debugpy: str
    """The folder of the package."""
    ranks: list[int] | None
    just_my_code: bool
    stop_on_entry: bool
    cpu_only: bool
    single_process: bool
    """The launcher starts one process and gives it no `RANK`."""


class Settings(NamedTuple):
    address: str | int
    """A Unix socket, or a loopback port."""
    token: str
    folder: str
    inherited: list[str | None]
    """The `rank_variables` that the job was started with. A cluster may set them for the node, not for a rank."""
    streams: list[list[int] | None]
    """Device and inode of the job's standard output and error, to tell whether a script has redirected its own."""
    tethered: bool
    """An editor owns the job: ranks label their output, and die with it."""
    debugging: Debugging | None

    def encode(self) -> str:
        return json.dumps(self)

    @classmethod
    def decode(cls, text: str) -> "Settings":
        settings = cls(*json.loads(text))
        return settings._replace(debugging=settings.debugging and Debugging(*settings.debugging))


def rank_variables(environment: Mapping[str, str]) -> list[str | None]:
    return [environment.get(name) for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID")]
