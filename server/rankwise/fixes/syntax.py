"""Where the nodes of a source are: their parents, their blocks, and their offsets in the text."""

import ast
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import Any, cast

from rankwise.source.source import Source, Span

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
LOOPS = (ast.For, ast.AsyncFor, ast.While)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
JUMPS = (ast.Return, ast.Raise, ast.Break, ast.Continue)

TRIVIA = re.compile(r"(?:[\s;\\]|#[^\n]*(?![^\n]))*")
_MAGIC = re.compile(r"\s*(?:[\w.,\s]+=\s*)?[%!]")
_LINE_TAIL = re.compile(r"[ \t]*;?[ \t]*(?:#[^\n]*)?(?=\n|\Z)")


class Syntax:
    """An index of one source. Get it from `syntax_of`, so that all the fixes of a file share it."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.text = source.text
        self.tree = source.tree
        self.line_starts = [0, *accumulate(len(line) + 1 for line in source.lines[:-1])]
        self.parents: dict[ast.AST, ast.AST] = {}
        self.mentions: dict[str, list[ast.AST]] = defaultdict(list)
        self.attributes: dict[str, list[ast.Attribute]] = defaultdict(list)
        self.imports: list[ast.Import | ast.ImportFrom] = []
        self.variables: dict[str, Any] = {}
        """By name, as `scopes` resolves them."""
        self._blocks: dict[ast.AST, tuple[list[ast.stmt], int]] = {}
        nodes: list[ast.AST] = [self.tree]
        for node in nodes:
            for child in ast.iter_child_nodes(node):
                if child._fields or isinstance(child, ast.stmt):
                    self.parents[child] = node
                    nodes.append(child)
            if type(node) is ast.Name:
                self.mentions[node.id].append(node)
            elif type(node) is ast.Attribute:
                self.attributes[node.attr].append(node)
            elif not isinstance(node, ast.expr):
                self._record(node)

    def _record(self, node: ast.AST) -> None:
        for name in names_bound_by(node):
            self.mentions[name].append(node)
        if isinstance(node, ast.Global | ast.Nonlocal):
            for name in node.names:
                self.mentions[name].append(node)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            self.imports.append(node)
        for field in ("body", "orelse", "finalbody"):
            block = getattr(node, field, ())
            for index, statement in enumerate(block):
                self._blocks[statement] = (cast(list[ast.stmt], block), index)

    def lineage(self, node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
        """Each (child, parent) on the way from the node up to the module."""
        while (parent := self.parents.get(node)) is not None:
            yield node, parent
            node = parent

    def within(self, node: ast.AST, outer: Iterable[ast.AST]) -> bool:
        others = outer if isinstance(outer, set) else set(outer)
        return not others.isdisjoint([node, *(parent for _, parent in self.lineage(node))])

    def statement(self, node: ast.AST) -> ast.stmt:
        while not isinstance(node, ast.stmt):
            node = self.parents[node]
        return node

    def top_statement(self, node: ast.AST) -> ast.stmt:
        return self.statement([*self.lineage(node)][-1][0])

    def class_of(self, node: ast.AST) -> ast.ClassDef | None:
        return next((parent for _, parent in self.lineage(node) if isinstance(parent, ast.ClassDef)), None)

    def place(self, statement: ast.stmt) -> tuple[list[ast.stmt], int]:
        """The block that holds the statement, and its index there."""
        return self._blocks[statement]

    def neighbour(self, statement: ast.stmt, step: int) -> ast.stmt | None:
        """The next (1) or previous (-1) statement, unless a cell border or text that did not parse is between."""
        block, index = self.place(statement)
        if not 0 <= index + step < len(block):
            return None
        other = block[index + step]
        if not self.is_plain(other):
            return None
        first, second = (statement, other) if step > 0 else (other, statement)
        end, start = self.end(first), self.start(second)
        touch = TRIVIA.fullmatch(self.text, end, start) and self.same_cell(end, start)
        return other if touch and self.indent(first) == self.indent(second) else None

    def is_run(self, statements: list[ast.stmt]) -> bool:
        return self.is_plain(statements[0]) and all(self.neighbour(a, 1) is b for a, b in pairwise(statements))

    def start(self, node: ast.AST) -> int:
        if isinstance(node, DEFINITIONS) and node.decorator_list:
            return self.text.rfind("@", 0, self.start(node.decorator_list[0]))
        span = self.source.span(cast(ast.expr, node))
        return self.line_starts[span.line - 1] + span.column

    def end(self, node: ast.AST) -> int:
        span = self.source.span(cast(ast.expr, node))
        return self.line_starts[span.end_line - 1] + span.end_column

    def code(self, node: ast.AST) -> str:
        return self.text[self.start(node) : self.end(node)]

    def line(self, offset: int) -> int:
        return bisect_right(self.line_starts, offset)

    def line_start(self, offset: int) -> int:
        return self.line_starts[self.line(offset) - 1]

    def line_end(self, offset: int) -> int:
        end = self.text.find("\n", offset)
        return len(self.text) if end < 0 else end

    def span(self, start: int, end: int) -> Span:
        return Span(self.line(start), start - self.line_start(start), self.line(end), end - self.line_start(end))

    def same_cell(self, one: int, other: int) -> bool:
        return self.source.part_at(self.line(one)) == self.source.part_at(self.line(other))

    def is_intact(self, node: ast.stmt | ast.expr) -> bool:
        """Whether the node was read as written, rather than standing in for a line that does not parse."""
        damaged = self.source.damaged
        return not damaged or damaged.isdisjoint(range(node.lineno, (node.end_lineno or node.lineno) + 1))

    def is_plain(self, statement: ast.stmt) -> bool:
        """Whether the statement can be indented, moved or given neighbours: intact, with no magic on its line."""
        is_magic = self.source.is_notebook and (
            _MAGIC.match(self.source.lines[statement.lineno - 1])
            or (isinstance(statement, ast.Pass) and self.code(statement) != "pass")
        )
        return not is_magic and self.is_intact(statement)

    def margin(self, offset: int) -> str:
        """The blanks that open the line."""
        line = self.source.lines[self.line(offset) - 1]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def opens_line(self, offset: int) -> bool:
        start = self.line_start(offset)
        before = self.source.lines[self.line(offset) - 2] if start else ""
        return not self.text[start:offset].strip() and not (before.endswith("\\") and "#" not in before)

    def starts_line(self, statement: ast.stmt) -> bool:
        return self.opens_line(self.start(statement))

    def ends_line(self, statement: ast.stmt) -> bool:
        return bool(_LINE_TAIL.match(self.text, self.end(statement)))

    def tail(self, statement: ast.stmt) -> int:
        """The end of the statement with the comment that follows it on its line."""
        end = self.end(statement)
        return self.line_end(end) if self.ends_line(statement) else end

    def head(self, statement: ast.stmt, *, blanks: bool = False) -> int:
        """The start of the first line of the comment above the statement; with `blanks`, of all the gap above it."""
        start = self.start(statement)
        if not self.starts_line(statement):
            return start
        block, index = self.place(statement)
        floor = self.line(self.end(block[index - 1])) if index else 0
        line = self.line(start)
        while line - 1 > floor and self.same_cell(self.line_starts[line - 2], start):
            above = self.source.lines[line - 2]
            if not (above.lstrip()[:1] in ("", "#") if blanks else above.startswith(self.margin(start) + "#")):
                break
            line -= 1
        # What opens the file is about the file: a shebang, an encoding, a licence.
        return self.line_starts[line - 1] if line > 1 else self.line_start(start)

    def indent(self, statement: ast.stmt) -> str:
        """The indentation that the statement has, or would have on a line of its own."""
        block, index = self.place(statement)
        while index and not self.starts_line(block[index]):
            index -= 1
        if self.starts_line(block[index]):
            return self.margin(self.start(block[index]))
        owner = self.parents[statement]
        if isinstance(owner, ast.Module):
            return ""
        return self.margin(self.start(owner.pattern if isinstance(owner, ast.match_case) else owner)) + self._unit

    def unit(self, statement: ast.stmt) -> str:
        """One level of indentation, as it is around the statement."""
        inner = self.indent(statement)
        parent = self.parents[statement]
        outer = self.indent(parent) if isinstance(parent, ast.stmt) else inner
        return inner[len(outer) :] or ("\t" if "\t" in inner else self._unit)

    @cached_property
    def _unit(self) -> str:
        for statement in self.tree.body:
            body = getattr(statement, "body", None)
            if body and self.starts_line(body[0]) and (margin := self.margin(self.start(body[0]))):
                return margin
        return "    "

    def is_elif(self, node: ast.AST) -> bool:
        return isinstance(node, ast.If) and self.text.startswith("elif", self.start(node))


@lru_cache(maxsize=8)
def syntax_of(source: Source) -> Syntax:
    return Syntax(source)


def names_bound_by(node: ast.AST) -> list[str]:
    """What this very node binds, without looking at its children."""
    match node:
        case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.arg(arg=name):
            return [name]
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return [name]
        case ast.alias():
            return [node.asname or node.name.partition(".")[0]]
        case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)):
            return [name]
        case ast.MatchMapping(rest=str(name)):
            return [name]
    return []


def walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        yield from ast.walk(node)


def parse_expression(text: str) -> ast.expr:
    return ast.parse(f"({text}\n)", mode="eval").body


def same_code(one: ast.AST, other: ast.AST) -> bool:
    return type(one) is type(other) and ast.unparse(one) == ast.unparse(other)


def called_name(node: ast.AST) -> str | None:
    """`open` for both `open(...)` and `path.open(...)`."""
    match node:
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            return name
    return None


def root_of(node: ast.expr) -> ast.expr:
    """`a` for `a.b[0].c`."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node


def is_reference(node: ast.expr) -> bool:
    """Whether the expression only names something, so that it can be evaluated twice or assigned to."""
    inert = (ast.Name, ast.Attribute, ast.Subscript, ast.Constant, ast.UnaryOp, ast.unaryop, ast.expr_context)
    return isinstance(root_of(node), ast.Name) and all(isinstance(part, inert) for part in ast.walk(node))


def conjuncts(test: ast.expr) -> list[ast.expr]:
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
        return [part for value in test.values for part in conjuncts(value)]
    return [test]


def is_docstring(syntax: Syntax, statement: ast.AST) -> bool:
    owner = syntax.parents.get(statement)
    match statement:
        case ast.Expr(value=ast.Constant(value=str())) if isinstance(owner, (ast.Module, *DEFINITIONS)):
            return owner.body[0] is statement
    return False
