"""Binds names, attributes and items."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from rankwise.analysis.domain import join
from rankwise.analysis.domain.unions import atoms, items_of, sequence, taint_of
from rankwise.analysis.domain.values import LIST, AbstractObject, Argument, Arguments, Instance, Series, Value
from rankwise.analysis.interpreter import (
    attributes,
    calls,
    containers,
    definitions,
    expressions,
    operators,
    parameters,
    reflection,
)
from rankwise.analysis.interpreter.state import State


def bind(state: State, name: str, value: Value) -> None:
    scope = state.scope
    if scope.declared is not None and name in scope.declared:
        scope = scope.declared[name]
    state.memory.write(scope.store, name, value)


def execute_assign(state: State, node: ast.Assign) -> None:
    value = expressions.evaluate(state, node.value)
    if not state.live:
        return
    for target in node.targets:
        state.models.assigned(state, target, value)
        assign(
            state, target, state.models.named_result(state, target, value) if type(node.value) is ast.Call else value
        )


def execute_annotated(state: State, node: ast.AnnAssign) -> None:
    if node.value is not None:
        assign(
            state, node.target, definitions.annotated(state, expressions.evaluate(state, node.value), node.annotation)
        )


def execute_augmented(state: State, node: ast.AugAssign) -> None:
    current = expressions.evaluate(state, node.target)
    operand = expressions.evaluate(state, node.value)
    result = operators.binary(state, node.op, current, operand)
    if type(current) is Series and current.type == LIST and isinstance(node.op, ast.Add):
        containers.method(state, current, "extend", Arguments([Argument(operand)]), node)  # For its other names.
    assign(state, node.target, result)


def assign(state: State, target: ast.expr, value: Value) -> None:
    if isinstance(target, ast.Name):
        bind(state, target.id, value)
    elif isinstance(target, ast.Attribute):
        attributes.write(state, expressions.evaluate(state, target.value), target.attr, value, target)
    elif isinstance(target, ast.Subscript):
        _assign_item(state, target, value)
    elif isinstance(target, ast.Tuple | ast.List):
        _unpack(state, target.elts, value)
    elif isinstance(target, ast.Starred):
        assign(state, target.value, value)


def _assign_item(state: State, target: ast.Subscript, value: Value) -> None:
    owner, key = expressions.evaluate(state, target.value), expressions.evaluate(state, target.slice)
    containers.write_item(state, owner, key, value)
    if isinstance(owner, AbstractObject) and owner.name == "__dict__" and owner.parent is not None:
        reflection.set_attribute(state, "setattr", [owner.parent, key, value], target)
    elif type(owner) is Instance and owner.cls.defines("__setitem__") and taint_of(value).ranked:
        calls.call_method(state, owner, "__setitem__", Arguments([Argument(key), Argument(value)]), target)


def _unpack(state: State, targets: Sequence[ast.expr], value: Value) -> None:
    parts = {atom: _parts(state, atom, targets) for atom in atoms(value, state.live)}
    for position, target in enumerate(targets):
        own = {atom: found[position] for atom, found in parts.items()}
        assign(state, target, state.narrow(join.mapped(value, state.live, own.__getitem__)))


def _parts(state: State, atom: Value, targets: Sequence[ast.expr]) -> Sequence[Value]:
    count = len(targets)
    star = next((position for position, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
    items = parameters.tuple_items(atom) if type(atom) is Instance else items_of(atom)
    if items is not None and star is None and len(items) == count:
        return items
    if items is not None and star is not None and len(items) >= count - 1:
        end = len(items) - (count - 1 - star)
        return [*items[:star], sequence(LIST, items[star:end]), *items[end:]]
    if not isinstance(atom, AbstractObject):
        return [AbstractObject() for _ in targets]
    return [
        Series(LIST, atom.taint.of_element())
        if at == star
        else state.models.part(state, atom, at, target, is_item=True)
        for at, target in enumerate(targets)
    ]
