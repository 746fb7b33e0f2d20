"""Makes a tree of code that does not parse. A broken statement is lost, and the rest keep their positions."""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from rankwise.source.parsing import parse
from rankwise.source.statements import (
    BLANKS,
    MAX_BROKEN_STATEMENTS,
    Statement,
    by_indentation,
    indentation,
    is_blank,
    scan,
    width,
)

_MAX_DEPTH = 99
UNKNOWN = "__unreadable__"
"""A name that nothing binds, so that the analysis knows nothing of what was lost."""

_KEYWORD = re.compile(
    r"@|(?:async\s+)?(def|for|with)\b|(if|elif|else|while|try|except|finally|class)\b"
    r"|(match|case)\b(?=.*:$)",
    re.DOTALL,
)
_TARGETS = re.compile(r"[\w.]+(?:\s*,\s*[\w.]+)*\s*=(?!=)")
_TYPE_PARAMETERS = re.compile(r"^((?:async\s+)?(?:def|class)\s+\w+)(\[.*?\])(?=\s*[(:])")
_IF, _TRY = "if _: pass\n", "try: pass\n"
# What must stand before and after a line for it to parse alone.
_CONTEXT = {
    "elif": (_IF, ""),
    "else": (_IF, ""),
    "except": (_TRY, ""),
    "finally": (_TRY, ""),
    "try": ("", "\nfinally: pass"),
    "case": ("match _:\n ", ""),
    "@": ("", "\ndef _(): pass"),
}
# The clauses that each clause may follow.
_FOLLOWS = {
    "elif": ("if", "elif"),
    "else": ("if", "elif", "for", "while", "except"),
    "except": ("try", "except"),
    "finally": ("try", "except", "else"),
}
# What stands for a broken header and its block, so that the clauses around it still fit.
_PLACEHOLDERS = {
    "if": f"if {UNKNOWN}: pass",
    "elif": f"elif {UNKNOWN}: pass",
    "while": f"while {UNKNOWN}: pass",
    "for": f"while {UNKNOWN}: pass",
    "try": "try: pass",
    "except": f"except {UNKNOWN}: pass",
    "case": f"case _ if {UNKNOWN}: pass",
    "def": "def _(): pass",
    "class": "def _(): pass",
}

Earlier = Callable[[int], str | None]
"""The statement that started on a line when it last parsed."""


@dataclass
class Recovered:
    tree: ast.Module
    damaged: set[int]
    """The indexes of the lines whose code is not in the tree as written."""
    stand_ins: dict[int, str]
    """The earlier code that was used, by the index of its first line."""


@dataclass
class _Line:
    """A statement that parses, without its indentation or last comment, and the block under it."""

    first: int
    last: int
    code: str
    block: list["_Line"] = field(default_factory=list)

    @property
    def keyword(self) -> str:
        return _keyword(self.code)


def recover(lines: Sequence[str], offset: int = 0, earlier: Earlier | None = None) -> Recovered:
    """The tree's lines start at `offset + 1`."""
    result = Recovered(ast.Module([], []), set(), {})
    top = _nest(lines, _readable_lines(lines, earlier, result))
    writer = _Writer(lines, result.damaged)
    repaired, shifts = writer.repaired, writer.shifts
    writer.write(top)
    starts = [line.first for line in top if line.keyword not in _FOLLOWS]
    # Few faults get this far, such as `except` mixed with `except*`. Each costs its outermost statement.
    for _ in range(5):
        try:
            result.tree = parse("\n" * offset + "\n".join(repaired))
        except SyntaxError as error:
            at = (error.lineno or 1) - 1 - offset
            start = max((start for start in starts if start <= at), default=0)
            end = min((start for start in starts if start > at), default=len(lines))
            repaired[start:end] = [""] * (end - start)
            result.damaged.update(range(start, end))
        else:
            _restore_columns(result.tree, {index + offset + 1: shift for index, shift in shifts.items() if shift})
            return result
    result.damaged.update(range(len(lines)))
    return result


def code_of(lines: Sequence[str], statement: Statement) -> str:
    """A statement without its indentation or last comment."""
    last = lines[statement.last][: statement.comments.get(statement.last)]
    return "\n".join([*lines[statement.first : statement.last], last]).strip(BLANKS)


def _keyword(code: str) -> str:
    match = _KEYWORD.match(code)
    return match.group(match.lastindex or 0) if match else ""


def _parses(code: str) -> bool:
    return _parses_short(code) if len(code) < 500 else _parses_short.__wrapped__(code)


# While the user types, nearly every line is the same as a moment ago.
@lru_cache(maxsize=8192)
def _parses_short(code: str) -> bool:
    keyword = _keyword(code)
    before, after = _CONTEXT.get(keyword, ("", ""))
    if code.endswith(":"):
        code += "\n case _: pass" if keyword == "match" else " pass"
    try:
        return bool(parse(before + code + after).body)
    except SyntaxError:
        return False


