"""How programs make sure that a model has an attribute, whether or not it is wrapped."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from rankwise.analysis import heuristics
from rankwise.analysis.domain.paths import Decision, Guard, Region, guards, regions
from rankwise.analysis.interpreter import syntax
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.summaries.mentions import mentions_of

_ANY_ERROR = ("Exception", "BaseException")


def is_checked(state: State, model: ast.expr, attribute: str) -> bool:
    """Whether the error is caught, or the model has passed a test that is not understood, such as `is_compiled(m)`."""
    if any(each.catches_attribute_error or _has_other_way(state, each, attribute) for each in regions(state.region)):
        return True
    if any(_is_second_try(state, each.decision, attribute) for each in guards(state.guard)):
        return True
    here = (each for each in guards(state.guard) if each.decision.frame is state.frame)
    tests = [each for each in here if each.decision.truth.yes.lanes & each.decision.truth.no.lanes]
    if any(_unwraps_otherwise(each, model) for each in tests):
        return True
    asked = (inner for each in tests for inner in ast.walk(each.decision.test) if isinstance(inner, ast.Call))
    return any(
        heuristics.is_question(syntax.last_name(call.func))
        and any(ast.dump(each) == ast.dump(model) for each in call.args)
        for call in asked
    )


def _has_other_way(state: State, region: Region, attribute: str) -> bool:
    """Whether a handler of any error gets the same thing otherwise. One that only logs the error hides a real fault."""
    handlers = region.node.handlers if isinstance(region.node, ast.Try) else []
    is_here = bool(handlers) and region.frame is state.frame
    wanted = _targets([state.statement]) if is_here else set()
    names = mentions_of(state.statement).attributes if is_here and attribute == "module" else {attribute, "module"}
    return any(
        names & mentions_of(each).attributes or wanted & _targets(each.body)
        for each in handlers
        if each.type is None or syntax.last_name(each.type) in _ANY_ERROR
    )


def _targets(statements: Iterable[ast.AST]) -> set[str]:
    return {ast.unparse(target) for each in statements if isinstance(each, ast.Assign) for target in each.targets}


def _is_second_try(state: State, decision: Decision, attribute: str) -> bool:
    """Whether this is a handler of a missing attribute, and either it or its `try` asks for `.module`."""
    attempt = decision.statement
    if not (decision.is_handler and decision.frame is state.frame and isinstance(attempt, ast.Try)):
        return False
    here = (each for each in attempt.handlers if state.statement in ast.walk(each))
    caught = (name for each in here for name in getattr(each.type, "elts", [each.type]))
    if not any(each is None or syntax.last_name(each) in ("AttributeError", *_ANY_ERROR) for each in caught):
        return False
    return attribute == "module" or any("module" in mentions_of(each).attributes for each in attempt.body)


def _unwraps_otherwise(guard: Guard, model: ast.expr) -> bool:
    """Whether the test chooses between `model.x` and `model.module.x`. It is then the program's test for a wrapper."""
    branch = guard.decision.statement
    if not isinstance(branch, ast.If | ast.IfExp):
        return False
    wanted = (*ast.unparse(model).split("."), "module")
    sides = [side if isinstance(side, list) else [side] for side in (branch.body, branch.orelse)]
    ours, theirs = (
        [chain[: len(wanted)] for each in side for chain in mentions_of(each).chains]
        for side in (sides if guard.outcome else sides[::-1])
    )
    return (wanted in theirs) != (wanted in ours) and all(
        any(chain[: len(wanted) - 1] == wanted[:-1] and chain[len(wanted) - 1 :] for chain in side)
        for side in (ours, theirs)
    )
