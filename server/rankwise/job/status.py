"""What is known about a rank, as plain data."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from rankwise.agent.stacks import PLUMBING

State = Literal["running", "stopped", "blocked", "exited"]

_EQUAL_SIZES = ("all_reduce", "broadcast", "reduce", "all_gather", "reduce_scatter")


@dataclass(frozen=True)
class Frame:
    filename: str
    row: int
    function: str
    library: str | None = None

    def __str__(self) -> str:
        return f"{self.line} in {self.function}"

    @property
    def line(self) -> str:
        package = "" if self.library in (None, "stdlib") else f"{self.library}/"
        return f"{package}{os.path.basename(self.filename)}:{self.row}"

    def as_json(self) -> dict[str, Any]:
        return {"filename": self.filename, "row": self.row, "function": self.function}


Stack = tuple[Frame, ...]
"""Innermost first."""


def read_stack(frames: Sequence[dict[str, Any]]) -> Stack:
    return tuple(Frame(**frame) for frame in frames)


def without_plumbing(stack: Stack) -> Stack:
    """From the line that called into torch, accelerate or the standard library."""
    start = next((index for index, frame in enumerate(stack) if frame.library not in PLUMBING), 0)
    return stack[start:]


def place_of(stack: Stack) -> Frame | None:
    return next(iter(without_plumbing(stack)), None)


@dataclass(frozen=True)
class Collective:
    name: str
    group: str | None = None
    number: int | None = None
    """Its position among the group's collectives. None for a send or receive, and for what only the stack shows."""
    members: Sequence[int] = ()
    """Empty means every rank."""
    peer: int | None = None
    shape: Sequence[int] | None = None
    dtype: str | None = None
    backend: str | None = None

    def pairs_with(self, other: "Collective") -> bool:
        """For two that have the same position in the same group."""
        return self.name == other.name and (self.name not in _EQUAL_SIZES or self._payload == other._payload)

    @property
    def _payload(self) -> tuple[int | None, str | None]:
        return None if self.shape is None else math.prod(self.shape), self.dtype


@dataclass(frozen=True)
class Snapshot:
    stack: Stack = ()
    collective: Collective | None = None
    """What the rank waits in at this instant."""
    recent: Sequence[Collective] = ()
    entered: dict[str, int] | None = None
    """By group, the number of the last collective that it has entered. None if the recorder was not read."""
    global_step: int | None = None

    @classmethod
    def read(cls, answer: dict[str, Any]) -> "Snapshot":
        return cls(
            read_stack(answer["stack"]),
            answer["collective"] and Collective(**answer["collective"]),
            [Collective(**each) for each in answer["recent"]],
            answer["entered"],
            answer["global_step"],
        )


@dataclass(frozen=True)
class Raised:
    kind: str
    message: str
    """The last lines of the traceback: the kind and the text."""
    traceback: str = ""
    stack: Stack = ()
    unpicklable: dict[str, str] | None = None
    last_collective: Collective | None = None
    sources: Sequence[str] = ()


@dataclass(frozen=True)
class Status:
    rank: int
    state: State
    snapshot: Snapshot = field(default_factory=Snapshot)
    silent: bool = False
    """It does not answer, because native code holds the GIL or the process is stopped."""
    raised: Raised | None = None
    exit_code: int | None = None
    """Negative for a signal. None while it lives, and where only its parent could learn it."""
    orderly: bool = False
    """It ran Python's exit handlers."""
    ended_at: float = math.inf
    """When it raised, or else when it ended."""
    on_gloo: bool = False

    @property
    def waits_in(self) -> Collective | None:
        return self.snapshot.collective if self.state == "blocked" else None

    @property
    def failed(self) -> bool:
        return self.raised is not None or bool(self.exit_code)
