"""What a rule asks before it spells a fix: which expressions can be written at a node."""

import ast

from rankwise.fixes.imports import QUALIFIED
from rankwise.fixes.scopes import is_bound, variable
from rankwise.fixes.syntax import parse_expression, syntax_of
from rankwise.source.source import Source


def free_names(text: str) -> set[str]:
    """The names that an expression reads, less its qualified ones."""
    tree = parse_expression(QUALIFIED.sub("(...)", text))
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    return {name.id for name in names} - {name.id for name in names if isinstance(name.ctx, ast.Store)}


def is_usable(source: Source, text: str, at: ast.AST) -> bool:
    """Whether every name of the expression is bound whenever the node runs."""
    return all(is_bound(syntax_of(source), name, at) for name in free_names(text))


def means_the_same(source: Source, text: str, here: ast.AST, there: ast.AST) -> bool:
    """Whether the names of the expression are the same variables at both nodes."""
    syntax = syntax_of(source)
    return all(variable(syntax, name, here) is variable(syntax, name, there) for name in free_names(text))
