"""Lists, tuples and dictionaries."""

from __future__ import annotations

import ast

from rankwise.analysis.domain import join
from rankwise.analysis.domain.lanes import RANKS
from rankwise.analysis.domain.memory import Store
from rankwise.analysis.domain.paths import regions
from rankwise.analysis.domain.taint import CLEAN, DOUBT, Taint
from rankwise.analysis.domain.values import (
    NONE,
    UNBOUND,
    AbstractObject,
    Arguments,
    Const,
    Value,
    by_rank,
    instance,
    objects,
    sequence,
    taint_of,
    taint_of_all,
    unknown,
)
from rankwise.analysis.interpreter import expressions, iteration
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import distributed, guesses
from rankwise.libraries import pytorch, types
from rankwise.libraries.vocabulary import Trait

_MOST_HELD = 12
_GROWING = frozenset({"append", "extend", "insert", "add", "update"})
_SHRINKING = frozenset({"pop", "remove", "clear", "sort", "reverse", "popitem", "setdefault"})


def display(state: State, node: ast.List | ast.Tuple | ast.Set) -> Value:
    items: list[Value] = []
    is_exact = True
    for element in node.elts:
        value = expressions.evaluate(state, element)
        if not isinstance(element, ast.Starred):
            items.append(value)
        elif isinstance(value, AbstractObject) and value.items:
            items += value.items
        else:
            items.append(value)
            is_exact = False
    result = sequence(types.TUPLE if isinstance(node, ast.Tuple) else types.LIST, tuple(items))
    if not is_exact:
        forget_items(result)
    return result


def forget_items(container: AbstractObject) -> None:
    container.holds, container.items = (container.items or container.holds)[:_MOST_HELD], None


def table(state: State, entries: dict[object, Value], is_exact: bool = True) -> AbstractObject:
    """A dictionary. It has `size` while its keys are all known."""
    result = instance(types.DICT, taint_of_all(list(entries.values())))
    result.store = Store(state.memory.clock, keeps_conditions=True)
    result.store.values.update(entries)
    if is_exact:
        result.size = 0
    return result


def dictionary(state: State, node: ast.Dict) -> Value:
    entries: dict[object, Value] = {}
    others: list[Value] = []
    for key_node, value_node in zip(node.keys, node.values, strict=True):
        key = expressions.evaluate(state, key_node) if key_node else None
        value = expressions.evaluate(state, value_node)
        if isinstance(key, Const):
            entries[key.value] = value
        elif key is None and isinstance(value, AbstractObject) and value.size is not None and value.store is not None:
            entries.update(value.store.values)
        else:
            others.append(value)
    result = table(state, entries, is_exact=not others)
    result.taint = result.taint | taint_of_all(others)
    return result


def subscript(state: State, node: ast.Subscript) -> Value:
    owner = expressions.evaluate(state, node.value)
    if isinstance(node.slice, ast.Slice):
        return _sliced(state, owner, node, node.slice)
    key = expressions.evaluate(state, node.slice)
    if isinstance(key, Const) or any(obj.items for obj in objects(owner)):
        return join.paired(owner, key, state.live, lambda atom, index: item(state, atom, index, node))
    key_taint = taint_of(key)
    uneven = next((obj.made for obj in objects(owner) if obj.name == "partition"), None)
    if uneven is not None and key_taint.ranked:
        return unknown(taint_of(owner) | Taint(ranked=key_taint.ranked, uneven=state.origin("these shares", node)))
    result = unknown(iteration.element_taint(taint_of(owner)) | key_taint)
    if key_taint.local and isinstance(key, AbstractObject) and (key.name == "==" or key.negates is not None):
        result.traits = Trait.UNEVEN_ROWS  # A mask that each rank computes from its own data.
    return result


def item(state: State, owner: Value, key: Value, node: ast.AST, default: Value | None = None) -> Value:
    if not isinstance(owner, AbstractObject):
        return AbstractObject()
    if owner.type == types.ENVIRONMENT:
        return distributed.variable(state, key, default, node)
    if not isinstance(key, Const):
        return unknown(iteration.element_taint(owner.taint) | key.taint)
    name = key.value
    if owner.items is not None and isinstance(name, int) and -len(owner.items) <= name < len(owner.items):
        return state.narrow(owner.items[name])
    stored = owner.store.values.get(_key(owner, name)) if owner.store is not None else None
    if stored is not None:
        return join.mapped(
            state.narrow(stored), state.live, lambda atom: default or AbstractObject() if atom is UNBOUND else atom
        )
    if owner.type == types.DICT and owner.size is not None and default is not None:
        return default
    if key.taint.ranked:
        return unknown(owner.taint | key.taint)
    if isinstance(name, str) and owner.taint is CLEAN and name not in (owner.derived or ()):
        guess = guesses.named(state, name, node)
        if not join.is_plain(guess) or guess.taint is not CLEAN:
            return guess
    return part(owner, name, iteration.element_taint(owner.taint))


def _key(owner: AbstractObject, name: object) -> object:
    """Items of an object that is no dictionary are kept apart from its attributes."""
    return name if owner.type == types.DICT else ("[]", name)


def part(owner: AbstractObject, key: object, taint: Taint) -> AbstractObject:
    """An unknown item, the same one each time."""
    if owner.derived is None:
        owner.derived = {}
    found = owner.derived.get(("[]", key))
    if not isinstance(found, AbstractObject):
        found = owner.derived["[]", key] = AbstractObject()
        found.parent, found.name = owner, f"[{key}]"
        if owner.type == types.DATASET and key in ("train", "validation", "test"):
            found.type = types.DATASET
        if taint.samples and key in pytorch.REDUCTIONS:
            taint = taint._replace(samples=None)
        found.taint = taint._replace(weights=()) if taint.weights else taint
        is_padded = key in pytorch.KEEP_LENGTH or (key == "labels" and owner.traits & Trait.PADS_LABELS)
        if (
            owner.traits
            and owner.traits & Trait.RAGGED
            and (is_padded or (key == 0 and owner.traits & Trait.PER_TOKEN))
        ):
            found.traits = Trait.RAGGED
    return found


