"""The interpreter's state, and how paths part and meet."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field

from rankwise.analysis.domain import join
from rankwise.analysis.domain.lanes import EVERY, RANKS, Lanes
from rankwise.analysis.domain.memory import Memory, Slot, Store
from rankwise.analysis.domain.paths import Exit, ExitKind, Frame, Guard, PathState, Region, common, guards
from rankwise.analysis.domain.taint import Origin, Taint
from rankwise.analysis.domain.values import (
    UNBOUND,
    UNCONDITIONAL,
    AbstractObject,
    Alternative,
    Class,
    Conditions,
    Function,
    GuardedUnion,
    Imported,
    Junction,
    Module,
    Value,
)
from rankwise.analysis.facts import DistributedEvidence, Facts, LibraryCall, Root, Site, Unit
from rankwise.analysis.project import Project
from rankwise.source.source import Source


@dataclass(eq=False)
class Account:
    """What following one function has cost and brought so far."""

    runs: int = 0
    steps: int = 0
    is_active: bool = False
    has_collectives: bool = False
    is_called: bool = False
    may_differ: bool = False
    results: dict[object, Value] = field(default_factory=dict)


class State:
    def __init__(self, entry: Source, project: Project) -> None:
        self.project = project
        self.facts = Facts(entry, project)
        self.memory = Memory()
        self.entry = Module(entry, is_entry=True)
        self.modules = {entry.path: self.entry}
        self.searching: set[Module] = set()
        """The modules whose star imports are being searched, so that a cycle ends."""
        self.world = Store()
        """The process's own state: its group, its random generators, its environment."""
        self.accounts: dict[ast.AST, Account] = {}
        self.definitions: dict[ast.AST, Function | Class] = {}
        self.distributed_if: dict[object, int] = {}
        """The unknowns that turned out to say whether the job is distributed, each with the outcome that says so."""
        self.answers: dict[object, Value] = {}
        """What questions without arguments, such as `device_count()`, gave the first time."""
        self.wrappers: list[AbstractObject] = []
        self.steps = 0
        self.steps_abroad = 0
        """Of those, the ones in other files."""
        self.skips = 0
        """How often a function with collectives was not followed."""
        self.order = 0

        self.root = Root(Unit(is_script=True))
        self.launch: LibraryCall | None = None
        self.frame = Frame(self.entry.scope)
        self.scope = self.entry.scope
        self.statement: ast.AST = entry.tree
        self.live: Lanes = EVERY
        self.guard: Guard | None = None
        self.region: Region | None = None
        self.exits: list[Exit] = []
        """Those that have not yet reached their loop or the end of their function."""
        self.pending: tuple[Exit, ...] = ()

    @property
    def source(self) -> Source:
        return self.scope.module.source

    @property
    def unit(self) -> Unit:
        return self.root.unit

    def site(self, node: ast.AST) -> Site:
        self.order += 1
        return Site(
            self.source, node, self.statement, self.live, self.guard, self.region, self.frame, self.pending,
            self.root, self.launch, self.order, self.world.values.get("group"),
        )  # fmt: skip

    def origin(self, what: str, node: ast.AST) -> Origin:
        return Origin(what, self.source, node)

    def saw(self, evidence: DistributedEvidence) -> None:
        self.unit.evidence = max(self.unit.evidence, evidence)
        self.facts.distributed.update((self.source.path, self.entry.source.path))

    def narrow(self, value: Value) -> Value:
        if type(value) is not GuardedUnion:
            return value
        guard = self.guard
        if guard is None:
            return join.narrowed(value, self.live, UNCONDITIONAL, ())
        return join.narrowed(value, self.live, guard.assumed, guard.excluded)

    def set_aside(self, value: Value | None = None) -> PathState:
        """Ends the current path for now."""
        path = PathState(self.memory.snapshot(), self.live, self.guard, value)
        self.live = 0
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

    def join(self, paths: Sequence[PathState], widen: bool = False) -> Value | None:
        """Goes on with all these paths as one, and gives their joined value."""
        alive = _trusted([path for path in paths if path.lanes])
        value = None
        self.live = 0
        if len(alive) == 1:
            self.memory.restore(alive[0].snapshot)
            _, self.live, self.guard, value = alive[0]
        elif alive:
            value = _Meeting(self, alive, widen).hold()
        for path in reversed(paths):
            self.memory.release(path.snapshot)
        return value


