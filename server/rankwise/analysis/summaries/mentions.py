"""What one definition or statement mentions, read off its syntax tree. Comments and docstrings play no part."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Chain = tuple[str, ...]
"""A dotted name, as its parts."""


class Import(NamedTuple):
    """What an import binds a name to: a module, and the way on from there."""

    module: str
    level: int
    chain: Chain


@dataclass(slots=True)
class Mentions:
    chains: set[Chain] = field(default_factory=set)
    """The dotted names that it reads, each at its full length."""
    attributes: set[str] = field(default_factory=set)
    """The attributes that it reads or sets, of anything."""
    indirect: set[str] = field(default_factory=set)
    """Of those, the ones that are not part of a dotted name, as in `models[0].config`."""
    words: set[str] = field(default_factory=set)
    """Its parameters, its keyword arguments, and its strings that have no spaces."""
    assigned: set[str] = field(default_factory=set)
    """The attributes that it sets, and the variables outside it. `[]` stands for any item."""
    imports: dict[str, Import] = field(default_factory=dict)
    rebinds: bool = False
    """It has a `global` or a `nonlocal` statement."""
    returns: bool = False
    yields: bool = False
    cuts: bool = False
    """It cuts a sequence to a length, as in `predictions[:count]`."""


def mentions_of(node: ast.AST) -> Mentions:
    """Of a function, with the functions inside it. Of a class or a module, without the definitions in it."""
    found: Mentions | None = node.__dict__.get("_mentions")
    if found is None:
        found = node.__dict__["_mentions"] = Mentions()
        parts: list[Any] = [node]
        if isinstance(node, ast.Module | ast.ClassDef):
            parts = [each for each in node.body if not isinstance(each, DEFINITIONS)]
            parts += [*getattr(node, "bases", ()), *getattr(node, "decorator_list", ())]
        _read(parts, found)
        found.yields = found.yields and _yields(node)
    return found


DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_SKIPPED = ("ctx", "op", "ops", "type_comment", "name", "returns", "annotation", "conversion", "is_async", "simple")
_FIELDS = {
    kind: tuple(name for name in kind._fields if name not in _SKIPPED)
    for kind in vars(ast).values()
    if isinstance(kind, type) and issubclass(kind, ast.AST)
}


def _read(waiting: list[Any], found: Mentions) -> None:
    """Visits every node of most functions, so it is written for speed: `ast.walk` takes three times as long."""
    while waiting:
        node = waiting.pop()
        kind = type(node)
        if kind is ast.Name:
            if type(node.ctx) is ast.Load:
                found.chains.add((node.id,))
        elif kind is ast.Attribute:
            if type(node.ctx) is ast.Store:
                found.assigned.add(node.attr)
            chain: Chain = ()
            while type(node) is ast.Attribute:
                chain, node = (node.attr, *chain), node.value
            found.attributes.update(chain)
            if type(node) is ast.Name:
                found.chains.add((node.id, *chain))
            else:
                found.indirect.update(chain)
                waiting.append(node)
        elif kind is ast.Constant:
            if type(node.value) is str and " " not in node.value:
                found.words.add(node.value)
        elif kind is ast.Call:
            waiting += (node.func, *node.args, *node.keywords)
        elif kind is list:
            waiting += node
        elif kind in _FIELDS:
            if kind in _NOTED:
                _note(node, found)
            waiting += [getattr(node, name) for name in _FIELDS[kind]]


_NOTED = {ast.keyword, ast.arg, ast.Return, ast.Lambda, ast.Yield, ast.YieldFrom, ast.Global, ast.Nonlocal}
_NOTED |= {ast.Subscript, ast.Import, ast.ImportFrom}


def _note(node: ast.AST, found: Mentions) -> None:
    match node:
        case ast.keyword(arg=str(name)) | ast.arg(arg=name):
            found.words.add(name)
            if isinstance(node, ast.arg) and node.annotation is not None:
                _read([node.annotation], found)
        case ast.Subscript(ctx=ast.Store() | ast.Del()):
            found.assigned.add("[]")
            found.cuts = found.cuts or (isinstance(node.ctx, ast.Del) and isinstance(node.slice, ast.Slice))
        case ast.Subscript(slice=ast.Slice(lower=None, upper=ast.expr() as upper)):
            found.cuts = found.cuts or not (isinstance(upper, ast.UnaryOp) and isinstance(upper.operand, ast.Constant))
        case ast.Return(value=ast.expr()) | ast.Lambda():
            found.returns = True
        case ast.Yield() | ast.YieldFrom():
            found.yields = found.returns = True
        case ast.Global(names=names) | ast.Nonlocal(names=names):
            found.assigned.update(names)
            found.rebinds = True
        case ast.Import() | ast.ImportFrom():
            found.imports.update(imports_of(node))


def _yields(node: ast.AST) -> bool:
    """Whether it yields itself, and not only in a function inside it."""
    children = (child for child in ast.iter_child_nodes(node) if not isinstance(child, (*DEFINITIONS, ast.Lambda)))
    return any(isinstance(child, ast.Yield | ast.YieldFrom) or _yields(child) for child in children)


def definitions_in(node: ast.AST) -> Iterator[ast.AST]:
    """A module or a class, and the classes and functions in it. Their mentions together cover all of its code."""
    yield node
    for each in node.body if isinstance(node, ast.Module | ast.ClassDef) else ():
        if isinstance(each, DEFINITIONS):
            yield from definitions_in(each)


def imports_of(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, Import]]:
    """The names that it binds. A star import binds `*`."""
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            yield alias.asname or alias.name, Import(node.module or "", node.level, (alias.name,))
        else:
            module = alias.name if alias.asname else alias.name.partition(".")[0]
            yield alias.asname or module, Import(module, 0, ())


def globals_of(tree: ast.Module) -> set[str]:
    """The variables of a module that a `global` statement lets its functions set."""
    found: set[str] | None = tree.__dict__.get("_globals")
    if found is None:
        found = tree.__dict__["_globals"] = set()
        waiting: list[ast.AST] = list(tree.body)
        for each in waiting:
            found.update(each.names if isinstance(each, ast.Global) else ())
            waiting += (inner for name in ("body", "handlers", "orelse") for inner in getattr(each, name, ()))
    return found


def bindings_of(node: ast.Module | ast.ClassDef) -> dict[str, list[ast.stmt | Import]]:
    """What may bind each name of a module or a class, at any depth of `if`, `try` and the like."""
    found: dict[str, list[ast.stmt | Import]] | None = node.__dict__.get("_bindings")
    if found is None:
        found = node.__dict__["_bindings"] = {}
        waiting: list[ast.AST] = list(node.body)
        for each in waiting:
            if isinstance(each, DEFINITIONS):
                found.setdefault(each.name, []).append(each)
            elif isinstance(each, ast.Import | ast.ImportFrom):
                for name, imported in imports_of(each):
                    found.setdefault(name, []).append(imported)
            elif isinstance(each, ast.Assign | ast.AnnAssign):
                for target in each.targets if isinstance(each, ast.Assign) else [each.target]:
                    for part in getattr(target, "elts", [target]):
                        if isinstance(part, ast.Name):
                            found.setdefault(part.id, []).append(each)
            else:
                waiting += (inner for name in ("body", "handlers", "orelse") for inner in getattr(each, name, ()))
    return found
