"""One file or notebook as one Python program."""

import ast
import hashlib
import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from rankwise.source.magics import without_magics, writes_script
from rankwise.source.parsing import parse
from rankwise.source.recovery import code_of, recover
from rankwise.source.statements import Statement, is_blank, scan, statements, width

_SURROGATE = re.compile("[\ud800-\udfff]")

Content = str | Sequence[str | None]
"""A script's text, or all of a notebook's cells, with None for each that is not Python code."""


@dataclass(frozen=True, order=True)
class Span:
    """A range of `Source.text`. Lines count from 1, columns are code points from 0, and the end is exclusive."""

    line: int
    column: int
    end_line: int
    end_column: int

    def touches(self, other: "Span") -> bool:
        """Whether they overlap or meet, as a cursor at either end of a word is on it."""
        return (self.line, self.column) <= (other.end_line, other.end_column) and (
            (other.line, other.column) <= (self.end_line, self.end_column)
        )


@dataclass(frozen=True)
class Edit:
    """Replaces a range of `Source.text`. New lines in `text` are always `\\n`."""

    span: Span
    text: str


@dataclass(frozen=True)
class Cell:
    """The lines of `Source.text`, both included, that hold a code cell. `number` counts all cells, from 1."""

    number: int
    first: int
    last: int


@dataclass(frozen=True)
class SyntaxProblem:
    message: str
    span: Span


@dataclass
class _Reading:
    tree: ast.Module
    problems: list[SyntaxProblem] = field(default_factory=list)
    damaged: set[int] = field(default_factory=set)
    stand_ins: dict[int, str] = field(default_factory=dict)
    scripts: list[ast.Module] = field(default_factory=list)


