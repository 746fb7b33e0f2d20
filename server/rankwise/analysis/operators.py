"""Arithmetic and comparisons. Constants are folded on each lane, which settles every spelling of a rank test."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any

from rankwise.analysis import expressions, job, mixing, texts, wrappers
from rankwise.analysis import marks as marking
from rankwise.analysis.lanes import RANKS
from rankwise.analysis.marks import Marks
from rankwise.analysis.run import Run
from rankwise.analysis.values import (
    FALSE,
    NONE,
    TRUE,
    Class,
    Const,
    External,
    Function,
    Mixed,
    Thing,
    Value,
    atoms,
    instance,
    is_left_behind,
    is_none_by_rank,
    marks_of,
    sequence,
    unknown,
)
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
_PERIOD = Marks(topics=marking.PERIOD)


def folded(value: object, *operands: Value) -> Const:
    const = Const(value)
    for operand in operands:
        const.marks = marking.combined(const.marks, operand.marks)
    if not const.marks.ranked and any(isinstance(operand, Const) and operand.world for operand in operands):
        const.world = True
    return const


def binary(run: Run, op: ast.operator, left: Value, right: Value, node: ast.AST) -> Value:
    if type(left) is not Mixed and type(right) is not Mixed:
        return _binary(op, left, right)
    if _has_constant(left) and _has_constant(right):
        return mixing.paired(left, right, run.live, lambda a, b: _binary(op, a, b))
    return _binary(op, _collapsed(run, left), _collapsed(run, right))


def _has_constant(value: Value) -> bool:
    return any(isinstance(atom, Const) for atom in atoms(value))


def _collapsed(run: Run, value: Value) -> Value:
    found = set(atoms(value, run.live & RANKS))
    return found.pop() if len(found) == 1 else unknown(marks_of(value))


def _binary(op: ast.operator, a: Value, b: Value) -> Value:
    kind = type(op)
    if isinstance(a, Const) and isinstance(b, Const) and type(a.value) in _NUMBERS and type(b.value) in _NUMBERS:
        try:
            result = _BINARY[kind](a.value, b.value)
        except (KeyError, ArithmeticError, TypeError):
            result = None
        if isinstance(result, int | float) and abs(result) < _LARGEST:
            const = folded(result, a, b)
            if kind is ast.Mod and const.marks.ranked and not b.world:
                # The rank modulo the number of GPUs of a node is the local rank, whatever the model world's is.
                const.marks = Marks(ranked=const.marks.ranked._replace(what=job.LOCAL_RANK))
            return const
    text = texts.operation(kind, a, b)
    if text is not None:
        return text
    marks = marking.combined(a.marks, b.marks)
    if isinstance(a, Thing) and a.type in (types.LIST, types.TUPLE):
        if kind is ast.Add and isinstance(b, Thing) and a.items and b.items:
            return sequence(a.type, a.items + b.items)
        joined = instance(a.type, marks)
        joined.holds = (*(a.items or a.holds), *((b.items or b.holds) if isinstance(b, Thing) else ()))[:8]
        return joined
    if marks.length is not None:
        marks = marks._replace(length=_scaled(kind, a, b))
    elif any(isinstance(each, Const) and each.world for each in (a, b)):
        marks = marks._replace(topics=marks.topics | marking.PARALLELISM)
    if marks.weights or marks.hidden:
        marks = marks._replace(weights=(), hidden=None)
    return unknown(marking.combined(marks, _PERIOD) if kind is ast.Mod else marks)


def _scaled(kind: type, a: Value, b: Value) -> marking.Length | None:
    length, other = (a.marks.length, b) if a.marks.length else (b.marks.length, a)
    divides = kind in (ast.Div, ast.FloorDiv)
    if length is None or (divides and other is a) or kind is ast.Mod or other.marks.length:
        return None
    if isinstance(other, Const) and other.world:
        return length._replace(power=length.power + (-1 if divides else kind is ast.Mult))
    # A factor that is called like a count of devices may be the world's size.
    return None if isinstance(other, Thing) and job.may_be_world_size(other) else length


def unary(run: Run, op: ast.unaryop, value: Value) -> Value:
    if isinstance(op, ast.Not):
        return mixing.mapped(value, run.live, negation)

    def change(atom: Value) -> Value:
        if isinstance(op, ast.USub) and isinstance(atom, Const) and isinstance(atom.value, int | float):
            return folded(-atom.value, atom)
        return unknown(atom.marks)

    return mixing.mapped(value, run.live, change)


def negation(atom: Value) -> Value:
    if isinstance(atom, Const):
        return folded(not atom.value, atom) if atom.marks is not marking.NONE else FALSE if atom.value else TRUE
    if not isinstance(atom, Thing):
        return Thing()
    if atom.negates is not None:
        return atom.negates
    result = unknown(marking.DOUBT if atom.is_parameter else marking.NONE if atom.certain else atom.marks)
    result.negates = atom
    return result


def settled(atom: Value, truth: bool) -> Value:
    """An operand that ended an `and` or `or`."""
    if isinstance(atom, Thing) and not atom.certain and (not truth or atom.name == "=="):
        const = Const(truth)
        const.marks = marking.DOUBT if atom.marks.doubt or atom.is_parameter else marking.NONE
        return const
    return atom


def tainted(run: Run, value: Value, marks: Marks) -> Value:
    """A later operand of `and` or `or` depends on the rank if an earlier one does."""
    if not marks.ranked:
        return value
    rank = Const(None)
    rank.marks = Marks(ranked=marks.ranked)
    return mixing.mapped(
        value, run.live, lambda atom: folded(atom.value, atom, rank) if isinstance(atom, Const) else atom
    )


def comparison(run: Run, node: ast.Compare) -> Value:
    left = expressions.evaluate(run, node.left)
    result: Value | None = None
    for op, comparator in zip(node.ops, node.comparators, strict=True):
        right = expressions.evaluate(run, comparator)
        step = compare(run, op, left, right)
        if type(left) is Mixed or type(right) is Mixed:
            step = _by_rank(run, step, (left, right), node)
        result = step if result is None else mixing.paired(result, step, run.live, conjunction)
        left = right
    return result or Thing()


def conjunction(a: Value, b: Value) -> Value:
    if isinstance(a, Const):
        return b if a.value else a
    return b if isinstance(b, Const) and not b.value else unknown(marking.combined(a.marks, b.marks))


def compare(run: Run, op: ast.cmpop, left: Value, right: Value) -> Value:
    opposite = _OPPOSITES.get(type(op))
    if opposite is not None:
        return mixing.mapped(compare(run, opposite, left, right), run.live, negation)
    if isinstance(op, ast.In):
        return mixing.paired(left, right, run.live, lambda a, b: _membership(run, a, b))
    special = job.strategy_test(run, left, right) if isinstance(right, External) else None
    return special or mixing.paired(left, right, run.live, lambda a, b: _order(type(op), a, b))


def _by_rank(run: Run, answer: Value, operands: tuple[Value, Value], node: ast.Compare) -> Value:
    """Marks an answer that is open on some ranks, and yet known to depend on which rank asks."""
    if operands[1] is NONE and is_none_by_rank(operands[0]):
        return tainted(run, answer, Marks(ranked=run.origin("the rank", node)))
    is_open_everywhere = not any(isinstance(atom, Const) for atom in atoms(answer, run.live & RANKS))
    if is_open_everywhere and any(is_left_behind(each, run.live) for each in operands):
        marks = marking.NONE
        for atom in (atom for each in operands for atom in atoms(each)):
            marks = marking.combined(marks, atom.marks)
        if not marks.may_differ:
            return unknown(marks._replace(local=run.origin(marking.LEFT_BEHIND, node)))
    return answer


def _order(kind: type, a: Value, b: Value) -> Value:
    if isinstance(a, Const) and isinstance(b, Const):
        try:
            result = _ORDER[kind](a.value, b.value)
        except TypeError:
            return Thing()
        if (a.world or b.world) and not _tests_distribution(kind, a, b):
            return unknown(Marks(topics=marking.PARALLELISM))
        return (
            folded(result, a, b)
            if a.marks is not marking.NONE or b.marks is not marking.NONE
            else TRUE
            if result
            else FALSE
        )
    if kind in (ast.Eq, ast.Is) and (is_same := _same_class(a, b)) is not None:
        return TRUE if is_same else FALSE
    if isinstance(b, Const) and b.value is None:
        if (isinstance(a, Thing) and a.certain) or isinstance(a, Function | Class):
            return FALSE
        # Whether there is a value says nothing about whose numbers it holds.
        doubt = a.marks.doubt or (isinstance(a, Thing) and a.is_parameter)
        return _remembered(a, (ast.Is, None), marking.DOUBT if doubt else marking.NONE)
    marks = marking.combined(a.marks, b.marks)
    return _remembered(a, (kind, b.value if isinstance(b, Const) else b.name if isinstance(b, External) else b), marks)


def _same_class(a: Value, b: Value) -> bool | None:
    """For `type(model) is DDP`."""
    wanted = index.type_of_class(b.name) if isinstance(b, External) else ""
    if wanted not in wrappers.WRAPPERS:
        return None
    if isinstance(a, Thing):
        return wrappers.is_instance(a.inner, wanted) if isinstance(a.inner, Thing) else None
    return index.type_of_class(a.name) == wanted if isinstance(a, External) else False if isinstance(a, Class) else None


def _tests_distribution(kind: type, a: Const, b: Const) -> bool:
    """Whether a comparison with the world's size has the same answer for every job of several ranks."""
    other = b if a.world else a
    if other.marks.ranked or other.value is None:
        return True
    if other.world or not isinstance(other.value, int):
        return False
    sizes = (2, 3, 1000)
    return len({_ORDER[kind](size, b.value) if a.world else _ORDER[kind](a.value, size) for size in sizes}) == 1