def _sliced(state: State, owner: Value, node: ast.Subscript, bounds: ast.Slice) -> Value:
    lower, upper, step = (
        expressions.evaluate(state, part) if part else NONE for part in (bounds.lower, bounds.upper, bounds.step)
    )
    if (
        isinstance(owner, AbstractObject)
        and owner.items
        and isinstance(lower, Const)
        and isinstance(upper, Const)
        and step is NONE
    ):
        ends = [end.value for end in (lower, upper) if isinstance(end.value, int | None) and not end.world]
        if len(ends) == 2:
            return sequence(owner.type, owner.items[slice(*ends)])
    taint = taint_of(owner) | taint_of_all([lower, upper, step])
    result = unknown(taint._replace(uneven=None) if upper is not NONE and taint.uneven else taint)
    if upper is not NONE:
        result.traits = Trait.TRIMMED
    elif (
        by_rank(lower) == (0, 1, 2, 3)
        and by_rank(step) == (4, 4, 4, 4)
        and not any(map(divides_evenly, objects(owner)))
    ):
        result.taint = taint._replace(uneven=state.origin("this share", node))
    return result


def with_rows(state: State, tensor: AbstractObject, rows: Value, node: ast.AST) -> AbstractObject:
    """Notes how many rows a new tensor has."""
    sizes = by_rank(rows)
    if sizes is not None and all(type(size) is int for size in sizes):
        if len(set(sizes)) == 1:
            tensor.size = int(str(sizes[0]))
        else:
            tensor.taint = tensor.taint._replace(uneven=state.origin("this tensor", node))
            tensor.traits = Trait.UNEVEN_ROWS
    return tensor


def divides_evenly(whole: AbstractObject) -> bool:
    return bool(whole.traits & Trait.TRIMMED) or (whole.size is not None and whole.size % 8 == 0)


def write_item(state: State, owner: Value, key: Value, value: Value) -> None:
    state.memory.writes += 1
    for obj in objects(owner, lanes=state.live):
        if obj.type == types.ENVIRONMENT:
            distributed.set_variable(state, key, value)
            continue
        if obj.taint.local and not taint_of(value).local and _is_in_loop_over(state, obj):
            # Each entry may be replaced in turn, by its mean over the ranks.
            obj.taint, obj.derived = obj.taint._replace(local=None, doubt=True), None
        if obj.certain:
            obj.taint = obj.taint | taint_of(value)
        if obj.items is not None:
            forget_items(obj)
        if isinstance(key, Const):
            if obj.store is None:
                obj.store = Store(keeps_conditions=True)
            state.memory.write(obj.store, _key(obj, key.value), value)
        elif obj.type == types.DICT:
            obj.size, obj.store = None, None


def delete_item(state: State, owner: Value, key: Value) -> None:
    state.memory.writes += 1
    for obj in objects(owner, lanes=state.live):
        if obj.items is not None:
            forget_items(obj)
        if obj.store is not None and isinstance(key, Const):
            state.memory.write(obj.store, _key(obj, key.value), None)
        else:
            obj.size = None


def _is_in_loop_over(state: State, container: AbstractObject) -> bool:
    return any(container in iteration.sources(loop.iterable) for loop in regions(state.region) if loop.iterable)


def method(state: State, container: AbstractObject, name: str, arguments: Arguments, node: ast.AST) -> Value:
    values = [argument.value for argument in arguments.positional]
    if container.type == types.DICT and name in ("get", "pop") and values:
        found = join.mapped(
            values[0], state.live, lambda key: item(state, container, key, node, values[1] if values[1:] else NONE)
        )
        if name == "pop" and isinstance(values[0], Const) and container.store is not None:
            state.memory.write(container.store, values[0].value, None)
        elif name == "pop":
            container.size = None
        return found
    if container.type == types.DICT and name == "update":
        return _update(state, container, arguments)
    if name in _GROWING or name in _SHRINKING:
        state.memory.writes += 1
        forget_items(container)
        container.size = None
        if values and state.live & RANKS != RANKS:
            container.taint = container.taint | DOUBT  # Only some ranks have it.
        elif values and name in _GROWING:
            added = values[-1]
            spread = (
                (added.items or added.holds) if name == "extend" and isinstance(added, AbstractObject) else (added,)
            )
            container.holds = tuple(dict.fromkeys((*container.holds, *spread)))[:_MOST_HELD]
            container.taint = container.taint | iteration.element_taint(taint_of(added))
    if name == "copy" and container.store is not None:
        return table(state, dict(container.store.values), container.size is not None)
    result = iteration.iterator(name, [container]) if name in iteration.VIEWS else unknown(container.taint)
    if name == "keys" and container.taint.local:
        result.taint = container.taint._replace(local=None)
    return result


def _update(state: State, container: AbstractObject, arguments: Arguments) -> Value:
    entries = {name: argument.value for name, argument in arguments.keywords.items()}
    for other in (*(argument.value for argument in arguments.positional), arguments.spread):
        if isinstance(other, AbstractObject) and other.size is not None and other.store is not None:
            entries.update({str(key): value for key, value in other.store.values.items()})
        elif other is not None:
            container.size, container.store = None, None
            container.taint = container.taint | taint_of(other)
    for name, value in entries.items():
        write_item(state, container, Const(name), value)
    return NONE
