"""Strings and comments: the text that an edit must not disturb, and the quotes that it may use."""

import ast
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from rankwise.fixes.concrete import Range, string_ranges
from rankwise.fixes.syntax import Syntax, is_docstring, parse_expression, same_code

_STRING_OR_COMMENT = re.compile(r"""(?P<quote>'''|\"\"\"|'|")(?:\\.|[^\\])*?(?:(?P=quote)|\Z)|\#[^\n]*""", re.DOTALL)
_OPENING_QUOTE = re.compile(r"""[(\[{=,] ?[rbf]?(['"])(?!\1\1)""")


def comments_in(syntax: Syntax, start: int, end: int) -> list[str]:
    """The comments in a range that begins outside any string."""
    if syntax.text.find("#", start, end) < 0:
        return []
    return [found[0] for found in _STRING_OR_COMMENT.finditer(syntax.text, start, end) if not found["quote"]]


def has_comment(syntax: Syntax, node: ast.AST) -> bool:
    return bool(comments_in(syntax, syntax.start(node), syntax.end(node)))


def verbatim_ranges(syntax: Syntax, nodes: Sequence[ast.AST]) -> Iterator[Range]:
    """The literals whose value would change if their lines were indented."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.stmt | ast.expr) and node.lineno == node.end_lineno and not hasattr(node, "body"):
            continue
        if isinstance(node, ast.Constant | ast.JoinedStr):
            if re.search(r"'''|\"\"\"|\\\n", syntax.code(node)):
                yield from string_ranges(syntax, node)
        elif not is_docstring(syntax, node):
            pending.extend(ast.iter_child_nodes(node))


def _strings_around(syntax: Syntax, node: ast.AST) -> list[ast.AST]:
    return [
        parent
        for _, parent in syntax.lineage(node)
        if type(parent).__name__ in ("JoinedStr", "TemplateStr")
        and getattr(syntax.parents[parent], "format_spec", None) is not parent
    ]


def is_in_string(syntax: Syntax, node: ast.AST) -> bool:
    return bool(_strings_around(syntax, node))


def is_located(syntax: Syntax, node: ast.expr) -> bool:
    """Whether the node is where it says. Before 3.12, Python misplaces some expressions of multi-line f-strings."""
    if not syntax.is_intact(node):
        return False
    if not is_in_string(syntax, node):
        return True
    field = [child for child, parent in syntax.lineage(node) if hasattr(parent, "conversion")][-1]
    try:
        return all(same_code(parse_expression(syntax.code(each)), each) for each in (node, field))
    except (SyntaxError, IndexError):
        return False


@lru_cache(maxsize=8)
def _usual_quote(syntax: Syntax) -> str:
    quotes = _OPENING_QUOTE.findall(syntax.text)
    return "'" if quotes.count("'") > quotes.count('"') else '"'


def requoted(syntax: Syntax, text: str, at: ast.AST) -> str | None:
    """The text with the file's quotes, or with those that Python 3.10 allows in the f-strings around the node."""
    used = {quote for quote in "\"'" if quote in text}
    strings = _strings_around(syntax, at)
    if strings and re.search(r"[\\\n#]", text):
        return None
    if not used:
        return text
    around = [_open_quote(syntax, string, syntax.start(at)) for string in strings]
    if len(used) == 2 or "\\" in text:
        return None if used & set(around) else text
    allowed = [quote for quote in (_usual_quote(syntax), '"', "'") if quote not in around]
    allowed.sort(key=lambda quote: quote * 3 in around)
    return text.replace(used.pop(), allowed[0]) if allowed else None


def _open_quote(syntax: Syntax, string: ast.AST, offset: int) -> str:
    quotes = [found["quote"] for found in _STRING_OR_COMMENT.finditer(syntax.text, syntax.start(string), offset)]
    return next((quote for quote in reversed(quotes) if quote), "")


def label_edits(syntax: Syntax, node: ast.AST) -> list[tuple[int, int, str]]:
    """Spells out `{x=}` as `x={x!r}` around the node, so that a change to `x` does not change what is printed."""
    edits = []
    for child, field in syntax.lineage(node):
        if not isinstance(field, ast.FormattedValue) or child is not field.value:
            continue
        equals = re.compile(r"(?:\s*\))*(\s*=\s*)(?=[!:}])").match(syntax.text, syntax.end(child))
        if equals:
            brace = syntax.text.rfind("{", 0, syntax.start(child))
            label = syntax.text[brace + 1 : equals.end()].replace("{", "{{").replace("}", "}}")
            conversion = "!r" if syntax.text[equals.end()] == "}" else ""
            edits += [(brace, brace + 1, label + "{"), (equals.start(1), equals.end(), conversion)]
    return edits
