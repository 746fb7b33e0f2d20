"""Lists, tuples and dictionaries."""

from __future__ import annotations

import ast
import sys
from collections.abc import Sequence

from rankwise.analysis import limits
from rankwise.analysis.domain import join
from rankwise.analysis.domain.lanes import RANKS
from rankwise.analysis.domain.paths import guards, regions
from rankwise.analysis.domain.taint import CLEAN, DOUBT, Taint
from rankwise.analysis.domain.unions import (
    alternatives,
    contents_of,
    items_of,
    objects,
    sequence,
    taint_of,
    taint_of_all,
)
from rankwise.analysis.domain.values import (
    LIST,
    NONE,
    TUPLE,
    UNBOUND,
    AbstractObject,
    Arguments,
    Const,
    Dictionary,
    GuardedUnion,
    Instance,
    Series,
    Value,
    unknown,
)
from rankwise.analysis.interpreter import expressions, iteration, parameters
from rankwise.analysis.interpreter.state import State

_GROWING = frozenset({"append", "extend", "insert", "add"})
_SHRINKING = frozenset({"pop", "remove", "clear", "sort", "reverse", "popitem", "update"})


def display(state: State, node: ast.List | ast.Tuple | ast.Set) -> Value:
    items: list[Value] = []
    spread: list[Value] = []
    for element in node.elts:
        value = expressions.evaluate(state, element)
        if not isinstance(element, ast.Starred):
            items.append(value)
        elif known := items_of(value):
            items += known
        else:
            spread.append(value)
    result = sequence(TUPLE if isinstance(node, ast.Tuple) else LIST, tuple(items))
    if spread:
        inside = (each for value in spread for obj in objects(value) for each in elements_in(obj))
        result.items, result.holds, result.taint = (
            None,
            join.held((*items, *inside)),
            result.taint | taint_of_all(spread),
        )
    return result


def elements_in(container: AbstractObject) -> tuple[Value, ...]:
    """The known items of a list, or the known values of a dictionary."""
    return contents_of(container) if type(container) in (Series, Dictionary) and not container.is_dynamic else ()


def table(state: State, entries: dict[object, Value], is_exact: bool = True) -> Dictionary:
    result = Dictionary()
    result.taint, result.is_exact = taint_of_all(entries.values()), is_exact
    result.store = state.memory.store(keeps_conditions=True)
    result.store.values.update(entries)
    return result


def dictionary(state: State, node: ast.Dict) -> Value:
    result = table(state, {})
    for key_node, value_node in zip(node.keys, node.values, strict=True):
        key = expressions.evaluate(state, key_node) if key_node else None
        value = expressions.evaluate(state, value_node)
        if key is None:
            update(state, result, Arguments(spread=value))
        else:
            write_item(state, result, key, value)
    return result


def subscript(state: State, node: ast.Subscript) -> Value:
    owner = expressions.evaluate(state, node.value)
    if isinstance(node.slice, ast.Slice):
        return _sliced(state, owner, node, node.slice)
    key = expressions.evaluate(state, node.slice)
    if type(key) is GuardedUnion and not any(elements_in(obj) for obj in objects(owner)):
        key = unknown(taint_of(key))
    return join.paired(owner, key, state.live, lambda atom, index: item(state, atom, index, node))


def item(state: State, owner: Value, key: Value, node: ast.AST, default: Value | None = None) -> Value:
    if not isinstance(owner, AbstractObject):
        return unknown(key.taint.of_difference())
    if (special := state.models.item(state, owner, key, node)) is not None:
        return special
    if not isinstance(key, Const):
        found = None if key.taint.may_differ else any_element(state, owner)
        return found or unknown(owner.taint.of_element() | key.taint)
    name, items = key.value, items_of(owner)
    if type(owner) is Instance and isinstance(name, int):
        items = parameters.tuple_items(owner)
    if items is not None and isinstance(name, int) and -len(items) <= name < len(items):
        return state.narrow(items[name])
    stored = owner.store.values.get(_key(owner, name)) if owner.store is not None else None
    is_exact = type(owner) is Dictionary and owner.is_exact
    if stored is None and is_exact and default is not None:
        return default
    if stored is None and key.taint.ranked:
        return unknown(owner.taint | key.taint)
    if stored is None and type(owner) is Series and (found := any_element(state, owner)):
        return found

    def filled(atom: Value) -> Value:
        if atom is not UNBOUND:
            return atom
        # A dictionary that is not known in full may have the key, so its default cannot be relied on.
        return default if is_exact and default else state.models.part(state, owner, name, node, is_item=True)

    return state.narrow(join.mapped(state.narrow(stored or UNBOUND), state.live, filled))


def any_element(state: State, container: AbstractObject) -> Value | None:
    """Any of the values that a list or dictionary is known to hold, unless some of them are mere constants."""
    options = [each for value in elements_in(container) for each in alternatives(state.narrow(value))]
    if not options or any(type(atom) is Const for _, atom in options):
        return None
    inside = [
        join.union(each for each in alternatives(value) if each.atom is not UNBOUND) for value in elements_in(container)
    ]
    if len(options) > 1 and all(join.is_plain(atom) for _, atom in options):
        return None
    return state.any_one(inside[: limits.ALTERNATIVES])


def _key(owner: AbstractObject, name: object) -> object:
    """Items of an object that is no dictionary are kept apart from its attributes."""
    return name if type(owner) is Dictionary else ("[]", name)


