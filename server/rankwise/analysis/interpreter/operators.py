"""Arithmetic and comparisons. Constants are folded on each lane, which settles every spelling of a rank test."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any

from rankwise.analysis.domain import join
from rankwise.analysis.domain.lanes import RANKS
from rankwise.analysis.domain.taint import CLEAN, DOUBT, LEFT_BEHIND, Length, Taint, Topic
from rankwise.analysis.domain.values import (
    FALSE,
    NONE,
    TRUE,
    AbstractObject,
    Class,
    Const,
    External,
    Function,
    GuardedUnion,
    Value,
    atoms,
    instance,
    is_left_behind,
    is_none_by_rank,
    sequence,
    taint_of,
    unknown,
)
from rankwise.analysis.interpreter import expressions, texts
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import distributed, wrappers
from rankwise.libraries import index, types
from rankwise.libraries.vocabulary import Trait

_BINARY: dict[type, Callable[[Any, Any], object]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
}
_ORDER: dict[type, Callable[[Any, Any], object]] = {
    ast.Eq: operator.eq,
    ast.Is: operator.eq,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_OPPOSITES: dict[type, ast.cmpop] = {ast.NotEq: ast.Eq(), ast.IsNot: ast.Is(), ast.NotIn: ast.In()}
_NUMBERS = (int, float, bool)
_LARGEST = 10**15
_PERIOD = Taint(topics=Topic.PERIOD)


def folded(value: object, *operands: Value) -> Const:
    const = Const(value)
    for operand in operands:
        const.taint = const.taint | operand.taint
    if not const.taint.ranked and any(isinstance(operand, Const) and operand.world for operand in operands):
        const.world = True
    return const


def binary(state: State, op: ast.operator, left: Value, right: Value, node: ast.AST) -> Value:
    if type(left) is not GuardedUnion and type(right) is not GuardedUnion:
        return _binary(op, left, right)
    if _has_constant(left) and _has_constant(right):
        return join.paired(left, right, state.live, lambda a, b: _binary(op, a, b))
    return _binary(op, _collapsed(state, left), _collapsed(state, right))


def _has_constant(value: Value) -> bool:
    return any(isinstance(atom, Const) for atom in atoms(value))


def _collapsed(state: State, value: Value) -> Value:
    found = set(atoms(value, state.live & RANKS))
    return found.pop() if len(found) == 1 else unknown(taint_of(value))


def _binary(op: ast.operator, a: Value, b: Value) -> Value:
    kind = type(op)
    if isinstance(a, Const) and isinstance(b, Const) and type(a.value) in _NUMBERS and type(b.value) in _NUMBERS:
        try:
            result = _BINARY[kind](a.value, b.value)
        except (KeyError, ArithmeticError, TypeError):
            result = None
        if isinstance(result, int | float) and abs(result) < _LARGEST:
            const = folded(result, a, b)
            if kind is ast.Mod and const.taint.ranked and not b.world:
                # The rank modulo the number of GPUs of a node is the local rank, whatever the model world's is.
                const.taint = Taint(ranked=const.taint.ranked._replace(what=distributed.LOCAL_RANK))
            return const
    text = texts.operation(kind, a, b)
    if text is not None:
        return text
    taint = a.taint | b.taint
    if isinstance(a, AbstractObject) and a.type in (types.LIST, types.TUPLE):
        if kind is ast.Add and isinstance(b, AbstractObject) and a.items and b.items:
            return sequence(a.type, a.items + b.items)
        joined = instance(a.type, taint)
        joined.holds = (*(a.items or a.holds), *((b.items or b.holds) if isinstance(b, AbstractObject) else ()))[:8]
        return joined
    if taint.length is not None:
        taint = taint._replace(length=_scaled(kind, a, b))
    elif any(isinstance(each, Const) and each.world for each in (a, b)):
        taint = taint._replace(topics=taint.topics | Topic.PARALLELISM)
    if taint.weights or taint.hidden:
        taint = taint._replace(weights=(), hidden=None)
    return unknown(taint | _PERIOD if kind is ast.Mod else taint)


def _scaled(kind: type, a: Value, b: Value) -> Length | None:
    length, other = (a.taint.length, b) if a.taint.length else (b.taint.length, a)
    divides = kind in (ast.Div, ast.FloorDiv)
    if length is None or (divides and other is a) or kind is ast.Mod or other.taint.length:
        return None
    if isinstance(other, Const) and other.world:
        return length._replace(power=length.power + (-1 if divides else kind is ast.Mult))
    # A factor that is called like a count of devices may be the world's size.
    return None if isinstance(other, AbstractObject) and distributed.may_be_world_size(other) else length


def unary(state: State, op: ast.unaryop, value: Value) -> Value:
    if isinstance(op, ast.Not):
        return join.mapped(value, state.live, negation)

    def change(atom: Value) -> Value:
        if isinstance(op, ast.USub) and isinstance(atom, Const) and isinstance(atom.value, int | float):
            return folded(-atom.value, atom)
        return unknown(atom.taint)

    return join.mapped(value, state.live, change)


def negation(atom: Value) -> Value:
    if isinstance(atom, Const):
        return folded(not atom.value, atom) if atom.taint is not CLEAN else FALSE if atom.value else TRUE
    if not isinstance(atom, AbstractObject):
        return AbstractObject()
    if atom.negates is not None:
        return atom.negates
    result = unknown(DOUBT if atom.is_parameter else CLEAN if atom.certain else atom.taint)
    result.negates = atom
    return result


def settled(atom: Value, truth: bool) -> Value:
    """An operand that ended an `and` or `or`."""
    if isinstance(atom, AbstractObject) and not atom.certain and (not truth or atom.name == "=="):
        const = Const(truth)
        const.taint = DOUBT if atom.taint.doubt or atom.is_parameter else CLEAN
        return const
    return atom


def tainted(state: State, value: Value, taint: Taint) -> Value:
    """A later operand of `and` or `or` depends on the rank if an earlier one does."""
    if not taint.ranked:
        return value
    rank = Const(None)
    rank.taint = Taint(ranked=taint.ranked)
    return join.mapped(
        value, state.live, lambda atom: folded(atom.value, atom, rank) if isinstance(atom, Const) else atom
    )


def comparison(state: State, node: ast.Compare) -> Value:
    left = expressions.evaluate(state, node.left)
    result: Value | None = None
    for op, comparator in zip(node.ops, node.comparators, strict=True):
        right = expressions.evaluate(state, comparator)
        step = compare(state, op, left, right)
        if type(left) is GuardedUnion or type(right) is GuardedUnion:
            step = _by_rank(state, step, (left, right), node)
        result = step if result is None else join.paired(result, step, state.live, conjunction)
        left = right
    return result or AbstractObject()


def conjunction(a: Value, b: Value) -> Value:
    if isinstance(a, Const):
        return b if a.value else a
    return b if isinstance(b, Const) and not b.value else unknown(a.taint | b.taint)


def compare(state: State, op: ast.cmpop, left: Value, right: Value) -> Value:
    opposite = _OPPOSITES.get(type(op))
    if opposite is not None:
        return join.mapped(compare(state, opposite, left, right), state.live, negation)
    if isinstance(op, ast.In):
        return join.paired(left, right, state.live, lambda a, b: _membership(state, a, b))
    special = distributed.strategy_test(state, left, right) if isinstance(right, External) else None
    return special or join.paired(left, right, state.live, lambda a, b: _order(type(op), a, b))


def _by_rank(state: State, answer: Value, operands: tuple[Value, Value], node: ast.Compare) -> Value:
    """Marks an answer that is open on some ranks, and yet known to depend on which rank asks."""
    if operands[1] is NONE and is_none_by_rank(operands[0]):
        return tainted(state, answer, Taint(ranked=state.origin("the rank", node)))
    is_open_everywhere = not any(isinstance(atom, Const) for atom in atoms(answer, state.live & RANKS))
    if is_open_everywhere and any(is_left_behind(each, state.live) for each in operands):
        taint = CLEAN
        for atom in (atom for each in operands for atom in atoms(each)):
            taint = taint | atom.taint
        if not taint.may_differ:
            return unknown(taint._replace(local=state.origin(LEFT_BEHIND, node)))
    return answer


def _order(kind: type, a: Value, b: Value) -> Value:
    if isinstance(a, Const) and isinstance(b, Const):
        try:
            result = _ORDER[kind](a.value, b.value)
        except TypeError:
            return AbstractObject()
        if (a.world or b.world) and not _tests_distribution(kind, a, b):
            return unknown(Taint(topics=Topic.PARALLELISM))
        return folded(result, a, b) if a.taint is not CLEAN or b.taint is not CLEAN else TRUE if result else FALSE
    if kind in (ast.Eq, ast.Is) and (is_same := _same_class(a, b)) is not None:
        return TRUE if is_same else FALSE
    if isinstance(b, Const) and b.value is None:
        if (isinstance(a, AbstractObject) and a.certain) or isinstance(a, Function | Class):
            return FALSE
        # Whether there is a value says nothing about whose numbers it holds.
        doubt = a.taint.doubt or (isinstance(a, AbstractObject) and a.is_parameter)
        return _remembered(a, (ast.Is, None), DOUBT if doubt else CLEAN)
    taint = a.taint | b.taint
    return _remembered(a, (kind, b.value if isinstance(b, Const) else b.name if isinstance(b, External) else b), taint)


def _same_class(a: Value, b: Value) -> bool | None:
    """For `type(model) is DDP`."""
    wanted = index.type_of_class(b.name) if isinstance(b, External) else ""
    if wanted not in wrappers.WRAPPERS:
        return None
    if isinstance(a, AbstractObject):
        return wrappers.is_instance(a.inner, wanted) if isinstance(a.inner, AbstractObject) else None
    return index.type_of_class(a.name) == wanted if isinstance(a, External) else False if isinstance(a, Class) else None


def _tests_distribution(kind: type, a: Const, b: Const) -> bool:
    """Whether a comparison with the world's size has the same answer for every job of several ranks."""
    other = b if a.world else a
    if other.taint.ranked or other.value is None:
        return True
    if other.world or not isinstance(other.value, int):
        return False
    sizes = (2, 3, 1000)
    return len({_ORDER[kind](size, b.value) if a.world else _ORDER[kind](a.value, size) for size in sizes}) == 1


