"""Python's built-in functions."""

from __future__ import annotations

import ast
from collections.abc import Callable

from rankwise.analysis.domain import join
from rankwise.analysis.domain.taint import CLEAN, DOUBT, Taint
from rankwise.analysis.domain.values import (
    FALSE,
    NONE,
    TRUE,
    UNBOUND,
    AbstractObject,
    Arguments,
    Class,
    Const,
    External,
    GuardedUnion,
    Super,
    Value,
    atoms,
    by_rank,
    instance,
    is_left_behind,
    sequence,
    taint_of,
    taint_of_all,
    unknown,
)
from rankwise.analysis.interpreter import attributes, containers, iteration, operators, texts
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import data, unknown_calls, wrappers
from rankwise.libraries import index, types
from rankwise.libraries.vocabulary import Trait

Builtin = Callable[[State, str, list[Value], ast.expr], Value | None]
_LONGEST_RANGE = 4


def call(state: State, callee: External, arguments: Arguments, node: ast.expr) -> Value:
    name = callee.name.rpartition(".")[2]
    values = [argument.value for argument in arguments.positional]
    receiver = callee.receiver
    if isinstance(receiver, AbstractObject):
        return containers.method(state, receiver, name, arguments, node)
    if isinstance(receiver, Const):
        everything = [argument.value for argument in arguments.every()]
        if name == "format" and isinstance(receiver.value, str):
            return texts.filled(receiver.value, "{", everything)
        return unknown(taint_of_all([receiver, *everything]))
    if name == "print":
        return NONE
    if name == "dict":
        entries: dict[object, Value] = {key: argument.value for key, argument in arguments.keywords.items()}
        result = containers.table(state, entries, is_exact=not values and arguments.spread is None)
        result.taint = result.taint | taint_of_all(values)
        return result
    if name == "enumerate" and values:
        return iteration.iterator("enumerate from" if values[1:] or arguments.keywords else name, values[:1])
    builtin = _BUILTINS.get(name)
    known = builtin(state, name, values, node) if builtin is not None and arguments.spread is None else None
    return known or unknown_calls.call(state, callee, arguments, node)


