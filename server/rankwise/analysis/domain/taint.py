"""Taint: what a value inherits from the values that it was computed from."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from rankwise.analysis import limits
from rankwise.source.source import Source

if TYPE_CHECKING:
    from rankwise.analysis.domain.paths import Region
    from rankwise.analysis.domain.values import AbstractObject
    from rankwise.analysis.facts import Forward, HiddenAttribute, LibraryCall, Site

LEFT_BEHIND = "a value that only some ranks update"


class Topic:
    """What a value is about. The bits are plain integers, since they are combined in the innermost loops."""

    PERIOD = 1
    """A remainder, as in `step % 10`."""
    GRADIENT_SYNC = 2
    STRATEGY = 4
    """By its name, it may tell one strategy from another."""
    EXISTENCE = 8
    """Whether a file exists."""
    MAIN_MODULE = 16
    PARALLELISM = 32
    """The number of ranks or devices."""
    AGREED = 64
    """A collective has made it the same on all ranks."""
    HIGHER_RANK = 128
    """A rank that the model world is too small to have."""


class Origin(NamedTuple):
    """Where a taint comes from, and how a message calls that."""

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
    """It is computed from the rank."""
    doubt: bool = False
    """It may depend on the rank. Nothing is reported that assumes either way."""
    uneven: Origin | None = None
    """Its length, or for a number its size, differs between ranks."""
    samples: AbstractObject | None = None
    """The prepared loader of whose batch it has one row per sample."""
    length: Length | None = None
    checkpoint: LibraryCall | None = None
    """The call that loaded it from a file."""
    hidden: HiddenAttribute | None = None
    """It is a part of a model that was reached around the wrapper."""
    topics: int = 0
    forwards: tuple[Forward, ...] = ()
    """The forward passes that `backward` on it goes through."""
    weights: tuple[LibraryCall, ...] = ()
    """The `state_dict` calls whose results it holds."""
    gathers: tuple[LibraryCall, ...] = ()
    """The gathers of a model's outputs that it is computed from. No gradient goes back through those."""
    evaluations: tuple[Region, ...] = ()
    """The loops without training from whose outputs it is computed, on this rank alone."""
    share: Site | None = None
    """Where it was cut out of a whole, as this rank's part."""

    @property
    def may_differ(self) -> bool:
        return bool(self.local or self.ranked or self.doubt or self.uneven)

    def __or__(self, other: Taint) -> Taint:
        if other is CLEAN or self is other:
            return self
        if self is CLEAN:
            return other
        return Taint(
            self.local or other.local,
            self.ranked or other.ranked,
            self.doubt or other.doubt,
            self.uneven or other.uneven,
            self.samples or other.samples,
            self.length or other.length,
            self.checkpoint or other.checkpoint,
            self.hidden or other.hidden,
            self.topics | other.topics,
            _latest(self.forwards + other.forwards) if other.forwards else self.forwards,
            _latest(self.weights + other.weights) if other.weights else self.weights,
            _latest(self.gathers + other.gathers) if other.gathers else self.gathers,
            _latest(self.evaluations + other.evaluations) if other.evaluations else self.evaluations,
            self.share or other.share,
        )

    def of_element(self) -> Taint:
        """The taint of one element of a collection that has this taint."""
        return self._replace(uneven=None, length=None, share=None) if self.uneven or self.length or self.share else self

    def of_structure(self) -> Taint:
        """The taint of a value's type or shape, which have nothing to do with whose numbers it holds."""
        return DOUBT if self.ranked or self.doubt else CLEAN

    def of_difference(self) -> Taint:
        """Only the part that says how the ranks' values differ."""
        if not (self.may_differ or self.evaluations):
            return CLEAN
        return Taint(self.local, self.ranked, self.doubt, evaluations=self.evaluations, share=self.share)

    def agreed(self) -> Taint:
        """What is left after a collective has made the value the same on all ranks."""
        return Taint(topics=Topic.AGREED, forwards=self.forwards, gathers=self.gathers)


CLEAN = Taint()
DOUBT = Taint(doubt=True)
_Call = TypeVar("_Call")


def _latest(calls: tuple[_Call, ...]) -> tuple[_Call, ...]:
    return tuple(dict.fromkeys(calls))[-limits.ALTERNATIVES :]
