"""What `ast` does not record and libcst does: where list items and the pieces of a string begin and end.

libcst is slow to import and to run, so it is asked only while a fix is built, and only about one node.
"""

import ast
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from rankwise.fixes.syntax import Syntax

Range = tuple[int, int]
Listing = ast.Call | ast.Tuple | ast.List | ast.Import | ast.ImportFrom


def item_ranges(syntax: Syntax, node: Listing) -> list[Range]:
    """Each argument, element or imported name, with its own parentheses and without its comma."""
    field = "args" if isinstance(node, ast.Call) else "elements" if isinstance(node, ast.expr) else "names"
    return _ranges(syntax, node, lambda parsed: list(getattr(parsed, field)))


def string_ranges(syntax: Syntax, node: ast.Constant | ast.JoinedStr) -> list[Range]:
    """Each of the literals that Python joins into this string."""

    def pieces(parsed: Any) -> list[Any]:
        found = []
        while hasattr(parsed, "right"):
            found.append(parsed.left)
            parsed = parsed.right
        return [*found, parsed]

    return _ranges(syntax, node, pieces)


def _ranges(syntax: Syntax, node: ast.AST, parts: Callable[[Any], Sequence[Any]]) -> list[Range]:
    import libcst
    from libcst.metadata import MetadataWrapper, PositionProvider

    # Parentheses let an expression keep its line breaks.
    is_expression = isinstance(node, ast.expr)
    text = f"({syntax.code(node)})" if is_expression else syntax.code(node)
    module = libcst.parse_module(text + "\n")
    parsed: Any = libcst.ensure_type(module.body[0], libcst.SimpleStatementLine).body[0]
    positions = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
    origin = syntax.start(node) - is_expression
    lines = list(accumulate((len(line) + 1 for line in text.split("\n")), initial=origin))
    found = (positions[part] for part in parts(parsed.value if is_expression else parsed))
    return [(lines[at.start.line - 1] + at.start.column, lines[at.end.line - 1] + at.end.column) for at in found]
