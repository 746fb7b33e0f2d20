"""Loops and comprehensions. Short literal loops are unrolled; others run until a second pass has seen what changes."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence

from rankwise.analysis import limits
from rankwise.analysis.domain import join
from rankwise.analysis.domain.lanes import RANKS, Lanes
from rankwise.analysis.domain.memory import Fields, Store
from rankwise.analysis.domain.paths import Exit, Guard, PathState, Region, guards, regions
from rankwise.analysis.domain.taint import CLEAN, DOUBT, Taint, Topic
from rankwise.analysis.domain.unions import atoms, contents_of, items_of, sequence, taint_of, taint_of_all
from rankwise.analysis.domain.values import (
    FALSE,
    LIST,
    TRUE,
    TUPLE,
    UNBOUND,
    AbstractObject,
    Const,
    Function,
    GuardedUnion,
    Instance,
    Scope,
    Series,
    Value,
)
from rankwise.analysis.interpreter import (
    assignments,
    branches,
    containers,
    decisions,
    expressions,
    iteration,
    merging,
    statements,
    syntax,
)
from rankwise.analysis.interpreter.state import State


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
        made = decisions.decide(state, node.test, node)
        if made.truth.no.lanes == state.live:
            state.resume(made.truth.no, state.guard)


def _unrollable(state: State, iterable: Value) -> Sequence[Value] | None:
    items = iteration.known_items(state, iterable)
    if items is None:
        return None
    cost = len(items)
    for region in regions(state.region):
        cost *= region.count or 1 if region.is_unrolled else 1
    return items if cost <= limits.UNROLLED_PASSES else None


def _unroll(state: State, node: ast.For | ast.AsyncFor, loop: Region, items: Sequence[Value]) -> None:
    since = len(state.exits)
    loop.count, loop.is_unrolled = len(items), True
    state.region = loop
    for item in items:
        if state.live:
            _visit(state, node, loop, item)
    state.region = loop.parent
    _finish(state, node, state.take_exits(since, "break"))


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
    branches.fork(state, decisions.decide_on(state, has, node.iter, node), once, lambda: None)


def _body(state: State, body: Sequence[ast.stmt]) -> None:
    since = len(state.exits)
    statements.block(state, body)
    merging.rejoin(state, state.take_exits(since, "continue"))


def _repeat(state: State, node: ast.For | ast.AsyncFor | ast.While, loop: Region, begin: Callable[[], Lanes]) -> None:
    """`begin` starts one iteration, and gives a mask of the lanes for which the loop can end by itself."""
    when, since, facts = state.when, len(state.exits), state.facts
    collectives, files = len(facts.collectives), len(facts.files)
    for count in range(1, limits.LOOP_PASSES + 1):
        start = PathState(state.memory.snapshot(), when, loop.guard)
        state.region, decided = loop, state.settled_by_numbers
        ending = begin()
        _body(state, node.body)
        state.region = loop.parent
        before = state.memory.changes([start.snapshot])[0]
        local = state.scope.store if state.scope.parent else None
        known = [
            ((store, name), value)
            for (store, name), value in before.items()
            if _is_watched(store, value, count) and (store is not local or name in syntax.carried(node))
        ]
        for store, name in before if state.live else ():
            # What only the paths that left the loop have set does not reach the next iteration.
            if (
                type(value := store.values.get(name)) is GuardedUnion
                and state.live == when.lanes
                and len(state.exits) > since
            ):
                state.memory.write(store, name, state.narrow(value))
        # What was tested in one iteration says nothing about the next.
        state.when = when.on(state.live)
        merging.merge(state, [start, state.set_aside()], widen=True)
        numbers_matter = state.settled_by_numbers > decided
        is_settled = not any(
            join.is_news(value, store.values.get(name), when.lanes, numbers_matter) for (store, name), value in known
        )
        is_last = count == limits.LOOP_PASSES or (count > 1 and len(facts.collectives) == collectives)
        if is_settled or is_last:
            break
        # The next pass starts from a state that includes this one's, so it stands for both.
        del facts.collectives[collectives:], facts.files[files:]
        state.drop_exits(since, "break")
    state.resume(when.on(ending), loop.guard)
    breaks = state.take_exits(since, "break")
    loop.has_break = bool(breaks)
    loop.ends_together = any(_is_agreed(departure, loop.guard) for departure in breaks)
    loop.left_by = [departure for departure in (*breaks, *state.exits[since:]) if _is_uneven(departure, loop.guard)]
    _finish(state, node, breaks)
    state.resume(when.on(state.live), loop.guard)


def _is_watched(store: Store, before: Value | None, count: int) -> bool:
    """Whether its change in this pass calls for another. A count of bad epochs starts to move only in the second."""
    if before is None or type(store) is Fields:
        return False
    return count == 1 or (isinstance(before, Const) and type(before.value) is int)


def _is_agreed(departure: Exit, base: Guard | None) -> bool:
    """Whether it is decided by what the ranks have exchanged, or by how many they are."""
    tests = (guard.decision for guard in guards(departure.path.guard, base))
    return any(test.truth.taint.topics & (Topic.AGREED | Topic.PARALLELISM) for test in tests)


def _is_uneven(departure: Exit, base: Guard | None) -> bool:
    path = departure.path
    return bool(path.lanes & RANKS) and any(guard.decision.parts_ranks for guard in guards(path.guard, base))


def _finish(state: State, node: ast.For | ast.AsyncFor | ast.While, breaks: list[Exit]) -> None:
    statements.block(state, node.orelse)
    merging.rejoin(state, breaks)


Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp


def comprehension(state: State, node: Comprehension) -> Value:
    outer = state.scope
    state.scope = Scope(state.memory.store(), outer, outer.module)
    found = _generate(state, node, 0)
    state.scope = outer
    if isinstance(node, ast.SetComp):
        found.items, found.holds = None, join.held(contents_of(found))
    if not isinstance(node, ast.DictComp):
        return found
    result = containers.table(state, {}, is_exact=found.items is not None)
    for pair in contents_of(found):
        containers.write_item(state, result, *(items_of(pair) or (pair, pair)))
    result.taint = found.taint
    return result


def _generate(state: State, node: Comprehension, level: int) -> Series:
    """The elements that a comprehension's clauses give from one level on. Those of a dictionary are pairs."""
    if level == len(node.generators):
        parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        values = tuple(expressions.evaluate(state, part) for part in parts)
        return sequence(LIST, values if len(values) == 1 else (sequence(TUPLE, values),))
    clause = node.generators[level]

    def produce(item: Value) -> Series:
        assignments.assign(state, clause.target, item)
        filtered: Taint | None = None
        for test in clause.ifs:
            made = decisions.decide(state, test, node)
            if made.truth.yes.lanes and made.truth.no.lanes & RANKS:
                filtered = (filtered or CLEAN) | (DOUBT if made.parts_ranks or made.doubt else CLEAN)
                asked = made.truth.taint
                if asked.ranked and asked.topics & Topic.PERIOD:
                    filtered = filtered._replace(ranked=asked.ranked, uneven=state.origin("this share", node))
            if not decisions.enter(state, state.guard, made, True):
                return sequence(LIST, ())
        inner = _generate(state, node, level + 1)
        if (
            filtered is not None
            and filtered.doubt
            and any(isinstance(each, Function | Instance) for each in contents_of(inner))
        ):
            return Series(LIST, filtered)  # What only some ranks keep must not be taken to run on all.
        return inner if filtered is None else _concatenated([inner], filtered)

    return _gather(state, node, expressions.evaluate(state, clause.iter), clause.iter, produce)


