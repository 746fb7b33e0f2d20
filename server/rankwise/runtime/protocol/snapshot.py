"""What is known about one rank. Every source of evidence gives this, and leaves out what it cannot know.

Times are durations wherever possible, because the clocks of two nodes differ.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from .activity import Activity
from .collectives import Collective, Group, Record
from .frames import Stack
from .gradients import ReadyTwice, Unused
from .pace import Glimpse

Presence = Literal["answering", "silent", "held", "exiting", "exited", "lost"]
"""
- `silent`: it does not answer, since native code holds the GIL or the process is stopped.
- `held`: by a debugger.
- `exiting`: all ranks are through with their programs, and this one's process does not end.
- `lost`: its node has died or gone silent, so it is not known what it does, or whether it lives.
"""


@dataclass(frozen=True)
class Thread:
    stack: Stack = ()
    activity: Activity = "host"
    call: Collective | None = None
    """The collective that its frames show it to be inside."""
    name: str | None = None
    """None for the main thread."""
    daemon: bool = False
    bystander: bool = False
    """Nothing in its code can communicate, as with a progress bar's thread or a logger's."""
    still_for: float = math.inf
    """For how long it has been seen at the same instruction, with no collective started or finished."""
    at_place_for: float = math.inf
    """For how long it has been seen on the same line of the user's code, whatever a library does below that."""
    busy: bool = False
    """Its stack keeps changing."""
    polling: bool = False
    """Each of the last looks has found it in a loop that may never end, and runs no model."""
    idle_for: float = math.inf
    """For how long it has not been seen to move on. Going round in a polling loop does not count."""
    timed: bool = False
    """The program has given its wait a timeout, after which it may go on."""
    asleep: bool = False
    """It has used no CPU time since the look before."""


@dataclass(frozen=True)
class Worker:
    """A DataLoader worker of a rank that waits for its loader."""

    index: int
    pid: int
    stack: Stack = ()
    idle: bool = False
    """It waits to be given something to load."""

    @classmethod
    def at(cls, index: int, pid: int, stack: Stack) -> "Worker":
        """A forked worker still has the frames of its rank below its own."""
        loop = next((depth for depth, frame in enumerate(stack) if frame.function == "_worker_loop"), len(stack))
        idle = bool(stack) and all(frame.library == "stdlib" for frame in stack[:loop])
        return cls(index, pid, stack[: loop + 1], idle)


@dataclass(frozen=True)
class Unpicklable:
    path: str
    """Such as `DataLoader.collate_fn.model.forward`."""
    what: str


@dataclass(frozen=True)
class Raised:
    kind: str
    message: str
    """The last lines of the traceback: the kind and the text."""
    traceback: str = ""
    stack: Stack = ()
    unpicklable: Unpicklable | None = None
    collective: Collective | None = None
    """The one that it was raised in."""
    unwinding: bool = False
    """Python has not printed it: it was still on its way out when the program called `destroy_process_group`."""
    unused: Unused | None = None
    ready_twice: ReadyTwice | None = None


@dataclass(frozen=True)
class Look:
    """What one look into a living rank has shown."""

    quiet_for: float = math.inf
    """For how long it has neither started nor finished a collective, nor imported a module."""
    threads: tuple[Thread, ...] = ()
    """The one where the rank stands comes first: the main thread, unless a debugger holds another."""
    groups: Mapping[str, Group] = field(default_factory=dict)
    record: Record | None = None
    """None if the recorder was not read."""
    global_step: int | None = None
    """Of transformers' Trainer."""
    beat: int = 0
    """Differs from that of an earlier look if the rank has started or finished a collective since."""
    glimpse: Glimpse | None = None


@dataclass(frozen=True)
class Ending:
    raised: Raised | None = None
    exit_code: int | None = None
    """Negative for a signal. None while the process lives, and where only its parent could learn it."""
    orderly: bool = False
    """It ran Python's exit handlers."""
    at: float = math.inf
    """When it raised, or else when it ended. Only the order among the ranks matters."""
    stack: Stack = ()
    """Where a fatal signal found it."""
    record: Record | None = None
    """Its recorder at the end."""

    @property
    def failed(self) -> bool:
        return self.raised is not None or bool(self.exit_code)


@dataclass(frozen=True)
class Snapshot:
    rank: int
    look: Look = field(default_factory=Look)
    """For a rank that has ended, the last look before that."""
    presence: Presence = "answering"
    ending: Ending = field(default_factory=Ending)
    workers: tuple[Worker, ...] = ()
    host: str | None = None
    pid: int | None = None
    launched: bool = True
    """False if nothing shows that a launcher started it."""
    unused: Unused | None = None
    """Looked for only when a report is due."""

    @property
    def ended(self) -> bool:
        """It will start no more collectives."""
        return self.presence == "exited" or (self.ending.raised is not None and not self.ending.raised.unwinding)

    @property
    def record(self) -> Record | None:
        """The latest."""
        return (self.ending.record if self.ended else None) or self.look.record


@dataclass(frozen=True)
class Evidence:
    """All that is known about a job."""

    snapshots: tuple[Snapshot, ...]
    """In the order of their ranks. Those that cannot be seen have none."""
    world_size: int
    out_of_time: bool = False
    """The scheduler has told the job to end at its time limit, before any rank had failed."""
