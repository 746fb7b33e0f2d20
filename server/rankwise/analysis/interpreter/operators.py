"""Arithmetic. Constants are folded on each lane, which settles every spelling of a rank test."""

from __future__ import annotations

import ast
import operator
import sys
from collections.abc import Callable
from typing import Any

from rankwise.analysis.domain import join
from rankwise.analysis.domain.lanes import RANKS
from rankwise.analysis.domain.taint import Origin, Taint, Topic
from rankwise.analysis.domain.unions import atoms, constants, contents_of, items_of, sequence, taint_of
from rankwise.analysis.domain.values import NONE, Const, GuardedUnion, Series, Value, ranked, unknown
from rankwise.analysis.interpreter import decisions, texts
from rankwise.analysis.interpreter.state import State

GLOBAL_RANK, LOCAL_RANK = "the rank", "the local rank"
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
_NUMBERS = (int, float, bool)
_PERIOD = Taint(topics=Topic.PERIOD)


def folded(value: object, *operands: Value) -> Const:
    const = Const(value)
    for operand in operands:
        const.taint |= operand.taint
    if not const.taint.ranked and any(isinstance(operand, Const) and operand.world for operand in operands):
        const.world = True
    return const


def binary(state: State, op: ast.operator, left: Value, right: Value) -> Value:
    if type(left) is not GuardedUnion and type(right) is not GuardedUnion:
        return _binary(state, type(op), left, right)
    if (constants(left) and constants(right)) or any(type(atom) is Series for atom in atoms(left)):
        return join.paired(left, right, state.live, lambda a, b: _binary(state, type(op), a, b))
    return _binary(state, type(op), _collapsed(state, left), _collapsed(state, right))


def _collapsed(state: State, value: Value) -> Value:
    found = atoms(value, state.live & RANKS)
    return found[0] if len(found) == 1 else unknown(taint_of(value))


def _binary(state: State, kind: type, a: Value, b: Value) -> Value:
    if type(a) is Const and type(b) is Const and type(a.value) in _NUMBERS and type(b.value) in _NUMBERS:
        try:
            result = _BINARY[kind](a.value, b.value)
        except (KeyError, ArithmeticError, TypeError):
            result = None
        if isinstance(result, int | float) and abs(result) < sys.maxsize:
            const = folded(result, a, b)
            if kind is ast.Mod and const.taint.ranked and not b.world:
                # The rank modulo the number of GPUs of a node is the local rank, whatever the model world's is.
                const.taint = Taint(ranked=const.taint.ranked._replace(what=LOCAL_RANK))
            return const
    text = texts.operation(kind, a, b)
    if text is not None:
        return text
    taint = a.taint | b.taint
    if type(a) is Series:
        if kind is ast.Add and a.items is not None and (more := items_of(b)) is not None and (a.items or more):
            return sequence(a.type, a.items + more)
        joined = Series(a.type, taint)
        joined.holds = join.held((*contents_of(a), *(contents_of(b) if type(b) is Series else ())))
        return joined
    return state.models.computed(kind, a, b, taint | _PERIOD if kind is ast.Mod else taint)


def unary(state: State, op: ast.unaryop, value: Value) -> Value:
    def change(atom: Value) -> Value:
        if isinstance(op, ast.Not):
            return decisions.negation(state, atom)
        if isinstance(op, ast.USub) and isinstance(atom, Const) and isinstance(atom.value, int | float):
            return folded(-atom.value, atom)
        return state.models.computed(type(op), atom, NONE, atom.taint)

    return join.mapped(value, state.live, change)


def by_rank_too(state: State, value: Value, origin: Origin | None) -> Value:
    """The value, with its constants marked as chosen by the rank if there is an origin for that."""
    if origin is None:
        return value
    rank = ranked(None, origin)
    return join.mapped(value, state.live, lambda atom: folded(atom.value, atom, rank) if type(atom) is Const else atom)
