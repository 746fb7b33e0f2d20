"""What is known about one file, put together from every program that uses it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

from rankwise.rules.finding import Finding, FunctionId, Note, Outcome, Severity
from rankwise.source.source import Source, Span

_SEVERITIES = get_args(Severity)


@dataclass
class Report:
    path: Path
    source: Source | None = None
    """None if the file is excluded or cannot be read."""
    findings: list[Finding] = field(default_factory=list)
    syntax_errors: list[Finding] = field(default_factory=list)
    """Apart from the findings, since editors show their own."""
    notes: list[Note] = field(default_factory=list)
    distributed: bool = False
    errors: list[str] = field(default_factory=list)
    """Why the report may be incomplete: an unreadable file, bad settings, internal errors."""
    warnings: list[str] = field(default_factory=list)
    """Mistakes in suppression comments."""


def merged_findings(path: Path, outcomes: Sequence[Outcome]) -> list[Finding]:
    """One finding for each rule and place: the gravest, and of equals the one from the nearest program."""
    best: dict[tuple[Span, str], Finding] = {}
    for finding in (finding for outcome in outcomes for finding in outcome.findings):
        if finding.source.path == path and _stands(finding.assumed_call, outcomes):
            key = (finding.span, finding.rule)
            best[key] = min(best.get(key, finding), finding, key=lambda one: _SEVERITIES.index(one.severity))
    return [best[key] for key in sorted(best)]


def merged_notes(path: Path, outcomes: Sequence[Outcome]) -> list[Note]:
    first: dict[tuple[Span, str], Note] = {}
    for note in (note for outcome in outcomes for note in outcome.notes):
        if note.source.path == path and _stands(note.assumed_call, outcomes):
            first.setdefault((note.span, note.kind), note)
    return [first[key] for key in sorted(first)]


def with_severity(finding: Finding, severities: dict[str, Severity]) -> Finding:
    return replace(finding, severity=severities[finding.rule]) if finding.rule in severities else finding


def as_json(finding: Finding) -> dict[str, Any]:
    """The form that `rankwise check --output-format json` promises."""
    source, span = finding.source, finding.span
    return {
        "rule": finding.rule,
        "severity": finding.severity,
        "message": finding.message,
        **_place(source, span),
        "end_location": {"row": source.place(span.end_line)[1], "column": span.end_column + 1},
        "related": [{"message": one.message, **_place(one.source, one.span)} for one in finding.related],
        "fixes": [{"title": fix.title, "safe": fix.safe} for fix in finding.fixes],
    }


def _place(source: Source, span: Span) -> dict[str, Any]:
    cell, row = source.place(span.line)
    return {"filename": str(source.path), "cell": cell, "location": {"row": row, "column": span.column + 1}}


def _stands(assumed_call: FunctionId | None, outcomes: Sequence[Outcome]) -> bool:
    return assumed_call is None or not any(assumed_call in outcome.called for outcome in outcomes)
