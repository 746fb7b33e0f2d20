"""What iterating over a value gives, and what it sets off."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from rankwise.analysis import collectives, data, mixing, wrappers
from rankwise.analysis import marks as marking
from rankwise.analysis.facts import Iteration
from rankwise.analysis.lanes import RANKS
from rankwise.analysis.marks import Marks
from rankwise.analysis.paths import Region
from rankwise.analysis.run import Run
from rankwise.analysis.values import UNBOUND, Const, Mixed, Thing, Value, atoms, marks_of, sequence, things, unknown
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Trait

_MOST_ITEMS = 6
VIEWS = ("keys", "values", "items")
_SHOWING = (*VIEWS, "list", "tuple", "set", "sorted")


def iterator(name: str, over: Sequence[Value]) -> Thing:
    """`name` is `enumerate`, `zip`, a dictionary's view, or any other for one that passes elements on."""
    thing = Thing()
    thing.name, thing.over = name, tuple(over)
    for source in over:
        thing.marks = marking.combined(thing.marks, marks_of(source))
    return thing


def sources(iterable: Value) -> list[Thing]:
    """An iterable, and the containers whose contents it shows."""
    found = things(iterable)
    for thing in things(iterable):
        shown = thing.over or ((thing.parent,) if thing.parent and thing.name in _SHOWING else ())
        found += [source for each in shown for source in sources(each)]
    return found


def known_items(run: Run, iterable: Value) -> Sequence[Value] | None:
    """The items of a short sequence that all ranks agree on."""
    if isinstance(iterable, Mixed):
        found = set(atoms(iterable, run.live & RANKS))
        return known_items(run, found.pop()) if len(found) == 1 else None
    if not isinstance(iterable, Thing):
        return None
    if iterable.name in ("enumerate", "zip") and iterable.over:
        columns = [known_items(run, source) for source in iterable.over]
        known = [column for column in columns if column is not None]
        if len(known) < len(columns):
            return None
        if iterable.name == "enumerate":
            known.insert(0, [Const(position) for position in range(len(known[0]))])
        return [sequence(types.TUPLE, row) for row in zip(*known, strict=False)]
    table = iterable.over[0] if iterable.name in VIEWS and iterable.over else iterable
    if isinstance(table, Thing) and table.type == types.DICT:
        return _entries(run, table, "keys" if table is iterable else iterable.name)
    items = iterable.items
    # An empty list is usually filled somewhere that is not followed.
    if items is None or len(items) > _MOST_ITEMS or (not items and iterable.type == types.LIST):
        return None
    return items


def _entries(run: Run, table: Thing, view: str) -> Sequence[Value] | None:
    """An entry that not every path has set is `UNBOUND` on the others."""
    if table.size is None or table.store is None or not 0 < len(table.store.values) <= _MOST_ITEMS:
        return None

    def entry(key: object, value: Value) -> Value:
        def seen(held: Value) -> Value:
            if view == "values" or held is UNBOUND:
                return held
            return Const(key) if view == "keys" else sequence(types.TUPLE, (Const(key), held))

        return mixing.mapped(value, run.live, seen) if UNBOUND in atoms(value, run.live) else seen(value)

    return [entry(key, run.narrow(value)) for key, value in table.store.values.items()]


def start(run: Run, iterable: Value, node: ast.expr, loop: Region | None) -> Value:
    """One element of the iterable. `loop` learns how long it is; without one this is `next`."""
    if loop is not None:
        loop.uneven = marks_of(iterable).uneven
        sizes = {thing.size for thing in things(iterable)}
        loop.count = sizes.pop() if len(sizes) == 1 else None
    seen: set[Thing] = set()

    def element(atom: Value) -> Value:
        if not isinstance(atom, Thing):
            return Thing()
        if atom.name in VIEWS:
            return unknown(element_marks(atom.marks))
        if atom.over:
            parts = [mixing.mapped(run.narrow(source), run.live, element) for source in atom.over]
            if atom.name in ("enumerate", "enumerate from"):
                return sequence(types.TUPLE, (Thing(), parts[0]))
            return sequence(types.TUPLE, tuple(parts)) if atom.name == "zip" else parts[0]
        if wrappers.is_wrapper(atom) and wrappers.is_prepared(atom) and not atom.certain and atom.inner is not None:
            return element(data.prepared(atom.inner))  # Only now does it show what `prepare` was given.
        if atom.is_a(types.LOADER):
            if atom not in seen:
                seen.add(atom)
                _start_loader(run, atom, node, loop)
            return data.batch(run, atom, node)
        if atom.type == types.PARAMETER:
            return sequence(types.TUPLE, (Thing(), atom)) if atom.name == "named_parameters" else atom
        inside = atom.items or atom.holds
        if inside and atom.type != types.DICT and not atom.made and not any(isinstance(each, Const) for each in inside):
            # Which of several models this is cannot be said, and so nothing is said of any.
            return run.narrow(inside[0]) if len(inside) == 1 else unknown(element_marks(atom.marks))
        return unknown(element_marks(atom.marks))

    return mixing.mapped(iterable, run.live, element)


def element_marks(marks: Marks) -> Marks:
    return marks._replace(uneven=None, length=None) if marks.uneven or marks.length else marks


def _start_loader(run: Run, loader: Thing, node: ast.expr, loop: Region | None) -> None:
    if loop is not None:
        loop.loaders += (loader,)
        run.facts.iterations.append(Iteration(run.site(node), loader, loop))
    # A prepared loader agrees on its shuffling with a broadcast, and an iterable one hands out each batch with one.
    is_fresh = loop is not None or any(isinstance(inner, ast.Call) for inner in ast.walk(node))
    if is_fresh and loader.traits & Trait.PREPARED and data.communicates(loader):
        collectives.record(run, node, "the loop over the prepared loader", "broadcast")