def collect(
    state: State, node: ast.expr, iterable: Value, source: ast.expr, change: Callable[[Value], Value]
) -> Series:
    """The list of what `change` makes of each element, as for `map`."""
    return _gather(state, node, iterable, source, lambda item: sequence(LIST, (change(item),)))


def _gather(
    state: State, node: ast.expr, iterable: Value, source: ast.expr, produce: Callable[[Value], Series]
) -> Series:
    loop = Region(state.region, "loop", node, state.frame, state.guard, iterable=iterable)
    items, inexact = _unrollable(state, iterable), None
    if items is None or any(UNBOUND in atoms(item, state.live) for item in items):
        items, whole = [iteration.start(state, iterable, source, loop)], taint_of(iterable)
        inexact = Taint(ranked=whole.ranked, doubt=whole.doubt, uneven=whole.uneven) if whole.may_differ else CLEAN
    else:
        loop.count, loop.is_unrolled = len(items), True
    when, guard = state.when, state.guard
    state.region = loop
    parts = []
    for loop.element in items:
        parts.append(produce(state.narrow(loop.element)))
        state.resume(when, guard)
    state.region = loop.parent
    return _concatenated(parts, inexact)


def _concatenated(parts: Sequence[Series], inexact: Taint | None) -> Series:
    """With a taint for `inexact`, it is not known how often each part occurs."""
    inside = tuple(each for part in parts for each in contents_of(part))
    if inexact is None and all(part.items is not None for part in parts):
        return sequence(LIST, inside)
    result = Series(LIST, taint_of_all(parts) | (inexact or CLEAN))
    result.holds = join.held(inside)
    return result
