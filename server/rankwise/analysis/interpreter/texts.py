"""Strings and paths, known well enough to tell whether two name the same file."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from rankwise.analysis import limits
from rankwise.analysis.domain.taint import CLEAN
from rankwise.analysis.domain.unions import items_of, taint_of_all
from rankwise.analysis.domain.values import PATH, AbstractObject, Const, Text, Value, unknown
from rankwise.analysis.interpreter import expressions
from rankwise.analysis.interpreter.state import State

SEPARATOR = Const("/")


def pieces(value: Value) -> tuple[str | Value, ...]:
    if isinstance(value, Const):
        return (str(value.value),)
    return value.pieces if type(value) is Text and value.pieces else (value,)


def joined(parts: Sequence[Value], type_name: str = "") -> Value:
    merged: list[str | Value] = []
    for part in parts:
        for piece in pieces(part):
            if isinstance(piece, str) and merged and isinstance(merged[-1], str):
                merged[-1] += piece
            else:
                merged.append(piece)
    taint = taint_of_all(parts).of_difference()
    if parts and parts[0].taint.weights:
        taint = taint._replace(weights=parts[0].taint.weights)  # It starts as the name of a weight does.
    is_short = sum(len(piece) if isinstance(piece, str) else 10 for piece in merged) < limits.TEXT_LENGTH
    if len(merged) == 1 and isinstance(merged[0], str) and is_short and not type_name and taint is CLEAN:
        return Const(merged[0])
    text = Text()
    text.taint, text.pieces = taint, tuple(merged) if is_short else ()
    if type_name:
        text.type, text.certain = type_name, True
    return text


def path(parts: Sequence[Value], type_name: str = "") -> Value:
    return joined([piece for part in parts for piece in (SEPARATOR, part)][1:], type_name)


def formatted(state: State, node: ast.JoinedStr) -> Value:
    parts: list[Value] = []
    for part in node.values:
        if isinstance(part, ast.FormattedValue):
            value = expressions.evaluate(state, part.value)
            parts.append(
                unknown(value.taint) if isinstance(value, Const) and (part.format_spec or value.world) else value
            )
        else:
            parts.append(expressions.evaluate(state, part))
    return joined(parts)


def _is_text(value: Value) -> bool:
    return isinstance(value.value, str) if isinstance(value, Const) else type(value) is Text


def operation(kind: type, a: Value, b: Value) -> Value | None:
    """`+`, `%` and `/`, where they make a text or a path."""
    if kind is ast.Add and (_is_text(a) or _is_text(b)):
        return joined([a, b])
    if kind is ast.Mod and isinstance(a, Const) and isinstance(a.value, str):
        return filled(a.value, "%", items_of(b) or (b,))
    if kind is ast.Div and (_is_text(b) or (isinstance(a, AbstractObject) and a.type == PATH)):
        return path([a, b], PATH)
    return None


def filled(template: str, placeholder: str, values: Sequence[Value]) -> Value:
    return joined([Const(template.partition(placeholder)[0]), *values, Const(template)])


def is_inside(outer: Value, inner: Value) -> bool:
    """Whether the second path is the first, or lies in it."""
    a, b = pieces(outer), pieces(inner)
    if not a or len(a) > len(b) or a[:-1] != b[: len(a) - 1]:
        return False
    last, other, rest = a[-1], b[len(a) - 1], b[len(a) :]
    if isinstance(last, str) and isinstance(other, str) and last != other:
        return other.startswith(last.rstrip("/") + "/")
    return last == other and (not rest or (isinstance(rest[0], str) and rest[0].startswith("/")))


def overlap(a: Value, b: Value) -> bool:
    return is_inside(a, b) or is_inside(b, a)
