"""Findings and notes as diagnostics, hovers and inlay hints."""

import re
from collections.abc import Sequence

from lsprotocol import types

from rankwise.checker.names import Mistake
from rankwise.checker.report import Link, Report
from rankwise.lsp.places import Places
from rankwise.rules.finding import Finding, Note, Related, is_call
from rankwise.rules.pages import page
from rankwise.source.source import Source, Span

SOURCE = "rankwise"
_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "hint": types.DiagnosticSeverity.Hint,
}
_START = types.Range(types.Position(0, 0), types.Position(0, 0))
_CODE_OR_PUNCTUATION = re.compile(r"(`[^`]+`)|(`)|[!-/:-@\[-_{-~]")


def diagnostics(report: Report, places: Places, top: str) -> dict[str, list[types.Diagnostic]]:
    """By address. What concerns the whole file goes to the start of `top`."""
    found: dict[str, list[types.Diagnostic]] = {}
    for error in report.errors:
        found.setdefault(top, []).append(_not_checked(error, report))
    if source := report.source:
        placed = [(finding.span, diagnostic(finding, places)) for finding in report.findings]
        placed += [(link.place.span, _link(link, places)) for link in report.links]
        placed += [(mistake.span, mistake_diagnostic(mistake, source, places)) for mistake in report.mistakes]
        for span, each in placed:
            each.message = _with_cell(each.message, source, span, places)
            found.setdefault(places.location(source, span).uri, []).append(each)
    return found


def diagnostic(finding: Finding, places: Places) -> types.Diagnostic:
    return types.Diagnostic(
        range=places.location(finding.source, finding.span).range,
        message=finding.message,
        severity=_SEVERITIES[finding.severity],
        code=finding.rule,
        source=SOURCE,
        related_information=[_related(place, places) for place in finding.related] or None,
    )


def mistake_diagnostic(mistake: Mistake, source: Source, places: Places) -> types.Diagnostic:
    message = mistake.message[:1].upper() + mistake.message[1:]
    place = places.location(source, mistake.span).range
    return types.Diagnostic(place, message, types.DiagnosticSeverity.Warning, "invalid-setting", source=SOURCE)


def _link(link: Link, places: Places) -> types.Diagnostic:
    """A call that leads to a fault is as grave as the fault. What a faulty script uses may be right in itself."""
    first, *others = link.findings
    where = f"{first.source.path.name}:{first.source.label(first.span.line)}"
    where += f" and {len(others)} more" if others else ""
    is_caller = is_call(link.place)
    return types.Diagnostic(
        range=places.location(link.place.source, link.place.span).range,
        message=f"{'This call leads to' if is_caller else 'This has a part in'} a problem at {where}. {first.message}",
        severity=_SEVERITIES[first.severity] if is_caller else types.DiagnosticSeverity.Information,
        code=first.rule,
        source=SOURCE,
        related_information=[
            _related(Related("the problem is here", each.source, each.span), places) for each in link.findings
        ],
    )


def _not_checked(error: str, report: Report) -> types.Diagnostic:
    """The text of an internal error is for the log."""
    if "internal error" in error:
        message = "Rankwise met an internal error, so findings may be missing here. Its output has the details."
    else:
        message = f"Rankwise cannot check this file: {error.removeprefix(f'{report.path}: ')}."
    return types.Diagnostic(_START, message, types.DiagnosticSeverity.Information, "not-checked", source=SOURCE)


def _related(place: Related, places: Places) -> types.DiagnosticRelatedInformation:
    message = _with_cell(place.message, place.source, place.span, places)
    return types.DiagnosticRelatedInformation(places.location(place.source, place.span), message)


def _with_cell(message: str, source: Source, span: Span, places: Places) -> str:
    """In a closed notebook, only words can say where."""
    return message if places.has_address(source, span) else f"In {source.label(span.line)}: {message}"


def hover(
    under: Sequence[Finding],
    lacking: Sequence[tuple[Finding, str]],
    notes: Sequence[Note],
    cursor: Span,
    places: Places,
) -> types.Hover | None:
    """The editor shows a finding's message beside this, so the hover adds the rule's page, and why it has no fix."""
    calls = [note for note in notes if note.kind == "collective" and note.span.touches(cursor)]
    # Of calls inside each other's arguments, the user points at the innermost.
    calls = sorted(calls, key=lambda note: (note.span.line, note.span.column, -note.span.end_column))[-1:]
    reasons = {finding.rule: f"*{as_markdown(why)}*\n\n" for finding, why in lacking}
    parts = [
        f"{reasons.get(rule, '')}**{rule}**: {page(rule).brief}" for rule in dict.fromkeys(one.rule for one in under)
    ]
    parts += [as_markdown(note.text) for note in calls]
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
