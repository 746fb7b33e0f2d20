"""`if`, `match` and conditional expressions: both sides run, each on its lanes, and then they meet."""

from __future__ import annotations

import ast
from collections.abc import Callable

from rankwise.analysis import assignments, conditions, expressions, mixing, operators, statements, wrappers
from rankwise.analysis import marks as marking
from rankwise.analysis.lanes import RANKS, SOLO
from rankwise.analysis.marks import Marks
from rankwise.analysis.paths import DEEPEST_GUARD, Decision, Path
from rankwise.analysis.run import Run
from rankwise.analysis.values import UNCONDITIONAL, Alternative, Junction, Thing, Value, marks_of, unknown


def execute_if(run: Run, node: ast.If) -> None:
    made = conditions.decide(run, node.test, node)
    if not node.orelse and len(node.body) == 1 and statements.only_raises(node.body[0]) and made.truth.no.lanes:
        statements.require(run, made, False)
        return
    fork(run, made, lambda: statements.block(run, node.body), lambda: statements.block(run, node.orelse))


def fork(run: Run, made: Decision, then: Callable[[], object], otherwise: Callable[[], object]) -> None:
    base, live = run.guard, run.live
    yes, no = made.truth.yes.lanes, made.truth.no.lanes
    if not (yes and no):
        conditions.enter(run, base, made, bool(yes))
        entered = run.guard
        (then if yes else otherwise)()
        # A doubtful test stays in force if it seems to guard an exit that was not taken here.
        if run.guard is entered and not (made.doubt and _has_exit(made.statement)):
            run.guard = base
        return
    start = run.memory.snapshot()
    paths: list[Path] = []
    starts: list[bool] = []
    for outcome, side in ((True, then), (False, otherwise)):
        if not outcome:
            run.memory.restore(start)
        exits, started = len(run.exits), run.unit.start
        if not outcome and starts[0] and _is_mode_switch(made):
            run.unit.start = None
        before = run.unit.start
        conditions.enter(run, base, made, outcome)
        side()
        starts.append(before is None and run.unit.start is not None)
        run.unit.start = started or run.unit.start
        made.only_raises = made.only_raises or (not run.live and len(run.exits) == exits)
        paths.append(run.set_aside())
    if starts[0] != starts[1] and _is_mode_switch(made) and not made.only_raises:
        paths = _learn_mode(run, made, paths, distributed=starts[0])
    run.meet(paths)
    run.memory.release(start)
    if not run.live:
        run.guard = base
    elif made.only_raises and run.live == live and run.guard is not None and run.guard.decision is made:
        run.guard = run.guard if run.guard.side.assumed and run.guard.depth < DEEPEST_GUARD else base


def _has_exit(statement: ast.AST) -> bool:
    return isinstance(statement, ast.If) and isinstance(statement.body[-1], ast.Return | ast.Continue | ast.Break)


def _is_mode_switch(made: Decision) -> bool:
    return made.undecided == RANKS and not made.is_handler


def _learn_mode(run: Run, made: Decision, paths: list[Path], distributed: bool) -> list[Path]:
    """Only one side starts the process group, so the other is how the program runs in one process."""
    made.single_process = not distributed
    several, one = (paths[0], paths[1]) if distributed else (paths[1], paths[0])
    for key, mask in (made.truth.yes if distributed else made.truth.no).assumed.items():
        if isinstance(key, Thing):
            run.distributed_if[key] = mask
    several, one = several._replace(lanes=several.lanes & RANKS), one._replace(lanes=one.lanes & SOLO)
    return [several, one] if distributed else [one, several]


def choose(run: Run, made: Decision, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
    """Like `fork` for expressions, whose effects on variables are taken to be unconditional."""
    base, live = run.guard, run.live
    junction = Junction()
    topics = made.truth.marks.topics
    if made.local or made.doubt or topics:
        junction.marks = Marks(local=made.local, doubt=made.doubt, topics=topics)
    options: list[Alternative] = []
    for outcome, side, taken in ((True, then, made.truth.yes), (False, otherwise, made.truth.no)):
        if conditions.enter(run, base, made, outcome):
            assumed = {**taken.assumed, junction: 1 << outcome} if made.undecided else UNCONDITIONAL
            options += mixing.under(side(), taken.lanes, assumed)
    run.guard, run.live = base, live
    return mixing.joined(options, live)


def conditional(run: Run, node: ast.IfExp) -> Value:
    made = conditions.decide(run, node.test, node)
    if made.undecided and _is_unwrapping(node):
        return wrappers.unwrapped(run, _either_side(run, made, node))
    return _either_side(run, made, node)


def _is_unwrapping(node: ast.IfExp) -> bool:
    """`m.module if ... else m`, whose test is trusted where it is not understood."""
    return any(
        isinstance(one, ast.Attribute) and one.attr == "module" and ast.dump(one.value) == ast.dump(other)
        for one, other in ((node.body, node.orelse), (node.orelse, node.body))
    )


def _either_side(run: Run, made: Decision, node: ast.IfExp) -> Value:
    return choose(
        run, made, lambda: expressions.evaluate(run, node.body), lambda: expressions.evaluate(run, node.orelse)
    )


def boolean(run: Run, node: ast.BoolOp, position: int = 0) -> Value:
    operand = node.values[position]
    value = expressions.evaluate(run, operand)
    if position == len(node.values) - 1:
        return value
    truth = conditions.truth_of(run, value)
    made = conditions.decision(run, operand, node, truth)

    def rest() -> Value:
        later = boolean(run, node, position + 1)
        return operators.tainted(run, later, truth.marks)

    is_and = isinstance(node.op, ast.And)

    def first() -> Value:
        # An unknown that ended an `and` is false, and one that ended an `or` true.
        return mixing.mapped(run.narrow(value), run.live, lambda atom: operators.settled(atom, not is_and))

    return choose(run, made, rest, first) if is_and else choose(run, made, first, rest)


def execute_match(run: Run, node: ast.Match) -> None:
    _cases(run, node, expressions.evaluate(run, node.subject), 0)


def _cases(run: Run, node: ast.Match, subject: Value, position: int) -> None:
    if position == len(node.cases):
        return
    case = node.cases[position]
    pattern = case.pattern
    if isinstance(pattern, ast.MatchAs) and pattern.pattern is None and case.guard is None:
        if pattern.name:
            assignments.bind(run, pattern.name, subject)
        statements.block(run, case.body)
        return
    if isinstance(pattern, ast.MatchValue) and case.guard is None:
        matches = operators.compare(run, ast.Eq(), subject, expressions.evaluate(run, pattern.value))
    else:
        matches = unknown(marking.DOUBT if marks_of(subject).may_differ or case.guard else marking.NONE)
        for inner in ast.walk(pattern):
            if isinstance(inner, ast.MatchAs | ast.MatchStar) and inner.name:
                assignments.bind(run, inner.name, Thing())
    made = conditions.decision(run, node.subject, node, conditions.truth_of(run, matches))
    fork(run, made, lambda: statements.block(run, case.body), lambda: _cases(run, node, subject, position + 1))
