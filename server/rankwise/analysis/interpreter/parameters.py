"""Binds arguments to a function's parameters, and to a dataclass's fields."""

from __future__ import annotations

import ast

from rankwise.analysis.domain.values import (
    AbstractObject,
    Arguments,
    Class,
    Function,
    Value,
    instance,
    sequence,
    taint_of,
    unknown,
)
from rankwise.analysis.facts import DistributedEvidence
from rankwise.analysis.interpreter import containers, definitions, expressions, syntax
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import distributed, guesses
from rankwise.libraries import conventions, types
from rankwise.libraries.vocabulary import Meaning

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
            sequence(types.TUPLE, rest) if arguments.spread is None else _spread(types.TUPLE, arguments.spread)
        )
    if signature.kwarg is not None:
        entries: dict[object, Value] = {name: argument.value for name, argument in keywords.items()}
        names[signature.kwarg.arg] = containers.table(state, entries, is_exact=arguments.spread is None)


def _spread(type_name: str, spread: Value) -> AbstractObject:
    return instance(type_name, taint_of(spread))


def _default(state: State, function: Function, node: ast.expr) -> Value:
    """Defaults are computed once, when the function is defined; so one that calls anything is left unknown."""
    if not isinstance(node, ast.Constant | ast.Name | ast.UnaryOp | ast.Tuple):
        return AbstractObject()
    inner, state.scope = state.scope, function.scope
    value = expressions.evaluate(state, node)
    state.scope = inner
    return value


def _unseen(state: State, function: Function, parameter: ast.arg, spread: Value | None) -> Value:
    name = parameter.arg
    if name == "rank" and conventions.USES_GROUP.search(syntax.text_of(state.source, function.node)):
        # Most likely it is the target of a spawn, whose index is both the rank and the device.
        state.unit.is_one_node = True
        return distributed.value_of(state, Meaning.RANK, parameter, is_guess=True)
    if spread is not None and taint_of(spread).local:
        return unknown(taint_of(spread))
    value = guesses.named(state, name, parameter)
    if isinstance(value, AbstractObject):
        value.is_parameter = not value.type
        if value.type == types.ACCELERATOR and state.frame.call is None:
            state.saw(DistributedEvidence.DISTRIBUTED)
    return value


def fields(cls: Class) -> list[ast.AnnAssign]:
    return [
        statement
        for each in reversed(cls.lineage)
        for statement in each.node.body
        if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name)
    ]


def order_fields(obj: AbstractObject, cls: Class) -> None:
    """A named tuple can be unpacked."""
    if obj.store is not None and any(syntax.last_name(base) == "NamedTuple" for base in cls.node.bases):
        obj.items = tuple(
            obj.store.values.get(syntax.last_name(each.target)) or AbstractObject() for each in fields(cls)
        )


def fill_fields(state: State, obj: AbstractObject, cls: Class, arguments: Arguments) -> None:
    if obj.store is None:
        return
    declared = {syntax.last_name(field.target): field for field in fields(cls)}
    values = obj.store.values
    if arguments.spread is not None:
        values.update({name: guesses.named(state, name, field) for name, field in declared.items()})
    values.update({name: argument.value for name, argument in zip(declared, arguments.positional, strict=False)})
    values.update({name: argument.value for name, argument in arguments.keywords.items()})
