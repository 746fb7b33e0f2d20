"""Fixes that change the arguments of a call."""

import ast

from rankwise.fixes.expressions import can_replace, can_write, shares_parentheses, write_expression
from rankwise.fixes.fix import Fix
from rankwise.fixes.items import add_item, remove_items
from rankwise.fixes.literals import has_comment
from rankwise.fixes.offer import offer
from rankwise.fixes.patch import Patch
from rankwise.fixes.syntax import TRIVIA, Syntax, syntax_of
from rankwise.source.source import Source


def argument(call: ast.Call, name: str, position: int | None = None) -> ast.expr | None:
    """The value of a parameter, if the call spells it out."""
    if position is not None and position < len(call.args):
        known = not any(isinstance(each, ast.Starred) for each in call.args[: position + 1])
        if known:
            return call.args[position]
    return next((each.value for each in call.keywords if each.arg == name), None)


def item_of(syntax: Syntax, value: ast.expr) -> ast.AST:
    """The argument that passes the value: its keyword, if it has one."""
    parent = syntax.parents[value]
    return parent if isinstance(parent, ast.keyword) else value


def has_unpacking(call: ast.Call) -> bool:
    return any(isinstance(each, ast.Starred) for each in call.args) or any(not each.arg for each in call.keywords)


def keyword_text(syntax: Syntax, call: ast.Call, name: str, value: str) -> str:
    """`name=value`, or `name = value` if that is how the call writes its keywords."""
    spaced = [syntax.code(each).startswith(f"{each.arg} = ") for each in call.keywords if each.arg]
    return f"{name} = {value}" if spaced and all(spaced) else f"{name}={value}"


def can_set(syntax: Syntax, call: ast.Call, name: str, text: str, position: int | None = None) -> bool:
    if (value := argument(call, name, position)) is not None:
        return can_replace(syntax, value, text)
    may_be_given = any(not each.arg for each in call.keywords) or (position is not None and has_unpacking(call))
    return (
        not may_be_given and can_write(syntax, call, text) and not any(shares_parentheses(syntax, a) for a in call.args)
    )


def write_keyword(patch: Patch, call: ast.Call, name: str, text: str, position: int | None = None) -> None:
    if (value := argument(call, name, position)) is not None:
        write_expression(patch, value, text)
    else:
        patch.keep_label(call)
        add_item(patch, call, keyword_text(patch.syntax, call, name, patch.spelled(text, call)))


def set_keyword(
    source: Source, call: ast.Call, name: str, text: str, position: int | None = None, *, title: str, safe: bool = True
) -> Fix | None:
    """Adds `name=text`, or changes the value given by that name or position. None if `**kwargs` may hold it."""
    syntax = syntax_of(source)
    if not can_set(syntax, call, name, text, position):
        return None
    return offer(syntax, title, safe, lambda patch: write_keyword(patch, call, name, text, position))


def can_remove(syntax: Syntax, call: ast.Call, item: ast.AST) -> bool:
    is_its_own = syntax.parents[item] is call and item is not call.func and not shares_parentheses(syntax, item)
    if not is_its_own or not can_write(syntax, call, "") or has_comment(syntax, item):
        return False
    # `ast` leaves a positional argument's own parentheses out of its range, and they may hold a comment.
    after = TRIVIA.match(syntax.text, syntax.end(item))
    is_parenthesised = after is not None and syntax.text[after.end()] == ")" and after.end() + 1 < syntax.end(call)
    return not (is_parenthesised and has_comment(syntax, call))


def remove_argument(source: Source, call: ast.Call, value: ast.expr, *, title: str, safe: bool = True) -> Fix | None:
    """Removes the argument with this value. None if that would shift a later positional argument."""
    syntax = syntax_of(source)
    item = item_of(syntax, value)
    if value in call.args[:-1] or not can_remove(syntax, call, item):
        return None

    def write(patch: Patch) -> None:
        patch.keep_label(call)
        remove_items(patch, call, [item])

    return offer(syntax, title, safe, write)
