"""What a rule asks before it spells a fix: which expressions can be written at a node."""

import ast

from rankwise.fixes.imports import QUALIFIED
from rankwise.fixes.scopes import is_bound, variable
from rankwise.fixes.syntax import conjuncts, parse_expression, syntax_of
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


def conditions_at(source: Source, at: ast.AST) -> list[ast.expr]:
    """The file's `if` tests and their conjuncts that can be repeated at the node, nearest first, each once.

    A test that reads `self` counts in all the methods of its class.
    """
    syntax = syntax_of(source)

    line, owner = syntax.statement(at).lineno, syntax.class_of(at)
    bound: dict[str, bool] = {}

    def carries_over(name: ast.Name) -> bool:
        same = variable(syntax, name.id, name) is variable(syntax, name.id, at)
        if not same and not (name.id == "self" and owner is not None and syntax.class_of(name) is owner):
            return False
        if name.id not in bound:
            bound[name.id] = is_bound(syntax, name.id, at)
        return bound[name.id]

    found: dict[str, ast.expr] = {}
    for branch in sorted(syntax.ifs, key=lambda branch: abs(branch.lineno - line)):
        for test in (*conjuncts(branch.test), branch.test):
            names = (node for node in ast.walk(test) if isinstance(node, ast.Name))
            if all(isinstance(name.ctx, ast.Load) and carries_over(name) for name in names):
                found.setdefault(syntax.code(test), test)
    return list(found.values())
