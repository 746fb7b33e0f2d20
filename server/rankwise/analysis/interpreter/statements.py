"""Runs statements."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any

from rankwise.analysis import limits
from rankwise.analysis.domain.conditions import NEVER
from rankwise.analysis.domain.paths import Decision, Guard
from rankwise.analysis.domain.unions import is_surely
from rankwise.analysis.domain.values import NONE, AbstractObject, Scope
from rankwise.analysis.interpreter import (
    assignments,
    branches,
    containers,
    contexts,
    decisions,
    definitions,
    expressions,
    loops,
    modules,
    syntax,
)
from rankwise.analysis.interpreter.state import State


def block(state: State, body: Sequence[ast.stmt]) -> None:
    outer = state.statement
    for statement in body:
        if not state.live:
            break
        nodes = len(state.facts.diagrams.nodes)
        state.steps += state.frame.is_repeated and 1 + (nodes - state.nodes) / limits.NODES_PER_STATEMENT
        state.nodes = nodes
        state.statement = statement
        execute = _STATEMENTS.get(type(statement).__name__)
        if execute is not None:
            execute(state, statement)
    state.statement = outer


def _expression(state: State, node: ast.Expr) -> None:
    if not isinstance(node.value, ast.Constant):
        expressions.evaluate(state, node.value)


def _return(state: State, node: ast.Return) -> None:
    value = NONE if node.value is None else expressions.evaluate(state, node.value)
    function = state.frame.function
    if function is not None and function.name == "main" and state.frame.depth == 1 and is_surely(value, -1, 1, 2):
        state.when = NEVER  # An exit status that reports an error ends the job, as raising does.
    state.leave("return", node, value)


def _raise(state: State, node: ast.Raise) -> None:
    error = node.exc.func if isinstance(node.exc, ast.Call) else node.exc
    name = error.id if isinstance(error, ast.Name) else ""
    if name == "NotImplementedError" and state.frame.function and state.frame.function.node.body[-1] is node:  # type: ignore[index]
        state.leave("return", node, AbstractObject())  # An abstract method: some subclass does return.
    elif name == "SystemExit" and not (isinstance(node.exc, ast.Call) and node.exc.args):
        state.leave("quit", node)
    state.when = NEVER


def only_raises(node: ast.stmt) -> bool:
    return (
        isinstance(node, ast.Raise)
        and isinstance(node.exc, ast.Call)
        and not syntax.last_name(node.exc.func).startswith(("SystemExit", "NotImpl"))
    )


def _assert(state: State, node: ast.Assert) -> None:
    made = decisions.decide(state, node.test, node)
    # An assertion that seems never to hold is more likely a gap in the model.
    if made.truth.yes.lanes:
        require(state, made, True)


def require(state: State, made: Decision, outcome: bool) -> None:
    """Goes on with one outcome, since the other raises."""
    made.only_raises, made.doubt = True, False
    side = made.truth.yes if outcome else made.truth.no
    state.resume(side, state.guard if side.lanes == state.live else Guard(state.guard, made, outcome))


def _declare(state: State, node: ast.Global | ast.Nonlocal) -> None:
    scope = state.scope
    for name in node.names:
        home: Scope | None = scope.module.scope
        if isinstance(node, ast.Nonlocal):
            home = scope.parent
            while home is not None and home.parent is not None and name not in home.store.values:
                home = home.parent
        else:
            modules.member(state, scope.module, name)
        if home is not None and home is not scope:
            scope.declared = {**(scope.declared or {}), name: home}


def _delete(state: State, node: ast.Delete) -> None:
    for target in node.targets:
        if isinstance(target, ast.Name):
            assignments.bind(state, target.id, AbstractObject())
        elif isinstance(target, ast.Subscript):
            containers.delete_item(state, *(expressions.evaluate(state, each) for each in (target.value, target.slice)))
        elif isinstance(target, ast.Attribute):
            expressions.evaluate(state, target.value)


# Looked up late, since these modules import each other.
_STATEMENTS: dict[str, Callable[[State, Any], object]] = {
    "Expr": _expression,
    "Assign": lambda state, node: assignments.execute_assign(state, node),
    "AnnAssign": lambda state, node: assignments.execute_annotated(state, node),
    "AugAssign": lambda state, node: assignments.execute_augmented(state, node),
    "If": lambda state, node: branches.execute_if(state, node),
    "Match": lambda state, node: branches.execute_match(state, node),
    **dict.fromkeys(("For", "AsyncFor"), lambda state, node: loops.execute_for(state, node)),
    "While": lambda state, node: loops.execute_while(state, node),
    **dict.fromkeys(("With", "AsyncWith"), lambda state, node: contexts.execute_with(state, node)),
    **dict.fromkeys(("Try", "TryStar"), lambda state, node: contexts.execute_try(state, node)),
    **dict.fromkeys(("FunctionDef", "AsyncFunctionDef"), lambda state, node: definitions.define_function(state, node)),
    "ClassDef": lambda state, node: definitions.define_class(state, node),
    "Import": lambda state, node: modules.execute_import(state, node),
    "ImportFrom": lambda state, node: modules.execute_import_from(state, node),
    "Return": _return,
    "Break": lambda state, node: state.leave("break", node),
    "Continue": lambda state, node: state.leave("continue", node),
    "Raise": _raise,
    "Assert": _assert,
    "Global": _declare,
    "Nonlocal": _declare,
    "Delete": _delete,
}
