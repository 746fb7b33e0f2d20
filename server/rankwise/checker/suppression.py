"""Reads and writes `# rankwise: ignore[name]` and `# rankwise: ignore-file[name]`."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from rankwise.checker.names import ALL, SELECTORS, Mistake, nearest, rules_named, unknown_rule
from rankwise.rules.finding import Finding
from rankwise.source.source import Edit, Source, Span
from rankwise.source.statements import Statement

_DIRECTIVE = re.compile(r"#\s*rankwise\s*:\s*ignore(-file)?(?:\s*\[([^\]]*)\]|(?![\w-]|\s*\[))")
_NAME = re.compile(r"[^\s,]+")


@dataclass(frozen=True)
class _Directive:
    line: int
    names: tuple[str, ...]
    opening: int
    closing: int
    """The columns after its `[` and of its `]`, or -1."""


class Suppressions:
    def __init__(self, source: Source) -> None:
        self._source = source

    def covers(self, rule: str, span: Span) -> bool:
        """A comment counts on a line of the span, and on the first and last line of its statement."""
        if not self._directives:
            return False
        statement = self._statement_at(span.line)
        last = min(span.end_line, statement.last + 1)
        lines = {0, statement.first + 1, statement.last + 1, *range(span.line, last + 1)}
        return any(rule in rules_named(one.names) for line in lines for one in self._directives.get(line, ()))

    def mistakes(self) -> Iterator[Mistake]:
        """The names in comments that are no rule's, and so suppress nothing."""
        for one in (one for directives in self._directives.values() for one in directives if one.closing >= 0):
            for name in _NAME.finditer(self._source.lines[one.line - 1], one.opening, one.closing):
                if name[0] not in SELECTORS:
                    span = Span(one.line, name.start(), one.line, name.end())
                    yield Mistake(unknown_rule(name[0]), span, nearest(name[0], SELECTORS))

    def edits_for(self, findings: Iterable[Finding]) -> list[Edit]:
        """The comments that suppress these findings."""
        rules: defaultdict[int, set[str]] = defaultdict(set)
        for finding in findings:
            statement = self._statement_at(finding.span.line)
            line = finding.span.line
            rules[statement.last + 1 if line - 1 in statement.continued else line].add(finding.rule)
        return [self._edit(line, ", ".join(sorted(names))) for line, names in sorted(rules.items())]

    def _edit(self, line: int, names: str) -> Edit:
        for directive in self._directives.get(line, ()):
            if directive.closing >= 0:
                span = Span(line, directive.closing, line, directive.closing)
                return Edit(span, f", {names}" if directive.names else names)
        text = self._source.lines[line - 1]
        return Edit(Span(line, len(text.rstrip(" \t")), line, len(text)), f"  # rankwise: ignore[{names}]")

    def _statement_at(self, line: int) -> Statement:
        statements = self._source.statements
        index = bisect_right(statements, line - 1, key=lambda statement: statement.first) - 1
        return statements[index] if index >= 0 and statements[index].last >= line - 1 else Statement(line - 1, line - 1)

    @cached_property
    def _directives(self) -> dict[int, list[_Directive]]:
        """By line; those for the whole file are at 0."""
        found: dict[int, list[_Directive]] = {}
        if "rankwise" not in self._source.text or not _DIRECTIVE.search(self._source.text):
            return found
        for statement in self._source.statements:
            for index, column in statement.comments.items():
                for match in _DIRECTIVE.finditer(self._source.lines[index], column):
                    names = (ALL,) if match[2] is None else tuple(_NAME.findall(match[2]))
                    directive = _Directive(index + 1, names, *match.span(2))
                    found.setdefault(0 if match[1] else directive.line, []).append(directive)
        return found
