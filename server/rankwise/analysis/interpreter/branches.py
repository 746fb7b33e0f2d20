"""`if`, `match` and conditional expressions: both sides run, each on its lanes, and then they meet."""

from __future__ import annotations

import ast
from collections.abc import Callable

from rankwise.analysis.domain import join
from rankwise.analysis.domain.lanes import RANKS, SOLO
from rankwise.analysis.domain.paths import DEEPEST_GUARD, Decision, PathState
from rankwise.analysis.domain.taint import CLEAN, DOUBT, Taint
from rankwise.analysis.domain.values import (
    UNCONDITIONAL,
    AbstractObject,
    Alternative,
    Junction,
    Value,
    taint_of,
    unknown,
)
from rankwise.analysis.interpreter import assignments, decisions, expressions, operators, statements
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import wrappers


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
        # A doubtful test stays in force if it seems to guard an exit that was not taken here.
        if state.guard is entered and not (made.doubt and _has_exit(made.statement)):
            state.guard = base
        return
    start = state.memory.snapshot()
    paths: list[PathState] = []
    starts: list[bool] = []
    for outcome, side in ((True, then), (False, otherwise)):
        if not outcome:
            state.memory.restore(start)
        exits, started = len(state.exits), state.unit.start
        if not outcome and starts[0] and _is_mode_switch(made):
            state.unit.start = None
        before = state.unit.start
        decisions.enter(state, base, made, outcome)
        side()
        starts.append(before is None and state.unit.start is not None)
        state.unit.start = started or state.unit.start
        made.only_raises = made.only_raises or (not state.live and len(state.exits) == exits)
        paths.append(state.set_aside())
    if starts[0] != starts[1] and _is_mode_switch(made) and not made.only_raises:
        paths = _learn_mode(state, made, paths, distributed=starts[0])
    state.join(paths)
    state.memory.release(start)
    if not state.live:
        state.guard = base
    elif made.only_raises and state.live == live and state.guard is not None and state.guard.decision is made:
        state.guard = state.guard if state.guard.side.assumed and state.guard.depth < DEEPEST_GUARD else base


def _has_exit(statement: ast.AST) -> bool:
    return isinstance(statement, ast.If) and isinstance(statement.body[-1], ast.Return | ast.Continue | ast.Break)


def _is_mode_switch(made: Decision) -> bool:
    return made.undecided == RANKS and not made.is_handler


def _learn_mode(state: State, made: Decision, paths: list[PathState], distributed: bool) -> list[PathState]:
    """Only one side starts the process group, so the other is how the program runs in one process."""
    made.single_process = not distributed
    several, one = (paths[0], paths[1]) if distributed else (paths[1], paths[0])
    for key, mask in (made.truth.yes if distributed else made.truth.no).assumed.items():
        if isinstance(key, AbstractObject):
            state.distributed_if[key] = mask
    several, one = several._replace(lanes=several.lanes & RANKS), one._replace(lanes=one.lanes & SOLO)
    return [several, one] if distributed else [one, several]


def choose(state: State, made: Decision, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
    """Like `fork` for expressions, whose effects on variables are taken to be unconditional."""
    base, live = state.guard, state.live
    junction = Junction()
    topics = made.truth.taint.topics
    if made.local or made.doubt or topics:
        junction.taint = Taint(local=made.local, doubt=made.doubt, topics=topics)
    options: list[Alternative] = []
    for outcome, side, taken in ((True, then, made.truth.yes), (False, otherwise, made.truth.no)):
        if decisions.enter(state, base, made, outcome):
            assumed = {**taken.assumed, junction: 1 << outcome} if made.undecided else UNCONDITIONAL
            options += join.under(side(), taken.lanes, assumed)
    state.guard, state.live = base, live
    return join.joined(options, live)


def conditional(state: State, node: ast.IfExp) -> Value:
    made = decisions.decide(state, node.test, node)
    if made.undecided and _is_unwrapping(node):
        return wrappers.unwrapped(state, _either_side(state, made, node))
    return _either_side(state, made, node)


def _is_unwrapping(node: ast.IfExp) -> bool:
    """`m.module if ... else m`, whose test is trusted where it is not understood."""
    return any(
        isinstance(one, ast.Attribute) and one.attr == "module" and ast.dump(one.value) == ast.dump(other)
        for one, other in ((node.body, node.orelse), (node.orelse, node.body))
    )


def _either_side(state: State, made: Decision, node: ast.IfExp) -> Value:
    return choose(
        state, made, lambda: expressions.evaluate(state, node.body), lambda: expressions.evaluate(state, node.orelse)
    )


def boolean(state: State, node: ast.BoolOp, position: int = 0) -> Value:
    operand = node.values[position]
    value = expressions.evaluate(state, operand)
    if position == len(node.values) - 1:
        return value
    truth = decisions.truth_of(state, value)
    made = decisions.decision(state, operand, node, truth)

    def rest() -> Value:
        later = boolean(state, node, position + 1)
        return operators.tainted(state, later, truth.taint)

    is_and = isinstance(node.op, ast.And)

    def first() -> Value:
        # An unknown that ended an `and` is false, and one that ended an `or` true.
        return join.mapped(state.narrow(value), state.live, lambda atom: operators.settled(atom, not is_and))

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
        matches = operators.compare(state, ast.Eq(), subject, expressions.evaluate(state, pattern.value))
    else:
        matches = unknown(DOUBT if taint_of(subject).may_differ or case.guard else CLEAN)
        for inner in ast.walk(pattern):
            if isinstance(inner, ast.MatchAs | ast.MatchStar) and inner.name:
                assignments.bind(state, inner.name, AbstractObject())
    made = decisions.decision(state, node.subject, node, decisions.truth_of(state, matches))
    fork(state, made, lambda: statements.block(state, case.body), lambda: _cases(state, node, subject, position + 1))
