"""Binds arguments to a function's parameters, and to a dataclass's fields."""

from __future__ import annotations

import ast

from rankwise.analysis.domain.taint import CLEAN
from rankwise.analysis.domain.unions import sequence, taint_of
from rankwise.analysis.domain.values import (
    TUPLE,
    AbstractObject,
    Arguments,
    Class,
    Const,
    External,
    Function,
    Instance,
    Series,
    Value,
    unknown,
)
from rankwise.analysis.interpreter import containers, definitions, expressions, syntax
from rankwise.analysis.interpreter.state import State

UNSEEN = AbstractObject()
"""As a spread argument: the call is made by code that the analysis does not see."""


def bind(state: State, function: Function, arguments: Arguments) -> None:
    signature = function.node.args
    names = state.scope.store.values
    ordered = signature.posonlyargs + signature.args
    given = arguments.positional
    keywords = dict(arguments.keywords)
    defaults = [None] * (len(ordered) - len(signature.defaults)) + list(signature.defaults) + signature.kw_defaults
    for position, parameter in enumerate(ordered + signature.kwonlyargs):
        default = defaults[position]
        if position < len(given) and position < len(ordered):
            value = given[position].value
        elif parameter.arg in keywords:
            value = keywords.pop(parameter.arg).value
        elif default is not None and arguments.spread is None:
            value = _default(state, function, default)
        else:
            value = _unseen(state, function, parameter, arguments.spread)
        names[parameter.arg] = (
            definitions.annotated(state, value, parameter.annotation) if parameter.annotation else value
        )
    if signature.vararg is not None:
        rest = tuple(argument.value for argument in given[len(ordered) :])
        names[signature.vararg.arg] = (
            sequence(TUPLE, rest) if arguments.spread is None else Series(TUPLE, taint_of(arguments.spread))
        )
    if signature.kwarg is not None:
        entries: dict[object, Value] = {name: argument.value for name, argument in keywords.items()}
        names[signature.kwarg.arg] = containers.table(state, entries, is_exact=arguments.spread is None)


def _default(state: State, function: Function, node: ast.expr) -> Value:
    """Defaults are computed once, when the function is defined; so one that calls anything is left unknown."""
    if not isinstance(node, ast.Constant | ast.Name | ast.UnaryOp | ast.Tuple):
        return AbstractObject()
    inner, state.scope = state.scope, function.scope
    value = expressions.evaluate(state, node)
    state.scope = inner
    return value


def _unseen(state: State, function: Function, parameter: ast.arg, spread: Value | None) -> Value:
    if spread is not None and taint_of(spread).local:
        return unknown(taint_of(spread))
    return state.models.unseen_argument(state, function, parameter)


def fields(cls: Class) -> list[ast.AnnAssign]:
    return [
        statement
        for each in reversed(cls.lineage)
        for statement in each.node.body
        if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name)
    ]


def is_switch(cls: Class, name: str, default: Value) -> bool:
    """Whether it is a field that turns code on or off. What it is today must not rule that code out."""
    is_choice = type(default) is External or (
        type(default) is Const and type(default.value) is bool and default.taint is CLEAN
    )
    return (
        is_choice
        and bool(cls.node.decorator_list)
        and any(syntax.last_name(each.target) == name for each in fields(cls))
    )


def tuple_items(obj: Instance) -> tuple[Value, ...] | None:
    """The fields of a named tuple, in order."""
    if not any(syntax.last_name(base) == "NamedTuple" for base in obj.cls.node.bases):
        return None
    return tuple(
        obj.own_store().values.get(syntax.last_name(each.target)) or AbstractObject() for each in fields(obj.cls)
    )


def fill_fields(state: State, obj: Instance, arguments: Arguments) -> None:
    declared = dict.fromkeys(syntax.last_name(each.target) for each in fields(obj.cls))
    values = obj.own_store().values
    values.update({name: argument.value for name, argument in zip(declared, arguments.positional, strict=False)})
    values.update({name: argument.value for name, argument in arguments.keywords.items()})
    obj.is_dynamic = arguments.spread is not None
