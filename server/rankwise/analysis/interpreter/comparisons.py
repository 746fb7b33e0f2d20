"""Comparisons. That of an unknown with a constant is a condition on the unknown, so later tests on it are related."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from rankwise.analysis import limits
from rankwise.analysis.domain import join
from rankwise.analysis.domain.conditions import ALWAYS, NEVER, Condition, above, equals, on_lanes
from rankwise.analysis.domain.lanes import LAST, RANKS
from rankwise.analysis.domain.taint import CLEAN, DOUBT, LEFT_BEHIND, Taint, Topic
from rankwise.analysis.domain.unions import (
    atoms,
    by_rank,
    constants,
    is_left_behind,
    is_none,
    is_none_by_rank,
    items_of,
    taint_of_all,
    where,
)
from rankwise.analysis.domain.values import (
    FALSE,
    NONE,
    TRUE,
    UNBOUND,
    AbstractObject,
    Class,
    Const,
    Dictionary,
    External,
    GuardedUnion,
    Predicate,
    Value,
    Wrapper,
    unknown,
)
from rankwise.analysis.interpreter import decisions, expressions, operators
from rankwise.analysis.interpreter.state import State

_ORDER: dict[type, Callable[[Any, Any], object]] = {
    ast.Eq: operator.eq,
    ast.Is: operator.eq,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_OPPOSITES: dict[type, ast.cmpop] = {ast.NotEq: ast.Eq(), ast.IsNot: ast.Is(), ast.NotIn: ast.In()}
_MIRRORED: dict[type, type] = {ast.Lt: ast.Gt, ast.LtE: ast.GtE, ast.Gt: ast.Lt, ast.GtE: ast.LtE}
_NEGATED: dict[type, type] = {ast.LtE: ast.Gt, ast.Lt: ast.GtE}
_EQUALITY = (ast.Eq, ast.Is)


class ClassOf(AbstractObject):
    """The result of `type(value)`, where the class is not one of the project's."""

    def __init__(self, value: Value) -> None:
        super().__init__()
        self.value = value


def comparison(state: State, node: ast.Compare) -> Value:
    left = expressions.evaluate(state, node.left)
    result: Value | None = None
    for op, comparator in zip(node.ops, node.comparators, strict=True):
        right = expressions.evaluate(state, comparator)
        step = compare(state, op, left, right)
        if type(left) is GuardedUnion or type(right) is GuardedUnion:
            step = _by_rank(state, step, (left, right), node)
        result = (
            step if result is None else join.paired(result, step, state.live, partial(decisions.conjunction, state))
        )
        left = right
    return result or AbstractObject()


def compare(state: State, op: ast.cmpop, left: Value, right: Value) -> Value:
    opposite = _OPPOSITES.get(type(op))
    if opposite is not None:
        return join.mapped(compare(state, opposite, left, right), state.live, partial(decisions.negation, state))
    left, right = _with_higher_ranks(state, op, left, right), _with_higher_ranks(state, op, right, left)
    if isinstance(op, ast.In):
        return join.paired(left, right, state.live, partial(_membership, state))
    return join.paired(left, right, state.live, partial(_order, state, type(op)))


def _with_higher_ranks(state: State, op: ast.cmpop, rank: Value, other: Value) -> Value:
    """In `rank == 7`, the last lane stands for every rank that the model world is too small to have."""
    last = atoms(rank, LAST) if type(rank) is GuardedUnion else []
    if len(last) != 1 or type(last[0]) is not Const or last[0].taint.ranked is None:
        return rank
    numbers = by_rank(rank)
    if numbers != (0, 1, 2, 3) and (numbers != (0, 1, 0, 1) or type(op) in _MIRRORED):
        return rank
    highest = 3 if numbers == (0, 1, 2, 3) else 1
    written = [each.value for each in items_of(other) or (other,) if type(each) is Const and not each.world]
    if not any(type(number) is int and number > highest for number in written) or 0 in written:
        return rank
    higher = state.constants.remembered(("rank", highest), lambda: unknown(Taint(topics=Topic.HIGHER_RANK)))
    state.assume(above(decisions.variable_of(state, higher), highest, or_equal=True))
    return join.choice(on_lanes(LAST), higher, rank)


def _by_rank(state: State, answer: Value, operands: tuple[Value, Value], node: ast.Compare) -> Value:
    """Taints an answer that is open on some ranks, and yet known to depend on which rank asks."""
    if operands[1] is NONE and is_none_by_rank(operands[0]):
        return operators.by_rank_too(state, answer, state.origin("the rank", node))
    if not constants(answer, state.live & RANKS) and any(is_left_behind(each, state.live) for each in operands):
        taint = taint_of_all(atom for each in operands for atom in atoms(each))
        if not taint.may_differ:
            return unknown(taint._replace(local=state.origin(LEFT_BEHIND, node)))
    return answer


