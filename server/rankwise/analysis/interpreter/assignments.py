"""Binds names, attributes and items."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from rankwise.analysis.domain import join
from rankwise.analysis.domain.values import (
    AbstractObject,
    GuardedUnion,
    Value,
    atoms,
    instance,
    objects,
    sequence,
    taint_of,
)
from rankwise.analysis.facts import Rebinding
from rankwise.analysis.interpreter import attributes, containers, definitions, expressions, iteration, operators
from rankwise.analysis.interpreter.state import State
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role


def bind(state: State, name: str, value: Value) -> None:
    scope = state.scope
    if scope.declared is not None and name in scope.declared:
        scope = scope.declared[name]
        state.memory.writes += 1
    state.memory.write(scope.store, name, value)


def execute_assign(state: State, node: ast.Assign) -> None:
    value = expressions.evaluate(state, node.value)
    if not state.live:
        return
    for target in node.targets:
        if state.wrappers:
            _notice_unwrapping(state, target, value)
        prepared = state.facts.calls.get(Role.PREPARE)
        if prepared and prepared[-1].site.node is node.value and isinstance(target, ast.Tuple | ast.List):
            prepared[-1].targets = target.elts
        assign(state, target, value)


def _notice_unwrapping(state: State, target: ast.expr, value: Value) -> None:
    wrappers = [obj.wrapper for obj in objects(value) if obj.wrapper is not None]
    if wrappers and isinstance(target, ast.Name | ast.Attribute):
        for earlier in objects(expressions.peek(state, target)):
            if earlier in wrappers:
                state.facts.rebindings.append(Rebinding(state.site(state.statement), earlier))


def execute_annotated(state: State, node: ast.AnnAssign) -> None:
    if node.value is not None:
        assign(
            state, node.target, definitions.annotated(state, expressions.evaluate(state, node.value), node.annotation)
        )


def execute_augmented(state: State, node: ast.AugAssign) -> None:
    current = expressions.evaluate(state, node.target)
    operand = expressions.evaluate(state, node.value)
    assign(state, node.target, operators.binary(state, node.op, current, operand, node))


def assign(state: State, target: ast.expr, value: Value) -> None:
    if isinstance(target, ast.Name):
        bind(state, target.id, value)
    elif isinstance(target, ast.Attribute):
        attributes.write(state, expressions.evaluate(state, target.value), target.attr, value, target)
    elif isinstance(target, ast.Subscript):
        containers.write_item(
            state, expressions.evaluate(state, target.value), expressions.evaluate(state, target.slice), value
        )
    elif isinstance(target, ast.Tuple | ast.List):
        _unpack(state, target.elts, value)
    elif isinstance(target, ast.Starred):
        assign(state, target.value, value)


def _unpack(state: State, targets: Sequence[ast.expr], value: Value) -> None:
    star = next((position for position, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
    parts = {atom: _parts(atom, len(targets), star) for atom in atoms(value, state.live)}
    for position, target in enumerate(targets):
        if isinstance(value, GuardedUnion):
            part = join.mapped(value, state.live, lambda atom, at=position: parts[atom][at])  # type: ignore[misc]
        else:
            part = parts[value][position]
        assign(state, target, state.narrow(part))


def _parts(atom: Value, count: int, star: int | None) -> Sequence[Value]:
    items = atom.items if isinstance(atom, AbstractObject) else None
    if items is not None and star is None and len(items) == count:
        return items
    if items is not None and star is not None and len(items) >= count - 1:
        end = len(items) - (count - 1 - star)
        return [*items[:star], sequence(types.LIST, items[star:end]), *items[end:]]
    if not isinstance(atom, AbstractObject):
        return [AbstractObject() for _ in range(count)]
    taint = iteration.element_taint(taint_of(atom))
    return [instance(types.LIST, taint) if at == star else containers.part(atom, at, taint) for at in range(count)]