def _convert(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    def convert(atom: Value) -> Value:
        if not isinstance(atom, Const):
            return (
                atom
                if name in ("str", "bool") and isinstance(atom, AbstractObject) and (name == "str" or not atom.certain)
                else unknown(atom.taint)
            )
        try:
            converted = operators.folded({"int": int, "float": float, "bool": bool, "str": str}[name](atom.value), atom)
        except (TypeError, ValueError, OverflowError):
            return unknown(atom.taint)
        converted.literal, converted.source = atom.literal, atom.source
        return converted

    return join.mapped(values[0], state.live, convert) if len(values) == 1 else None


def _extreme(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    def pick(a: Value, b: Value) -> Value:
        if isinstance(a, Const) and isinstance(b, Const) and isinstance(a.value, int) and isinstance(b.value, int):
            return operators.folded((max if name == "max" else min)(a.value, b.value), a, b)
        taint = a.taint | b.taint
        return unknown(taint._replace(uneven=None, doubt=True) if taint.uneven else taint)

    return join.paired(values[0], values[1], state.live, pick) if len(values) == 2 else None


def _all(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    items = values[0].items if values and isinstance(values[0], AbstractObject) else None
    if not items:
        return None

    def flipped(value: Value) -> Value:
        return value if name == "all" else join.mapped(value, state.live, operators.negation)

    result: Value = TRUE
    for item in items:
        result = join.paired(result, flipped(state.narrow(item)), state.live, operators.conjunction)
    return flipped(result)


def _length(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    def length(atom: Value) -> Value:
        if isinstance(atom, AbstractObject) and atom.is_a(types.LOADER):
            return data.length(state, atom, node)
        taint = atom.taint
        if isinstance(atom, AbstractObject) and atom.traits & Trait.UNEVEN_ROWS and taint.local:
            return unknown(Taint(local=taint.local))
        if not taint.may_differ:
            return (
                containers.part(atom, len, CLEAN)
                if isinstance(atom, AbstractObject) and not atom.certain
                else AbstractObject()
            )
        return unknown(Taint(uneven=taint.uneven, ranked=taint.ranked, doubt=taint.doubt))

    found = atoms(values[0]) if values else []
    return length(found[0]) if len(found) == 1 else unknown(taint_of_all([length(atom) for atom in found]))


def _range(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    result = instance(types.TUPLE)
    bounds = [by_rank(value) for value in values]
    known = [bound for bound in bounds if bound is not None and all(type(each) is int for each in bound)]
    taint = taint_of_all(values)
    if values and len(known) == len(values) <= 3 and 0 not in (known[2] if known[2:] else ()):
        ranges = [range(*numbers) for numbers in zip(*known, strict=True)]
        if len({len(each) for each in ranges}) > 1:
            result.taint = Taint(ranked=taint.ranked, uneven=state.origin("this range", node))
        elif len(set(ranges)) == 1:
            result.size = len(ranges[0])
            is_written_out = isinstance(node, ast.Call) and all(isinstance(each, ast.Constant) for each in node.args)
            over_ranks = any(isinstance(atom, Const) and atom.world for value in values for atom in atoms(value))
            # A named bound such as EPOCHS is a setting, and what it is today must not rule code out.
            if (is_written_out or over_ranks) and result.size <= _LONGEST_RANGE:
                result.items = tuple(Const(number) for number in ranges[0])
        else:
            result.taint = Taint(ranked=taint.ranked)
    elif len(values) == 3 and bounds[0] == (0, 1, 2, 3) and bounds[2] == (4, 4, 4, 4):
        result.taint = Taint(ranked=taint.ranked, uneven=state.origin("this range", node))
    elif sum(is_left_behind(value, state.live) for value in values[:2]) == 1:
        result.taint = Taint(uneven=state.origin("this range", node))
    elif taint.may_differ:
        result.taint = Taint(ranked=taint.ranked, doubt=taint.doubt, uneven=taint.uneven)
    return result


def _copy(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    type_name = types.TUPLE if name == "tuple" else types.LIST
    if not values:
        return sequence(type_name, ())
    source = values[0]
    if isinstance(source, AbstractObject) and source.items and name in ("list", "tuple"):
        return sequence(type_name, source.items)
    result = instance(type_name, taint_of(source))
    if isinstance(source, AbstractObject):
        result.size, result.holds = source.size, source.items or source.holds
        result.parent, result.name = source, name
    return result


def _iterator(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    return iteration.iterator(name, values if name == "zip" else values[:1]) if values else None


def _next(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    return iteration.start(state, values[0], node.args[0], None) if values and isinstance(node, ast.Call) else None


def _is_instance(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    if len(values) != 2:
        return None
    classes = values[1].items if isinstance(values[1], AbstractObject) and values[1].items else (values[1],)

    def test(atom: Value) -> Value:
        answers = [_is_a(atom, cls) for cls in classes]
        return TRUE if any(answers) else AbstractObject() if None in answers else FALSE

    return _decided(state, values[0], test)


def _type(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    def of(atom: Value) -> Value:
        if isinstance(atom, AbstractObject) and wrappers.is_wrapper(atom):
            return External(atom.type)
        if isinstance(atom, AbstractObject) and atom.cls is not None:
            return atom.cls
        unknown_class = AbstractObject()
        unknown_class.inner = atom
        return unknown_class

    return join.mapped(values[0], state.live, of) if len(values) == 1 else None


def _decided(state: State, value: Value, test: Callable[[Value], Value]) -> Value:
    """Keeps the alternatives of an answer apart, so that testing it narrows the value."""
    answer = join.mapped(value, state.live, test)
    return unknown(DOUBT) if not isinstance(answer, Const | GuardedUnion) and taint_of(value).doubt else answer


def _is_a(atom: Value, cls: Value) -> bool | None:
    if isinstance(cls, External):
        wanted = index.type_of_class(cls.name)
        if isinstance(atom, Const):
            builtin = cls.name.removeprefix("builtins.")
            return (
                builtin in (base.__name__ for base in type(atom.value).__mro__)
                if builtin != cls.name or wanted
                else None
            )
        return wrappers.is_instance(atom, wanted) if isinstance(atom, AbstractObject) and wanted else None
    if isinstance(cls, Class) and isinstance(atom, AbstractObject):
        if atom.cls is not None:
            return cls in atom.cls.lineage
        return False if wrappers.is_wrapper(atom) and not cls.base.endswith("Parallel") else None
    return False if isinstance(atom, Const) and isinstance(cls, Class) else None


def _has_attribute(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    wanted = values[1].value if len(values) == 2 and isinstance(values[1], Const) else None
    if not isinstance(wanted, str):
        return None
    return _decided(state, values[0], lambda atom: _has(state, atom, wanted))


def _has(state: State, atom: Value, name: str) -> Value:
    if isinstance(atom, Const):
        return TRUE if hasattr(atom.value, name) else FALSE
    if not isinstance(atom, AbstractObject):
        return AbstractObject()
    stored = atom.store.values.get(name) if atom.store is not None and atom.cls is not None else None
    if isinstance(stored, GuardedUnion) and UNBOUND in atoms(stored):
        return join.mapped(state.narrow(stored), state.live, lambda each: FALSE if each is UNBOUND else TRUE)
    known = wrappers.has_attribute(atom, name)
    return AbstractObject() if known is None else TRUE if known else FALSE


def _get_attribute(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    wanted = values[1].value if len(values) > 1 and isinstance(values[1], Const) else None
    if not isinstance(wanted, str):
        return unknown(taint_of(values[0])) if values else None
    if len(values) == 2:
        return attributes.read(state, values[0], wanted, node)

    def get(atom: Value) -> Value:
        default = atom if values[2] is values[0] else values[2]
        has = _has(state, atom, wanted)
        if has is FALSE or (wanted == "module" and has is not TRUE):
            return default
        return (
            unknown(DOUBT)
            if isinstance(has, GuardedUnion)
            else attributes.read(state, atom, wanted, ast.copy_location(ast.Constant(None), node))
        )

    return join.mapped(values[0], state.live, get)


def _set_attribute(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    if len(values) == 3 and isinstance(values[1], Const) and isinstance(values[1].value, str):
        attributes.write(state, values[0], values[1].value, values[2], node)
    elif values:
        for atom in atoms(values[0]):
            if isinstance(atom, AbstractObject):
                atom.is_dynamic = True
    return NONE


def _super(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    function = state.frame.function
    if function is None or function.owner is None or not function.node.args.args:
        return None
    receiver = state.frame.scope.store.values.get(function.node.args.args[0].arg)
    return Super(function.owner, receiver) if receiver is not None else None


def _execute(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    """`exec` and `globals()` let a script's settings be overridden, so its constants are no longer known."""
    store = state.scope.module.scope.store
    for variable, value in list(store.values.items()):
        if isinstance(value, Const):
            state.memory.write(store, variable, AbstractObject())
    return AbstractObject()


_BUILTINS: dict[str, Builtin] = {
    **dict.fromkeys(("int", "float", "bool", "str"), _convert),
    **dict.fromkeys(("min", "max"), _extreme),
    **dict.fromkeys(("list", "tuple", "set", "sorted"), _copy),
    **dict.fromkeys(("iter", "zip", "reversed"), _iterator),
    **dict.fromkeys(("all", "any"), _all),
    "len": _length,
    "range": _range,
    "next": _next,
    "isinstance": _is_instance,
    "hasattr": _has_attribute,
    "getattr": _get_attribute,
    "setattr": _set_attribute,
    "super": _super,
    "type": _type,
    "exec": _execute,
}
