"""How the program got to where it is: the tests that it passed, the regions that it is in, and the calls."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from rankwise.analysis.domain.lanes import RANKS, Lanes
from rankwise.analysis.domain.memory import Snapshot
from rankwise.analysis.domain.taint import CLEAN, Origin, Taint
from rankwise.analysis.domain.values import UNCONDITIONAL, AbstractObject, Conditions, Function, Scope, Value
from rankwise.libraries.vocabulary import Trait
from rankwise.source.source import Source

_MOST_ASSUMPTIONS = 24
DEEPEST_GUARD = 40
"""Beyond this depth, the checks of a program's arguments are no longer remembered."""
_serials = itertools.count()


class Outcome(NamedTuple):
    """The lanes that may take one side of a test, and what is then known."""

    lanes: Lanes
    assumed: Conditions = UNCONDITIONAL
    excluded: tuple[Conditions, ...] = ()


class Truth(NamedTuple):
    yes: Outcome
    no: Outcome
    taint: Taint = CLEAN

    def negated(self) -> Truth:
        return Truth(self.no, self.yes, self.taint)


class Decision:
    """One execution of a test."""

    only_raises = False
    """One side always raises, which ends the job and so is no way to hang."""
    single_process: bool | None = None
    """The outcome on which the program turned out to run without a process group."""
    is_handler = False

    def __init__(self, test: ast.AST, statement: ast.AST, frame: Frame, truth: Truth, doubt: bool) -> None:
        self.test = test
        self.statement = statement
        self.frame = frame
        self.source = frame.scope.module.source
        self.serial = next(_serials)
        self.truth = truth
        yes, no = truth.yes.lanes & RANKS, truth.no.lanes & RANKS
        self.lanes = yes | no
        self.undecided = yes & no
        self.is_ranked = bool(yes and no and yes != no)
        self.doubt = doubt
        self.local = truth.taint.local if self.undecided and not doubt and not self.is_ranked else None

    @property
    def parts_ranks(self) -> bool:
        return (self.is_ranked or self.local is not None) and not self.only_raises


class Guard:
    """A decision with the side taken, on top of those before it."""

    __slots__ = ("assumed", "decision", "depth", "excluded", "is_split", "outcome", "parent")

    def __init__(self, parent: Guard | None, decision: Decision, outcome: bool) -> None:
        self.parent = parent
        self.decision = decision
        self.outcome = outcome
        _, assumed, excluded = decision.truth.yes if outcome else decision.truth.no
        self.depth: int = parent.depth + 1 if parent else 1
        self.is_split: bool = decision.is_ranked or decision.local is not None or bool(parent and parent.is_split)
        if parent:
            known = parent.assumed
            assumed = (
                {**known, **{key: mask & known.get(key, -1) for key, mask in assumed.items()}} if assumed else known
            )
            if len(assumed) > _MOST_ASSUMPTIONS:
                assumed = dict(list(assumed.items())[-_MOST_ASSUMPTIONS:])
            excluded = (parent.excluded + excluded)[-_MOST_ASSUMPTIONS:]
        self.assumed: Conditions = assumed
        self.excluded: tuple[Conditions, ...] = excluded

    @property
    def side(self) -> Outcome:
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


def are_exclusive(a: Guard | None, b: Guard | None) -> bool:
    """Whether no job passes both, since they take different sides of a test on which all ranks agree."""
    if a is None or b is None:
        return False
    base = common(a, b)
    sides = {guard.decision: guard.outcome for guard in guards(a, base) if not guard.decision.parts_ranks}
    if any(sides.get(guard.decision, guard.outcome) != guard.outcome for guard in guards(b, base)):
        return True
    return any(
        isinstance(key, AbstractObject) and not key.taint.local and not mask & b.assumed.get(key, -1)
        for key, mask in a.assumed.items()
    )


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
    """A way through the program that has been set aside until it meets others."""

    snapshot: Snapshot
    lanes: Lanes
    guard: Guard | None
    value: Value | None = None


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
    born: int = 0
    yields: list[Value] | None = None
    on_yield: Callable[[Value], None] | None = None
    yielded_in: Region | None = None
