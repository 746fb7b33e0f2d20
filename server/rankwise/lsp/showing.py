"""Findings and notes as diagnostics, hovers and inlay hints."""

import re
from collections.abc import Sequence

from lsprotocol import types

from rankwise.lsp.places import Places, touches
from rankwise.rules.finding import Finding, Note
from rankwise.rules.pages import page
from rankwise.source.source import Span

SOURCE = "rankwise"
_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "hint": types.DiagnosticSeverity.Hint,
}
_CODE_OR_PUNCTUATION = re.compile(r"(`[^`]+`)|(`)|[!-/:-@\[-_{-~]")


def diagnostic(finding: Finding, places: Places) -> types.Diagnostic:
    related = [
        types.DiagnosticRelatedInformation(places.location(place.source, place.span), place.message)
        for place in finding.related
    ]
    return types.Diagnostic(
        range=places.location(finding.source, finding.span).range,
        message=finding.message,
        severity=_SEVERITIES[finding.severity],
        code=finding.rule,
        source=SOURCE,
        related_information=related or None,
    )


def hover(findings: Sequence[Finding], notes: Sequence[Note], cursor: Span, places: Places) -> types.Hover | None:
    """The editor shows a finding's own message beside this, so the hover adds only the rule's page."""
    under = [finding for finding in findings if touches(finding.span, cursor)]
    calls = [note for note in notes if note.kind == "collective" and touches(note.span, cursor)]
    # Of calls inside each other's arguments, the user points at the innermost.
    calls = sorted(calls, key=lambda note: (note.span.line, note.span.column, -note.span.end_column))[-1:]
    rules = dict.fromkeys(finding.rule for finding in under)
    parts = [f"**{rule}**: {page(rule).brief}" for rule in rules] + [as_markdown(note.text) for note in calls]
    if not parts:
        return None
    first = under[0] if under else calls[0]
    contents = types.MarkupContent(types.MarkupKind.Markdown, "\n\n---\n\n".join(parts))
    return types.Hover(contents, places.location(first.source, first.span).range)


def inlay_hints(notes: Sequence[Note], visible: Span, places: Places) -> list[types.InlayHint]:
    hints = []
    for note in notes:
        span = note.span
        if note.kind == "branch" and visible.line <= span.end_line <= visible.end_line:
            # After the colon of `if test:`, where a comment would stand.
            rest = re.match(r"[\s)]*:", note.source.lines[span.end_line - 1][span.end_column :])
            column = span.end_column + (rest.end() if rest else 0)
            end = places.location(note.source, Span(span.end_line, column, span.end_line, column)).range.end
            hints.append(types.InlayHint(end, note.text, padding_left=True))
    return hints


def as_markdown(text: str) -> str:
    """A note can quote the user's source, which must not become a link, an image or HTML. Its code spans stay."""
    line = " ".join(text.split())
    return _CODE_OR_PUNCTUATION.sub(lambda match: match[1] or ("'" if match[2] else f"\\{match[0]}"), line)
