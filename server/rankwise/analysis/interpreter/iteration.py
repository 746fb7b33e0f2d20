"""What iterating over a value gives."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import cache

from rankwise.analysis import limits
from rankwise.analysis.domain import join
from rankwise.analysis.domain.lanes import RANKS
from rankwise.analysis.domain.paths import Region
from rankwise.analysis.domain.taint import DOUBT
from rankwise.analysis.domain.unions import atoms, objects, sequence, taint_of, taint_of_all
from rankwise.analysis.domain.values import (
    TUPLE,
    UNBOUND,
    AbstractObject,
    Arguments,
    Const,
    Dictionary,
    Function,
    GuardedUnion,
    Instance,
    Series,
    Value,
    View,
    unknown,
)
from rankwise.analysis.interpreter import attributes, calls, containers
from rankwise.analysis.interpreter.state import State

VIEWS = ("keys", "values", "items")
_SHOWING = (*VIEWS, "list", "tuple", "set", "sorted")


def view(name: str, over: Sequence[Value]) -> View:
    result = View()
    result.name, result.over, result.taint = name, tuple(over), taint_of_all(over)
    return result


def sources(iterable: Value) -> list[AbstractObject]:
    """An iterable, and the containers whose contents it shows."""
    found = objects(iterable)
    for obj in objects(iterable):
        shown = obj.over if type(obj) is View else (obj.parent,) if obj.parent and obj.name in _SHOWING else ()
        found += [source for each in shown for source in sources(each)]
    return found


def known_items(state: State, iterable: Value) -> Sequence[Value] | None:
    """The items of a short sequence that all ranks agree on."""
    if type(iterable) is GuardedUnion:
        found = atoms(iterable, state.live & RANKS)
        return known_items(state, found[0]) if len(found) == 1 else None
    if type(iterable) is View and iterable.name in ("enumerate", "zip"):
        columns = [column for source in iterable.over if (column := known_items(state, source)) is not None]
        if len(columns) < len(iterable.over):
            return None
        if iterable.name == "enumerate":
            columns.insert(0, [Const(position) for position in range(len(columns[0]))])
        return [sequence(TUPLE, row) for row in zip(*columns, strict=False)]
    table, shown = (iterable.over[0], iterable.name) if type(iterable) is View and iterable.over else (iterable, "keys")
    if type(table) is Dictionary and shown in VIEWS:
        return _entries(state, table, shown)
    if type(iterable) is not Series or iterable.items is None or len(iterable.items) > limits.UNROLLED_ITEMS:
        return None
    # An empty list is usually filled somewhere that is not followed.
    return iterable.items if iterable.items or iterable.type == TUPLE else None


def _entries(state: State, table: Dictionary, shown: str) -> Sequence[Value] | None:
    """An entry that not every path has set is `UNBOUND` on the others."""
    if not table.is_exact or not 0 < len(table.store.values) <= limits.UNROLLED_ITEMS:
        return None

    def entry(key: object, value: Value) -> Value:
        def seen(held: Value) -> Value:
            if shown == "values" or held is UNBOUND:
                return held
            return Const(key) if shown == "keys" else sequence(TUPLE, (Const(key), held))

        return join.mapped(value, state.live, seen) if UNBOUND in atoms(value, state.live) else seen(value)

    return [entry(key, state.narrow(value)) for key, value in table.store.values.items()]


def start(state: State, iterable: Value, node: ast.expr, loop: Region | None) -> Value:
    """One element of the iterable. `loop` learns how long it is; without one this is `next`."""
    if loop is not None:
        loop.uneven = taint_of(iterable).uneven
        sizes = {obj.size for obj in objects(iterable)}
        loop.count = sizes.pop() if len(sizes) == 1 else None

    @cache
    def element(atom: Value) -> Value:
        if not isinstance(atom, AbstractObject):
            return AbstractObject()
        if type(atom) is View and atom.name in VIEWS:
            value = containers.any_element(state, objects(atom.over[0])[0]) if atom.name != "keys" else None
            pair = sequence(TUPLE, (AbstractObject(), value)) if value and atom.name == "items" else value
            return pair or _with_key(atom) or unknown(atom.taint.of_element())
        if type(atom) is View and atom.over:
            parts = [join.mapped(state.narrow(source), state.live, element) for source in atom.over]
            if atom.name.startswith("enumerate"):
                return sequence(TUPLE, (AbstractObject(), parts[0]))
            return sequence(TUPLE, tuple(parts)) if atom.name == "zip" else parts[0]
        if (special := state.models.element(state, atom, node, loop)) is not None:
            return special
        if (keyed := _with_key(atom)) is not None:
            return keyed
        if type(atom) is Instance and loop is not None and isinstance(attributes.find(atom.cls, "__iter__"), Function):
            produced = calls.call_method(state, atom, "__iter__", Arguments(), node)
            if atom not in sources(produced):
                loop.uneven = loop.uneven or taint_of(produced).uneven
                return (
                    join.mapped(produced, state.live, element)
                    if type(produced) in (Series, View)
                    else unknown(atom.taint)
                )
        if type(atom) is Series and (inside := containers.any_element(state, atom)) is not None:
            return unknown(taint_of(inside) | DOUBT) if atom.taint.doubt and join.is_plain(inside) else inside
        return _any_unknown_element(atom) if loop and not atom.certain else unknown(atom.taint.of_element())

    return join.mapped(iterable, state.live, element)


def _with_key(iterable: AbstractObject) -> Value | None:
    """A key, or a key and its value, of a dictionary of a rank's own values. Its keys need not be the rank's own."""
    shown: AbstractObject = iterable
    while type(shown) is Series and shown.parent is not None and shown.name in _SHOWING:
        shown = shown.parent
    name = "keys" if type(shown) is Dictionary else shown.name
    taint = iterable.taint.of_element()
    if name not in ("keys", "items") or not taint.local:
        return None
    tables = objects(shown.over[0]) if type(shown) is View else [shown]
    are_constants = all(type(each) is Dictionary and each.is_exact for each in tables)
    key = unknown(taint.of_structure() if are_constants else taint._replace(local=None, doubt=True))
    return key if name == "keys" else sequence(TUPLE, (key, unknown(taint)))


def _any_unknown_element(collection: AbstractObject) -> Value:
    """What an earlier loop did to every element, such as freezing it, holds in this loop too."""
    result = unknown(collection.taint.of_element())
    if collection.derived is None:
        collection.derived = {}
    if (earlier := collection.derived.get(View)) is not None and earlier.traits:
        result.traits, result.type = earlier.traits, earlier.type
    collection.derived[View] = result
    return result
