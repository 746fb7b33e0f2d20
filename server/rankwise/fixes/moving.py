"""Moves a statement under another statement's condition."""

import ast

from rankwise.fixes.fix import Fix
from rankwise.fixes.offer import offer
from rankwise.fixes.patch import Patch, moved
from rankwise.fixes.scopes import bound_in, frame_of, jumps_out, sees, used_in
from rankwise.fixes.syntax import called_name, syntax_of, walk
from rankwise.source.source import Source


def move_under_condition(source: Source, node: ast.AST, branch: ast.If, *, safe: bool = True) -> Fix | None:
    """Moves the statement that holds the node to the top of a later `if` in its block, such as the optimiser's step.

    An `if` that holds nothing else, such as `if args.clip:`, moves with it.
    """
    syntax = syntax_of(source)
    statement = syntax.statement(node)
    if branch not in syntax.parents or frame_of(syntax, node) is not frame_of(syntax, branch):
        return None
    block, index = syntax.place(branch)
    while statement not in block:
        parent = syntax.parents[statement]
        if not isinstance(parent, ast.If) or parent.orelse or parent.body != [statement] or syntax.is_elif(parent):
            return None
        statement = parent
    run = block[block.index(statement) : index + 1]
    if len(run) < 2 or not syntax.is_run(run) or jumps_out(syntax, [statement]):
        return None
    if bound_in(syntax, run[1:-1]) & used_in(syntax, [statement]):
        return None
    # Unscaling must come first, and only once a step.
    if any(called_name(each) == "unscale_" for each in walk(block[: index + 1])):
        return None
    for each in bound_in(syntax, [statement]):
        outside = (use for use in each.uses if not syntax.within(use, [statement, *branch.body]))
        if any(sees(syntax, use, each, [statement]) for use in outside):
            return None

    def write(patch: Patch) -> None:
        first = branch.body[0]
        text = moved(syntax, statement, syntax.indent(first))
        patch.remove(statement, keep_comments=False)
        if syntax.starts_line(first):
            patch.insert(syntax.head(first), text + "\n")
        else:
            patch.insert_before(first, [text.lstrip()])

    return offer(syntax, "Move under the condition of the optimiser's step", safe, write)
