"""Binds arguments to a function's parameters, and to a dataclass's fields."""

from __future__ import annotations

import ast

from rankwise.analysis import containers, definitions, expressions, guesses, job, syntax
from rankwise.analysis.facts import Sign
from rankwise.analysis.run import Run
from rankwise.analysis.values import Arguments, Class, Function, Thing, Value, instance, marks_of, sequence, unknown
from rankwise.libraries import conventions, types
from rankwise.libraries.vocabulary import Meaning

UNSEEN = Thing()
"""As a spread argument: the call is made by code that the analysis does not see."""


def bind(run: Run, function: Function, arguments: Arguments) -> None:
    signature = function.node.args
    names = run.scope.store.values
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
            value = _default(run, function, default)
        else:
            value = _unseen(run, function, parameter, arguments.spread)
        names[parameter.arg] = (
            definitions.annotated(run, value, parameter.annotation) if parameter.annotation else value
        )
    if signature.vararg is not None:
        rest = tuple(argument.value for argument in given[len(ordered) :])
        names[signature.vararg.arg] = (
            sequence(types.TUPLE, rest) if arguments.spread is None else _spread(types.TUPLE, arguments.spread)
        )
    if signature.kwarg is not None:
        entries: dict[object, Value] = {name: argument.value for name, argument in keywords.items()}
        names[signature.kwarg.arg] = containers.table(run, entries, is_exact=arguments.spread is None)


def _spread(type_name: str, spread: Value) -> Thing:
    return instance(type_name, marks_of(spread))


def _default(run: Run, function: Function, node: ast.expr) -> Value:
    """Defaults are computed once, when the function is defined; so one that calls anything is left unknown."""
    if not isinstance(node, ast.Constant | ast.Name | ast.UnaryOp | ast.Tuple):
        return Thing()
    inner, run.scope = run.scope, function.scope
    value = expressions.evaluate(run, node)
    run.scope = inner
    return value


def _unseen(run: Run, function: Function, parameter: ast.arg, spread: Value | None) -> Value:
    name = parameter.arg
    if name == "rank" and conventions.USES_GROUP.search(syntax.text_of(run.source, function.node)):
        # Most likely it is the target of a spawn, whose index is both the rank and the device.
        run.unit.is_one_node = True
        return job.value_of(run, Meaning.RANK, parameter, is_guess=True)
    if spread is not None and marks_of(spread).local:
        return unknown(marks_of(spread))
    value = guesses.named(run, name, parameter)
    if isinstance(value, Thing):
        value.is_parameter = not value.type
        if value.type == types.ACCELERATOR and run.frame.call is None:
            run.saw(Sign.DISTRIBUTED)
    return value


def fields(cls: Class) -> list[ast.AnnAssign]:
    return [
        statement
        for each in reversed(cls.lineage)
        for statement in each.node.body
        if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name)
    ]


def order_fields(thing: Thing, cls: Class) -> None:
    """A named tuple can be unpacked."""
    if thing.store is not None and any(syntax.last_name(base) == "NamedTuple" for base in cls.node.bases):
        thing.items = tuple(thing.store.values.get(syntax.last_name(each.target)) or Thing() for each in fields(cls))


def fill_fields(run: Run, thing: Thing, cls: Class, arguments: Arguments) -> None:
    if thing.store is None:
        return
    declared = {syntax.last_name(field.target): field for field in fields(cls)}
    values = thing.store.values
    if arguments.spread is not None:
        values.update({name: guesses.named(run, name, field) for name, field in declared.items()})
    values.update({name: argument.value for name, argument in zip(declared, arguments.positional, strict=False)})
    values.update({name: argument.value for name, argument in arguments.keywords.items()})
