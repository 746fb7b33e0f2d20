"""Loops and comprehensions. Short literal loops are unrolled; others run until a second pass has seen what changes."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence

from rankwise.analysis.domain import join
from rankwise.analysis.domain.lanes import RANKS, Lanes
from rankwise.analysis.domain.paths import Exit, Guard, PathState, Region, guards, regions
from rankwise.analysis.domain.taint import CLEAN, DOUBT, Taint, Topic
from rankwise.analysis.domain.values import (
    FALSE,
    NONE,
    TRUE,
    UNBOUND,
    AbstractObject,
    Const,
    Scope,
    Value,
    atoms,
    instance,
    sequence,
    taint_of,
    taint_of_all,
)
from rankwise.analysis.interpreter import (
    assignments,
    branches,
    containers,
    decisions,
    expressions,
    iteration,
    statements,
    syntax,
)
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.summaries import budget
from rankwise.libraries import types

_MOST_UNROLLED = 64
"""The product of the lengths of nested unrolled loops."""


def execute_for(state: State, node: ast.For | ast.AsyncFor) -> None:
    iterable = expressions.evaluate(state, node.iter)
    loop = Region(state.region, "loop", node, state.frame, state.guard, iterable=iterable)
    items = _unrollable(state, iterable)
    loop.over_items = isinstance(node.iter, ast.List | ast.Tuple)
    if items is not None:
        _unroll(state, node, loop, items)
        return
    element = loop.element = iteration.start(state, iterable, node.iter, loop)

    def begin() -> Lanes:
        assignments.assign(state, node.target, element)
        return -1

    _repeat(state, node, loop, begin)


def execute_while(state: State, node: ast.While) -> None:
    def begin() -> Lanes:
        if isinstance(node.test, ast.Constant) and node.test.value:
            return 0
        decisions.enter(state, state.guard, decisions.decide(state, node.test, node), True)
        return -1

    loop = Region(state.region, "loop", node, state.frame, state.guard)
    _repeat(state, node, loop, begin)
    # After `while isinstance(model, DDP)`, it is not one.
    is_type_test = isinstance(node.test, ast.Call) and syntax.last_name(node.test.func) in ("isinstance", "hasattr")
    if is_type_test and state.live and not loop.has_break:
        live, made = state.live, decisions.decide(state, node.test, node)
        if not made.parts_ranks and not made.doubt:
            decisions.enter(state, state.guard, made, False)
        state.live = live


def _unrollable(state: State, iterable: Value) -> Sequence[Value] | None:
    items = iteration.known_items(state, iterable)
    if items is None:
        return None
    cost = len(items)
    for region in regions(state.region):
        cost *= region.count or 1 if region.is_unrolled else 1
    return items if cost <= _MOST_UNROLLED else None


def _unroll(state: State, node: ast.For | ast.AsyncFor, loop: Region, items: Sequence[Value]) -> None:
    since = len(state.exits)
    loop.count, loop.is_unrolled = len(items), True
    state.region = loop
    for item in items:
        if state.live:
            _visit(state, node, loop, item)
    state.region = loop.parent
    _finish(state, node, loop, state.take_exits(since, "break"))


def _visit(state: State, node: ast.For | ast.AsyncFor, loop: Region, item: Value) -> None:
    def once() -> None:
        loop.element = join.mapped(
            state.narrow(item), state.live, lambda atom: AbstractObject() if atom is UNBOUND else atom
        )
        assignments.assign(state, node.target, loop.element)
        _body(state, node.body)

    if UNBOUND not in atoms(item, state.live):
        once()
        return
    # Whether a dictionary has this key is a test like any other.
    has = join.mapped(state.narrow(item), state.live, lambda atom: FALSE if atom is UNBOUND else TRUE)
    branches.fork(state, decisions.decision(state, node.iter, node, decisions.truth_of(state, has)), once, lambda: None)


def _body(state: State, body: Sequence[ast.stmt]) -> None:
    since = len(state.exits)
    statements.block(state, body)
    continues = state.take_exits(since, "continue")
    if continues:
        state.join([*(departure.path for departure in continues), state.set_aside()])


def _repeat(state: State, node: ast.For | ast.AsyncFor | ast.While, loop: Region, begin: Callable[[], Lanes]) -> None:
    """`begin` starts one iteration, and gives a mask of the lanes for which the loop can end by itself."""
    live, since = state.live, len(state.exits)
    collectives, files = len(state.facts.collectives), len(state.facts.files)
    skips, first_pass = state.skips, None
    for count in (1, 2, 3):
        start = PathState(state.memory.snapshot(), live, loop.guard)
        state.region = loop
        ending = begin()
        _body(state, node.body)
        state.region = loop.parent
        before = state.memory.changes([start.snapshot])[0]
        known = [(slot, value) for slot, value in before.items() if value is not None and _is_watched(value, count)]
        state.join([start, state.set_aside()], widen=True)
        if first_pass is not None and state.skips > skips:
            # The budget ran out, so the first pass saw more.
            state.facts.collectives[collectives:], state.facts.files[files:] = first_pass
        has_collectives = len(state.facts.collectives) > collectives
        if (
            budget.is_aside(state, node)
            or (count > 1 and not has_collectives)
            or all(
                (now := store.values.get(name)) is value or join.outline(now) == join.outline(value)
                for (store, name), value in known
            )
        ):
            break
        # The next pass starts from a state that includes this one's, so it stands for both.
        skips, first_pass = state.skips, (state.facts.collectives[collectives:], state.facts.files[files:])
        del state.facts.collectives[collectives:], state.facts.files[files:]
        for departure in reversed(state.take_exits(since, "break")):
            state.memory.release(departure.path.snapshot)
    state.live, state.guard = live & ending, loop.guard
    breaks = state.take_exits(since, "break")
    loop.has_break = bool(breaks)
    loop.left_by = [departure for departure in (*breaks, *state.exits[since:]) if _is_uneven(departure, loop.guard)]
    _finish(state, node, loop, breaks)


def _is_watched(before: Value, count: int) -> bool:
    """Whether its change in this pass calls for another. A count of bad epochs starts to move only in the second."""
    return count == 1 or (count == 2 and isinstance(before, Const) and type(before.value) is int)


def _is_uneven(departure: Exit, base: Guard | None) -> bool:
    path = departure.path
    return bool(path.lanes & RANKS) and any(guard.decision.parts_ranks for guard in guards(path.guard, base))


def _finish(state: State, node: ast.For | ast.AsyncFor | ast.While, loop: Region, breaks: list[Exit]) -> None:
    statements.block(state, node.orelse)
    if breaks:
        state.join([*(departure.path for departure in breaks), state.set_aside()])
    if not loop.is_unrolled:
        state.guard = loop.guard


Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp


def comprehension(state: State, node: Comprehension) -> Value:
    outer = state.scope
    state.scope = Scope(state.memory.store(), outer, outer.module)
    entries: list[tuple[Value, Value]] = []
    taint = _generate(state, node, 0, entries)
    state.scope = outer
    found = [value for _, value in entries]
    if taint is None and not isinstance(node, ast.DictComp | ast.SetComp):
        return sequence(types.LIST, tuple(found))
    if taint is None and isinstance(node, ast.DictComp) and all(isinstance(key, Const) for key, _ in entries):
        return containers.table(state, {key.value: value for key, value in entries if isinstance(key, Const)})
    kind = types.DICT if isinstance(node, ast.DictComp) else types.LIST
    result = instance(kind, taint_of_all(found) | (taint or CLEAN))
    result.holds = tuple(found[:4])
    return result


def _generate(state: State, node: Comprehension, level: int, found: list[tuple[Value, Value]]) -> Taint | None:
    """Adds keys and values to `found`. Gives None if they are exactly the result, else the marks of the iterables."""
    if level == len(node.generators):
        if isinstance(node, ast.DictComp):
            found.append((expressions.evaluate(state, node.key), expressions.evaluate(state, node.value)))
        else:
            found.append((NONE, expressions.evaluate(state, node.elt)))
        return None
    clause = node.generators[level]
    iterable = expressions.evaluate(state, clause.iter)
    loop = Region(state.region, "loop", node, state.frame, state.guard, iterable=iterable)
    items = _unrollable(state, iterable)
    taint = None
    if items is None or any(UNBOUND in atoms(item, state.live) for item in items):
        items = [iteration.start(state, iterable, clause.iter, loop)]
        whole = taint_of(iterable)
        taint = Taint(ranked=whole.ranked, doubt=whole.doubt, uneven=whole.uneven) if whole.may_differ else CLEAN
    else:
        loop.count, loop.is_unrolled = len(items), True
    live, guard = state.live, state.guard
    state.region = loop
    for item in items:
        loop.element = item
        assignments.assign(state, clause.target, item)
        for test in clause.ifs:
            made = decisions.decide(state, test, node)
            if made.truth.yes.lanes and made.truth.no.lanes & RANKS:
                taint = (taint or CLEAN) | (DOUBT if made.parts_ranks or made.doubt else CLEAN)
                asked = made.truth.taint
                if asked.ranked and asked.topics & Topic.PERIOD:
                    taint = taint._replace(ranked=asked.ranked, uneven=state.origin("this share", node))
            if not decisions.enter(state, state.guard, made, True):
                break
        else:
            inner = _generate(state, node, level + 1, found)
            taint = taint if inner is None else (taint or CLEAN) | inner
        state.live, state.guard = live, guard
    state.region = loop.parent
    return taint
