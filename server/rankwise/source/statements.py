"""Finds where statements and comments lie in text that need not parse, which `tokenize` cannot do."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

MAX_BROKEN_STATEMENTS = 500
"""Text with more is hardly Python, and the rest of it is not read."""

_TOKEN = re.compile(r"""[#()\[\]{}]|'''|\"\"\"|['"]|\\$""")
_STRING_REST = {
    "'": re.compile(r"(?:[^'\\]|\\.)*'"),
    '"': re.compile(r'(?:[^"\\]|\\.)*"'),
    "'''": re.compile(r"(?:[^'\\]|\\.|'(?!''))*'''"),
    '"""': re.compile(r'(?:[^"\\]|\\.|"(?!""))*"""'),
}
_NEVER_IN_BRACKETS = re.compile(
    r"\s*(?:@\w+\S*$|(?:def|class|return|import|try|except|finally|while|with|elif|raise|assert|pass|del)\b)"
)
# Lines in brackets hang under their statement. After this many that do not, the search for the end is given up.
_MAX_OUTDENTED = 30
# Code pasted from a web page is often indented with no-break spaces.
BLANKS = " \t\f\xa0"


@dataclass
class Statement:
    """A logical line: a simple statement, or the header of a compound one. Lines are indexes; `last` is included."""

    first: int
    last: int
    closed: bool = True
    """Whether its brackets and strings end."""
    comments: dict[int, int] = field(default_factory=dict)
    """The column of the comment on each line that has one."""
    continued: set[int] = field(default_factory=set)
    """The lines that end inside a string or in a backslash, and so cannot take a comment."""


def indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip(BLANKS))]


def width(line: str) -> int:
    """How far a line is indented. A form feed starts the count again, as in Python."""
    return len(indentation(line).rpartition("\f")[2].expandtabs())


def is_blank(line: str) -> bool:
    """Whether a line outside any statement holds no code."""
    return line.lstrip(BLANKS)[:1] in ("", "#")


def scan(lines: Sequence[str], first: int) -> Statement:
    """The statement that starts at `first`. If it never closes, it ends where its indentation says."""
    statement = Statement(first, first)
    depth, outdented, quote = 0, 0, ""
    hanging = tuple(indentation(lines[first]) + character for character in BLANKS + ")]}")
    for index in range(first, len(lines)):
        line = lines[index]
        if depth and not quote:
            outdented += not line.startswith(hanging) and not is_blank(line)
            if outdented > _MAX_OUTDENTED or _NEVER_IN_BRACKETS.match(line):
                return by_indentation(lines, first, index)
        depth, quote, joined = _scan_line(line, index, depth, quote, statement)
        if len(quote) == 1 and not line.endswith("\\"):
            break
        if quote or joined:
            statement.continued.add(index)
        elif depth <= 0:
            statement.last = index
            return statement
    return by_indentation(lines, first)


def by_indentation(lines: Sequence[str], first: int, end: int | None = None) -> Statement:
    """A line with all that hangs under it, closing brackets included, up to `end`."""
    own = width(lines[first])
    last = first
    for index in range(first + 1, end or len(lines)):
        line = lines[index]
        if is_blank(line):
            continue
        if width(line) <= own and line.lstrip()[:1] not in ")]}":
            break
        last = index
    return Statement(first, last, closed=False)


def statements(lines: Sequence[str], index: int = 0) -> Iterator[Statement]:
    """The statements from `index` on. A comment on a line of its own counts as one."""
    broken = 0
    while index < len(lines) and broken <= MAX_BROKEN_STATEMENTS:
        statement = scan(lines, index)
        broken += not statement.closed
        if lines[index].strip():
            yield statement
        index = statement.last + 1


def _scan_line(line: str, index: int, depth: int, quote: str, statement: Statement) -> tuple[int, str, bool]:
    """The depth of brackets and the open quote after this line, and whether a backslash joins the next."""
    position = 0
    while True:
        if quote:
            rest = _STRING_REST[quote].match(line, position)
            if rest is None:
                return depth, quote, False
            position, quote = rest.end(), ""
        token = _TOKEN.search(line, position)
        if token is None:
            return depth, "", False
        text, position = token.group(), token.end()
        if text == "#":
            statement.comments[index] = token.start()
            return depth, "", False
        if text == "\\":
            return depth, "", True
        if text in "([{":
            depth += 1
        elif text in ")]}":
            depth -= 1
        else:
            quote = text
