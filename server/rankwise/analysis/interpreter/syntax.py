"""Questions about the syntax tree that the interpreter asks often. Answers are kept on the nodes."""

from __future__ import annotations

import ast
from collections.abc import Iterator


def last_name(node: ast.AST | None) -> str:
    """`model` for `model`, `self.model` and `parts["model"]`."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.Subscript(slice=ast.Constant(value=str(name))):
            return name
    return ""


def is_stub(node: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    """Whether its body is only a docstring, `pass` or `...`."""
    return all(
        isinstance(each, ast.Pass) or (isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant))
        for each in node.body
    )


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


def carried(loop: ast.For | ast.AsyncFor | ast.While) -> set[str]:
    """The names that a pass of a loop may read before it sets them."""
    found: set[str] | None = loop.__dict__.get("_carried")
    if found is None:
        found = loop.__dict__["_carried"] = set()
        _read_unset([loop], set(), found)
    return found


def _read_unset(body: list[ast.stmt], surely_set: set[str], found: set[str]) -> None:
    for statement in body:
        blocks = [getattr(statement, name, []) for name in ("body", "orelse", "finalbody", "handlers")]
        nested = {each for block in blocks for each in block}
        heads = (each for each in ast.iter_child_nodes(statement) if each not in nested)
        names = [each for head in heads for each in ast.walk(head) if isinstance(each, ast.Name)]
        is_update = isinstance(statement, ast.AugAssign)
        found.update({each.id for each in names if is_update or isinstance(each.ctx, ast.Load)} - surely_set)
        bound = {each.id for each in names if isinstance(each.ctx, ast.Store)}
        for block in blocks:
            _read_unset(block, surely_set if isinstance(statement, ast.With) else surely_set | bound, found)
        if isinstance(statement, ast.Assign):
            surely_set.update(name for target in statement.targets for name in _bound_names(target))
