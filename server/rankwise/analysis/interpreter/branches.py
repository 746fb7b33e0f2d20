"""`if`, `match` and conditional expressions: both sides run, each under its condition, and then they are merged."""

from __future__ import annotations

import ast
from collections.abc import Callable

from rankwise.analysis.domain import join
from rankwise.analysis.domain.paths import Decision, PathState
from rankwise.analysis.domain.taint import CLEAN, DOUBT
from rankwise.analysis.domain.unions import taint_of
from rankwise.analysis.domain.values import FALSE, TRUE, AbstractObject, Alternative, Predicate, Value, unknown
from rankwise.analysis.interpreter import (
    assignments,
    comparisons,
    decisions,
    expressions,
    merging,
    operators,
    reflection,
    statements,
)
from rankwise.analysis.interpreter.state import State


def execute_if(state: State, node: ast.If) -> None:
    made = decisions.decide(state, node.test, node)
    if not node.orelse and len(node.body) == 1 and statements.only_raises(node.body[0]) and made.truth.no.lanes:
        statements.require(state, made, False)
        return
    fork(state, made, lambda: statements.block(state, node.body), lambda: statements.block(state, node.orelse))


def fork(state: State, made: Decision, then: Callable[[], object], otherwise: Callable[[], object]) -> None:
    base, live = state.guard, state.live
    yes, no = made.truth.yes.lanes, made.truth.no.lanes
    if not (yes and no):
        decisions.enter(state, base, made, bool(yes))
        entered = state.guard
        (then if yes else otherwise)()
        if state.guard is entered:
            state.guard = base
        return
    start = state.memory.snapshot()
    paths: list[PathState] = []
    for outcome, side in ((True, then), (False, otherwise)):
        if not outcome:
            state.memory.restore(start)
        exits = len(state.exits)
        if decisions.enter(state, base, made, outcome):
            side()
            made.only_raises = made.only_raises or (not state.live and len(state.exits) == exits)
        paths.append(state.set_aside())
    merging.merge(state, paths)
    state.memory.release(start)
    if not state.live or (made.only_raises and state.live == live and state.guard and state.guard.decision is made):
        state.guard = base


def choose(state: State, made: Decision, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
    """Like `fork` for expressions, whose effects on variables are taken to be unconditional."""
    when, base = state.when, state.guard
    options: list[Alternative] = []
    for outcome, side in ((True, then), (False, otherwise)):
        if decisions.enter(state, base, made, outcome):
            taken = state.when.given(when).on(state.live)
            options += join.under(side(), taken)
    state.resume(when, base)
    return join.union(options)


def conditional(state: State, node: ast.IfExp) -> Value:
    made = decisions.decide(state, node.test, node)
    value = choose(
        state, made, lambda: expressions.evaluate(state, node.body), lambda: expressions.evaluate(state, node.orelse)
    )
    return state.models.unwrapped(state, value) if made.undecided and _peels(node) else value


def _peels(node: ast.IfExp) -> bool:
    """`m.module if ... else m`, whose test is trusted where it is not understood."""
    return any(
        isinstance(one, ast.Attribute) and one.attr == "module" and ast.dump(one.value) == ast.dump(other)
        for one, other in ((node.body, node.orelse), (node.orelse, node.body))
    )


def boolean(state: State, node: ast.BoolOp, position: int = 0) -> Value:
    operand = node.values[position]
    value = expressions.evaluate(state, operand)
    if position == len(node.values) - 1:
        return value
    made = decisions.decide_on(state, value, operand, node)
    is_and, taint = isinstance(node.op, ast.And), made.truth.taint

    def rest() -> Value:
        return operators.by_rank_too(state, boolean(state, node, position + 1), taint.ranked)

    def settled(atom: Value) -> Value:
        """An unknown that ended an `and` is false, and a comparison that ended an `or` true."""
        is_open = type(atom) is Predicate or (is_and and isinstance(atom, AbstractObject) and not atom.certain)
        return (FALSE if is_and else TRUE) if is_open else atom

    def first() -> Value:
        return join.mapped(state.narrow(value), state.live, settled)

    return choose(state, made, rest, first) if is_and else choose(state, made, first, rest)


def execute_match(state: State, node: ast.Match) -> None:
    _cases(state, node, expressions.evaluate(state, node.subject), 0)


def _cases(state: State, node: ast.Match, subject: Value, position: int) -> None:
    if position == len(node.cases):
        return
    case = node.cases[position]
    pattern = case.pattern
    if isinstance(pattern, ast.MatchAs) and pattern.pattern is None and case.guard is None:
        if pattern.name:
            assignments.bind(state, pattern.name, subject)
        statements.block(state, case.body)
        return
    if isinstance(pattern, ast.MatchValue) and case.guard is None:
        matches = comparisons.compare(state, ast.Eq(), subject, expressions.evaluate(state, pattern.value))
    elif isinstance(pattern, ast.MatchClass) and not (pattern.patterns or pattern.kwd_patterns or case.guard):
        cls = expressions.evaluate(state, pattern.cls)
        matches = reflection.is_instance(state, "isinstance", [subject, cls], pattern.cls) or AbstractObject()
    else:
        matches = unknown(DOUBT if taint_of(subject).may_differ or case.guard else CLEAN)
        for inner in ast.walk(pattern):
            if isinstance(inner, ast.MatchAs | ast.MatchStar) and inner.name:
                assignments.bind(state, inner.name, AbstractObject())
    made = decisions.decide_on(state, matches, node.subject, node)
    fork(state, made, lambda: statements.block(state, case.body), lambda: _cases(state, node, subject, position + 1))
