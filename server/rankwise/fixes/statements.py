"""Fixes that add a statement, or a header above some."""

import ast

from rankwise.fixes.fix import Fix
from rankwise.fixes.offer import offer
from rankwise.fixes.patch import Patch
from rankwise.fixes.scopes import bound_in, frame_of, jumps_out, uses_after
from rankwise.fixes.syntax import DEFINITIONS, JUMPS, Syntax, is_docstring, syntax_of, walk
from rankwise.source.source import Source


def outer_statement(syntax: Syntax, node: ast.AST) -> ast.stmt:
    """The statement that holds the node. Nothing can go beside an `elif`, so that gives its `if`."""
    statement = syntax.statement(node)
    while syntax.is_elif(statement):
        statement = syntax.statement(syntax.parents[statement])
    return statement


def insert_before(source: Source, node: ast.AST, text: str, *, title: str, safe: bool = True) -> Fix | None:
    """Adds lines above the statement that holds the node, and above its comment."""
    syntax = syntax_of(source)
    statement = outer_statement(syntax, node)
    if not syntax.is_plain(statement) or is_docstring(syntax, statement):
        return None
    return offer(syntax, title, safe, lambda patch: patch.insert_before(statement, _lines(patch, text, statement)))


def insert_after(source: Source, node: ast.AST, text: str, *, title: str, safe: bool = True) -> Fix | None:
    """Adds lines below the whole statement that holds the node."""
    syntax = syntax_of(source)
    statement = outer_statement(syntax, node)
    if not syntax.is_plain(statement) or isinstance(statement, JUMPS):
        return None
    return offer(syntax, title, safe, lambda patch: patch.insert_after(statement, _lines(patch, text, statement)))


def remove_statement(source: Source, statement: ast.stmt, *, title: str, safe: bool = True) -> Fix | None:
    syntax = syntax_of(source)
    return offer(syntax, title, safe, lambda patch: patch.remove(statement)) if syntax.is_plain(statement) else None


def _lines(patch: Patch, text: str, at: ast.stmt) -> list[str]:
    return patch.spelled(text, at).replace("\t", patch.syntax.unit(at)).split("\n")


def reraise(source: Source, handler: ast.ExceptHandler, *, safe: bool = True) -> Fix | None:
    """Ends the handler with `raise`, in place of a final `pass`, `continue`, `break` or plain `return`."""
    syntax = syntax_of(source)
    *earlier, last = handler.body
    if not syntax.is_plain(last) or isinstance(last, ast.Raise) or (earlier and jumps_out(syntax, earlier)):
        return None
    title = "Raise the exception again"
    is_filler = isinstance(last, ast.Pass) or (isinstance(last, ast.Expr) and isinstance(last.value, ast.Constant))
    if not is_filler and not isinstance(last, JUMPS):
        return None if jumps_out(syntax, [last]) else insert_after(source, last, "raise", title=title, safe=safe)
    if last.lineno != last.end_lineno or any(isinstance(each, ast.Call) for each in ast.walk(last)):
        return None
    return offer(syntax, title, safe, lambda patch: patch.substitute(last, "raise"))


def add_main_guard(source: Source, node: ast.AST, *, safe: bool = True) -> Fix | None:
    """Puts the module-level statement that holds the node, and all that follows it, under a main guard.

    None if that would hide something from the spawned processes, which import the module.
    """
    syntax = syntax_of(source)
    if source.is_notebook or frame_of(syntax, node) is not syntax.tree:
        return None
    block, index = syntax.place(syntax.top_statement(node))
    run = block[index:]
    if not syntax.is_run(run) or any(isinstance(each, DEFINITIONS) for each in walk(run)):
        return None
    if any(uses_after(syntax, each, run) for each in bound_in(syntax, run)):
        return None

    def write(patch: Patch) -> None:
        patch.insert_before(run[0], [patch.spelled('if __name__ == "__main__":', run[0])], above_comment=False)
        patch.indent(run, syntax.unit(run[0]))

    return offer(syntax, 'Put under if __name__ == "__main__"', safe, write)
