"""Collects the changes of one fix as offsets into the text, and turns them into edits."""

import ast
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from operator import itemgetter

from rankwise.fixes.concrete import Range
from rankwise.fixes.imports import QUALIFIED, Import, spell
from rankwise.fixes.literals import comments_in, label_edits, requoted, verbatim_ranges
from rankwise.fixes.syntax import Syntax
from rankwise.source.source import Edit

Change = tuple[int, int, str]


class Patch:
    """Changes may touch but not overlap. Insertions at one offset keep the order in which they were made."""

    def __init__(self, syntax: Syntax) -> None:
        self.syntax = syntax
        self.changes: list[Change] = []
        self.imports: dict[Import, ast.AST] = {}
        self._claims: list[Range] = []

    def replace(self, start: int, end: int, text: str) -> None:
        if start == end or (start, end, text) not in self.changes:
            self.changes.append((start, end, text))

    def insert(self, offset: int, text: str) -> None:
        self.replace(offset, offset, text)

    def claim(self, start: int, end: int) -> None:
        """Makes the range part of one edit, so that another fix inside it overlaps and waits for the next pass."""
        self._claims.append((start, end))

    def spelled(self, text: str, at: ast.AST) -> str:
        """A rule's text as it is written at the node: qualified names resolved, and the right quotes."""
        for target in QUALIFIED.findall(text):
            expression, needed = spell(self.syntax, target, at)
            text = text.replace("${" + target + "}", expression)
            if needed and (
                needed not in self.imports or self.syntax.start(at) < self.syntax.start(self.imports[needed])
            ):
                self.imports[needed] = at
        return requoted(self.syntax, text, at) or text

    def keep_label(self, node: ast.AST) -> None:
        for change in label_edits(self.syntax, node):
            self.replace(*change)

    def substitute(self, node: ast.AST, text: str) -> None:
        self.keep_label(node)
        self.replace(self.syntax.start(node), self.syntax.end(node), text)

    def wrap(self, node: ast.expr, prefix: str, suffix: str) -> None:
        """Leaves the inside of the node free for other changes."""
        start, end = self.syntax.start(node), self.syntax.end(node)
        if end - start == 1:
            self.substitute(node, prefix + self.syntax.text[start] + suffix)
            return
        self.keep_label(node)
        self.replace(start, start + 1, prefix + self.syntax.text[start])
        self.replace(end - 1, end, self.syntax.text[end - 1] + suffix)
        self.claim(start, end)

    def own_line(self, statement: ast.stmt) -> None:
        """Breaks up `if x: a; b`, so that the statement and those on its line have a line each."""
        syntax = self.syntax
        block, index = syntax.place(statement)
        while index and not syntax.starts_line(block[index]):
            index -= 1
        for each in block[index:]:
            start = syntax.start(each)
            if not syntax.starts_line(each):
                gap = len(syntax.text[:start].rstrip(" \t;\\\n"))
                self.replace(gap, start, "\n" + syntax.indent(each))
            elif each is not block[index]:
                break

    def insert_before(self, statement: ast.stmt, lines: Sequence[str], *, above_comment: bool = True) -> None:
        self.own_line(statement)
        indent = self.syntax.indent(statement)
        if above_comment and self.syntax.starts_line(statement):
            self.insert(self.syntax.head(statement), "".join(indented(line, indent) + "\n" for line in lines))
        else:
            self.insert(self.syntax.start(statement), "".join(f"{line}\n{indent}" for line in lines))

    def insert_after(self, statement: ast.stmt, lines: Sequence[str]) -> None:
        self.own_line(statement)
        indent = self.syntax.indent(statement)
        self.insert(self.syntax.tail(statement), "".join("\n" + indented(line, indent) for line in lines))

    def shift(self, nodes: Sequence[ast.AST], start: int, end: int, old: str, new: str) -> None:
        """Changes the indentation of the lines that begin in the range, which the nodes fill."""
        syntax = self.syntax
        verbatim = [*verbatim_ranges(syntax, nodes), *(change[:2] for change in self.changes if change[0] < change[1])]
        for number in range(syntax.line(start) - 1, syntax.line(end)):
            offset, line = syntax.line_starts[number], syntax.source.lines[number]
            if offset < start or not line.strip() or any(first < offset <= last for first, last in verbatim):
                continue
            if not line.startswith(old) or old == new:
                continue
            if new.startswith(old):
                self.insert(offset + len(old), new[len(old) :])
            else:
                self.replace(offset, offset + len(old), new)

    def indent(self, statements: Sequence[ast.stmt], new: str) -> None:
        """Moves statements further in. Call it after writing whatever goes before them."""
        syntax = self.syntax
        old = syntax.indent(statements[0])
        start, end = syntax.start(statements[0]), syntax.tail(statements[-1])
        for statement in statements:
            self.own_line(statement)
            if statement is statements[0] or not syntax.starts_line(statement):
                self.insert(syntax.start(statement), new[len(old) :])
        self.shift(statements, start + 1, end, old, new)
        self.claim(start, end)

    def remove(self, statement: ast.stmt, *, keep_comments: bool = True) -> None:
        syntax = self.syntax
        block, index = syntax.place(statement)
        start, end, tail = syntax.start(statement), syntax.end(statement), syntax.tail(statement)
        lines = comments_in(syntax, start, tail) if keep_comments else []
        if len(block) == 1 and syntax.parents[statement] is not syntax.tree:
            lines.append("pass")
        if lines or not (syntax.starts_line(statement) and syntax.ends_line(statement)):
            if not lines and not syntax.ends_line(statement):
                self.replace(start, syntax.start(block[index + 1]), "")
            elif not lines:
                self.replace(syntax.end(block[index - 1]), tail, "")
            else:
                self.own_line(statement)
                self.replace(start, max(end, tail), f"\n{syntax.indent(statement)}".join(lines))
        else:
            self.remove_lines(syntax.line_start(start) if keep_comments else syntax.head(statement), tail)

    def remove_lines(self, start: int, end: int) -> None:
        """Removes whole lines with one of the line breaks beside them, unless that is a border between cells."""
        if end < len(self.syntax.text) and self.syntax.same_cell(end, end + 1):
            end += 1
        elif start and self.syntax.same_cell(start - 1, start):
            start -= 1
        self.replace(start, end, "")

    def render(self, start: int, end: int) -> str:
        """The range as it reads after the changes."""
        return _applied(self.syntax.text, start, end, (each for each in self.changes if start <= each[0] <= end))

    def edits(self) -> list[Edit]:
        text = self.syntax.text
        regions: list[Range] = []
        for start, end in sorted([*(self._anchored(*change[:2]) for change in self.changes), *self._claims]):
            if regions and start <= regions[-1][1]:
                regions[-1] = (regions[-1][0], max(end, regions[-1][1]))
            else:
                regions.append((start, end))
        changes = sorted(self.changes, key=lambda change: change[:2])

        def render(start: int, end: int) -> str:
            first, last = bisect_left(changes, start, key=itemgetter(0)), bisect_right(changes, end, key=itemgetter(0))
            return _applied(text, start, end, changes[first:last])

        rendered = ((start, end, render(start, end)) for start, end in regions)
        return [Edit(self.syntax.span(start, end), new) for start, end, new in rendered if new != text[start:end]]

    def _anchored(self, start: int, end: int) -> Range:
        """An insertion takes in a character, so that two fixes that add the same thing are seen to overlap."""
        text = self.syntax.text
        if start < end:
            return start, end
        if text[start : start + 1] not in ("", "\n"):
            return start, start + 1
        return (start - 1, start) if text[start - 1 : start] not in ("", "\n") else (start, end)


def _applied(text: str, start: int, end: int, changes: Iterable[Change]) -> str:
    parts = []
    for first, last, new in sorted(changes, key=lambda change: change[:2]):
        if first < start:
            raise ValueError(f"A fix changes offset {first} twice")
        parts += [text[start:first], new]
        start = last
    return "".join([*parts, text[start:end]])


def indented(line: str, indent: str) -> str:
    return indent + line if line else line


def moved(syntax: Syntax, statement: ast.stmt, indent: str, *, blanks: bool = False, patch: Patch | None = None) -> str:
    """The statement with its comments, as whole lines at another indentation. `patch` holds changes to make in it."""
    patch = patch or Patch(syntax)
    start, end = syntax.head(statement, blanks=blanks), syntax.tail(statement)
    starts_line = syntax.starts_line(statement)
    patch.shift([statement], start + (not starts_line), end, syntax.indent(statement), indent)
    return ("" if starts_line else indent) + patch.render(start, end)