def _sliced(state: State, owner: Value, node: ast.Subscript, bounds: ast.Slice) -> Value:
    ends = [expressions.evaluate(state, end) if end else NONE for end in (bounds.lower, bounds.upper, bounds.step)]
    numbers = [
        end.value for end in ends[:2] if type(end) is Const and isinstance(end.value, int | None) and not end.world
    ]
    if type(owner) is Series and owner.items and len(numbers) == 2 and ends[2] is NONE:
        return sequence(owner.type, owner.items[slice(*numbers)])
    return state.models.sliced(state, owner, ends, node)


def write_item(state: State, owner: Value, key: Value, value: Value) -> None:
    for obj in objects(owner, lanes=state.live):
        state.models.item_set(state, obj, key, value)
        if type(obj) is Series or (type(obj) is Dictionary and not isinstance(key, Const)):
            _reshape(state, obj, added=(value,))
            _notice_choosing(state, obj)
        elif isinstance(key, Const):
            store, name = obj.own_store(), _key(obj, key.value)
            if type(obj) is not Dictionary and name not in store.values:
                # On the paths that do not come this way, it keeps the value that it came with.
                store.values[name] = state.models.part(state, obj, key.value, state.statement, is_item=True)
            state.memory.write(store, name, value)
        if obj.certain:
            _inherit(state, obj, taint_of(value) | (Taint(weights=key.taint.weights) if key.taint.weights else CLEAN))


def _inherit(state: State, container: AbstractObject, taint: Taint) -> None:
    if taint is not CLEAN:
        container.update(state.memory, taint=container.taint | taint)


def _reshape(state: State, container: AbstractObject, added: Sequence[Value] = ()) -> None:
    """It is no longer known which item is where. Under a dictionary's keys, any constant may have been replaced."""
    holds = join.held((*(items_of(container) or container.holds), *added))
    container.update(state.memory, items=None, size=None, is_exact=None, holds=holds)
    if type(container) is Dictionary and added:
        for key, value in list(container.store.values.items()):
            if type(value) is Const or join.is_plain(value):
                state.memory.write(container.store, key, unknown(taint_of_all(added).of_difference()))


def delete_item(state: State, owner: Value, key: Value) -> None:
    for obj in objects(owner, lanes=state.live):
        if obj.store is not None and isinstance(key, Const):
            state.memory.write(obj.store, _key(obj, key.value), None)
        elif type(obj) in (Series, Dictionary):
            _reshape(state, obj)


def method(state: State, container: AbstractObject, name: str, arguments: Arguments, node: ast.AST) -> Value:
    values = [argument.value for argument in arguments.positional]
    if type(container) is Dictionary:
        if name in ("get", "pop", "setdefault") and values:
            default = values[1] if values[1:] else NONE
            found = join.mapped(values[0], state.live, lambda key: item(state, container, key, node, default))
            if name == "pop":
                delete_item(state, container, values[0])
            elif name == "setdefault":
                write_item(state, container, values[0], found)
            return found
        if name == "update":
            return update(state, container, arguments)
        if name == "copy":
            twin = table(state, {})
            update(state, twin, Arguments(spread=container))
            return twin
    if name in _GROWING and values:
        _grow(state, container, name, values[-1])
    elif name in _SHRINKING:
        taken = any_element(state, container) if name == "pop" else None
        _reshape(state, container)
        if name in ("remove", "clear") and state.live & RANKS != RANKS and container.born < _parting(state):
            # The ranks now hold different things, and a container is known only as one for all of them.
            container.update(state.memory, holds=(AbstractObject(),), is_dynamic=True, taint=container.taint | DOUBT)
        return taken or unknown(container.taint.of_element())
    result = iteration.view(name, [container]) if name in iteration.VIEWS else unknown(container.taint)
    if name == "keys" and container.taint.local:
        result.taint = container.taint._replace(local=None)
    return result


def _grow(state: State, container: AbstractObject, how: str, added: Value) -> None:
    if state.live & RANKS != RANKS and container.born < _parting(state):
        _reshape(state, container)
        _inherit(state, container, DOUBT)  # Only some ranks have it.
        return
    items = items_of(container)
    loops = (region for region in regions(state.region) if region.kind == "loop" and not region.is_unrolled)
    if how == "append" and items is not None and not any(loop.born > container.born for loop in loops):
        container.update(state.memory, items=(*items, added))
    else:
        _reshape(
            state,
            container,
            [each for obj in objects(added) for each in elements_in(obj)] if how == "extend" else [added],
        )
    _inherit(state, container, taint_of(added).of_element())
    _notice_choosing(state, container)


def _notice_choosing(state: State, container: AbstractObject) -> None:
    """A test such as `index % world_size == rank` gives each rank its own items."""
    decisions = (guard.decision for guard in guards(state.guard) if guard.decision.serial > container.born)
    if any(each.doubt and each.truth.taint.ranked for each in decisions):
        _inherit(state, container, DOUBT)


def _parting(state: State) -> int:
    """When the ranks that are not here went another way."""
    return max(
        (guard.decision.serial for guard in guards(state.guard) if guard.decision.is_ranked), default=sys.maxsize
    )


def update(state: State, container: Dictionary, arguments: Arguments) -> Value:
    for other in (*(argument.value for argument in arguments.positional), arguments.spread):
        if type(other) is Dictionary:
            if not other.is_exact:
                _reshape(state, container, other.holds or [unknown(other.taint)])
            for key, value in list(other.store.values.items()):
                state.memory.write(container.store, key, value)
        elif other is not None:
            _reshape(state, container, [unknown(taint_of(other).of_element())])
        _inherit(state, container, taint_of(other or NONE))
    for name, argument in arguments.keywords.items():
        write_item(state, container, Const(name), argument.value)
    return NONE
