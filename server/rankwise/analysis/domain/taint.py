"""What a value inherits from the values that it was computed from."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING, NamedTuple

from rankwise.source.source import Source

if TYPE_CHECKING:
    from rankwise.analysis.domain.values import AbstractObject
    from rankwise.analysis.facts import Forward, HiddenAttribute, LibraryCall


class Topic:
    """What a test is about, when its outcome is not known."""

    PERIOD = 1
    GRADIENT_SYNC = 2
    STRATEGY = 4
    EXISTENCE = 8
    MAIN_MODULE = 16
    PARALLELISM = 32


LEFT_BEHIND = "a value that only some ranks update"


class Origin(NamedTuple):
    what: str
    source: Source
    node: ast.AST


class Length(NamedTuple):
    """A number of steps computed from `len(loader)`, in units of the whole loader times `world_size ** power`."""

    loader: AbstractObject
    power: int
    origin: Origin


class Taint(NamedTuple):
    local: Origin | None = None
    """It is each rank's own: a batch, a loss, the clock."""
    ranked: Origin | None = None
    """It is computed from the rank, in a way that constant folding cannot follow."""
    doubt: bool = False
    """It may depend on the rank. Nothing is reported that assumes either way."""
    uneven: Origin | None = None
    """Its length, or for a number its size, differs between ranks."""
    samples: AbstractObject | None = None
    """The prepared loader of whose batch it has one row per sample."""
    length: Length | None = None
    checkpoint: LibraryCall | None = None
    hidden: HiddenAttribute | None = None
    """It is a part of a model that was reached around the wrapper."""
    topics: int = 0
    forwards: tuple[Forward, ...] = ()
    """The forward passes that `backward` on it goes through."""
    weights: tuple[LibraryCall, ...] = ()
    """The `state_dict` calls whose results it holds."""

    @property
    def may_differ(self) -> bool:
        return bool(self.local or self.ranked or self.doubt or self.uneven)

    def __or__(self, other: Taint) -> Taint:
        return combined(self, other)


CLEAN = Taint()
DOUBT = Taint(doubt=True)
_MOST_SOURCES = 6


def combined(a: Taint, b: Taint) -> Taint:
    if b is CLEAN or a is b:
        return a
    if a is CLEAN:
        return b
    return Taint(
        a.local or b.local,
        a.ranked or b.ranked,
        a.doubt or b.doubt,
        a.uneven or b.uneven,
        a.samples or b.samples,
        a.length or b.length,
        a.checkpoint or b.checkpoint,
        a.hidden or b.hidden,
        a.topics | b.topics,
        tuple(dict.fromkeys(a.forwards + b.forwards))[-_MOST_SOURCES:] if b.forwards else a.forwards,
        tuple(dict.fromkeys(a.weights + b.weights))[-_MOST_SOURCES:] if b.weights else a.weights,
    )


def of_structure(taint: Taint) -> Taint:
    """The marks of a value's type or shape, which have nothing to do with whose numbers it holds."""
    return DOUBT if taint.ranked or taint.doubt else CLEAN


def agreed(taint: Taint) -> Taint:
    """The marks of a value after a collective has made it the same on all ranks."""
    return Taint(forwards=taint.forwards) if taint.forwards else CLEAN