class Source:
    """The text of a program, with `\\n` line ends, and its syntax tree.

    The text is what the user wrote. The tree always exists: magics and broken statements are left out of it.
    """

    def __init__(self, path: Path, text: str, cells: Sequence[Cell] | None = None) -> None:
        self.path = path
        self.text = text
        self.cells = tuple(cells or ())
        self.is_notebook = cells is not None or path.suffix == ".ipynb"
        """Whether the tree is code that a notebook's kernel runs."""
        self._earlier: tuple[list[str], dict[int, str]] | None = None
        self._is_typed = False

    @classmethod
    def of(cls, path: Path, content: Content) -> "Source":
        """Takes any line ends."""
        if isinstance(content, str):
            return cls(path, _normalised(content))
        texts: list[str] = []
        cells: list[Cell] = []
        for number, text in enumerate(content, 1):
            if text is not None:
                texts.append(_normalised(text))
                first = cells[-1].last + 1 if cells else 1
                cells.append(Cell(number, first, first + texts[-1].count("\n")))
        return cls(path, "\n".join(texts), cells)

    def unparsed(self, path: Path | None = None) -> "Source":
        """The same program, without the memory that its tree takes, and perhaps under another name."""
        twin = Source(path or self.path, self.text, self.cells if self.cells or self.is_notebook else None)
        twin.digest = self.digest
        return twin

    def __reduce__(self) -> tuple[type["Source"], tuple[Path, str, Sequence[Cell] | None]]:
        """Goes to another process without its tree."""
        return Source, (self.path, self.text, self.cells if self.cells or self.is_notebook else None)

    @cached_property
    def digest(self) -> str:
        """The same for two sources of one path only if they are the same program."""
        # What stands in for a half-typed statement is not in the text, so such a source is like no other.
        stand_ins = self._reading.stand_ins if self._is_typed else {}
        return hashlib.sha256(f"{self.cells}{stand_ins}{self.text}".encode()).hexdigest()[:32]

    def succeeds(self, earlier: "Source") -> None:
        """Says that the user typed this text over `earlier`, whose statements then stand in for half-typed ones."""
        was_read = "_reading" in vars(earlier)
        self._earlier = (earlier.lines, earlier._reading.stand_ins) if was_read else earlier._earlier
        self._is_typed = True

    @property
    def tree(self) -> ast.Module:
        return self._reading.tree

    @property
    def problems(self) -> list[SyntaxProblem]:
        """The first syntax error of the script, or of each cell."""
        return self._reading.problems

    @property
    def damaged(self) -> set[int]:
        """The lines whose code is not in the tree as written."""
        return self._reading.damaged

    def scripts(self) -> list["Source"]:
        """A notebook's `%%writefile` cells, which its tree leaves out. Each is this text with another tree."""
        views = [self.unparsed() for _ in self._reading.scripts]
        for view, tree in zip(views, self._reading.scripts, strict=True):
            view._reading = replace(self._reading, tree=tree, scripts=[])
            view.is_notebook = False
        return views

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @property
    def parts(self) -> Sequence[Cell]:
        """The ranges that are parsed and edited on their own: the code cells, or the whole script."""
        return self.cells or (Cell(1, 1, len(self.lines)),)

    def part_at(self, line: int) -> Cell:
        parts = self.parts
        return parts[max(bisect_right(parts, line, key=lambda part: part.first) - 1, 0)]

    def place(self, line: int) -> tuple[int | None, int]:
        """The cell, if there are cells, and the row in it."""
        if not self.cells:
            return None, line
        cell = self.part_at(line)
        return cell.number, line - cell.first + 1

    def label(self, line: int) -> str:
        """A line as it follows a file's name in a message: `12`, or `cell 3:2`."""
        cell, row = self.place(line)
        return str(row) if cell is None else f"cell {cell}:{row}"

    def line_of(self, cell: int | None, row: int) -> int:
        """The reverse of `place`. Gives 0, which no span holds, for a cell that is not code."""
        if cell is None:
            return row
        return next((code.first + row - 1 for code in self.cells if code.number == cell), 0)

    @cached_property
    def statements(self) -> list[Statement]:
        """The logical lines, with their comments, as indexes of `lines`."""
        return [
            statement
            for part in self.parts
            for statement in statements([""] * (part.first - 1) + self._python_of(part), part.first - 1)
        ]

    def span(self, node: ast.expr | ast.stmt | ast.keyword | ast.excepthandler | ast.arg) -> Span:
        end_line = node.end_lineno or node.lineno
        end_offset = node.col_offset if node.end_col_offset is None else node.end_col_offset
        return Span(
            node.lineno, self._column(node.lineno, node.col_offset), end_line, self._column(end_line, end_offset)
        )

    def segment(self, node: ast.expr | ast.stmt) -> str:
        """The node's text as the user wrote it."""
        span = self.span(node)
        lines = self.lines[span.line - 1 : span.end_line]
        lines[-1] = lines[-1][: span.end_column]
        lines[0] = lines[0][span.column :]
        return "\n".join(lines)

    def _column(self, line: int, offset: int) -> int:
        text = self.lines[line - 1]
        return min(offset, len(text)) if text.isascii() else len(text.encode()[:offset].decode(errors="ignore"))

    def _python_of(self, part: Cell) -> list[str]:
        lines = self.lines[part.first - 1 : part.last]
        return without_magics(lines) if self.cells or self.is_notebook else lines

    @cached_property
    def _reading(self) -> _Reading:
        reading = _Reading(ast.Module([], []))
        if self.is_notebook:
            for part in self.parts:
                tree = self._read("\n".join(self._python_of(part)), part.first - 1, reading)
                if writes_script(self.lines[part.first - 1 : part.last]):
                    reading.scripts.append(tree)
                else:
                    reading.tree.body += tree.body
        else:
            reading.tree = self._read(self.text, 0, reading)
        self._earlier = None
        return reading

    def _read(self, code: str, offset: int, reading: _Reading) -> ast.Module:
        try:
            return parse("\n" * offset + code)
        except SyntaxError as error:
            lines = code.split("\n")
            recovered = recover(lines, offset, partial(self._earlier_code, offset) if self._earlier else None)
            reading.damaged.update(offset + index + 1 for index in recovered.damaged)
            reading.stand_ins.update({offset + index: code for index, code in recovered.stand_ins.items()})
            # IPython runs a cell that is indented as a whole.
            indented = self.is_notebook and width(next((line for line in lines if not is_blank(line)), ""))
            if recovered.damaged or not indented:
                reading.problems.append(self._problem(error, offset + 1, offset + len(lines)))
            return recovered.tree

    def _problem(self, error: SyntaxError, first: int, last: int) -> SyntaxProblem:
        line = min(max(error.lineno or first, first), last)
        length = len(self.lines[line - 1])
        column = min(max((error.offset or 1) - 1, 0), length)
        end = (error.end_offset or 0) - 1 if error.end_lineno == line else 0
        message = re.sub(r"(?<=line )\d+", lambda number: str(int(number[0]) - first + 1), error.msg)
        return SyntaxProblem(message, Span(line, column, line, min(max(end, column + 1), length)))

    def _earlier_code(self, offset: int, first: int) -> str | None:
        """The earlier version of the statement that starts on this line of a part, unless the line is new."""
        assert self._earlier is not None
        old, stand_ins = self._earlier
        first += offset
        added = len(self.lines) - len(old)
        if added == 0 or old[:first] == self.lines[:first]:
            start = first
            # A line typed above an old statement is not a version of it.
            if added > 0 and old[first:] == self.lines[first + added :]:
                return None
        else:
            start = first - added
            if not 0 <= start < len(old) or old[start] != self.lines[first]:
                return None
        if start >= len(old) or is_blank(old[start]):
            return None
        return stand_ins.get(start) or code_of(old, scan(old, start))


def _normalised(text: str) -> str:
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
