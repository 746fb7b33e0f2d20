"""The interpreter's state: where it is, on which path, and what it has recorded."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from rankwise.analysis import limits
from rankwise.analysis.domain import join
from rankwise.analysis.domain.conditions import ALWAYS, NEVER, Condition, one_of
from rankwise.analysis.domain.lanes import RANKS, Lanes
from rankwise.analysis.domain.memory import Memory, Store, now
from rankwise.analysis.domain.paths import Exit, ExitKind, Frame, Guard, PathState, Region
from rankwise.analysis.domain.taint import Origin
from rankwise.analysis.domain.values import AbstractObject, Class, Function, GuardedUnion, Module, Scope, Value
from rankwise.analysis.facts import DistributedEvidence, Facts, Forward, LibraryCall, Root, Site, Unit
from rankwise.analysis.interpreter.hooks import Models
from rankwise.analysis.limits import LimitHit
from rankwise.source.source import Source


class State:
    def __init__(self, facts: Facts, models: Models) -> None:
        self.facts = facts
        self.models = models
        self.memory = Memory()
        self.entry = Module(facts.entry, is_entry=True)
        self.modules = facts.modules = {facts.entry.path: self.entry}
        self.searching: set[Module] = set()
        """The modules whose star imports are being searched, so that a cycle ends."""
        self.world = Store(keeps_conditions=True)
        """The process's own state: its group and its random generators."""
        self.definitions: dict[ast.AST, Function | Class] = {}
        """What the `def` and `class` statements of the entry file have made."""
        self.followed: set[ast.AST] = set()
        self.quiet_calls: dict[object, object] = {}
        self.consulted: list[Condition] = []
        """The conditions that a path was found to settle, in that order."""
        self.mains: set[ast.AST] = set()
        """The functions that the top level has called itself, on every rank."""
        self.active: set[tuple[ast.AST, Scope]] = set()
        """The functions that are running, each with the scope that it closes over."""
        self.constants = AbstractObject()
        """Remembers the unknowns that keep their value for the whole job, such as `device_count()`."""
        self.nodes = 0
        """How many nodes the conditions had when the last statement started."""
        self.steps: float = 0
        """Statements run since the root started, in functions that had been followed before."""

        self.settled_by_numbers = 0
        """How many tests were decided by a number that a loop might change."""
        self.root = Root(Unit(is_script=True))
        self.launch: LibraryCall | None = None
        self.forward: Forward | None = None
        """The pass through a wrapper whose code is being run."""
        self.frame = Frame(self.entry.scope)
        self.scope = self.entry.scope
        self.statement: ast.AST = facts.entry.tree
        self.when = ALWAYS
        """The path condition."""
        self.guard: Guard | None = None
        self.region: Region | None = None
        self.exits: list[Exit] = []
        """Those that have not yet reached their loop or the end of their function."""
        self.pending: tuple[Exit, ...] = ()
        """Of those exits, the ones that only some ranks may have taken."""

    @property
    def live(self) -> Lanes:
        return self.when.lanes

    @property
    def source(self) -> Source:
        return self.scope.module.source

    @property
    def unit(self) -> Unit:
        return self.root.unit

    def site(self, node: ast.AST) -> Site:
        return Site(
            self.source, node, self.statement, self.when, self.guard, self.region, self.frame, self.pending,
            self.root, self.launch, now(), self.world.values.get("group"),
        )  # fmt: skip

    def origin(self, what: str, node: ast.AST) -> Origin:
        return Origin(what, self.source, node)

    def saw(self, evidence: DistributedEvidence, in_passing: bool = False) -> None:
        """Notes that the code is distributed. Evidence `in_passing` speaks only for the current root."""
        is_first = not self.root.evidence
        self.root.own_evidence = max(self.root.own_evidence, evidence)
        if is_first or self.root.signs:
            signs, path = self.root.signs, (*self.frame.context, self.when)[0]
            path = path if path.lanes & RANKS else ALWAYS
            if not any(level >= evidence and path.implies(earlier) for earlier, level in signs.items()):
                signs[path] = evidence
        if not in_passing:
            self.unit.evidence = max(self.unit.evidence, evidence)
        self.facts.distributed.update((self.source.path, self.entry.source.path))

    def assume(self, axiom: Condition) -> None:
        """Something holds on all paths of the unit. It is ignored if it is large, or would leave a rank without any."""
        if len(self.unit.axioms.unknowns | axiom.unknowns) > limits.CHOICE_VARIABLES:
            return
        axioms, when = self.unit.axioms & axiom, self.when & axiom
        if axioms.lanes == self.unit.axioms.lanes and when.lanes & RANKS == self.live & RANKS:
            self.unit.axioms, self.when = axioms, when

    def hit_limit(self, source: Source, node: ast.AST, text: str) -> None:
        self.root.is_cut_short = True
        self.facts.limits.setdefault(text, LimitHit(source.path, getattr(node, "lineno", 1), text))

    def resume(self, when: Condition, guard: Guard | None) -> None:
        """Goes on along a path."""
        self.when, self.guard = (when & self.unit.axioms).bounded(), guard

    def narrow(self, value: Value) -> Value:
        if type(value) is not GuardedUnion:
            return value
        here = join.narrowed(value, self.when)
        if here is not value:
            self.consulted += (
                when for when, _ in value.alternatives if when.lanes & self.live and not when.lanes_with(self.when)
            )
        return here

    def any_one(self, values: Sequence[Value]) -> Value:
        """One of these values, with no telling which."""
        selector = self.facts.diagrams.variable()
        options = (join.under(value, one_of(selector, 1 << at, len(values))) for at, value in enumerate(values))
        return self.narrow(join.union(option for each in options for option in each))

    def set_aside(self, value: Value | None = None) -> PathState:
        """Ends the current path for now."""
        path = PathState(self.memory.snapshot(), self.when, self.guard, value)
        self.when = NEVER
        return path

    def leave(self, kind: ExitKind, node: ast.AST, value: Value | None = None) -> None:
        if self.live:
            self.add_exit(Exit(kind, node, self.source, self.set_aside(value)))

    def add_exit(self, departure: Exit) -> None:
        self.exits.append(departure)
        guard = departure.path.guard
        if guard is not None and guard.is_split and departure.path.lanes & RANKS:
            self.pending += (departure,)

    def take_exits(self, since: int, *kinds: ExitKind) -> list[Exit]:
        if len(self.exits) == since:
            return []
        recent = self.exits[since:]
        taken = [departure for departure in recent if departure.kind in kinds]
        if taken:
            self.exits[since:] = [departure for departure in recent if departure.kind not in kinds]
            if self.pending:
                gone = set(taken)
                self.pending = tuple(departure for departure in self.pending if departure not in gone)
        return taken

    def drop_exits(self, since: int, *kinds: ExitKind) -> None:
        for departure in reversed(self.take_exits(since, *kinds)):
            self.memory.release(departure.path.snapshot)
