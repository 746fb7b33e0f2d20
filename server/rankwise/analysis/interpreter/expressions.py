"""Evaluates expressions."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable
from typing import Any

from rankwise.analysis.domain.paths import Region
from rankwise.analysis.domain.taint import Taint, Topic
from rankwise.analysis.domain.unions import taint_of_all
from rankwise.analysis.domain.values import (
    FALSE,
    NONE,
    TRUE,
    AbstractObject,
    Const,
    External,
    Function,
    GuardedUnion,
    Imported,
    Scope,
    Value,
    unknown,
)
from rankwise.analysis.interpreter import (
    assignments,
    attributes,
    branches,
    calls,
    comparisons,
    containers,
    iteration,
    loops,
    modules,
    operators,
    texts,
)
from rankwise.analysis.interpreter.state import State

_BUILTINS = {name: External(f"builtins.{name}") for name in (*vars(builtins), "exit", "quit")}
_MAIN_MODULE = Taint(topics=Topic.MAIN_MODULE)


def evaluate(state: State, node: ast.expr) -> Value:
    # The three commonest kinds first: this is the interpreter's innermost function.
    if type(node) is ast.Name:
        value = state.scope.store.values.get(node.id)
        return value if isinstance(value, AbstractObject) else _name(state, node)
    if type(node) is ast.Attribute:
        return attributes.read(state, evaluate(state, node.value), node.attr, node)
    if type(node) is ast.Call:
        return calls.evaluate(state, node)
    return _EXPRESSIONS.get(type(node), _anything)(state, node)


def _anything(state: State, node: ast.expr) -> Value:
    return AbstractObject()


def lookup(state: State, name: str) -> Value | None:
    scope: Scope | None = state.scope
    while scope is not None and scope.parent is not None:
        if scope.declared is not None and name in scope.declared:
            scope = scope.declared[name]
            continue
        value: Value | None = scope.store.values.get(name)
        if value is not None:
            return modules.resolve(state, value) if type(value) is Imported else value
        scope = scope.parent
    return modules.member(state, state.scope.module, name)


def _name(state: State, node: ast.Name) -> Value:
    name = node.id
    value = state.scope.store.values.get(name)
    if value is None or type(value) is Imported:
        if name == "__name__":
            return unknown(_MAIN_MODULE)
        value = lookup(state, name) or _BUILTINS.get(name) or _unbound(state, name, node)
    return attributes.present(state, value, name, node) if type(value) is GuardedUnion else value


def _unbound(state: State, name: str, node: ast.AST) -> Value:
    """A name from a star import or from pasted code. The module keeps the guess, so that it is the same each time."""
    if name == "__unreadable__":  # What a syntax error has left of a statement, which may have been anything.
        return unknown(state.models.not_followed(state, node))
    guessed = state.scope.module.guessed
    if name not in guessed:
        guessed[name] = state.models.imported(name) or state.models.unseen(
            state, name.lower() if name.isupper() else name, node
        )
    return guessed[name]


def peek(state: State, node: ast.expr) -> Value | None:
    """The value of a dotted name, if that takes no call. Nothing is recorded."""
    if isinstance(node, ast.Name):
        return lookup(state, node.id) or state.models.imported(node.id)
    owner = peek(state, node.value) if isinstance(node, ast.Attribute) else None
    return attributes.peek(state, owner, node.attr) if owner is not None and isinstance(node, ast.Attribute) else None


def _constant(state: State, node: ast.Constant) -> Value:
    value = node.value
    if value is None or value is True or value is False:
        return NONE if value is None else TRUE if value else FALSE
    const = Const(value)
    if value == 0 or (type(value) is str and ":" in value and value[-1].isdigit()):
        const.literal, const.source = node, state.source  # It may be a device, which is reported where it is written.
    return const


def _named(state: State, node: ast.NamedExpr) -> Value:
    value = evaluate(state, node.value)
    assignments.assign(state, node.target, value)
    return value


def _yield(state: State, node: ast.Yield | ast.YieldFrom) -> Value:
    value = NONE if node.value is None else evaluate(state, node.value)
    if isinstance(node, ast.YieldFrom):
        loop = Region(state.region, "loop", node, state.frame, state.guard, iterable=value)
        value = iteration.start(state, value, node.value, loop)
    frame = state.frame
    if frame.on_yield is not None:
        frame.on_yield(value)
    elif frame.yields is not None:
        frame.yields.append(value)
        frame.yielded_in = state.region
    return AbstractObject()


def _slice(state: State, node: ast.Slice) -> Value:
    return unknown(taint_of_all([evaluate(state, part) for part in (node.lower, node.upper, node.step) if part]))


# Looked up late, since these modules import each other.
_EXPRESSIONS: dict[type, Callable[[State, Any], Value]] = {
    ast.Constant: _constant,
    ast.Subscript: lambda state, node: containers.subscript(state, node),
    ast.BinOp: lambda state, node: operators.binary(
        state, node.op, evaluate(state, node.left), evaluate(state, node.right)
    ),
    ast.UnaryOp: lambda state, node: operators.unary(state, node.op, evaluate(state, node.operand)),
    ast.Compare: lambda state, node: comparisons.comparison(state, node),
    ast.BoolOp: lambda state, node: branches.boolean(state, node),
    ast.IfExp: lambda state, node: branches.conditional(state, node),
    ast.JoinedStr: lambda state, node: texts.formatted(state, node),
    **dict.fromkeys((ast.List, ast.Tuple, ast.Set), lambda state, node: containers.display(state, node)),
    ast.Dict: lambda state, node: containers.dictionary(state, node),
    **dict.fromkeys(
        (ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp),
        lambda state, node: loops.comprehension(state, node),
    ),
    ast.Lambda: lambda state, node: Function(node, state.scope),
    ast.NamedExpr: _named,
    ast.Yield: _yield,
    ast.YieldFrom: _yield,
    ast.Slice: _slice,
    **dict.fromkeys((ast.Await, ast.Starred), lambda state, node: evaluate(state, node.value)),
}
