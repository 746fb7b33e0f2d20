"""Loops and comprehensions. Short literal loops are unrolled; others run until a second pass has seen what changes."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence

from rankwise.analysis import (
    assignments,
    branches,
    budget,
    conditions,
    containers,
    expressions,
    iteration,
    mixing,
    statements,
    syntax,
)
from rankwise.analysis import marks as marking
from rankwise.analysis.lanes import RANKS, Lanes
from rankwise.analysis.paths import Exit, Guard, Path, Region, guards, regions
from rankwise.analysis.run import Run
from rankwise.analysis.values import (
    FALSE,
    NONE,
    TRUE,
    UNBOUND,
    Const,
    Scope,
    Thing,
    Value,
    atoms,
    instance,
    marks_of,
    marks_of_all,
    sequence,
)
from rankwise.libraries import types

_MOST_UNROLLED = 64
"""The product of the lengths of nested unrolled loops."""


def execute_for(run: Run, node: ast.For | ast.AsyncFor) -> None:
    iterable = expressions.evaluate(run, node.iter)
    loop = Region(run.region, "loop", node, run.frame, run.guard, iterable=iterable)
    items = _unrollable(run, iterable)
    loop.over_items = isinstance(node.iter, ast.List | ast.Tuple)
    if items is not None:
        _unroll(run, node, loop, items)
        return
    element = loop.element = iteration.start(run, iterable, node.iter, loop)

    def begin() -> Lanes:
        assignments.assign(run, node.target, element)
        return -1

    _repeat(run, node, loop, begin)


def execute_while(run: Run, node: ast.While) -> None:
    def begin() -> Lanes:
        if isinstance(node.test, ast.Constant) and node.test.value:
            return 0
        conditions.enter(run, run.guard, conditions.decide(run, node.test, node), True)
        return -1

    loop = Region(run.region, "loop", node, run.frame, run.guard)
    _repeat(run, node, loop, begin)
    # After `while isinstance(model, DDP)`, it is not one.
    is_type_test = isinstance(node.test, ast.Call) and syntax.last_name(node.test.func) in ("isinstance", "hasattr")
    if is_type_test and run.live and not loop.has_break:
        live, made = run.live, conditions.decide(run, node.test, node)
        if not made.parts_ranks and not made.doubt:
            conditions.enter(run, run.guard, made, False)
        run.live = live


def _unrollable(run: Run, iterable: Value) -> Sequence[Value] | None:
    items = iteration.known_items(run, iterable)
    if items is None:
        return None
    cost = len(items)
    for region in regions(run.region):
        cost *= region.count or 1 if region.is_unrolled else 1
    return items if cost <= _MOST_UNROLLED else None


def _unroll(run: Run, node: ast.For | ast.AsyncFor, loop: Region, items: Sequence[Value]) -> None:
    since = len(run.exits)
    loop.count, loop.is_unrolled = len(items), True
    run.region = loop
    for item in items:
        if run.live:
            _visit(run, node, loop, item)
    run.region = loop.parent
    _finish(run, node, loop, run.take_exits(since, "break"))


def _visit(run: Run, node: ast.For | ast.AsyncFor, loop: Region, item: Value) -> None:
    def once() -> None:
        loop.element = mixing.mapped(run.narrow(item), run.live, lambda atom: Thing() if atom is UNBOUND else atom)
        assignments.assign(run, node.target, loop.element)
        _body(run, node.body)

    if UNBOUND not in atoms(item, run.live):
        once()
        return
    # Whether a dictionary has this key is a test like any other.
    has = mixing.mapped(run.narrow(item), run.live, lambda atom: FALSE if atom is UNBOUND else TRUE)
    branches.fork(run, conditions.decision(run, node.iter, node, conditions.truth_of(run, has)), once, lambda: None)


def _body(run: Run, body: Sequence[ast.stmt]) -> None:
    since = len(run.exits)
    statements.block(run, body)
    continues = run.take_exits(since, "continue")
    if continues:
        run.meet([*(departure.path for departure in continues), run.set_aside()])


def _repeat(run: Run, node: ast.For | ast.AsyncFor | ast.While, loop: Region, begin: Callable[[], Lanes]) -> None:
    """`begin` starts one iteration, and gives a mask of the lanes for which the loop can end by itself."""
    live, since = run.live, len(run.exits)
    collectives, files = len(run.facts.collectives), len(run.facts.files)
    skips, first_pass = run.skips, None
    for count in (1, 2, 3):
        start = Path(run.memory.snapshot(), live, loop.guard)
        run.region = loop
        ending = begin()
        _body(run, node.body)
        run.region = loop.parent
        before = run.memory.changes([start.snapshot])[0]
        known = [(slot, value) for slot, value in before.items() if value is not None and _is_watched(value, count)]
        run.meet([start, run.set_aside()], widen=True)
        if first_pass is not None and run.skips > skips:
            # The budget ran out, so the first pass saw more.
            run.facts.collectives[collectives:], run.facts.files[files:] = first_pass
        has_collectives = len(run.facts.collectives) > collectives
        if (
            budget.is_aside(run, node)
            or (count > 1 and not has_collectives)
            or all(
                (now := store.values.get(name)) is value or mixing.outline(now) == mixing.outline(value)
                for (store, name), value in known
            )
        ):
            break
        # The next pass starts from a state that includes this one's, so it stands for both.
        skips, first_pass = run.skips, (run.facts.collectives[collectives:], run.facts.files[files:])
        del run.facts.collectives[collectives:], run.facts.files[files:]
        for departure in reversed(run.take_exits(since, "break")):
            run.memory.release(departure.path.snapshot)
    run.live, run.guard = live & ending, loop.guard
    breaks = run.take_exits(since, "break")
    loop.has_break = bool(breaks)
    loop.left_by = [departure for departure in (*breaks, *run.exits[since:]) if _is_uneven(departure, loop.guard)]
    _finish(run, node, loop, breaks)


def _is_watched(before: Value, count: int) -> bool:
    """Whether its change in this pass calls for another. A count of bad epochs starts to move only in the second."""
    return count == 1 or (count == 2 and isinstance(before, Const) and type(before.value) is int)


def _is_uneven(departure: Exit, base: Guard | None) -> bool:
    path = departure.path
    return bool(path.lanes & RANKS) and any(guard.decision.parts_ranks for guard in guards(path.guard, base))


def _finish(run: Run, node: ast.For | ast.AsyncFor | ast.While, loop: Region, breaks: list[Exit]) -> None:
    statements.block(run, node.orelse)
    if breaks:
        run.meet([*(departure.path for departure in breaks), run.set_aside()])
    if not loop.is_unrolled:
        run.guard = loop.guard


Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp


def comprehension(run: Run, node: Comprehension) -> Value:
    outer = run.scope
    run.scope = Scope(run.memory.store(), outer, outer.module)
    entries: list[tuple[Value, Value]] = []
    marks = _generate(run, node, 0, entries)
    run.scope = outer
    found = [value for _, value in entries]
    if marks is None and not isinstance(node, ast.DictComp | ast.SetComp):
        return sequence(types.LIST, tuple(found))
    if marks is None and isinstance(node, ast.DictComp) and all(isinstance(key, Const) for key, _ in entries):
        return containers.table(run, {key.value: value for key, value in entries if isinstance(key, Const)})
    kind = types.DICT if isinstance(node, ast.DictComp) else types.LIST
    result = instance(kind, marking.combined(marks_of_all(found), marks or marking.NONE))
    result.holds = tuple(found[:4])
    return result


def _generate(run: Run, node: Comprehension, level: int, found: list[tuple[Value, Value]]) -> marking.Marks | None:
    """Adds keys and values to `found`. Gives None if they are exactly the result, else the marks of the iterables."""
    if level == len(node.generators):
        if isinstance(node, ast.DictComp):
            found.append((expressions.evaluate(run, node.key), expressions.evaluate(run, node.value)))
        else:
            found.append((NONE, expressions.evaluate(run, node.elt)))
        return None
    clause = node.generators[level]
    iterable = expressions.evaluate(run, clause.iter)
    loop = Region(run.region, "loop", node, run.frame, run.guard, iterable=iterable)
    items = _unrollable(run, iterable)
    marks = None
    if items is None or any(UNBOUND in atoms(item, run.live) for item in items):
        items = [iteration.start(run, iterable, clause.iter, loop)]
        whole = marks_of(iterable)
        marks = (
            marking.Marks(ranked=whole.ranked, doubt=whole.doubt, uneven=whole.uneven)
            if whole.may_differ
            else marking.NONE
        )
    else:
        loop.count, loop.is_unrolled = len(items), True
    live, guard = run.live, run.guard
    run.region = loop
    for item in items:
        loop.element = item
        assignments.assign(run, clause.target, item)
        for test in clause.ifs:
            made = conditions.decide(run, test, node)
            if made.truth.yes.lanes and made.truth.no.lanes & RANKS:
                marks = marking.combined(
                    marks or marking.NONE, marking.DOUBT if made.parts_ranks or made.doubt else marking.NONE
                )
                asked = made.truth.marks
                if asked.ranked and asked.topics & marking.PERIOD:
                    marks = marks._replace(ranked=asked.ranked, uneven=run.origin("this share", node))
            if not conditions.enter(run, run.guard, made, True):
                break
        else:
            inner = _generate(run, node, level + 1, found)
            marks = marks if inner is None else marking.combined(marks or marking.NONE, inner)
        run.live, run.guard = live, guard
    run.region = loop.parent
    return marks
