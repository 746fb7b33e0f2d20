"""What a rank computes from its own part of an evaluation, and what becomes of that."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from rankwise.analysis import heuristics
from rankwise.analysis.domain.paths import Region, regions
from rankwise.analysis.domain.taint import Taint
from rankwise.analysis.domain.unions import taint_of, taint_of_all
from rankwise.analysis.domain.values import AbstractObject, Arguments, Function, Value
from rankwise.analysis.facts import ScoreUse
from rankwise.analysis.interpreter import syntax
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.summaries.mentions import mentions_of
from rankwise.libraries import types


def of_output(state: State, taint: Taint) -> Taint:
    """The taint of a model's output, given that of its inputs."""
    loop = next((each for each in regions(state.region) if each.loaders), None) if taint.local else None
    if loop is None or "backward" in mentions_of(loop.node).attributes:
        return taint
    return taint | Taint(evaluations=(loop,))


def _finished(state: State, value: Value) -> tuple[Region, ...]:
    """The evaluations that it comes from, and that are over."""
    evaluations = taint_of(value).evaluations
    return evaluations and tuple(each for each in evaluations if each not in regions(state.region))


def may_show(state: State, function: Function, arguments: Arguments) -> bool:
    """Whether a function that is named for reporting is given the result of an evaluation."""
    return heuristics.shows(function.name) and any(_finished(state, each.value) for each in arguments.every())


def notice_call(
    state: State, name: str, receiver: AbstractObject | None, given: Sequence[Value], node: ast.AST
) -> None:
    if name == "step" and receiver is not None:
        if (receiver.type or heuristics.type_by_name(receiver.name)) == types.SCHEDULER:
            _record(state, given, node, steers=True)
    elif name == "update" and receiver is not None and _is_meter(node):
        if evaluations := taint_of_all(given).evaluations:
            receiver.update(state.memory, taint=receiver.taint | Taint(evaluations=evaluations), derived=None)
    elif heuristics.shows(name):
        printed(state, given, node)


def _is_meter(update: ast.AST) -> bool:
    """Such as timm's `AverageMeter`. A library's metric, which has an `update` too, may combine the ranks itself."""
    method = update.func if isinstance(update, ast.Call) else None
    return isinstance(method, ast.Attribute) and heuristics.is_meter(syntax.last_name(method.value))


def printed(state: State, given: Sequence[Value], node: ast.AST) -> None:
    # A line that names its rank is meant to show that rank's own number.
    if state.facts.iterations and not taint_of_all(given).ranked:
        _record(state, given, node, steers=False)


def _record(state: State, given: Sequence[Value], node: ast.AST, steers: bool) -> None:
    if evaluations := tuple(loop for value in given for loop in _finished(state, value)):
        state.facts.score_uses.append(ScoreUse(state.site(node), evaluations, steers))