def _remembered(atom: Value, question: object, taint: Taint) -> Value:
    if not isinstance(atom, AbstractObject):
        return unknown(taint)
    if atom.derived is None:
        atom.derived = {}
    answer = atom.derived.get(question)
    if answer is None or answer.taint != taint:
        answer = atom.derived[question] = unknown(taint)
        answer.name = "=="
    return answer


def _membership(state: State, a: Value, b: Value) -> Value:
    if not isinstance(b, AbstractObject):
        return unknown(a.taint | b.taint)
    if b.type == types.ENVIRONMENT and isinstance(a, Const):
        return distributed.has_variable(state, a.value)
    if b.items and not isinstance(a, Const) and None not in (answers := [_same_class(a, item) for item in b.items]):
        return TRUE if any(answers) else FALSE
    if b.items and isinstance(a, Const) and not a.world:
        members = [atoms(item, state.live & RANKS or state.live) for item in b.items]
        if all(len(member) == 1 and isinstance(member[0], Const) for member in members):
            return folded(any(a.value == member[0].value for member in members if isinstance(member[0], Const)), a)
    differs = b.taint.may_differ and not b.taint.local and not b.traits & Trait.RAGGED
    taint = a.taint | (DOUBT if differs else CLEAN)
    key = tuple(item.value if isinstance(item, Const) else item for item in b.items) if b.items else b
    return (
        _remembered(b, (ast.In, a.value), taint)
        if isinstance(a, Const) and not b.certain
        else _remembered(a, (ast.In, key), taint)
    )
