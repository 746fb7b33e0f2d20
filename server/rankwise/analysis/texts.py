"""Strings and paths, known well enough to tell whether two name the same file."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from rankwise.analysis import expressions
from rankwise.analysis import marks as marking
from rankwise.analysis.marks import Marks
from rankwise.analysis.run import Run
from rankwise.analysis.values import Const, Thing, Value, marks_of_all, unknown
from rankwise.libraries import types

_MOST_PIECES = 16
_LONGEST = 500
SEPARATOR = Const("/")


def pieces(value: Value) -> tuple[object, ...]:
    if isinstance(value, Const):
        return (str(value.value),)
    return value.path if isinstance(value, Thing) and value.path else (value,)


def joined(parts: Sequence[Value], type_name: str = "") -> Value:
    merged: list[object] = []
    for part in parts:
        for piece in pieces(part):
            if isinstance(piece, str) and merged and isinstance(merged[-1], str):
                merged[-1] += piece
            else:
                merged.append(piece)
    marks = marks_of_all(list(parts))
    if marks is not marking.NONE:
        marks = Marks(local=marks.local, ranked=marks.ranked, doubt=marks.doubt)
    is_short = len(merged) <= _MOST_PIECES and all(len(piece) < _LONGEST for piece in merged if isinstance(piece, str))
    if len(merged) == 1 and isinstance(merged[0], str) and is_short and not type_name and not marks.may_differ:
        return Const(merged[0])
    text = unknown(marks)
    if is_short:
        text.path = tuple(merged)
    if type_name:
        text.type, text.certain = type_name, True
    return text


def path(parts: Sequence[Value], type_name: str = "") -> Value:
    return joined([piece for part in parts for piece in (SEPARATOR, part)][1:], type_name)


def formatted(run: Run, node: ast.JoinedStr) -> Value:
    parts: list[Value] = []
    for part in node.values:
        if isinstance(part, ast.FormattedValue):
            value = expressions.evaluate(run, part.value)
            parts.append(
                unknown(value.marks) if isinstance(value, Const) and (part.format_spec or value.world) else value
            )
        else:
            parts.append(expressions.evaluate(run, part))
    return joined(parts)


def _is_text(value: Value) -> bool:
    return isinstance(value.value, str) if isinstance(value, Const) else isinstance(value, Thing) and bool(value.path)


def operation(kind: type, a: Value, b: Value) -> Value | None:
    """`+`, `%` and `/`, where they make a text or a path."""
    if kind is ast.Add and (_is_text(a) or _is_text(b)):
        return joined([a, b])
    if kind is ast.Mod and isinstance(a, Const) and isinstance(a.value, str):
        return filled(a.value, "%", b.items if isinstance(b, Thing) and b.items else (b,))
    if kind is ast.Div and (_is_text(b) or (isinstance(a, Thing) and a.type == types.PATH)):
        return path([a, b], types.PATH)
    return None


def filled(template: str, placeholder: str, values: Sequence[Value]) -> Value:
    return joined([Const(template.partition(placeholder)[0]), *values, Const(template)])


def contains(outer: Value, inner: Value) -> bool:
    """Whether the second path is the first, or lies in it."""
    a, b = pieces(outer), pieces(inner)
    if not a or len(a) > len(b) or a[:-1] != b[: len(a) - 1]:
        return False
    last, other, rest = a[-1], b[len(a) - 1], b[len(a) :]
    if isinstance(last, str) and isinstance(other, str) and last != other:
        return other.startswith(last.rstrip("/") + "/")
    return last == other and (not rest or (isinstance(rest[0], str) and rest[0].startswith("/")))


def overlap(a: Value, b: Value) -> bool:
    return contains(a, b) or contains(b, a)
