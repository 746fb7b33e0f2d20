"""A call that showed nothing is not run again with arguments of the same kinds: what it gave then stands for it.

A call is quiet if it recorded no fact, changed nothing in a way that later code could notice, and took no turn
because of what its caller had tested. So which calls are reused changes how long a check takes, and no verdict.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import NamedTuple

from rankwise.analysis.domain import join
from rankwise.analysis.domain.lanes import RANKS
from rankwise.analysis.domain.memory import Fields, Slot, Store
from rankwise.analysis.domain.taint import CLEAN, Taint
from rankwise.analysis.domain.unions import alternatives, atoms, items_of, sequence, taint_of, taint_of_all
from rankwise.analysis.domain.values import (
    TUPLE,
    AbstractObject,
    Arguments,
    Bound,
    Const,
    Dictionary,
    Function,
    GuardedUnion,
    Instance,
    Predicate,
    Scope,
    Series,
    Text,
    Value,
    Wrapper,
    unknown,
)
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.summaries.mentions import mentions_of


class _Quiet(NamedTuple):
    given: Hashable
    """The very values that it was called with."""
    result: Value
    is_repeatable: bool
    """The result holds no new object, so the same values give it again."""
    is_exact: bool
    """The result is an argument, or says something about one, so other values give another."""


def run_once(state: State, function: Function, arguments: Arguments, run: Callable[[], Value]) -> Value:
    values = [each.value for each in arguments.every()] + ([arguments.spread] if arguments.spread else [])
    key = _key(state, function, arguments, values) if state.facts.entered[function.node] > 1 else None
    if key is None:
        return run()
    given = tuple(each.alternatives if type(each) is GuardedUnion else each for each in values)
    quiet = state.quiet_calls.get(key)
    if isinstance(quiet, _Quiet) and quiet.given == given and quiet.is_repeatable:
        return state.narrow(quiet.result)
    if isinstance(quiet, _Quiet) and _is_data(quiet.result) and not quiet.is_exact:
        return _like(quiet.result, values)
    when, count, exits, consulted = state.when, state.facts.count(), len(state.exits), len(state.consulted)
    start = state.memory.snapshot()
    result = run()
    changes = state.memory.changes([start])[0]
    state.memory.release(start)
    is_quiet = (
        state.facts.count() == count
        and (state.live, len(state.exits)) == (when.lanes, exits)
        and all(each.unknowns.isdisjoint(when.unknowns) for each in state.consulted[consulted:])
        and not any(_shows(state, slot, before) for slot, before in changes.items() if slot[0].born < start.taken)
    )
    if is_quiet:
        found = [each for each in atoms(result, state.live) if isinstance(each, AbstractObject)]
        is_old = [each.born < start.taken or type(each) is Predicate for each in found]
        state.quiet_calls[key] = _Quiet(
            given,
            result,
            all(is_old),
            any(is_old) or (type(result) is GuardedUnion and not found) or any(type(each) is Text for each in found),
        )
    return result


def _key(state: State, function: Function, arguments: Arguments, values: list[Value]) -> Hashable:
    scope: Scope = function.scope
    outer = []
    while scope.parent is not None:
        names = scope.store.values
        outer += [_kind(state, names[chain[0]], 1) for chain in mentions_of(function.node).chains if chain[0] in names]
        scope = scope.parent
    context = (state.live, state.root.evidence, bool(state.guard and state.guard.is_split), len(state.facts.wrappers))
    stores = (_kinds_in(state, each) for each in (scope.store, state.world))
    return function.node, *context, *stores, *outer, *arguments.keywords, *(_kind(state, value, 2) for value in values)


def _kinds_in(state: State, store: Store) -> int:
    """A number that stays the same for as long as the kinds of a store's values do."""
    return state.constants.remembered(
        (store, store.version),
        lambda: hash(tuple((name, _kind(state, each, 0)) for name, each in store.values.items())),
    )


def _kind(state: State, value: object, depth: int) -> Hashable:
    """What a function can tell about a value, looking so many attributes deep."""
    if type(value) is Const:
        return value.value, value.taint is CLEAN
    if type(value) is GuardedUnion:
        return frozenset((when.of_strategy(), _kind(state, atom, depth)) for when, atom in value.alternatives)
    if isinstance(value, AbstractObject):
        taint = value.taint
        flags = taint is CLEAN or (*map(bool, taint), taint.topics)
        if type(value) is AbstractObject and not (value.type or value.store or value.holds or value.traits):
            return flags
        inside = (
            (*(items_of(value) or value.holds), *([value.inner] if type(value) is Wrapper else ())) if depth else ()
        )
        parts = [_kind(state, each, depth - 1) for each in inside]
        if value.store and depth:
            parts.append(_kinds_in(state, value.store))
            held = (each for each in value.store.values.values() if type(each) in (Instance, Series, Dictionary))
            parts += (_kind(state, each, 1) for each in held if depth > 1)
        return (
            type(value).__name__,
            value.type,
            getattr(value, "cls", None),
            flags,
            value.traits,
            bool(value.wrapper),
            *parts,
        )
    if isinstance(value, Bound):
        return value.function.node, _kind(state, value.receiver, depth - 1) if depth else None
    return value.node if isinstance(value, Function) and value.scope.parent is None else value


def _shows(state: State, slot: Slot, before: object) -> bool:
    store, name = slot
    after = store.values.get(name)
    if type(store) is Fields:
        return after != before and (
            name not in ("holds", "taint") or _kind_of_field(state, after) != _kind_of_field(state, before)
        )
    return not isinstance(before, Value) or join.is_news(before, after, state.live, numbers_matter=True)


def _kind_of_field(state: State, field: object) -> Hashable:
    if isinstance(field, Taint):
        return tuple(map(bool, field))
    return frozenset(_kind(state, each, 0) for each in field) if isinstance(field, tuple) else None


def _is_data(value: Value) -> bool:
    if type(value) is Series and value.type == TUPLE and value.items is not None:
        return all(map(_is_data, value.items))
    options = alternatives(value)
    return len({when.lanes & RANKS for when, _ in options} - {0}) < 2 and all(
        type(atom) in (Const, Predicate) or join.is_featureless(atom) or join.is_plain(atom) for _, atom in options
    )


def _like(earlier: Value, given: list[Value]) -> Value:
    """A result like an earlier one, whose taint comes from the arguments of this call."""
    if type(earlier) is Const:
        return earlier
    if type(earlier) is Series and earlier.type == TUPLE and earlier.items is not None:
        return sequence(TUPLE, tuple(_like(each, given) for each in earlier.items))
    old, new = taint_of(earlier), taint_of_all(given)
    if old is CLEAN:
        return unknown()
    return unknown(Taint._make((a and b) or a for a, b in zip(old, new, strict=True))._replace(topics=old.topics))
