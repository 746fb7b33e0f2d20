"""Finds where in a TOML text a mistake is. The parser keeps no positions."""

import re
from collections.abc import Sequence

from rankwise.source.source import Span

_STRING_OR_COMMENT = re.compile(r""""(?:[^"\\\n]|\\.)*"|'[^'\n]*'|(#.*)""")
_OUR_TABLE = re.compile(r"""(?m)^[ \t\[]*(?:tool[ \t]*\.[ \t]*)?["']?(rankwise)["']?[ \t]*[.\]=]""")


def span_of_error(message: str, text: str) -> Span:
    """The line that the parser's message names."""
    lines = text.replace("\r\n", "\n").rstrip().split("\n")
    named = re.search(r"at line (\d+)", message)
    line = min(int(named[1]), len(lines)) if named else len(lines)
    return Span(line, 0, line, len(lines[line - 1]))


def span_of_words(text: str, words: Sequence[str], is_shared: bool) -> tuple[Span, bool]:
    """Looks for each word after the one before it. Gives the last that it found, and whether that is the last word."""
    code = _STRING_OR_COMMENT.sub(lambda match: " " * len(match[0]) if match[1] else match[0], text)
    table = _OUR_TABLE.search(code) if is_shared else None
    start, end = table.span(1) if table else (0, 0)
    found = None
    for word in words:
        if found := re.compile(rf"(?<![\w-]){re.escape(word)}(?![\w-])").search(code, end):
            start, end = found.span()
    line, column = code.count("\n", 0, start) + 1, start - code.rfind("\n", 0, start) - 1
    return Span(line, column, line, column + end - start), found is not None
