"""Runs statements."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any

from rankwise.analysis import (
    assignments,
    branches,
    conditions,
    containers,
    definitions,
    expressions,
    loops,
    modules,
    regions,
    syntax,
)
from rankwise.analysis.paths import DEEPEST_GUARD, Decision
from rankwise.analysis.run import Run
from rankwise.analysis.values import NONE, Scope, Thing, is_surely


def block(run: Run, body: Sequence[ast.stmt]) -> None:
    outer = run.statement
    for statement in body:
        if not run.live:
            break
        run.steps += 1
        run.statement = statement
        execute = _STATEMENTS.get(type(statement).__name__)
        if execute is not None:
            execute(run, statement)
    run.statement = outer


def _expression(run: Run, node: ast.Expr) -> None:
    if not isinstance(node.value, ast.Constant):
        expressions.evaluate(run, node.value)


def _return(run: Run, node: ast.Return) -> None:
    value = NONE if node.value is None else expressions.evaluate(run, node.value)
    function = run.frame.function
    if function is not None and function.name == "main" and run.frame.depth == 1 and is_surely(value, -1, 1, 2):
        run.live = 0  # An exit status that reports an error ends the job, as raising does.
    run.leave("return", node, value)


def _raise(run: Run, node: ast.Raise) -> None:
    error = node.exc.func if isinstance(node.exc, ast.Call) else node.exc
    name = error.id if isinstance(error, ast.Name) else ""
    if name == "NotImplementedError" and run.frame.function and run.frame.function.node.body[-1] is node:  # type: ignore[index]
        run.leave("return", node, Thing())  # An abstract method: some subclass does return.
    elif name == "SystemExit" and not (isinstance(node.exc, ast.Call) and node.exc.args):
        run.leave("quit", node)
    run.live = 0


def only_raises(node: ast.stmt) -> bool:
    return (
        isinstance(node, ast.Raise)
        and isinstance(node.exc, ast.Call)
        and not syntax.last_name(node.exc.func).startswith(("SystemExit", "NotImpl"))
    )


def _assert(run: Run, node: ast.Assert) -> None:
    made = conditions.decide(run, node.test, node)
    made.doubt = False
    # An assertion that seems never to hold is more likely a gap in the model.
    if made.truth.yes.lanes:
        require(run, made, True)


def require(run: Run, made: Decision, outcome: bool) -> None:
    """Goes on with one outcome, since the other raises."""
    made.only_raises = True
    side = made.truth.yes if outcome else made.truth.no
    if side.lanes != run.live or (side.assumed and (run.guard is None or run.guard.depth < DEEPEST_GUARD)):
        made.doubt = False
        conditions.enter(run, run.guard, made, outcome)


def _declare(run: Run, node: ast.Global | ast.Nonlocal) -> None:
    scope = run.scope
    for name in node.names:
        home: Scope | None = scope.module.scope
        if isinstance(node, ast.Nonlocal):
            home = scope.parent
            while home is not None and home.parent is not None and name not in home.store.values:
                home = home.parent
        else:
            modules.member(run, scope.module, name)
        if home is not None and home is not scope:
            scope.declared = {**(scope.declared or {}), name: home}


def _delete(run: Run, node: ast.Delete) -> None:
    for target in node.targets:
        if isinstance(target, ast.Name):
            assignments.bind(run, target.id, Thing())
        elif isinstance(target, ast.Subscript):
            containers.delete_item(run, *(expressions.evaluate(run, each) for each in (target.value, target.slice)))
        elif isinstance(target, ast.Attribute):
            expressions.evaluate(run, target.value)


# Looked up late, since these modules import each other.
_STATEMENTS: dict[str, Callable[[Run, Any], object]] = {
    "Expr": _expression,
    "Assign": lambda run, node: assignments.execute_assign(run, node),
    "AnnAssign": lambda run, node: assignments.execute_annotated(run, node),
    "AugAssign": lambda run, node: assignments.execute_augmented(run, node),
    "If": lambda run, node: branches.execute_if(run, node),
    "Match": lambda run, node: branches.execute_match(run, node),
    **dict.fromkeys(("For", "AsyncFor"), lambda run, node: loops.execute_for(run, node)),
    "While": lambda run, node: loops.execute_while(run, node),
    **dict.fromkeys(("With", "AsyncWith"), lambda run, node: regions.execute_with(run, node)),
    **dict.fromkeys(("Try", "TryStar"), lambda run, node: regions.execute_try(run, node)),
    **dict.fromkeys(("FunctionDef", "AsyncFunctionDef"), lambda run, node: definitions.define_function(run, node)),
    "ClassDef": lambda run, node: definitions.define_class(run, node),
    "Import": lambda run, node: modules.execute_import(run, node),
    "ImportFrom": lambda run, node: modules.execute_import_from(run, node),
    "Return": _return,
    "Break": lambda run, node: run.leave("break", node),
    "Continue": lambda run, node: run.leave("continue", node),
    "Raise": _raise,
    "Assert": _assert,
    "Global": _declare,
    "Nonlocal": _declare,
    "Delete": _delete,
}
