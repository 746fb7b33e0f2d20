"""Where paths meet, they become one. A slot that they left with different values gets a guarded union."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any

from rankwise.analysis import limits
from rankwise.analysis.domain import join
from rankwise.analysis.domain.conditions import NEVER, Condition, any_of, chosen_anew
from rankwise.analysis.domain.lanes import RANKS
from rankwise.analysis.domain.memory import Fields, Slot
from rankwise.analysis.domain.paths import Exit, Guard, PathState, common, guards
from rankwise.analysis.domain.values import UNBOUND, Alternative, Imported, Value
from rankwise.analysis.interpreter.state import State


def merge(state: State, paths: Sequence[PathState], widen: bool = False) -> Value | None:
    """Goes on with all these paths as one, and gives their joined value."""
    alive = _trusted([path for path in paths if path.lanes])
    value = None
    state.when = NEVER
    if len(alive) == 1:
        state.memory.restore(alive[0].snapshot)
        state.resume(alive[0].when, alive[0].guard)
        value = alive[0].value
    elif alive:
        value = _Merge(state, alive, widen).join_all()
    for path in reversed(paths):
        state.memory.release(path.snapshot)
    return value


def rejoin(state: State, exits: Sequence[Exit], value: Value | None = None) -> Value | None:
    """Merges the current path with those that left it early."""
    return merge(state, [*(departure.path for departure in exits), state.set_aside(value)]) if exits else value


def _trusted(paths: list[PathState]) -> list[PathState]:
    """An exception handler's values count only on lanes that have no other way: most handlers are never entered."""
    if len(paths) < 2:
        return paths
    base = _common_guard(paths)
    usual = [path for path in paths if not any(guard.decision.is_handler for guard in guards(path.guard, base))]
    if len(usual) in (0, len(paths)):
        return paths
    covered = reduce(operator.or_, (path.lanes for path in usual))
    return usual + [path._replace(when=path.when.on(~covered)) for path in paths if path.lanes & ~covered]


def _common_guard(paths: Sequence[PathState]) -> Guard | None:
    return reduce(common, (path.guard for path in paths))


class _Merge:
    def __init__(self, state: State, paths: list[PathState], widen: bool) -> None:
        self.state = state
        self.paths = paths
        self.widen = widen
        self.whole = reduce(lambda whole, path: (whole | path.when).bounded(), paths, NEVER)

    @cached_property
    def conditions(self) -> list[Condition]:
        """What tells each path from the others. Where nothing known does, as after a loop, a new variable stands in."""
        owns = [path.when.given(self.whole).on(path.lanes) for path in self.paths]
        if len({variable for own in owns for variable in own.unknowns}) > limits.CHOICE_VARIABLES:
            return chosen_anew(owns, self.state.facts.diagrams)
        found: list[Condition] = []
        earlier = NEVER
        for path, own in zip(self.paths, owns, strict=True):
            if len(self.paths) > limits.CHOICE_VARIABLES and earlier.lanes_with(path.when):
                return chosen_anew(owns, self.state.facts.diagrams)
            if earlier.lanes_with(path.when):
                instead = self.state.facts.diagrams.either_way()
                found, own = [each & ~(own & instead) for each in found], own & (instead | ~any_of(found))
            found.append(own)
            earlier = (earlier | path.when).bounded()
        return found

    @cached_property
    def is_even(self) -> bool:
        """Whether the same ranks take every path, for a reason that all of them share."""
        ranks = self.whole.lanes & RANKS
        return all(each.lanes & RANKS == ranks and not each.taint.may_differ for each in self.conditions)

    def join_all(self) -> Value | None:
        state, paths = self.state, self.paths
        changes = state.memory.changes([path.snapshot for path in paths])
        slots = list(max(changes, key=lambda each: len(each)))
        for slot in slots:
            self._join_slot(slot, changes)
        # What the ranks know still holds if it is only the run with one process that joins them.
        state.resume(self.whole, _common_guard([path for path in paths if path.lanes & RANKS] or paths))
        value = self._join([path.value for path in paths], range(len(paths)), keeps_conditions=False)
        if any(store is state.world for store, _ in slots):
            state.models.world_joined(state)
        return value

    def _join_slot(self, slot: Slot, changes: list[dict[Slot, Any]]) -> None:
        store, name = slot
        current = store.values.get(name)
        # An object did not exist on the paths that were set aside before it was made.
        present = [at for at, path in enumerate(self.paths) if store.born < path.snapshot.taken]
        if type(store) is Fields:
            present = [at for at in present if self.paths[at].lanes & RANKS] or present
        values = [changes[at].get(slot, current) for at in present]
        if not values:
            return
        if type(store) is Fields:
            joined = join.joined_field(str(name), values)
        else:
            joined = self._join(values, present, store.keeps_conditions)
        if joined is not current:
            self.state.memory.write(store, name, joined)

    def _join(self, values: list[Value | None], present: Sequence[int], keeps_conditions: bool) -> Value | None:
        first = None
        bound = absent = 0
        differ = False
        for value, at in zip(values, present, strict=True):
            if value is None:
                absent |= self.paths[at].lanes
            elif type(value) is Imported:
                return value
            else:
                bound |= self.paths[at].lanes
                differ = differ or (first is not None and value is not first)
                first = first or value
        unset = absent if keeps_conditions else absent & ~bound & RANKS if bound & RANKS else 0
        if first is None or not (differ or unset):
            return first
        options: list[Alternative] = []
        for value, at in zip(values, present, strict=True):
            when = self.conditions[at]
            options += join.under(value, when) if value is not None else [Alternative(when.on(unset), UNBOUND)]
        options = join.without_features(options) if self.is_even else options
        return join.widened(join.union(options)) if self.widen else join.union(options)
