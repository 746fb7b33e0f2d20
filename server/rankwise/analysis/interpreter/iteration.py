"""What iterating over a value gives, and what it sets off."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from rankwise.analysis.domain import join
from rankwise.analysis.domain.lanes import RANKS
from rankwise.analysis.domain.paths import Region
from rankwise.analysis.domain.taint import Taint
from rankwise.analysis.domain.values import (
    UNBOUND,
    AbstractObject,
    Const,
    GuardedUnion,
    Value,
    atoms,
    objects,
    sequence,
    taint_of,
    unknown,
)
from rankwise.analysis.facts import Iteration
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import collectives, data, wrappers
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Trait

_MOST_ITEMS = 6
VIEWS = ("keys", "values", "items")
_SHOWING = (*VIEWS, "list", "tuple", "set", "sorted")


def iterator(name: str, over: Sequence[Value]) -> AbstractObject:
    """`name` is `enumerate`, `zip`, a dictionary's view, or any other for one that passes elements on."""
    obj = AbstractObject()
    obj.name, obj.over = name, tuple(over)
    for source in over:
        obj.taint = obj.taint | taint_of(source)
    return obj


def sources(iterable: Value) -> list[AbstractObject]:
    """An iterable, and the containers whose contents it shows."""
    found = objects(iterable)
    for obj in objects(iterable):
        shown = obj.over or ((obj.parent,) if obj.parent and obj.name in _SHOWING else ())
        found += [source for each in shown for source in sources(each)]
    return found


def known_items(state: State, iterable: Value) -> Sequence[Value] | None:
    """The items of a short sequence that all ranks agree on."""
    if isinstance(iterable, GuardedUnion):
        found = set(atoms(iterable, state.live & RANKS))
        return known_items(state, found.pop()) if len(found) == 1 else None
    if not isinstance(iterable, AbstractObject):
        return None
    if iterable.name in ("enumerate", "zip") and iterable.over:
        columns = [known_items(state, source) for source in iterable.over]
        known = [column for column in columns if column is not None]
        if len(known) < len(columns):
            return None
        if iterable.name == "enumerate":
            known.insert(0, [Const(position) for position in range(len(known[0]))])
        return [sequence(types.TUPLE, row) for row in zip(*known, strict=False)]
    table = iterable.over[0] if iterable.name in VIEWS and iterable.over else iterable
    if isinstance(table, AbstractObject) and table.type == types.DICT:
        return _entries(state, table, "keys" if table is iterable else iterable.name)
    items = iterable.items
    # An empty list is usually filled somewhere that is not followed.
    if items is None or len(items) > _MOST_ITEMS or (not items and iterable.type == types.LIST):
        return None
    return items


def _entries(state: State, table: AbstractObject, view: str) -> Sequence[Value] | None:
    """An entry that not every path has set is `UNBOUND` on the others."""
    if table.size is None or table.store is None or not 0 < len(table.store.values) <= _MOST_ITEMS:
        return None

    def entry(key: object, value: Value) -> Value:
        def seen(held: Value) -> Value:
            if view == "values" or held is UNBOUND:
                return held
            return Const(key) if view == "keys" else sequence(types.TUPLE, (Const(key), held))

        return join.mapped(value, state.live, seen) if UNBOUND in atoms(value, state.live) else seen(value)

    return [entry(key, state.narrow(value)) for key, value in table.store.values.items()]


def start(state: State, iterable: Value, node: ast.expr, loop: Region | None) -> Value:
    """One element of the iterable. `loop` learns how long it is; without one this is `next`."""
    if loop is not None:
        loop.uneven = taint_of(iterable).uneven
        sizes = {obj.size for obj in objects(iterable)}
        loop.count = sizes.pop() if len(sizes) == 1 else None
    seen: set[AbstractObject] = set()

    def element(atom: Value) -> Value:
        if not isinstance(atom, AbstractObject):
            return AbstractObject()
        if atom.name in VIEWS:
            return unknown(element_taint(atom.taint))
        if atom.over:
            parts = [join.mapped(state.narrow(source), state.live, element) for source in atom.over]
            if atom.name in ("enumerate", "enumerate from"):
                return sequence(types.TUPLE, (AbstractObject(), parts[0]))
            return sequence(types.TUPLE, tuple(parts)) if atom.name == "zip" else parts[0]
        if wrappers.is_wrapper(atom) and wrappers.is_prepared(atom) and not atom.certain and atom.inner is not None:
            return element(data.prepared(atom.inner))  # Only now does it show what `prepare` was given.
        if atom.is_a(types.LOADER):
            if atom not in seen:
                seen.add(atom)
                _start_loader(state, atom, node, loop)
            return data.batch(state, atom, node)
        if atom.type == types.PARAMETER:
            return sequence(types.TUPLE, (AbstractObject(), atom)) if atom.name == "named_parameters" else atom
        inside = atom.items or atom.holds
        if inside and atom.type != types.DICT and not atom.made and not any(isinstance(each, Const) for each in inside):
            # Which of several models this is cannot be said, and so nothing is said of any.
            return state.narrow(inside[0]) if len(inside) == 1 else unknown(element_taint(atom.taint))
        return unknown(element_taint(atom.taint))

    return join.mapped(iterable, state.live, element)


def element_taint(taint: Taint) -> Taint:
    return taint._replace(uneven=None, length=None) if taint.uneven or taint.length else taint


def _start_loader(state: State, loader: AbstractObject, node: ast.expr, loop: Region | None) -> None:
    if loop is not None:
        loop.loaders += (loader,)
        state.facts.iterations.append(Iteration(state.site(node), loader, loop))
    # A prepared loader agrees on its shuffling with a broadcast, and an iterable one hands out each batch with one.
    is_fresh = loop is not None or any(isinstance(inner, ast.Call) for inner in ast.walk(node))
    if is_fresh and loader.traits & Trait.PREPARED and data.communicates(loader):
        collectives.record(state, node, "the loop over the prepared loader", "broadcast")
