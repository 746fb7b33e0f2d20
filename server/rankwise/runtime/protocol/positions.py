"""How far a rank has come in its program. Two ranks on one line may be in different iterations."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class LoopCounter:
    loop: str
    """The same text on every rank whose value of it can be compared."""
    name: str
    value: int


@dataclass(frozen=True)
class Position:
    counters: tuple[LoopCounter, ...] = ()
    """Of the loops around it and around its callers, outermost first."""
    counted: bool = False
    """The innermost of those loops has a counter."""
    site: str | None = None
    """Its line together with those of its callers."""
    passes: Mapping[str, int] = field(default_factory=dict)
    """By site, how often it has tested the condition of a breakpoint."""
    collectives: Mapping[str, int] = field(default_factory=dict)
    """By group, how many it has started. Empty once it has sent or received, since gloo counts that too."""
