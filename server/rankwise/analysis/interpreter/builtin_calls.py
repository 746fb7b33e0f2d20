"""Python's built-in functions. Those that ask about an object's class and attributes are in `reflection`."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial

from rankwise.analysis.domain import join
from rankwise.analysis.domain.lanes import RANKS
from rankwise.analysis.domain.taint import CLEAN, DOUBT, Taint
from rankwise.analysis.domain.unions import (
    atoms,
    by_rank,
    constants,
    contents_of,
    is_left_behind,
    items_of,
    objects,
    sequence,
    taint_of,
    taint_of_all,
)
from rankwise.analysis.domain.values import (
    LIST,
    NONE,
    TRUE,
    TUPLE,
    UNBOUND,
    AbstractObject,
    Argument,
    Arguments,
    Const,
    Dictionary,
    External,
    Instance,
    Series,
    Value,
    View,
    unknown,
)
from rankwise.analysis.interpreter import calls, containers, decisions, iteration, loops, operators, reflection, texts
from rankwise.analysis.interpreter.state import State

Builtin = Callable[[State, str, list[Value], ast.expr], Value | None]


def call(state: State, callee: External, arguments: Arguments, node: ast.expr) -> Value | None:
    """None leaves the call to the models."""
    name = callee.name.rpartition(".")[2]
    values = [argument.value for argument in arguments.positional]
    receiver = callee.receiver
    if isinstance(receiver, AbstractObject):
        return containers.method(state, receiver, name, arguments, node)
    if isinstance(receiver, Const):
        everything = [argument.value for argument in arguments.every()]
        if name in ("format", "format_map") and isinstance(receiver.value, str):
            if arguments.spread is not None or name == "format_map":
                everything.append(unknown(DOUBT))  # A rank may be among what it looks up.
            return texts.filled(receiver.value, "{", everything)
        return unknown(taint_of_all([receiver, *everything]))
    if name == "print" and "file" not in arguments.keywords:
        state.models.printed(state, values, node)
        return NONE
    if name == "dict":
        result = containers.table(state, {})
        containers.update(state, result, arguments)
        return result
    if name == "enumerate" and values:
        return iteration.view("enumerate from" if values[1:] or arguments.keywords else name, values[:1])
    builtin = _BUILTINS.get(name) or reflection.BUILTINS.get(name)
    return builtin(state, name, values, node) if builtin is not None and arguments.spread is None else None


def _convert(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    def convert(atom: Value) -> Value:
        if name == "bool" and isinstance(atom, AbstractObject):
            return decisions.conjunction(state, TRUE, atom)
        if not isinstance(atom, Const):
            return (
                atom
                if name == "str" and isinstance(atom, AbstractObject) and type(atom) is not Instance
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
    items = items_of(values[0]) if values else None
    if not items:
        return None

    def flipped(value: Value) -> Value:
        return value if name == "all" else join.mapped(value, state.live, partial(decisions.negation, state))

    result: Value = TRUE
    for item in items:
        result = join.paired(result, flipped(state.narrow(item)), state.live, partial(decisions.conjunction, state))
    return flipped(result)


def _length(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    def length(atom: Value) -> Value:
        taint = atom.taint
        if isinstance(atom, AbstractObject):
            if (special := state.models.length(state, atom, node)) is not None:
                return special
            if not (taint.may_differ or atom.certain):
                return atom.remembered(len, AbstractObject)
        return unknown(
            Taint(uneven=taint.uneven, ranked=taint.ranked, doubt=taint.doubt) if taint.may_differ else CLEAN
        )

    found = [length(atom) for atom in atoms(values[0])] if values else []
    return found[0] if len(found) == 1 else unknown(taint_of_all(found))


def _range(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    result = Series(TUPLE)
    bounds = [by_rank(value) for value in values]
    known = [bound for bound in bounds if bound is not None and all(type(each) is int for each in bound)]
    taint = taint_of_all(values)
    uneven = Taint(ranked=taint.ranked, uneven=state.origin("this range", node))
    if values and len(known) == len(values) <= 3 and 0 not in (known[2] if known[2:] else ()):
        ranges = [range(*numbers) for numbers in zip(*known, strict=True)]
        if len({len(each) for each in ranges}) > 1:
            result.taint = uneven
        elif len(set(ranges)) == 1:
            result.size = len(ranges[0])
            is_written_out = isinstance(node, ast.Call) and all(isinstance(each, ast.Constant) for each in node.args)
            over_ranks = any(isinstance(atom, Const) and atom.world for value in values for atom in atoms(value))
            # A named bound such as EPOCHS is a setting, and what it is today must not rule code out.
            if (is_written_out or over_ranks) and result.size <= RANKS.bit_count():
                result.items = tuple(Const(number) for number in ranges[0])
        else:
            result.taint = Taint(ranked=taint.ranked)
    elif len(values) == 3 and bounds[0] == (0, 1, 2, 3) and bounds[2] == (4, 4, 4, 4):
        result.taint = uneven
    elif sum(is_left_behind(value, state.live) for value in values[:2]) == 1:
        result.taint = Taint(uneven=uneven.uneven)
    elif taint.may_differ:
        result.taint = Taint(ranked=taint.ranked, doubt=taint.doubt, uneven=taint.uneven)
    if len(values) == 3 and bounds[0] == (0, 1, 2, 3) and bounds[2] == (4, 4, 4, 4):
        result.taint = result.taint._replace(share=state.site(node))
    return result


def _copy(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    type_name = TUPLE if name == "tuple" else LIST
    if not values:
        return sequence(type_name, ())
    source = values[0]
    items = iteration.known_items(state, source) if type(source) in (View, Dictionary) else items_of(source)
    is_in_order = name in ("list", "tuple") or len(items or ()) == 1
    if items and name == "sorted" and all(type(item) is Const and isinstance(item.value, str) for item in items):
        items, is_in_order = (
            sorted(items, key=lambda item: str(constants(item))),
            isinstance(node, ast.Call) and not node.keywords,
        )
    if items and is_in_order and not any(UNBOUND in atoms(item) for item in items):
        return sequence(type_name, tuple(items))
    result = Series(type_name, taint_of(source))
    if isinstance(source, AbstractObject):
        result.size, result.parent, result.name = source.size, source, name
    result.holds = join.held(each for obj in objects(source) if type(obj) is Series for each in contents_of(obj))
    return result


def _view(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    return (
        iteration.view(name, values if name == "zip" else values[-1:] if name == "filter" else values[:1])
        if values
        else None
    )


def _map(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    if len(values) < 2 or not isinstance(node, ast.Call):
        return None

    def apply(row: Value) -> Value:
        return calls.call(
            state, values[0], Arguments([Argument(state.narrow(each)) for each in items_of(row) or ()]), node
        )

    return loops.collect(state, node, iteration.view("zip", values[1:]), node.args[-1], apply)


def _next(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    return (
        iteration.start(state, values[0], node.args[0], None)
        if values and isinstance(node, ast.Call) and node.args
        else None
    )


def _execute(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    """`exec` lets a script's settings be overridden, so its constants are no longer known."""
    store = state.scope.module.scope.store
    for variable, value in list(store.values.items()):
        if isinstance(value, Const):
            state.memory.write(store, variable, AbstractObject())
    return AbstractObject()


def _globals(state: State, name: str, values: list[Value], node: ast.expr) -> Value | None:
    """Writing to it overrides a script's settings as `exec` does."""
    match state.statement:
        case ast.Assign(targets=[ast.Subscript(value=written)]) | ast.Expr(ast.Call(ast.Attribute(written, "update"))):
            return _execute(state, name, values, node) if written is node else None
    return None


_BUILTINS: dict[str, Builtin] = {
    **dict.fromkeys(("int", "float", "bool", "str"), _convert),
    **dict.fromkeys(("min", "max"), _extreme),
    **dict.fromkeys(("list", "tuple", "set", "sorted"), _copy),
    **dict.fromkeys(("iter", "zip", "reversed", "filter"), _view),
    **dict.fromkeys(("all", "any"), _all),
    "len": _length,
    "range": _range,
    "map": _map,
    "next": _next,
    "exec": _execute,
    "globals": _globals,
}
