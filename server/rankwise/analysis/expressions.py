"""Evaluates expressions."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable
from typing import Any

from rankwise.analysis import (
    assignments,
    attributes,
    branches,
    calls,
    containers,
    guesses,
    iteration,
    loops,
    modules,
    operators,
    texts,
)
from rankwise.analysis import marks as marking
from rankwise.analysis.marks import Marks
from rankwise.analysis.run import Run
from rankwise.analysis.values import (
    FALSE,
    NONE,
    TRUE,
    Const,
    External,
    Function,
    Imported,
    Mixed,
    Scope,
    Thing,
    Value,
    marks_of_all,
    unknown,
)

_BUILTINS = {name: External(f"builtins.{name}") for name in (*vars(builtins), "exit", "quit")}
_MAIN_MODULE = Marks(topics=marking.MAIN_MODULE)


def evaluate(run: Run, node: ast.expr) -> Value:
    # The three commonest kinds first: this is the interpreter's innermost function.
    if type(node) is ast.Name:
        value = run.scope.store.values.get(node.id)
        return value if type(value) is Thing else _name(run, node)
    if type(node) is ast.Attribute:
        return attributes.read(run, evaluate(run, node.value), node.attr, node)
    if type(node) is ast.Call:
        return calls.evaluate(run, node)
    return _EXPRESSIONS.get(type(node), _anything)(run, node)


def _anything(run: Run, node: ast.expr) -> Value:
    return Thing()


def lookup(run: Run, name: str) -> Value | None:
    scope: Scope | None = run.scope
    while scope is not None and scope.parent is not None:
        if scope.declared is not None and name in scope.declared:
            scope = scope.declared[name]
            continue
        value = scope.store.values.get(name)
        if value is not None:
            return modules.resolve(run, value) if type(value) is Imported else value
        scope = scope.parent
    return modules.member(run, run.scope.module, name)


def _name(run: Run, node: ast.Name) -> Value:
    name = node.id
    value = run.scope.store.values.get(name)
    if value is None or type(value) is Imported:
        if name == "__name__":
            return unknown(_MAIN_MODULE)
        value = lookup(run, name) or _BUILTINS.get(name) or guesses.unbound(run, name, node)
    return attributes.present(run, value, name, node) if type(value) is Mixed else value


def peek(run: Run, node: ast.expr) -> Value | None:
    """The value of a dotted name, if that takes no call. Nothing is recorded."""
    if isinstance(node, ast.Name):
        return lookup(run, node.id) or guesses.imported(node.id)
    owner = peek(run, node.value) if isinstance(node, ast.Attribute) else None
    return attributes.peek(run, owner, node.attr) if owner is not None and isinstance(node, ast.Attribute) else None


def _constant(run: Run, node: ast.Constant) -> Value:
    value = node.value
    if value is None or value is True or value is False:
        return NONE if value is None else TRUE if value else FALSE
    const = Const(value)
    if value == 0 or (type(value) is str and value[:4] == "cuda"):
        const.literal, const.source = node, run.source  # It may be a device, which is reported where it is written.
    return const


def _named(run: Run, node: ast.NamedExpr) -> Value:
    value = evaluate(run, node.value)
    assignments.assign(run, node.target, value)
    return value


def _yield(run: Run, node: ast.Yield | ast.YieldFrom) -> Value:
    value = NONE if node.value is None else evaluate(run, node.value)
    if isinstance(node, ast.YieldFrom):
        value = iteration.start(run, value, node.value, None)
    frame = run.frame
    if frame.on_yield is not None:
        frame.on_yield(value)
    elif frame.yields is not None:
        frame.yields.append(value)
        frame.yielded_in = run.region
    return Thing()


def _slice(run: Run, node: ast.Slice) -> Value:
    return unknown(marks_of_all([evaluate(run, part) for part in (node.lower, node.upper, node.step) if part]))


# Looked up late, since these modules import each other.
_EXPRESSIONS: dict[type, Callable[[Run, Any], Value]] = {
    ast.Constant: _constant,
    ast.Subscript: lambda run, node: containers.subscript(run, node),
    ast.BinOp: lambda run, node: operators.binary(
        run, node.op, evaluate(run, node.left), evaluate(run, node.right), node
    ),
    ast.UnaryOp: lambda run, node: operators.unary(run, node.op, evaluate(run, node.operand)),
    ast.Compare: lambda run, node: operators.comparison(run, node),
    ast.BoolOp: lambda run, node: branches.boolean(run, node),
    ast.IfExp: lambda run, node: branches.conditional(run, node),
    ast.JoinedStr: lambda run, node: texts.formatted(run, node),
    **dict.fromkeys((ast.List, ast.Tuple, ast.Set), lambda run, node: containers.display(run, node)),
    ast.Dict: lambda run, node: containers.dictionary(run, node),
    **dict.fromkeys(
        (ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp), lambda run, node: loops.comprehension(run, node)
    ),
    ast.Lambda: lambda run, node: Function(node, run.scope),
    ast.NamedExpr: _named,
    ast.Yield: _yield,
    ast.YieldFrom: _yield,
    ast.Slice: _slice,
    **dict.fromkeys((ast.Await, ast.Starred), lambda run, node: evaluate(run, node.value)),
}