def _order(state: State, kind: type, a: Value, b: Value) -> Value:
    if type(a) is Const and type(b) is Const:
        return _of_constants(state, kind, a, b)
    if type(a) is Const or (type(a) is External and isinstance(b, AbstractObject)):
        kind, a, b = _MIRRORED.get(kind, kind), b, a
    if kind in _EQUALITY and (same := _same_class(state, a, b)) is not None:
        return same
    taint = a.taint | b.taint
    if type(b) is Const and isinstance(b.value, str):
        taint |= state.models.taint_of_text(b.value)
    if is_none(b):
        if not isinstance(a, AbstractObject | External) or (isinstance(a, AbstractObject) and a.certain):
            return AbstractObject() if a is UNBOUND else FALSE
        # Whether there is a value says nothing about whose numbers it holds.
        taint = Taint(doubt=taint.doubt, topics=taint.topics) if taint.doubt or taint.topics else CLEAN
    if type(a) is Predicate and type(b) is Const and kind in _EQUALITY and type(b.value) is bool:
        return a if b.value else decisions.negation(state, a)
    if not isinstance(a, AbstractObject | External):
        return unknown(taint)
    holds = _bound(state, kind, a, b) if taint.may_differ == a.taint.may_differ else None
    return decisions.predicate(holds, taint) if holds is not None else _opaque(state, kind, a, b, taint)


def _bound(state: State, kind: type, a: AbstractObject | External, b: Value) -> Condition | None:
    """The condition on an unknown's own variable, if the other side is a constant that says what it seems to."""
    if type(b) is External and kind in _EQUALITY:
        return equals(decisions.variable_of(state, a), (b.name,))
    if type(b) is not Const or b.world or b.taint.ranked:
        return None
    if kind in _EQUALITY:
        return equals(decisions.variable_of(state, a), b.value)
    if not isinstance(b.value, int | float):
        return None
    greater = above(decisions.variable_of(state, a), b.value, or_equal=kind in (ast.GtE, ast.Lt))
    return greater if kind in (ast.Gt, ast.GtE) else ~greater


def _opaque(state: State, kind: type, a: AbstractObject | External, b: Value, taint: Taint) -> Value:
    """A comparison of which it is only known that it comes out the same each time, and unlike its opposite."""
    if type(b) is Const and b.world:
        taint |= Taint(topics=Topic.PARALLELISM)
    is_negated = kind in _NEGATED
    question = (
        _NEGATED.get(kind, kind),
        b.value if type(b) is Const else b,
        taint.may_differ,
    )
    owner = a if isinstance(a, AbstractObject) else state.constants.remembered(a.name, AbstractObject)
    holds = owner.remembered(question, lambda: state.facts.diagrams.either_way(decisions.deciding_taint(taint)))
    return Predicate(~holds if is_negated else holds, taint)


def _of_constants(state: State, kind: type, a: Const, b: Const) -> Value:
    try:
        result = _ORDER[kind](a.value, b.value)
    except TypeError:
        return AbstractObject()
    state.settled_by_numbers += a.taint is b.taint and not (a.world or b.world) and type(a.value) in (int, float)
    if (a.world or b.world) and not _tests_distribution(kind, a, b):
        return unknown(Taint(topics=Topic.PARALLELISM))
    return decisions.predicate(ALWAYS if result else NEVER, a.taint | b.taint)


def _same_class(state: State, a: Value, b: Value) -> Value | None:
    """For `type(model) is DDP`, which can be told for a library's wrappers."""
    if type(b) is not External or not state.models.is_tabled(b.name):
        return None
    if type(a) is ClassOf:
        answer = state.models.is_instance(state, a.value, b)
        if answer is None and isinstance(a.value, AbstractObject):
            holds = a.value.remembered(("is", b.name), state.facts.diagrams.either_way)
            state.models.asked(a.value, b.name, holds)
            return Predicate(holds, CLEAN)
        return answer if answer is FALSE or type(a.value) is Wrapper else None
    return FALSE if type(a) is Class else None


def _tests_distribution(kind: type, a: Const, b: Const) -> bool:
    """Whether a comparison with the world's size has the same answer for every job of several ranks."""
    other = b if a.world else a
    if other.taint.ranked or other.value is None:
        return True
    if other.world or not isinstance(other.value, int):
        return False
    sizes = (2, 3, 1000)
    return len({_ORDER[kind](size, b.value) if a.world else _ORDER[kind](a.value, size) for size in sizes}) == 1


def _membership(state: State, a: Value, b: Value) -> Value:
    if not isinstance(b, AbstractObject):
        return unknown(a.taint | b.taint)
    if (known := state.models.contains(state, b, a)) is not None:
        return known
    entry = b.store.values.get(a.value) if type(b) is Dictionary and type(a) is Const else None
    if type(entry) is GuardedUnion and where(entry, lambda atom: atom is not UNBOUND).lanes & RANKS != RANKS:
        return unknown(DOUBT)  # Only some ranks have put it there.
    items = items_of(b)
    if items and len(items) <= limits.ALTERNATIVES:
        unequal: Value = TRUE
        for item in items:
            differs = compare(state, ast.NotEq(), a, state.narrow(item))
            unequal = join.paired(unequal, differs, state.live, partial(decisions.conjunction, state))
        return join.mapped(unequal, state.live, partial(decisions.negation, state))
    taint = a.taint | (DOUBT if b.taint.may_differ and not b.taint.local else CLEAN)
    if type(a) is Const and not b.certain:
        return _opaque(state, ast.In, b, a, taint)
    return _opaque(state, ast.In, a, b, taint) if isinstance(a, AbstractObject) else unknown(taint)
