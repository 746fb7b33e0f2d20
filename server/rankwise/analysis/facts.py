"""What the analysis records, and rules read."""

from __future__ import annotations

import ast
import operator
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property, reduce
from pathlib import Path
from typing import Literal

from rankwise.analysis.domain.conditions import ALWAYS, Condition, Diagrams, one_of
from rankwise.analysis.domain.lanes import RANKS, Lanes
from rankwise.analysis.domain.paths import Decision, Exit, Frame, Guard, Region, are_exclusive, guards, regions
from rankwise.analysis.domain.values import AbstractObject, Argument, Arguments, Function, Module, Value, Wrapper
from rankwise.analysis.limits import LimitHit
from rankwise.analysis.project import Project, Strategy
from rankwise.analysis.summaries.call_graph import CallGraph
from rankwise.libraries.vocabulary import Action, Call, Role, Strategies, Trait
from rankwise.source.source import Source

FunctionId = tuple[Path, int]


_REPORTED = frozenset(
    {Role.CLIP, Role.STEP, Role.SET_EPOCH, Role.LOADER, Role.LOAD_STATE, Role.SPLIT, Role.SCHEDULER, Role.TRAINER}
    | {Role.TRACK, Role.TRACKER, Role.LIBRARY_TRACKER, Role.PREPARE, Role.SPAWN, Role.NOTEBOOK_LAUNCH}
)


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

    @property
    def evidence(self) -> DistributedEvidence:
        """That one command of a script trains on several ranks says nothing of another, which exports."""
        root, here = self.root, (*self.frame.context, self.when)[0]
        if not root.signs:
            return root.evidence
        shown = (level for path, level in root.signs.items() if not are_exclusive(path, here))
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


@dataclass(eq=False)
class Invocation:
    """A call of one of the project's functions. Where nothing calls it, the site is its definition."""

    site: Site
    function: Function
    frame: Frame | None = None
    """None if the call was not followed."""


@dataclass(eq=False)
class Collective:
    site: Site
    title: str
    """As the user knows it: `gather_for_metrics`."""
    operation: str
    """What must match on the other ranks: `all_gather`."""
    kind: Literal["plain", "save", "forward", "opaque"] = "plain"
    """A save or a forward is a collective only in some set-ups; of an opaque call nothing is known."""
    members: Lanes = RANKS
    is_certain: bool = True
    call: LibraryCall | None = None
    model: AbstractObject | None = None
    strategies: Strategies = Strategies.ALL
    """Those under which it is a collective."""


@dataclass(eq=False)
class Forward:
    site: Site
    model: Value
    bypasses: Wrapper | None
    """The wrapper that the model had by then, if the call does not go through it."""


@dataclass(eq=False)
class Backward:
    site: Site
    call: LibraryCall
    forwards: tuple[Forward, ...]


@dataclass(eq=False)
class FileAccess:
    site: Site
    call: LibraryCall
    action: Action | Literal["read"]
    paths: list[Value]
    main_only: bool = False
    is_tolerant: bool = False
    """Doing it twice at once is harmless, as with `exist_ok=True`."""
    contents: list[Value] = field(default_factory=list)
    """What is written."""


@dataclass(eq=False)
class HiddenAttribute:
    """An attribute is read from a wrapper that lacks it, by the program or by a library that it calls."""

    site: Site
    expression: ast.expr
    model: Value
    wrapper: Wrapper
    attribute: str
    when: Condition
    """The condition under which the model is a wrapper that lacks it."""
    reader: LibraryCall | None = None
    forward: Forward | None = None


@dataclass(eq=False)
class ModuleAttribute:
    """`.module` is read from a model that is not wrapped where `bare` holds."""

    site: Site
    model: Value
    wrapper: Wrapper
    bare: Condition


@dataclass(eq=False)
class Rebinding:
    """A name for a wrapper is given the model inside it."""

    site: Site
    wrapper: Wrapper

    def holds_in(self, frame: Frame | None) -> bool:
        """A local name is gone when its function returns."""
        if isinstance(self.site.node, ast.Assign) and isinstance(self.site.node.targets[0], ast.Attribute):
            return True
        while frame is not None and frame is not self.site.frame:
            frame = frame.caller
        return frame is not None


