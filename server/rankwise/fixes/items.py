"""Adds to and removes from comma-separated lists, in the layout that they have."""

import ast
import re
from collections.abc import Collection
from itertools import groupby

from rankwise.fixes.concrete import Listing, item_ranges
from rankwise.fixes.patch import Patch
from rankwise.fixes.syntax import Syntax

_COMMA = re.compile(r"(?:[\s\\]|#[^\n]*\n)*,")
_LINE_REST = re.compile(r"[ \t]*(,?)[ \t]*(#[^\n]*)?(?=\n)")


def items_of(node: Listing) -> list[ast.AST]:
    """In the order of the text, which `ast` does not keep for `f(a=1, *b)`."""
    if isinstance(node, ast.Call):
        arguments: list[ast.expr | ast.keyword] = [*node.args, *node.keywords]
        return [*sorted(arguments, key=lambda each: (each.lineno, each.col_offset))]
    return [*node.elts] if isinstance(node, ast.expr) else [*node.names]


def remove_items(patch: Patch, node: Listing, unwanted: Collection[ast.AST]) -> None:
    syntax = patch.syntax
    ranges = item_ranges(syntax, node)
    gone = [item in unwanted for item in items_of(node)]
    for is_gone, group in groupby(range(len(ranges)), key=gone.__getitem__):
        if not is_gone:
            continue
        run = list(group)
        start, end = ranges[run[0]][0], ranges[run[-1]][1]
        if any("#" in syntax.text[ranges[index][1] : ranges[index + 1][0]] for index in run[:-1]):
            for index in run:
                _cut(patch, node, *ranges[index], None, None)
        else:
            before = ranges[run[0] - 1][1] if run[0] else None
            after = ranges[run[-1] + 1][0] if run[-1] + 1 < len(ranges) else None
            _cut(patch, node, start, end, before, after)


def _cut(patch: Patch, node: Listing, start: int, end: int, before: int | None, after: int | None) -> None:
    """Removes a range of items. `before` is where the previous item ends, `after` where the next one starts.

    Items that have lines of their own go with their comments, which would otherwise seem to be about a neighbour.
    """
    syntax, text = patch.syntax, patch.syntax.text
    comma = _COMMA.match(text, end, syntax.end(node))
    rest = _LINE_REST.match(text, end, syntax.end(node))
    if rest and syntax.opens_line(start) and start > syntax.start(node) and bool(rest[1]) == bool(comma):
        patch.replace(_start_with_comment(syntax, start, rest.end() + 1), rest.end() + 1, "")
    elif after is not None and "\n" not in text[end:after]:
        patch.replace(start, after, "")
    elif before is not None and "#" not in text[before:start]:
        patch.replace(before, end, "")
    elif after is not None and "#" not in text[end:after]:
        patch.replace(start, after, "")
    else:
        patch.replace(start, end, "")
        if comma:
            patch.replace(comma.end() - 1, comma.end(), "")


def _start_with_comment(syntax: Syntax, start: int, end: int) -> int:
    """Where the lines of an item begin, with the comment above it unless that may also head the item below."""
    first = syntax.line(start)
    if syntax.source.lines[syntax.line(end) - 1].strip()[:1] in ("", "#", ")", "]"):
        while re.fullmatch(r"""\s*#(?!.*(?:'''|"{3})).*""", syntax.source.lines[first - 2]):
            first -= 1
    return syntax.line_starts[first - 1]


def add_item(patch: Patch, node: Listing, item: str, index: int | None = None) -> None:
    """Puts the item before the one at the index, or last."""
    syntax, text = patch.syntax, patch.syntax.text
    ranges = item_ranges(syntax, node)
    if not ranges:
        patch.insert(syntax.end(node) - 1, item)
        return
    is_last = index is None or index >= len(ranges)
    start, end = ranges[-1 if index is None or is_last else index]
    line_break = "\n" + syntax.margin(start)
    is_stacked = syntax.opens_line(start)
    rest = _LINE_REST.match(text, end, syntax.end(node))
    if not is_last:
        patch.insert(start, f"{item},{line_break if is_stacked and rest else ' '}")
    elif is_stacked and rest and bool(rest[1]) == bool(_COMMA.match(text, end, syntax.end(node))):
        patch.insert(end, "" if rest[1] else ",")
        patch.insert(rest.end(), line_break + item + rest[1])
    else:
        patch.insert(end, f",{line_break if is_stacked else ' '}{item}")
