"""Lists, tuples and dictionaries."""

from __future__ import annotations

import ast

from rankwise.analysis import expressions, guesses, iteration, job, mixing
from rankwise.analysis import marks as marking
from rankwise.analysis.lanes import RANKS
from rankwise.analysis.marks import Marks
from rankwise.analysis.memory import Store
from rankwise.analysis.paths import regions
from rankwise.analysis.run import Run
from rankwise.analysis.values import (
    NONE,
    UNBOUND,
    Arguments,
    Const,
    Thing,
    Value,
    by_rank,
    instance,
    marks_of,
    marks_of_all,
    sequence,
    things,
    unknown,
)
from rankwise.libraries import pytorch, types
from rankwise.libraries.vocabulary import Trait

_MOST_HELD = 12
_GROWING = frozenset({"append", "extend", "insert", "add", "update"})
_SHRINKING = frozenset({"pop", "remove", "clear", "sort", "reverse", "popitem", "setdefault"})


def display(run: Run, node: ast.List | ast.Tuple | ast.Set) -> Value:
    items: list[Value] = []
    is_exact = True
    for element in node.elts:
        value = expressions.evaluate(run, element)
        if not isinstance(element, ast.Starred):
            items.append(value)
        elif isinstance(value, Thing) and value.items:
            items += value.items
        else:
            items.append(value)
            is_exact = False
    result = sequence(types.TUPLE if isinstance(node, ast.Tuple) else types.LIST, tuple(items))
    if not is_exact:
        forget_items(result)
    return result


def forget_items(container: Thing) -> None:
    container.holds, container.items = (container.items or container.holds)[:_MOST_HELD], None


def table(run: Run, entries: dict[object, Value], is_exact: bool = True) -> Thing:
    """A dictionary. It has `size` while its keys are all known."""
    result = instance(types.DICT, marks_of_all(list(entries.values())))
    result.store = Store(run.memory.clock, keeps_conditions=True)
    result.store.values.update(entries)
    if is_exact:
        result.size = 0
    return result


def dictionary(run: Run, node: ast.Dict) -> Value:
    entries: dict[object, Value] = {}
    others: list[Value] = []
    for key_node, value_node in zip(node.keys, node.values, strict=True):
        key = expressions.evaluate(run, key_node) if key_node else None
        value = expressions.evaluate(run, value_node)
        if isinstance(key, Const):
            entries[key.value] = value
        elif key is None and isinstance(value, Thing) and value.size is not None and value.store is not None:
            entries.update(value.store.values)
        else:
            others.append(value)
    result = table(run, entries, is_exact=not others)
    result.marks = marking.combined(result.marks, marks_of_all(others))
    return result


def subscript(run: Run, node: ast.Subscript) -> Value:
    owner = expressions.evaluate(run, node.value)
    if isinstance(node.slice, ast.Slice):
        return _sliced(run, owner, node, node.slice)
    key = expressions.evaluate(run, node.slice)
    if isinstance(key, Const) or any(thing.items for thing in things(owner)):
        return mixing.paired(owner, key, run.live, lambda atom, index: item(run, atom, index, node))
    key_marks = marks_of(key)
    uneven = next((thing.made for thing in things(owner) if thing.name == "partition"), None)
    if uneven is not None and key_marks.ranked:
        return unknown(
            marking.combined(marks_of(owner), Marks(ranked=key_marks.ranked, uneven=run.origin("these shares", node)))
        )
    result = unknown(marking.combined(iteration.element_marks(marks_of(owner)), key_marks))
    if key_marks.local and isinstance(key, Thing) and (key.name == "==" or key.negates is not None):
        result.traits = Trait.UNEVEN_ROWS  # A mask that each rank computes from its own data.
    return result


def item(run: Run, owner: Value, key: Value, node: ast.AST, default: Value | None = None) -> Value:
    if not isinstance(owner, Thing):
        return Thing()
    if owner.type == types.ENVIRONMENT:
        return job.variable(run, key, default, node)
    if not isinstance(key, Const):
        return unknown(marking.combined(iteration.element_marks(owner.marks), key.marks))
    name = key.value
    if owner.items is not None and isinstance(name, int) and -len(owner.items) <= name < len(owner.items):
        return run.narrow(owner.items[name])
    stored = owner.store.values.get(_key(owner, name)) if owner.store is not None else None
    if stored is not None:
        return mixing.mapped(run.narrow(stored), run.live, lambda atom: default or Thing() if atom is UNBOUND else atom)
    if owner.type == types.DICT and owner.size is not None and default is not None:
        return default
    if key.marks.ranked:
        return unknown(marking.combined(owner.marks, key.marks))
    if isinstance(name, str) and owner.marks is marking.NONE and name not in (owner.derived or ()):
        guess = guesses.named(run, name, node)
        if not mixing.is_plain(guess) or guess.marks is not marking.NONE:
            return guess
    return part(owner, name, iteration.element_marks(owner.marks))


def _key(owner: Thing, name: object) -> object:
    """Items of an object that is no dictionary are kept apart from its attributes."""
    return name if owner.type == types.DICT else ("[]", name)


def part(owner: Thing, key: object, marks: Marks) -> Thing:
    """An unknown item, the same one each time."""
    if owner.derived is None:
        owner.derived = {}
    found = owner.derived.get(("[]", key))
    if not isinstance(found, Thing):
        found = owner.derived["[]", key] = Thing()
        found.parent, found.name = owner, f"[{key}]"
        if owner.type == types.DATASET and key in ("train", "validation", "test"):
            found.type = types.DATASET
        if marks.samples and key in pytorch.REDUCTIONS:
            marks = marks._replace(samples=None)
        found.marks = marks._replace(weights=()) if marks.weights else marks
        is_padded = key in pytorch.KEEP_LENGTH or (key == "labels" and owner.traits & Trait.PADS_LABELS)
        if (
            owner.traits
            and owner.traits & Trait.RAGGED
            and (is_padded or (key == 0 and owner.traits & Trait.PER_TOKEN))
        ):
            found.traits = Trait.RAGGED
    return found