def _readable_lines(lines: Sequence[str], earlier: Earlier | None, result: Recovered) -> Iterator[_Line]:
    index = broken = 0
    while index < len(lines):
        if is_blank(lines[index]):
            index += 1
            continue
        statement = scan(lines, index)
        line = _Line(index, statement.last, code_of(lines, statement))
        if not (statement.closed and _parses(line.code)):
            broken += 1
            if broken > MAX_BROKEN_STATEMENTS:
                result.damaged.update(range(index, len(lines)))
                return
            if index in statement.continued and not lines[index].endswith("\\"):
                # A string that lacks its end runs on to the next docstring, and turns the rest inside out.
                statement = Statement(index, index, closed=False)
            line = _stand_in(lines, statement, earlier, result) or _mend(lines, statement)
            result.damaged.update(range(index, line.last + 1))
        yield line
        index = line.last + 1


def _stand_in(lines: Sequence[str], broken: Statement, earlier: Earlier | None, result: Recovered) -> _Line | None:
    code = earlier(broken.first) if earlier else None
    if not code or not _parses(code):
        return None
    end = broken.first + code.count("\n")
    if end > broken.last:
        return None
    result.stand_ins[broken.first] = code
    # An unclosed header has swallowed its block.
    return _Line(broken.first, end if code.endswith(":") and not broken.closed else broken.last, code)


def _mend(lines: Sequence[str], broken: Statement) -> _Line:
    """The broken statement with a slip put right, or else what stands for it."""
    code = code_of(lines, broken)
    keyword = _keyword(code)
    # Columns count bytes, so each guess is as long as what it replaces.
    plain = _TYPE_PARAMETERS.sub(lambda match: match[1] + " " * len(match[2].encode()), code.replace("\xa0", "  "))
    for guess in (plain, plain + ":"):
        if broken.closed and _parses(guess):
            return _Line(broken.first, broken.last, guess)
    if keyword and keyword != "@":
        # The block goes too: without its header, guarded code would seem to run on every rank.
        last = max(broken.last, by_indentation(lines, broken.first).last)
        return _Line(broken.first, last, _PLACEHOLDERS.get(keyword, "pass"))
    if keyword:
        return _Line(broken.first, broken.last, f"@{UNKNOWN}")
    targets = _TARGETS.match(code)
    assignment = f"{targets.group()} {UNKNOWN}" if targets else ""
    return _Line(broken.first, broken.last, assignment if _parses(assignment) else "pass")


def _nest(lines: Sequence[str], readable: Iterator[_Line]) -> list[_Line]:
    """Puts lines into blocks. A line indented like no open block joins the nearest, so a block may have two widths."""
    top: list[_Line] = []
    blocks = [(0, top)]
    header = None
    for line in readable:
        own = width(lines[line.first])
        if header and own > blocks[-1][0]:
            blocks.append((own, header.block))
        inner = blocks[-1]
        while blocks[-1][0] > own:
            inner = blocks.pop()
        outer = blocks[-1]
        if outer[0] < own:
            nearer = inner if outer[1] is top or inner[0] - own <= own - outer[0] else outer
            blocks.append((own, nearer[1]))
        blocks[-1][1].append(line)
        header = line if line.code.endswith(":") else None
    return top


def _fit(block: list[_Line], in_match: bool) -> Iterator[tuple[_Line, str | None]]:
    """Each line with the code to write for it: none for a clause or decorator that lacks its partner."""
    previous = ""
    for index, line in enumerate(block):
        keyword, code = line.keyword, line.code
        following = block[index + 1].keyword if index + 1 < len(block) else ""
        orphan = (
            (keyword in _FOLLOWS and previous not in _FOLLOWS[keyword])
            or (keyword == "case") != in_match
            or (keyword == "match" and all(inner.keyword != "case" for inner in line.block))
            or (keyword == "@" and following not in ("@", "def", "class"))
        )
        if keyword == "try" and following not in ("except", "finally"):
            keyword, code = "if", "if 1" + code[3:]
        if not orphan:
            previous = keyword
        yield line, None if orphan else code


class _Writer:
    """Writes each block with one indentation, and notes how far that moves each line."""

    def __init__(self, lines: Sequence[str], damaged: set[int]) -> None:
        self._lines = lines
        self._damaged = damaged
        self.repaired = [""] * len(lines)
        self.shifts: dict[int, int] = {}

    def write(self, block: list[_Line], indent: str = "", depth: int = 0, in_match: bool = False) -> bool:
        """Says whether the block holds anything."""
        written = False
        for line, code in _fit(block, in_match):
            if code is None or depth > _MAX_DEPTH:
                self._damaged.update(range(line.first, by_indentation(self._lines, line.first).last + 1))
                continue
            if code.endswith(":"):
                own = indentation(self._lines[line.block[0].first]) if line.block else ""
                inner = own if own.startswith(indent) and own != indent and not own.strip(" \t") else indent + " "
                if not self.write(line.block, inner, depth + 1, line.keyword == "match"):
                    code += " pass"
            parts = (indent + code).split("\n")
            self.repaired[line.first : line.first + len(parts)] = parts
            self.shifts[line.first] = len(indentation(self._lines[line.first]).encode()) - len(indent)
            written = True
        return written


def _restore_columns(tree: ast.Module, shifts: dict[int, int]) -> None:
    if not shifts:
        return
    for node in ast.walk(tree):
        position = vars(node)
        if "col_offset" in position:
            position["col_offset"] += shifts.get(position["lineno"], 0)
            position["end_col_offset"] += shifts.get(position["end_lineno"], 0)