@dataclass(eq=False)
class PartialState:
    """Something that only the `having` ranks set is used by others."""

    site: Site
    name: str
    having: Lanes
    problem: Literal["unset", "none", "changed"]
    cause: Site | None = None


@dataclass(eq=False)
class DeviceUse:
    site: Site
    device: Value


@dataclass(eq=False)
class Iteration:
    site: Site
    loader: AbstractObject
    loop: Region | None
    """None if a library trains on it, out of sight."""


@dataclass(eq=False)
class OutsideGroup:
    """A call that needs the process group, which `stop` has ended, or which has not been started."""

    site: Site
    title: str
    stop: Site | None
    is_certain: bool = True


@dataclass(eq=False)
class Facts:
    entry: Source
    project: Project
    graph: CallGraph
    diagrams: Diagrams
    roots: list[Root] = field(default_factory=list)
    limits: dict[object, LimitHit] = field(default_factory=dict)
    wrappers: list[AbstractObject] = field(default_factory=list)
    """The wrappers that were made, and the models that were sharded in place."""
    calls: defaultdict[Role | None, list[LibraryCall]] = field(default_factory=lambda: defaultdict(list))
    library_calls: list[LibraryCall] = field(default_factory=list)
    """All of them, with or without a role."""
    invocations: list[Invocation] = field(default_factory=list)
    modules: dict[Path, Module] = field(default_factory=dict)
    collectives: list[Collective] = field(default_factory=list)
    forwards: list[Forward] = field(default_factory=list)
    backwards: list[Backward] = field(default_factory=list)
    trained: dict[Forward, bool] = field(default_factory=dict)
    """The passes whose results go to unseen code, each with whether that surely calls `backward` on them."""
    files: list[FileAccess] = field(default_factory=list)
    hidden_attributes: list[HiddenAttribute] = field(default_factory=list)
    module_attributes: list[ModuleAttribute] = field(default_factory=list)
    rebindings: list[Rebinding] = field(default_factory=list)
    bare_uses: list[Site] = field(default_factory=list)
    """After a rebinding: the expressions from which an attribute is read that the wrapper would hide."""
    partial_state: list[PartialState] = field(default_factory=list)
    devices: list[DeviceUse] = field(default_factory=list)
    iterations: list[Iteration] = field(default_factory=list)
    outside_group: list[OutsideGroup] = field(default_factory=list)
    polls: list[Site] = field(default_factory=list)
    """The `while` loops that wait for a file."""
    cuda_uses: list[LibraryCall] = field(default_factory=list)
    decisions: list[tuple[Decision, Root]] = field(default_factory=list)
    """Those in which some rank takes part."""
    seeded: dict[LibraryCall, bool | None] = field(default_factory=dict)
    """For each split and loader: whether all ranks' random generators then agreed, if that is known."""
    escaped: set[Value] = field(default_factory=set)
    """What was handed to code that is not followed."""
    entered: Counter[ast.AST] = field(default_factory=Counter)
    """How often each function was called."""
    mentions: list[tuple[Site, Value]] = field(default_factory=list)
    """Where the path of a written file is handed to code that is not followed."""
    considered: Strategies = Strategies.NONE
    """The strategies that the program itself tests for, or sets up."""
    may_be_job: bool = True
    """Whether anything that the file leads to can show that it runs on several ranks."""
    switches_trackers_off: bool = False
    distributed: set[Path] = field(default_factory=set)
    memo: dict[object, object] = field(default_factory=dict)
    """What several rules work out from the facts, done once."""

    @cached_property
    def strategies(self) -> Sequence[Strategy]:
        return self.project.strategies(self.entry)

    def count(self) -> int:
        """How many facts there are of the kinds that a rule can report, or that can show another to be harmless."""
        lists = (self.collectives, self.forwards, self.backwards, self.files, self.hidden_attributes, self.devices)
        more = (self.module_attributes, self.rebindings, self.partial_state, self.iterations, self.outside_group)
        calls = (found for role, found in self.calls.items() if role in _REPORTED)
        every: list[Sized] = [*lists, *more, self.wrappers, self.polls, self.limits, self.mentions, *calls]
        return sum(map(len, every))

    def uses(self, strategies: Strategies) -> Condition:
        """The condition that a job of several ranks is run with one of these strategies."""
        return one_of(self.diagrams.strategy, strategies, Strategies.ALL.bit_length()).on(RANKS)