def _sliced(run: Run, owner: Value, node: ast.Subscript, bounds: ast.Slice) -> Value:
    lower, upper, step = (
        expressions.evaluate(run, part) if part else NONE for part in (bounds.lower, bounds.upper, bounds.step)
    )
    if (
        isinstance(owner, Thing)
        and owner.items
        and isinstance(lower, Const)
        and isinstance(upper, Const)
        and step is NONE
    ):
        ends = [end.value for end in (lower, upper) if isinstance(end.value, int | None) and not end.world]
        if len(ends) == 2:
            return sequence(owner.type, owner.items[slice(*ends)])
    marks = marking.combined(marks_of(owner), marks_of_all([lower, upper, step]))
    result = unknown(marks._replace(uneven=None) if upper is not NONE and marks.uneven else marks)
    if upper is not NONE:
        result.traits = Trait.TRIMMED
    elif (
        by_rank(lower) == (0, 1, 2, 3) and by_rank(step) == (4, 4, 4, 4) and not any(map(divides_evenly, things(owner)))
    ):
        result.marks = marks._replace(uneven=run.origin("this share", node))
    return result


def with_rows(run: Run, tensor: Thing, rows: Value, node: ast.AST) -> Thing:
    """Notes how many rows a new tensor has."""
    sizes = by_rank(rows)
    if sizes is not None and all(type(size) is int for size in sizes):
        if len(set(sizes)) == 1:
            tensor.size = int(str(sizes[0]))
        else:
            tensor.marks = tensor.marks._replace(uneven=run.origin("this tensor", node))
            tensor.traits = Trait.UNEVEN_ROWS
    return tensor


def divides_evenly(whole: Thing) -> bool:
    return bool(whole.traits & Trait.TRIMMED) or (whole.size is not None and whole.size % 8 == 0)


def write_item(run: Run, owner: Value, key: Value, value: Value) -> None:
    run.memory.writes += 1
    for thing in things(owner, lanes=run.live):
        if thing.type == types.ENVIRONMENT:
            job.set_variable(run, key, value)
            continue
        if thing.marks.local and not marks_of(value).local and _is_in_loop_over(run, thing):
            # Each entry may be replaced in turn, by its mean over the ranks.
            thing.marks, thing.derived = thing.marks._replace(local=None, doubt=True), None
        if thing.certain:
            thing.marks = marking.combined(thing.marks, marks_of(value))
        if thing.items is not None:
            forget_items(thing)
        if isinstance(key, Const):
            if thing.store is None:
                thing.store = Store(keeps_conditions=True)
            run.memory.write(thing.store, _key(thing, key.value), value)
        elif thing.type == types.DICT:
            thing.size, thing.store = None, None


def delete_item(run: Run, owner: Value, key: Value) -> None:
    run.memory.writes += 1
    for thing in things(owner, lanes=run.live):
        if thing.items is not None:
            forget_items(thing)
        if thing.store is not None and isinstance(key, Const):
            run.memory.write(thing.store, _key(thing, key.value), None)
        else:
            thing.size = None


def _is_in_loop_over(run: Run, container: Thing) -> bool:
    return any(container in iteration.sources(loop.iterable) for loop in regions(run.region) if loop.iterable)


def method(run: Run, container: Thing, name: str, arguments: Arguments, node: ast.AST) -> Value:
    values = [argument.value for argument in arguments.positional]
    if container.type == types.DICT and name in ("get", "pop") and values:
        found = mixing.mapped(
            values[0], run.live, lambda key: item(run, container, key, node, values[1] if values[1:] else NONE)
        )
        if name == "pop" and isinstance(values[0], Const) and container.store is not None:
            run.memory.write(container.store, values[0].value, None)
        elif name == "pop":
            container.size = None
        return found
    if container.type == types.DICT and name == "update":
        return _update(run, container, arguments)
    if name in _GROWING or name in _SHRINKING:
        run.memory.writes += 1
        forget_items(container)
        container.size = None
        if values and run.live & RANKS != RANKS:
            container.marks = marking.combined(container.marks, marking.DOUBT)  # Only some ranks have it.
        elif values and name in _GROWING:
            added = values[-1]
            spread = (added.items or added.holds) if name == "extend" and isinstance(added, Thing) else (added,)
            container.holds = tuple(dict.fromkeys((*container.holds, *spread)))[:_MOST_HELD]
            container.marks = marking.combined(container.marks, iteration.element_marks(marks_of(added)))
    if name == "copy" and container.store is not None:
        return table(run, dict(container.store.values), container.size is not None)
    result = iteration.iterator(name, [container]) if name in iteration.VIEWS else unknown(container.marks)
    if name == "keys" and container.marks.local:
        result.marks = container.marks._replace(local=None)
    return result


def _update(run: Run, container: Thing, arguments: Arguments) -> Value:
    entries = {name: argument.value for name, argument in arguments.keywords.items()}
    for other in (*(argument.value for argument in arguments.positional), arguments.spread):
        if isinstance(other, Thing) and other.size is not None and other.store is not None:
            entries.update({str(key): value for key, value in other.store.values.items()})
        elif other is not None:
            container.size, container.store = None, None
            container.marks = marking.combined(container.marks, marks_of(other))
    for name, value in entries.items():
        write_item(run, container, Const(name), value)
    return NONE
