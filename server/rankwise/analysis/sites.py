"""Where and how something was reached: the program, the entry point, and the place with its path."""

from __future__ import annotations

import ast
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property, reduce
from pathlib import Path

from rankwise.analysis.domain.conditions import ALWAYS, Condition
from rankwise.analysis.domain.lanes import RANKS, Lanes
from rankwise.analysis.domain.paths import Exit, Frame, Guard, Region, are_exclusive, guards, regions
from rankwise.analysis.domain.values import AbstractObject, Argument, Arguments, Function, Value
from rankwise.libraries.vocabulary import Call, Trait
from rankwise.source.source import Source

FunctionId = tuple[Path, int]


class DistributedEvidence(IntEnum):
    """How sure it is that code runs on several ranks."""

    NONE = 0
    TRAINER = 1
    """It is written for one process or several alike, as with `Trainer`."""
    DISTRIBUTED = 2


@dataclass(eq=False)
class Unit:
    """What runs as one: a script, a function that nobody calls, or a class that nobody instantiates."""

    is_script: bool = False
    evidence: DistributedEvidence = DistributedEvidence.NONE
    axioms: Condition = ALWAYS
    """What holds on all its paths: the strategies that it can be run with, and which options make it distributed."""
    may_be_alone: bool = False
    """Its unseen caller may well run it on one rank only."""
    has_one_rank: bool = False
    launches: bool = False
    """It starts the ranks itself, so the rest of it runs in one process."""
    is_one_node: bool = False
    picks_devices: bool = False
    """GPU 0 is right on every rank, as when it sets `CUDA_VISIBLE_DEVICES` for each."""
    pads_to_one_length: bool = False
    accelerators: list[LibraryCall] = field(default_factory=list)
    shards: LibraryCall | None = None
    start_method: LibraryCall | None = None
    start: LibraryCall | None = None
    may_have_started: bool = False
    is_started_by_name: bool = False
    """It calls unseen code with a name like `init_distributed`."""


@dataclass(eq=False)
class Root:
    """One start of the interpreter: a script's top level, or a function that nothing in sight calls."""

    unit: Unit
    assumed_call: FunctionId | None = None
    own_evidence: DistributedEvidence = DistributedEvidence.NONE
    """What says nothing of the rest of its unit, as when one method of a model asks for the rank."""
    signs: dict[Condition, DistributedEvidence] = field(default_factory=dict)
    """The paths on which it showed its evidence, unless it had some from the start."""
    called: set[FunctionId] = field(default_factory=set)
    """The functions that were followed from it."""
    is_cut_short: bool = False
    """It hit a limit, so what it found is less sure."""

    @property
    def evidence(self) -> DistributedEvidence:
        return max(self.own_evidence, self.unit.evidence)


@dataclass(eq=False)
class Site:
    """A place in the code, reached in a certain way."""

    source: Source
    node: ast.AST
    statement: ast.AST
    when: Condition
    guard: Guard | None
    region: Region | None
    frame: Frame
    pending: tuple[Exit, ...]
    """The exits that only some ranks may have taken to skip this place."""
    root: Root
    launch: LibraryCall | None
    order: int
    group: Value | None
    """The state of the process group: true while it is up, or what ended it."""

    @property
    def unit(self) -> Unit:
        return self.root.unit

    @cached_property
    def evidence(self) -> DistributedEvidence:
        """That one command of a script trains on several ranks says nothing of another, which exports."""
        root = self.root
        if not root.signs:
            return root.evidence
        # A long path forgets its oldest tests, such as that of the command. The guards in each caller keep them.
        ways = [*self.frame.context[:1], self.when, *{g.decision.frame: g.side for g in self.guards[::-1]}.values()]
        shown = (level for path, level in root.signs.items() if not any(are_exclusive(path, way) for way in ways))
        return min(root.evidence, max(shown, default=DistributedEvidence.NONE))

    @cached_property
    def path(self) -> Condition:
        """Its condition, with all that the analysis learned later. Only for use when that has ended."""
        return (
            reduce(lambda path, more: (path & more).bounded(), self.frame.context[::-1], self.when) & self.unit.axioms
        )

    @property
    def lanes(self) -> Lanes:
        return self.when.lanes

    @cached_property
    def guards(self) -> list[Guard]:
        """Innermost first."""
        return list(guards(self.guard))

    @cached_property
    def regions(self) -> list[Region]:
        """Innermost first."""
        return list(regions(self.region))

    @property
    def ranks(self) -> Lanes:
        """The ranks that may get here, in a job of several."""
        in_parent = self.unit.launches and self.launch is None
        if in_parent or self.unit.has_one_rank:
            return 0
        return reduce(operator.and_, map(self.when.lanes_with, (self.unit.axioms, *self.frame.context)), RANKS)

    @cached_property
    def sure_ranks(self) -> Lanes:
        """Those of them that get here if any does; none if a test on the way may hide a rank."""
        lanes = self.ranks
        for guard in self.guards:
            if guard.decision.doubt or guard.decision.is_handler:
                return 0
            if guard.decision.is_ranked and guard.favoured != RANKS ^ 1:
                lanes &= guard.favoured
        return lanes

    @cached_property
    def topics(self) -> int:
        """What the tests on the way are about."""
        topics = 0
        for guard in self.guards:
            topics |= guard.decision.truth.taint.topics
        return topics

    @property
    def loops(self) -> list[Region]:
        return [region for region in self.regions if region.kind == "loop"]

    def within(self, trait: Trait) -> Region | None:
        return next((region for region in self.regions if region.traits & trait), None)

    def callers(self) -> Iterator[tuple[Source, ast.AST, Function]]:
        """The calls that lead here, innermost first, each with the function that it entered."""
        frame = self.frame
        while frame.caller is not None:
            if frame.call is not None and frame.function is not None:
                yield frame.caller.scope.module.source, frame.call, frame.function
            frame = frame.caller


@dataclass(eq=False)
class LibraryCall:
    site: Site
    name: str
    spec: Call
    arguments: Arguments
    named: dict[str, Argument]
    """The arguments by parameter, with the receiver as `self`."""
    result: Value | None = None
    is_dropped: bool = False

    def value(self, parameter: str) -> Value | None:
        argument = self.named.get(parameter)
        return argument.value if argument else None

    def node(self, parameter: str) -> ast.expr | None:
        argument = self.named.get(parameter)
        return argument.node if argument else None

    @property
    def first(self) -> Value:
        """The first argument, however it was passed."""
        given = self.arguments.every()
        return self.value(self.spec.parameters.partition(" ")[0]) or (given[0].value if given else AbstractObject())

    @property
    def targets(self) -> Sequence[ast.expr] | None:
        """What the result is unpacked into."""
        match self.site.statement:
            case ast.Assign(targets=[*_, ast.Tuple(elts=names) | ast.List(elts=names)], value=value):
                return names if value is self.site.node else None
        return None

    @property
    def title(self) -> str:
        return self.name.rpartition(".")[2]
