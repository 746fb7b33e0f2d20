"""What iterating over a value gives, and what it sets off."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from rankwise.analysis import collectives, data, mixing
from rankwise.analysis import marks as marking
from rankwise.analysis.facts import Iteration
from rankwise.analysis.lanes import RANKS
from rankwise.analysis.marks import Marks
from rankwise.analysis.paths import Region
from rankwise.analysis.run import Run
from rankwise.analysis.values import Const, Mixed, Thing, Value, atoms, marks_of, sequence, things, unknown
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Trait

_MOST_ITEMS = 6


def iterator(name: str, over: Sequence[Value]) -> Thing:
    """`name` is `enumerate`, `zip`, or anything else for one that passes its source's elements on."""
    thing = Thing()
    thing.name, thing.over = name, tuple(over)
    for source in over:
        thing.marks = marking.combined(thing.marks, marks_of(source))
    return thing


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
    items = iterable.items
    # An empty list is usually filled somewhere that is not followed.
    if items is None or len(items) > _MOST_ITEMS or (not items and iterable.type == types.LIST):
        return None
    return items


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
        if atom.over:
            parts = [mixing.mapped(run.narrow(source), run.live, element) for source in atom.over]
            if atom.name in ("enumerate", "enumerate from"):
                return sequence(types.TUPLE, (Thing(), parts[0]))
            return sequence(types.TUPLE, tuple(parts)) if atom.name == "zip" else parts[0]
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
