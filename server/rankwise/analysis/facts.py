"""What the analysis records, and rules read."""

from __future__ import annotations

import ast
from collections import Counter, defaultdict
from collections.abc import Sequence, Sized
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from rankwise.analysis.domain.conditions import Condition, Diagrams, one_of
from rankwise.analysis.domain.lanes import RANKS, Lanes
from rankwise.analysis.domain.paths import Decision, Frame, Region
from rankwise.analysis.domain.values import AbstractObject, Function, Module, Value, Wrapper
from rankwise.analysis.limits import LimitHit
from rankwise.analysis.project import Project, Strategy
from rankwise.analysis.sites import DistributedEvidence as DistributedEvidence
from rankwise.analysis.sites import LibraryCall as LibraryCall
from rankwise.analysis.sites import Root as Root
from rankwise.analysis.sites import Site as Site
from rankwise.analysis.sites import Unit as Unit
from rankwise.analysis.summaries.call_graph import CallGraph
from rankwise.libraries.vocabulary import Action, Role, Strategies
from rankwise.source.source import Source

_REPORTED = frozenset(
    {Role.CLIP, Role.STEP, Role.SET_EPOCH, Role.LOADER, Role.LOAD_STATE, Role.SPLIT, Role.SCHEDULER, Role.TRAINER}
    | {Role.SEED, Role.CHECKPOINT}
    | {Role.TRACK, Role.TRACKER, Role.LIBRARY_TRACKER, Role.PREPARE, Role.SPAWN, Role.NOTEBOOK_LAUNCH}
)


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
class LayerCall:
    """A layer is called during a forward pass that is followed."""

    site: Site
    layer: AbstractObject
    forward: Forward


@dataclass(eq=False)
class Backward:
    site: Site
    call: LibraryCall
    forwards: tuple[Forward, ...]
    gathers: tuple[LibraryCall, ...] = ()
    """Those that the loss is computed from."""
    through: tuple[AbstractObject, ...] = ()
    """The wrappers and sharded models that it most likely trains."""


@dataclass(eq=False)
class Freezing:
    """`requires_grad` is set on a model, on a layer, or on parameters of either."""

    site: Site
    owner: AbstractObject
    freezes: bool | None
    """None if the value is not known."""
    is_whole: bool
    """It concerns all parameters of the owner."""


@dataclass(eq=False)
class ScoreUse:
    """What this rank computed in a loop without training is shown after that loop, or given to a scheduler."""

    site: Site
    evaluations: tuple[Region, ...]
    steers: bool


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
    layer_calls: list[LayerCall] = field(default_factory=list)
    backwards: list[Backward] = field(default_factory=list)
    freezings: list[Freezing] = field(default_factory=list)
    fresh_tensors: list[Site] = field(default_factory=list)
    """Where a tensor is made from nothing, under some test."""
    score_uses: list[ScoreUse] = field(default_factory=list)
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
    local_decisions: list[Decision] = field(default_factory=list)
    """Those that each rank makes by what it has for itself."""
    seeded: dict[LibraryCall, bool | None] = field(default_factory=dict)
    """For each split, loader, `backward` and `fit`: whether the ranks' random generators then agreed, if known."""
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

    @cached_property
    def is_test(self) -> bool:
        return self.project.is_test(self.entry)

    def count(self) -> int:
        """How many facts there are of the kinds that a rule can report, or that can show another to be harmless."""
        lists = (self.collectives, self.forwards, self.backwards, self.files, self.hidden_attributes, self.devices)
        more = (self.module_attributes, self.rebindings, self.partial_state, self.iterations, self.outside_group)
        calls = (found for role, found in self.calls.items() if role in _REPORTED)
        training = (self.layer_calls, self.freezings, self.score_uses)
        every: list[Sized] = [*lists, *more, *training, self.wrappers, self.polls, self.limits, self.mentions, *calls]
        return sum(map(len, every))

    def uses(self, strategies: Strategies) -> Condition:
        """The condition that a job of several ranks is run with one of these strategies."""
        return one_of(self.diagrams.strategy, strategies, Strategies.ALL.bit_length()).on(RANKS)
