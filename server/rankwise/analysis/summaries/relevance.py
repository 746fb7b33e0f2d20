"""Tells from the names in a piece of code whether following it can show anything. Most code is skipped that way."""

from __future__ import annotations

import ast
import re
from functools import cache
from typing import NamedTuple

from rankwise.analysis.interpreter import syntax
from rankwise.libraries import conventions
from rankwise.source.source import Source

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_PROSE = re.compile(r"#.*")
_APART = bytes(byte if chr(byte).isalnum() or byte == ord("_") or byte > 127 else ord(" ") for byte in range(256))
_RANKS, _EFFECTS = 1, 2
_HOOKS = frozenset({"__init__", "forward"})


class Vocabulary(NamedTuple):
    names: frozenset[str]
    has_ranks: bool
    has_effects: bool


@cache
def _kind(name: str) -> int:
    return _RANKS * bool(conventions.RELEVANT.search(name)) + _EFFECTS * bool(conventions.EFFECTS.search(name))


def words(text: str) -> list[str]:
    return text.encode(errors="replace").translate(_APART).decode(errors="replace").split()


def _read(text: str) -> Vocabulary:
    names = frozenset(words(_PROSE.sub("", " ".join(text.split('"""')[::2]))))
    kinds = set(map(_kind, names))
    return Vocabulary(names, any(kind & _RANKS for kind in kinds), any(kind & _EFFECTS for kind in kinds))


def own(source: Source, node: ast.stmt | ast.Module) -> Vocabulary:
    found: Vocabulary | None = node.__dict__.get("_vocabulary")
    if found is None:
        text = source.text if isinstance(node, ast.Module) else syntax.text_of(source, node)
        found = node.__dict__["_vocabulary"] = _read(text)
    return found


def has_ranks(source: Source, node: Definition) -> bool:
    """Whether it, or a function of its file that it names, has to do with ranks."""
    found = own(source, node)
    return found.has_ranks or not found.names.isdisjoint(_with_ranks(source))


def _with_ranks(source: Source) -> set[str]:
    tree = source.tree
    found: set[str] | None = tree.__dict__.get("_with_ranks")
    if found is None:
        found = tree.__dict__["_with_ranks"] = set()
        if own(source, tree).has_ranks:
            members = [member for each in tree.body if isinstance(each, ast.ClassDef) for member in each.body]
            functions = [each for each in (*tree.body, *members) if isinstance(each, ast.FunctionDef)]
            found.update({each.name for each in functions if own(source, each).has_ranks} - _HOOKS)
    return found
