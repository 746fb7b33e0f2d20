"""Questions about the text of the program that the interpreter asks often. Answers are kept on the nodes."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from rankwise.analysis.domain.taint import Topic
from rankwise.analysis.domain.values import FunctionNode
from rankwise.libraries import conventions
from rankwise.source.source import Source

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


class Words(NamedTuple):
    ranks: bool
    topics: int


@cache
def meaning_of(name: str) -> Words:
    topics = Topic.STRATEGY if conventions.STRATEGY_LIKE.search(name) else 0
    topics |= Topic.PARALLELISM if conventions.PARALLEL_LIKE.search(name) else 0
    topics |= Topic.MAIN_MODULE if name in ("current_process", "parent_process") else 0
    return Words(name[:2] != "__" and bool(conventions.RANK_LIKE.search(name)), topics)


def words_of(test: ast.expr) -> Words:
    """What the names in a test speak of."""
    words: Words | None = test.__dict__.get("_words")
    if words is None:
        ranks, topics = False, 0
        for name in _names(test):
            meaning = meaning_of(name)
            ranks, topics = ranks or meaning.ranks, topics | meaning.topics
        words = test.__dict__["_words"] = Words(ranks, topics)
    return words


def _names(node: ast.expr) -> Iterator[str]:
    stack = [node]
    while stack:
        match stack.pop():
            case ast.Name(id=name):
                yield name
            case ast.Attribute(value=value, attr=name):
                yield name
                stack.append(value)
            case ast.Compare(left=left, comparators=others):
                stack += [left, *others]
            case ast.BoolOp(values=operands):
                stack += operands
            case ast.UnaryOp(operand=operand):
                stack.append(operand)
            case ast.BinOp(left=left, right=right):
                stack += [left, right]
            case ast.Call(func=function, args=arguments):
                stack += [function, *arguments]
            case ast.Subscript(value=value, slice=key):
                stack += [value, key]
            case ast.Constant(value=str(text)) if text.isidentifier():
                yield text


def last_name(node: ast.AST | None) -> str:
    """`model` for `model`, `self.model` and `parts["model"]`."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.Subscript(slice=ast.Constant(value=str(name))):
            return name
    return ""


def text_of(source: Source, node: ast.stmt | ast.expr) -> str:
    """The whole lines of a node."""
    return "\n".join(source.lines[node.lineno - 1 : node.end_lineno])


def is_generator(source: Source, node: FunctionNode) -> bool:
    known: bool | None = node.__dict__.get("_generates")
    if known is None:
        known = "yield" in text_of(source, node) and any(
            isinstance(inner, ast.Yield | ast.YieldFrom) for inner in _own_nodes(node)
        )
        node.__dict__["_generates"] = known
    return known


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, _SCOPES):
            yield from _own_nodes(child)


def binders(tree: ast.Module | ast.ClassDef) -> dict[str, list[ast.stmt]]:
    """The top-level statements that bind each name. Star imports are under `*`."""
    found: dict[str, list[ast.stmt]] | None = tree.__dict__.get("_binders")
    if found is None:
        found = tree.__dict__["_binders"] = {}
        for statement in tree.body:
            for name in _bound_names(statement):
                found.setdefault(name, []).append(statement)
    return found


def read_when_bound(statement: ast.stmt) -> list[str]:
    """The names that an assignment, or the heading of a definition, reads."""
    parts: list[ast.AST] = [statement]
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        parts = [*statement.decorator_list, *getattr(statement, "bases", ())]
    return [node.id for part in parts for node in ast.walk(part) if isinstance(node, ast.Name)]


def _bound_names(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name) | ast.Name(id=name):
            yield name
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            yield from ((alias.asname or alias.name).partition(".")[0] for alias in aliases)
        case ast.Assign(targets=parts) | ast.Tuple(elts=parts) | ast.List(elts=parts):
            for part in parts:
                yield from _bound_names(part)
        case ast.AnnAssign(target=target) | ast.AugAssign(target=target):
            yield from _bound_names(target)
        case ast.If(test=ast.Compare(left=ast.Name(id="__name__"))):
            pass
        case ast.If() | ast.Try() | ast.With() | ast.ExceptHandler():
            for field in ("body", "handlers", "orelse", "finalbody"):
                for statement in getattr(node, field, ()):
                    yield from _bound_names(statement)
