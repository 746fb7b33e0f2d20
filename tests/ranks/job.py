"""What is asked of the warm process, what it answers, and when a job counts as hung. Plain data, no processes."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Job:
    script: str
    """An absolute path. The script runs in its own folder."""
    launcher: Literal["torchrun", "python"]
    """Two ranks with torchrun's environment, or one plain process, which may start ranks itself."""
    probe: str
    """An expression, evaluated among the script's globals once it has ended well."""
    slow_writer: int = 0
    """The rank that opens a file for writing only when its peer can go no further."""


@dataclass
class Rank:
    state: Literal["running", "ok", "raised", "killed", "hung"] = "running"
    error: str = ""
    """`Type: message` of the exception, or the name of the signal."""
    line: str = ""
    """The script's innermost line that raised, or that the rank waits in."""
    collectives: list[str] = field(default_factory=list)
    """All that the rank has started, in order."""
    pending: int | None = None
    """The index of the first one that has not finished."""
    effects: list[tuple[str, str]] = field(default_factory=list)
    """Each `(kind, target)` of a write, an upload, or a call of the tracker."""
    probe: Any = None
    output: str = ""

    @property
    def waits_in(self):
        return None if self.pending is None else self.collectives[self.pending]


def can_never_finish(rank, peer):
    """Whether `rank` waits in a collective that `peer` has passed over, or has ended without.

    Collectives pair by position, and a position once filled stays so: a slow machine cannot make this true.
    """
    if rank.state != "running" or rank.pending is None:
        return False
    if rank.pending < len(peer.collectives):
        return peer.collectives[rank.pending] != rank.waits_in
    return peer.state != "running"
