"""Collectives and process groups, as one rank knows them. Sends and receives count as collectives here."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from .frames import Stack

Side = Literal["host", "device"]
"""Where a backend works. gloo blocks the calling thread; NCCL queues the work on the GPU and returns at once."""

SETUP = "setup"
"""Creating process groups counts as a sequence of collectives on a group of this name."""
BATCH = "batch_isend_irecv"
HANDLE = "wait"
"""A wait for an `isend` or `irecv` on gloo, which records neither its direction nor its peer."""
UNKNOWN = "collective"
"""The name of one that only a group's counter shows."""

_HOST_BACKENDS = ("gloo", "mpi", "ucc")
_EQUAL_SIZES = ("all_reduce", "broadcast", "reduce", "all_gather", "reduce_scatter")
_SPELLINGS = {
    "all_reduce_barrier": "barrier",
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
}
_VARIANTS = ("_coalesced", "_base", "_into_tensor", "_tensor", "_single", "_oop")


def side_of(backend: str) -> Side:
    return "host" if backend in _HOST_BACKENDS else "device"


def plain_name(name: str) -> str:
    """One name for the variants of a collective: `_all_gather_base` and `all_gather_into_tensor` are `all_gather`."""
    name = name.lower().strip("_")
    for suffix in _VARIANTS:
        name = name.removesuffix(suffix)
    return _SPELLINGS.get(name, name)


@dataclass(frozen=True)
class Collective:
    name: str
    group: str | None = None
    """torch's name for the process group. None if it is not known."""
    number: int | None = None
    """Its position in its queue, from 1. None if it is not known, as for what only a stack shows."""
    side: Side = "host"
    peer: int | None = None
    """The global rank at the other end of a send or receive."""
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    parts: tuple[Collective, ...] = ()
    """The sends and receives of a batch."""
    overlapped: bool = False
    """It may have been started asynchronously, so the rank need not be waiting for it."""
    connecting: bool = False
    """NCCL is making the communicator, which it does at a group's first use, before it records anything."""
    stack: Stack = ()
    """Where the program started it, if the recorder says."""
    tag: int = 0
    """On gloo a send pairs only with a receive of the same tag. NCCL ignores it."""
    root: int | None = None
    """The global rank that a broadcast or scatter comes from, or a reduce or gather goes to. Only a stack shows it."""

    @property
    def is_p2p(self) -> bool:
        return self.name in ("send", "recv", BATCH, HANDLE)

    @property
    def queue(self) -> str:
        """A rank's collectives with the same queue finish in the order in which they were started."""
        return f"{self.side}:{self.group}" + (f":{self.name}:{self.peer}" if self.is_p2p else "")

    @property
    def communicator(self) -> str:
        """NCCL has one for each group, which batches use too, and one for each peer of a single send or receive."""
        return f"{self.group}" if self.peer is None else f"{self.group}:{self.peer}"

    @property
    def signature(self) -> tuple[str, int | None, str | None]:
        """What has to be equal on all ranks: the name, and for most collectives the number and type of elements."""
        if self.name in _EQUAL_SIZES and self.shape is not None:
            return self.name, math.prod(self.shape), self.dtype
        return self.name, None, None

    def pairs_with(self, other: Collective) -> bool:
        """Whether the backend can finish the two together, if they have the same position in one group."""
        mine, theirs = self._as_executed(), other._as_executed()
        return mine == theirs or (mine[0] == theirs[0] and None in (mine[1], theirs[1]))

    def _as_executed(self) -> tuple[str, int | None, str | None]:
        # NCCL has no barrier. torch uses an all-reduce of one float, which pairs with the program's own.
        return ("all_reduce", 1, "float32") if (self.name, self.side) == ("barrier", "device") else self.signature


@dataclass(frozen=True)
class Group:
    members: tuple[int, ...] = ()
    """Global ranks. Empty means all."""
    started: Mapping[Side, int] = field(default_factory=dict)
    """Each backend's count of what this rank has started. gloo counts sends and receives too; NCCL does not."""
    timeout: float | None = None


@dataclass(frozen=True)
class Record:
    """What a rank's flight recorder holds."""

    covers: tuple[Side, ...] = ()
    """Of the other side's collectives it knows nothing."""
    pending: tuple[Collective, ...] = ()
    """Started and not finished, oldest first."""
    entered: Mapping[str, int | None] = field(default_factory=dict)
    """For each queue that has been used, the number of the last collective started, or None if that is not known."""
    history: tuple[Collective, ...] = ()
    """The latest collectives, oldest first, finished or not."""
    connected: tuple[str, ...] = ()
    """The communicators of NCCL's that are known to have been made."""

    def __add__(self, other: Record) -> Record:
        """gloo and NCCL each have a recorder of their own."""
        covers = tuple(dict.fromkeys(self.covers + other.covers))
        entered = {**self.entered, **other.entered}
        history, connected = self.history + other.history, self.connected + other.connected
        return Record(covers, self.pending + other.pending, entered, history, connected)
