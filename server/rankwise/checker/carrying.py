"""Carries what a run said about one text of a file over to the next text, where there is no time to run it again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from rankwise.fixes.fix import Fix
from rankwise.rules.finding import Finding, FunctionId, Note, Outcome, Related
from rankwise.source.edits import kept_lines
from rankwise.source.source import Edit, Source, Span

Placed = TypeVar("Placed", Finding, Note, Related)


@dataclass(frozen=True)
class Built:
    """The `build` of a fix whose edits are known. Unlike a closure, it can go to another process."""

    edits: Sequence[Edit]

    def __call__(self) -> Sequence[Edit]:
        return self.edits


class Carrier:
    """What lies on lines that were changed is dropped, and the rest moves with its lines."""

    def __init__(self, old: Source, new: Source, edits: Sequence[Edit]) -> None:
        self._new = new
        self.lines = kept_lines(old, edits)

    def outcome(self, outcome: Outcome) -> Outcome:
        findings = (self._finding(finding) for finding in outcome.findings)
        notes = (self._placed(note) for note in outcome.notes)
        return replace(
            outcome,
            findings=[finding for finding in findings if finding],
            notes=[replace(note, assumed_call=self._assumed(note.assumed_call)) for note in notes if note],
            called={self._function(function) for function in outcome.called},
        )

    def _finding(self, old: Finding) -> Finding | None:
        finding = self._placed(old)
        return finding and replace(
            finding,
            related=tuple(filter(None, map(self._placed, finding.related))),
            fixes=tuple(filter(None, map(self._fix, finding.fixes))),
            assumed_call=self._assumed(finding.assumed_call),
        )

    def _fix(self, fix: Fix) -> Fix | None:
        if fix.source.path != self._new.path:
            return fix
        if not isinstance(fix.build, Built):
            return None
        edits = [Edit(span, edit.text) for edit in fix.build.edits if (span := self._span(edit.span))]
        return replace(fix, source=self._new, build=Built(edits)) if len(edits) == len(fix.build.edits) else None

    def _placed(self, thing: Placed) -> Placed | None:
        if thing.source.path != self._new.path:
            return thing
        span = self._span(thing.span)
        return replace(thing, source=self._new, span=span) if span else None

    def _span(self, span: Span) -> Span | None:
        shift = self.lines.get(span.line, 0) - span.line
        if all(self.lines.get(line) == line + shift for line in range(span.line, span.end_line + 1)):
            return Span(span.line + shift, span.column, span.end_line + shift, span.end_column)
        return None

    def _assumed(self, function: FunctionId | None) -> FunctionId | None:
        return function and self._function(function)

    def _function(self, function: FunctionId) -> FunctionId:
        """A `def` whose own line was changed is taken to have moved like the nearest line above it."""
        path, line = function
        if path != self._new.path:
            return function
        above = next((each for each in range(line, 0, -1) if each in self.lines), None)
        return path, line if above is None else line + self.lines[above] - above