def _trusted(paths: list[PathState]) -> list[PathState]:
    """An exception handler's values count only on lanes that have no other way: most handlers are never entered."""
    if len(paths) < 2:
        return paths
    base = _common_guard(paths)
    unusual = [any(guard.decision.is_handler for guard in guards(path.guard, base)) for path in paths]
    if not any(unusual) or all(unusual):
        return paths
    covered = 0
    for path, is_unusual in zip(paths, unusual, strict=True):
        covered |= 0 if is_unusual else path.lanes
    kept = [
        path._replace(lanes=path.lanes & ~covered) if odd else path for path, odd in zip(paths, unusual, strict=True)
    ]
    return [path for path in kept if path.lanes]


def _common_guard(paths: Sequence[PathState]) -> Guard | None:
    base = paths[0].guard
    for path in paths[1:]:
        base = common(base, path.guard)
    return base


class _Meeting:
    _MOST_GUARDS = 4

    def __init__(self, state: State, paths: list[PathState], widen: bool) -> None:
        self.state = state
        self.paths = paths
        self.widen = widen
        self.base = _common_guard(paths)
        self.lanes = 0
        self.shared = 0
        """The lanes that arrive by more than one path. The others need no conditions."""
        for path in paths:
            self.shared |= self.lanes & path.lanes
            self.lanes |= path.lanes
        # Whether the same ranks take every path, for a reason that all of them share.
        self.is_even = all(
            path.lanes & RANKS == self.lanes & RANKS
            and not any(guard.decision.doubt or guard.decision.local for guard in guards(path.guard, self.base))
            for path in paths
        )
        self._conditions: list[Conditions] = []

    def hold(self) -> Value | None:
        state, paths = self.state, self.paths
        states = state.memory.changes([path.snapshot for path in paths])
        for slot in list(max(states, key=lambda current: len(current))):
            self._join_slot(slot, states)
        # What the ranks know still holds if it is only the run with one process that joins them.
        several = [path for path in paths if path.lanes & RANKS]
        state.live, state.guard = self.lanes, _common_guard(several) if several else self.base
        return self._join([path.value for path in paths], paths, None)

    def _join_slot(self, slot: Slot, states: list[dict[Slot, Value | None]]) -> None:
        store, name = slot
        current = store.values.get(name)
        values = [each.get(slot, current) for each in states]
        paths = self.paths
        if store.born:
            # An object did not exist on the paths that were set aside before it was made.
            paths = [path if store.born < path.snapshot.taken else path._replace(lanes=0) for path in paths]
        joined = self._join(values, paths, store)
        if joined is not current and (joined is not None or any(path.lanes for path in paths)):
            self.state.memory.write(store, name, joined)

    def _join(self, values: list[Value | None], paths: list[PathState], store: Store | None) -> Value | None:
        first = None
        bound = absent = 0
        differ = False
        for value, path in zip(values, paths, strict=True):
            if not path.lanes:
                continue
            if value is None:
                absent |= path.lanes
                continue
            if type(value) is Imported:
                return value
            bound |= path.lanes
            differ = differ or (first is not None and value is not first)
            first = first or value
        unset = absent & ~bound & RANKS if bound & RANKS else 0
        is_optional = bool(absent and store is not None and store.keeps_conditions)
        if first is None or not (differ or unset or is_optional):
            return first
        if self.is_even and not is_optional and (merged := join.featureless(values)) is not None:
            return merged
        options: list[Alternative] = []
        for value, path, conditions in zip(values, paths, self.conditions(), strict=True):
            if value is not None and path.lanes:
                options += join.under(value, path.lanes, conditions)
            elif is_optional and path.lanes:
                options.append(Alternative(path.lanes, conditions, UNBOUND))
        if unset and not is_optional:
            options.append(Alternative(unset, UNCONDITIONAL, UNBOUND))
        joined = join.joined(options, self.lanes)
        return join.widened(joined, self.lanes) if self.widen else joined

    def conditions(self) -> list[Conditions]:
        if not self._conditions:
            junction = Junction()
            for position, path in enumerate(self.paths):
                conditions: dict[object, int] = {}
                for count, guard in enumerate(guards(path.guard, self.base)):
                    decision = guard.decision
                    if count == self._MOST_GUARDS:
                        break
                    if decision.undecided or decision.doubt:
                        conditions = {**guard.side.assumed, **conditions}
                        topics = decision.truth.taint.topics
                        if decision.local or decision.doubt or topics:
                            taint = Taint(local=decision.local, doubt=decision.doubt, topics=topics)
                            junction.taint = junction.taint | taint
                conditions[junction] = 1 << position
                self._conditions.append(conditions if path.lanes & self.shared else UNCONDITIONAL)
        return self._conditions
