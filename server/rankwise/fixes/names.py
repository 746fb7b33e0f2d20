"""What a rule asks before it spells a fix: which expressions can be written at a node."""

import ast
from functools import cache, lru_cache

from rankwise.fixes.imports import QUALIFIED
from rankwise.fixes.scopes import Variable, is_bound, variable
from rankwise.fixes.syntax import Syntax, conjuncts, parse_expression, syntax_of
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
    around = {parent for _, parent in syntax.lineage(at)}

    @cache
    def carries_over(read: Variable) -> bool:
        is_self = read.name == "self" and owner is not None and syntax.class_of(read.scope) is owner
        is_same = read.scope in around and variable(syntax, read.name, at) is read
        return (is_self or is_same) and is_bound(syntax, read.name, at)

    found: dict[str, ast.expr] = {}
    usable = (test for test, reads in _tests(syntax) if all(map(carries_over, reads)))
    for test in sorted(usable, key=lambda test: abs(test.lineno - line)):
        found.setdefault(syntax.code(test), test)
    return list(found.values())


@lru_cache(maxsize=8)
def _tests(syntax: Syntax) -> list[tuple[ast.expr, list[Variable]]]:
    """Each test that binds nothing, with the variables that it reads, the locals first."""
    found = []
    for branch in filter(syntax.is_intact, (branch.test for branch in syntax.ifs)):
        for test in dict.fromkeys((*conjuncts(branch), branch)):
            names = [node for node in ast.walk(test) if isinstance(node, ast.Name)]
            if all(isinstance(name.ctx, ast.Load) for name in names):
                reads = {variable(syntax, name.id, name) for name in names}
                found.append((test, sorted(reads, key=lambda read: read.scope is syntax.tree)))
    return found
