"""How the program got to where it is: the tests that it passed, the regions that it is in, and the calls."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from rankwise.analysis.domain.conditions import NEVER, Condition
from rankwise.analysis.domain.lanes import RANKS, Lanes
from rankwise.analysis.domain.memory import Snapshot, now
from rankwise.analysis.domain.taint import CLEAN, Origin, Taint, Topic
from rankwise.analysis.domain.values import AbstractObject, Function, Scope, Value
from rankwise.libraries.vocabulary import Trait
from rankwise.source.source import Source


class Truth(NamedTuple):
    """The path conditions on the two sides of a test, and the taint of what it tests."""

    yes: Condition
    no: Condition
    taint: Taint = CLEAN
    is_shared: bool = False
    """All ranks test the same value. If the sides have different ranks, an earlier test has parted them."""

    def negated(self) -> Truth:
        return self._replace(yes=self.no, no=self.yes)


class Decision:
    """One execution of a test."""

    only_raises = False
    """One side always raises, which ends the job and so is no way to hang."""
    is_handler = False

    def __init__(self, test: ast.AST, statement: ast.AST, frame: Frame, truth: Truth) -> None:
        self.test = test
        self.statement = statement
        self.frame = frame
        self.source = frame.scope.module.source
        self.serial = now()
        self.truth = truth
        yes, no, taint = truth.yes.lanes & RANKS, truth.no.lanes & RANKS, truth.taint
        self.lanes = yes | no
        self.undecided = yes & no
        """The ranks that may take either side."""
        self.is_ranked = bool(yes and no and yes != no) and not truth.is_shared
        # In `rank == 0 and step % 10 == 0`, what is left open is not the rank.
        hides_rank = not self.is_ranked and not taint.local and bool(taint.ranked or taint.uneven)
        self.doubt = bool(self.undecided) and (taint.doubt or hides_rank)
        """It may be a rank test that is not understood."""
        self.local = taint.local if self.undecided and not self.doubt and not self.is_ranked else None
        """What each rank has for itself, and decides by."""

    @property
    def parts_ranks(self) -> bool:
        return (self.is_ranked or self.local is not None) and not self.only_raises

    @property
    def is_open(self) -> bool:
        """Whether the job may go either way here, and go on."""
        return bool(self.undecided) and not self.only_raises and not self.truth.taint.topics & Topic.MAIN_MODULE


class Guard:
    """A decision with the side taken, on top of those before it."""

    __slots__ = ("decision", "depth", "is_split", "outcome", "parent")

    def __init__(self, parent: Guard | None, decision: Decision, outcome: bool) -> None:
        self.parent = parent
        self.decision = decision
        self.outcome = outcome
        self.depth: int = parent.depth + 1 if parent else 1
        self.is_split: bool = decision.is_ranked or decision.local is not None or bool(parent and parent.is_split)
        """Whether the ranks may have parted here or before."""

    @property
    def side(self) -> Condition:
        return self.decision.truth.yes if self.outcome else self.decision.truth.no

    @property
    def favoured(self) -> Lanes:
        """The ranks that are surest to come this way: for `is_main or unknown`, rank 0."""
        lanes = self.side.lanes & RANKS
        return lanes & ~self.decision.undecided or lanes


def guards(guard: Guard | None, base: Guard | None = None) -> Iterator[Guard]:
    """Innermost first, down to the depth of `base`."""
    floor = base.depth if base else 0
    while guard is not None and guard.depth > floor:
        yield guard
        guard = guard.parent


def common(a: Guard | None, b: Guard | None) -> Guard | None:
    while a is not b and a is not None and b is not None:
        a, b = (a.parent, b) if a.depth > b.depth else (a, b.parent)
    return a if a is b else None


def are_exclusive(a: Condition, b: Condition) -> bool:
    """Whether no job takes both paths, on whatever ranks, since all its ranks agree on what tells the two apart."""
    return a.of_job() & b.of_job() is NEVER


@dataclass(eq=False, slots=True)
class Region:
    """A loop, or the body of a `with` or `try`, whether in this function or in a caller."""

    parent: Region | None
    kind: Literal["loop", "with", "try"]
    node: ast.AST
    frame: Frame
    guard: Guard | None
    traits: Trait = Trait.NONE
    count: int | None = None
    """How often a loop runs, if that is known."""
    is_unrolled: bool = False
    over_items: bool = False
    """It goes over things, such as models or phases, and does not count."""
    iterable: Value | None = None
    element: Value | None = None
    """What the current pass of a loop has taken from its iterable."""
    loaders: tuple[AbstractObject, ...] = ()
    uneven: Origin | None = None
    left_by: list[Exit] = field(default_factory=list)
    """The exits that only some ranks take out of a loop."""
    swallows: ast.ExceptHandler | ast.Call | None = None
    """The handler of a `try`, or the `suppress`, that lets a rank go on after any error."""
    catches_attribute_error: bool = False
    has_break: bool = False
    ends_together: bool = False
    """A `break` may end the loop at the same time on all ranks, whatever their iterables still hold."""
    born: int = field(default_factory=now)
    skipping: list[tuple[int, Region]] = field(default_factory=list)
    """Of a loop: each `try` whose handler goes on to the next iteration, with its place in the order of events."""

    @property
    def source(self) -> Source:
        return self.frame.scope.module.source


def regions(region: Region | None) -> Iterator[Region]:
    while region is not None:
        yield region
        region = region.parent


class PathState(NamedTuple):
    """A way through the program that has been set aside until it joins others."""

    snapshot: Snapshot
    when: Condition
    guard: Guard | None
    value: Value | None = None

    @property
    def lanes(self) -> Lanes:
        return self.when.lanes


ExitKind = Literal["return", "break", "continue", "quit"]


@dataclass(eq=False, slots=True)
class Exit:
    kind: ExitKind
    node: ast.AST
    source: Source
    path: PathState


@dataclass(eq=False, slots=True)
class Frame:
    """One call of a function, or the top level of a module."""

    scope: Scope
    function: Function | None = None
    caller: Frame | None = None
    call: ast.AST | None = None
    depth: int = 0
    context: tuple[Condition, ...] = ()
    """What holds in its callers, and has been left out of its own paths to keep those small."""
    is_repeated: bool = False
    yields: list[Value] | None = None
    on_yield: Callable[[Value], None] | None = None
    yielded_in: Region | None = None
