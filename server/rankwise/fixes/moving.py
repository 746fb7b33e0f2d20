"""Moves a statement under another statement's condition, or behind another statement."""

import ast

from rankwise.fixes.fix import Fix
from rankwise.fixes.offer import offer
from rankwise.fixes.patch import Patch, moved
from rankwise.fixes.scopes import bound_in, frame_of, jumps_out, sees, used_in
from rankwise.fixes.syntax import JUMPS, called_name, syntax_of, walk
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


def move_after(source: Source, node: ast.AST, goal: ast.AST, *, title: str) -> Fix | None:
    """Moves the assignment that holds the node behind the statement of its block that holds the goal.

    The assignments that need it go along, such as a scheduler's. Unsafe.
    """
    syntax = syntax_of(source)
    statement = syntax.statement(node)
    block, index = syntax.place(statement)
    last = next((at for at, each in enumerate(block) if at > index and syntax.within(goal, [each])), None)
    if last is None or not syntax.is_run(block[index : last + 1]) or isinstance(block[last], JUMPS):
        return None
    moving = [statement]
    for each in block[index + 1 : last + 1]:
        if bound_in(syntax, moving) & (used_in(syntax, [each]) | bound_in(syntax, [each])):
            moving.append(each)
    if block[last] in moving or not all(isinstance(each, ast.Assign) and _binds_names(each) for each in moving):
        return None
    # Parameters that were collected beforehand would stay the old ones.
    if not any(called_name(each) in ("parameters", "named_parameters") for each in ast.walk(statement)):
        return None

    def write(patch: Patch) -> None:
        texts = [moved(syntax, each, syntax.indent(block[last])) for each in moving]
        for each in moving:
            patch.remove(each, keep_comments=False)
        patch.insert(syntax.tail(block[last]), "".join(f"\n{text}" for text in texts))

    return offer(syntax, title, False, write)


def _binds_names(statement: ast.Assign) -> bool:
    return all(isinstance(each, ast.Name) for each in statement.targets)