def _remembered(atom: Value, question: object, marks: Marks) -> Value:
    if not isinstance(atom, Thing):
        return unknown(marks)
    if atom.derived is None:
        atom.derived = {}
    answer = atom.derived.get(question)
    if answer is None or answer.marks != marks:
        answer = atom.derived[question] = unknown(marks)
        answer.name = "=="
    return answer


def _membership(run: Run, a: Value, b: Value) -> Value:
    if not isinstance(b, Thing):
        return unknown(marking.combined(a.marks, b.marks))
    if b.type == types.ENVIRONMENT and isinstance(a, Const):
        return job.has_variable(run, a.value)
    if b.items and not isinstance(a, Const) and None not in (answers := [_same_class(a, item) for item in b.items]):
        return TRUE if any(answers) else FALSE
    if b.items and isinstance(a, Const) and not a.world:
        members = [atoms(item, run.live & RANKS or run.live) for item in b.items]
        if all(len(member) == 1 and isinstance(member[0], Const) for member in members):
            return folded(any(a.value == member[0].value for member in members if isinstance(member[0], Const)), a)
    differs = b.marks.may_differ and not b.marks.local and not b.traits & Trait.RAGGED
    marks = marking.combined(a.marks, marking.DOUBT if differs else marking.NONE)
    key = tuple(item.value if isinstance(item, Const) else item for item in b.items) if b.items else b
    return (
        _remembered(b, (ast.In, a.value), marks)
        if isinstance(a, Const) and not b.certain
        else _remembered(a, (ast.In, key), marks)
    )
