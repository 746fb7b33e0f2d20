"""Reads and writes `# rankwise: ignore[name]` and `# rankwise: ignore-file[name]`."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from rankwise.checker.names import ALL, SELECTORS, rules_named, unknown_rule
from rankwise.rules.finding import Finding
from rankwise.source.source import Edit, Source, Span
from rankwise.source.statements import Statement

_DIRECTIVE = re.compile(r"#\s*rankwise\s*:\s*ignore(-file)?(?:\s*\[([^\]]*)\]|(?![\w-]|\s*\[))")


@dataclass(frozen=True)
class _Directive:
    line: int
    names: tuple[str, ...]
    closing: int
    """The column of its `]`, or -1."""


class Suppressions:
    def __init__(self, source: Source) -> None:
        self._source = source

    def covers(self, finding: Finding) -> bool:
        """A comment counts on a line of the finding, and on the first and last line of its statement."""
        if not self._directives:
            return False
        statement = self._statement_at(finding.span.line)
        last = min(finding.span.end_line, statement.last + 1)
        lines = {0, statement.first + 1, statement.last + 1, *range(finding.span.line, last + 1)}
        return any(finding.rule in rules_named(one.names) for line in lines for one in self._directives.get(line, ()))

    def mistakes(self) -> Iterator[tuple[int, str]]:
        """The lines whose comments name no known rule, and so suppress nothing."""
        for directives in self._directives.values():
            yield from (
                (one.line, unknown_rule(name)) for one in directives for name in one.names if name not in SELECTORS
            )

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
        if not _DIRECTIVE.search(self._source.text):
            return found
        for statement in self._source.statements:
            for index, column in statement.comments.items():
                for match in _DIRECTIVE.finditer(self._source.lines[index], column):
                    names = (ALL,) if match[2] is None else tuple(re.findall(r"[^\s,]+", match[2]))
                    directive = _Directive(index + 1, names, match.end(2))
                    found.setdefault(0 if match[1] else directive.line, []).append(directive)
        return found
