"""How a rank spends its time in a job that advances: whether it works or waits for others, and how long steps take."""

from dataclasses import dataclass
from typing import Literal

from .frames import Frame, Stack

Doing = Literal["works", "waits", "unclear"]
"""On NCCL a rank waits while it has an unfinished collective, whatever its CPU does meanwhile."""


@dataclass(frozen=True)
class Glimpse:
    """One sample of the thread that trains."""

    doing: Doing
    at: float
    """By the rank's own clock."""
    started: int = 0
    """Collectives, so far."""
    queues: bool = False
    """It has a backend that only queues them, as NCCL does."""
    starved: float = 0.0
    """For how long the thread has been ready to run and has had no CPU, so far."""
    transfers: bool = False
    """It is in a send or a receive."""
    loads: bool = False
    """It waits for a DataLoader worker."""
    stack: Stack = ()


@dataclass(frozen=True)
class Steps:
    """The last steps, as the flight recorder shows them."""

    count: int = 0
    usual: float = 0.0
    """Seconds. Two steps in three take at least that long."""
    outliers: float = 0.0
    """The seconds that steps far longer than that have added to the time that was asked about."""
    transfers: bool = False
    """The rank sends or receives in them, as a stage of a pipeline does."""
    only_barriers: bool = False
    peers: tuple[int, ...] = ()
    """The ranks that it has had collectives with. Empty means all."""


@dataclass(frozen=True)
class Profile:
    """A rank's glimpses of some seconds, summed up. Shares are of that time."""

    rank: int
    seconds: float
    works: float
    waits: float
    starved: float = 0.0
    collectives: int = 0
    advances: int = 0
    """How often it was seen to have started any since the glimpse before."""
    longest: float = 0.0
    """The largest share in which it started none."""
    transfers: bool = False
    place: Frame | None = None
    """Where most of its work was."""
    loads: bool = False
    """Most of it was waiting for its DataLoader."""
    steps: Steps | None = None
    """Read only for a rank that mostly works. None without a recorder."""
    is_first: bool = False
    """On its node. Such a rank has chores of its own, such as checkpoints."""
    host: str | None = None


@dataclass(frozen=True)
class Round:
    """A call to take a profile of every rank."""

    name: str
    seconds: float


@dataclass(frozen=True)
class Profiles:
    """One node's answer."""

    round: str
    profiles: tuple[Profile, ...]
