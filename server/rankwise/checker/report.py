"""What is known about one file, put together from every program that uses it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

from rankwise.analysis.limits import LimitHit
from rankwise.checker.advice import title_of
from rankwise.checker.names import SYNTAX_ERROR, Mistake
from rankwise.checker.settings import Overrides, SettingsFinder
from rankwise.checker.suppression import Suppressions
from rankwise.fixes.fix import Fix
from rankwise.rules.finding import Finding, FunctionId, Note, Outcome, Related, Severity, is_call
from rankwise.source.source import Source, Span

SEVERITIES = get_args(Severity)
"""The gravest first."""
_MOST_CALLERS = 6
"""Of the programs that lead to a finding, so many are named on the command line. An editor links them all."""


@dataclass(frozen=True)
class Link:
    """A place in this file that has a part in findings of other files, which all have one rule."""

    place: Related
    findings: tuple[Finding, ...]


@dataclass
class Report:
    path: Path
    source: Source | None = None
    """None if the file is excluded or cannot be read."""
    findings: list[Finding] = field(default_factory=list)
    syntax_errors: list[Finding] = field(default_factory=list)
    """Apart from the findings, since editors show their own."""
    links: list[Link] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    distributed: bool = False
    errors: list[str] = field(default_factory=list)
    """Why the report may be incomplete: an unreadable file, internal errors."""
    limits: list[LimitHit] = field(default_factory=list)
    """Where the programs that speak for it were not followed."""
    mistakes: list[Mistake] = field(default_factory=list)
    """In suppression comments."""
    settings_file: Path | None = None

    @property
    def is_empty(self) -> bool:
        """Whether an editor has nothing to show for the file while it is closed."""
        return not (self.findings or self.links or self.errors or self.mistakes)


class Selection:
    """Which findings the user wants to see, and as how grave: by the settings, the options and the comments."""

    def __init__(self, settings: SettingsFinder, overrides: Overrides) -> None:
        self._settings = settings
        self._overrides = overrides
        self._files: dict[Path, tuple[frozenset[str], Suppressions]] = {}

    def shows(self, rule: str, source: Source, span: Span) -> bool:
        if source.path not in self._files:
            settings = self._settings.at(source.path.parent)
            rules = frozenset() if settings.excludes(source.path) else settings.rules_for(source.path, self._overrides)
            self._files[source.path] = rules, Suppressions(source)
        rules, suppressions = self._files[source.path]
        return rule in rules and not suppressions.covers(rule, span)

    def of(self, findings: Sequence[Finding]) -> list[Finding]:
        return [self._graded(one) for one in findings if self.shows(one.rule, one.source, one.span)]

    def _graded(self, finding: Finding) -> Finding:
        severity = self._settings.at(finding.source.path.parent).severity.get(finding.rule)
        return replace(finding, severity=severity) if severity else finding


def report_on(source: Source, outcomes: Sequence[Outcome], selection: Selection, linked: bool) -> Report:
    """The nearest program's outcome comes first. With `linked`, it has all that an editor shows."""
    path = source.path
    report = Report(path, source, mistakes=list(Suppressions(source).mistakes()))
    for finding in selection.of(merged_findings(path, outcomes, linked)):
        (report.syntax_errors if finding.rule == SYNTAX_ERROR else report.findings).append(finding)
    report.distributed = any(path in outcome.distributed for outcome in outcomes)
    report.limits = [hit for outcome in outcomes for hit in outcome.limits]
    if linked:
        report.notes = _merged_notes(path, outcomes)
        report.links = _links(source, outcomes, selection)
    return report


def standing(outcomes: Sequence[Outcome], path: Path | None = None) -> list[Finding]:
    """The findings, of one file or of all, that no program's call has overruled."""
    findings = (one for outcome in outcomes for one in outcome.findings if path is None or one.source.path == path)
    return [finding for finding in findings if _stands(finding.assumed_call, outcomes)]


def merged_findings(path: Path, outcomes: Sequence[Outcome], linked: bool = False) -> list[Finding]:
    """One finding for each rule and place: the gravest, and of equals the one from the nearest program."""
    groups: dict[tuple[Span, str], list[Finding]] = {}
    owners = {id(finding): index for index, outcome in enumerate(outcomes) for finding in outcome.findings}
    for finding in standing(outcomes, path):
        groups.setdefault((finding.span, finding.rule), []).append(finding)
    return [_for_all_importers(_merged(groups[key], linked), groups[key], owners, outcomes) for key in sorted(groups)]


def _for_all_importers(
    finding: Finding, group: list[Finding], owners: dict[int, int], outcomes: Sequence[Outcome]
) -> Finding:
    """A fix that one program has proved safe may harm another, which comes to the same place and finds nothing."""
    if not any(fix.safe and fix.entrances for fix in finding.fixes):
        return finding
    agreeing = {owners[id(each)] for each in group}
    # The file's own program comes first. Its calls are among those that every proof has seen.
    others = [each.imported for index, each in enumerate(outcomes) if index and index not in agreeing]

    def is_exposed(fix: Fix) -> bool:
        return any(names and ("*" in fix.entrances or not names.isdisjoint(("*", *fix.entrances))) for names in others)

    fixes = (_shared(fix) if fix.safe and fix.entrances and is_exposed(fix) else fix for fix in finding.fixes)
    return replace(finding, fixes=tuple(fixes))


def _shared(fix: Fix) -> Fix:
    return replace(fix, safe=False, check="that it suits every script that gets here")


def _merged(group: list[Finding], linked: bool) -> Finding:
    best = min(group, key=lambda one: SEVERITIES.index(one.severity))
    if len(group) == 1:
        return best
    agreed = set.intersection(*({fix.title for fix in one.fixes if fix.safe} for one in group))
    fixes = tuple(_shared(fix) if fix.safe and fix.title not in agreed else fix for fix in best.fixes)
    related = list(best.related)
    named = {best.source.path, *(place.source.path for place in related)}
    for other in group if linked else group[:_MOST_CALLERS]:
        for path in dict.fromkeys(place.source.path for place in other.related if place.source.path not in named):
            named.add(path)
            related.append(_main_place(other, path))
    return replace(best, fixes=fixes, related=tuple(related))


def _links(source: Source, outcomes: Sequence[Outcome], selection: Selection) -> list[Link]:
    path = source.path
    elsewhere = [
        finding
        for finding in standing(outcomes)
        if finding.source.path != path and any(place.source.path == path for place in finding.related)
    ]
    groups: dict[tuple[Span, str], tuple[Related, dict[tuple[Path, Span], Finding]]] = {}
    for finding in sorted(selection.of(elsewhere), key=lambda one: SEVERITIES.index(one.severity)):
        place = _main_place(finding, path)
        if finding.severity != "hint" and selection.shows(finding.rule, source, place.span):
            _, findings = groups.setdefault((place.span, finding.rule), (place, {}))
            findings.setdefault((finding.source.path, finding.span), finding)
    return [Link(groups[key][0], tuple(groups[key][1].values())) for key in sorted(groups)]


def _main_place(finding: Finding, path: Path) -> Related:
    """Of a finding's places in another file: the call that leads out of that file, or else the end of the way."""
    places = [place for place in finding.related if place.source.path == path]
    return next(filter(is_call, places), places[-1])


def _merged_notes(path: Path, outcomes: Sequence[Outcome]) -> list[Note]:
    first: dict[tuple[Span, str], Note] = {}
    for note in (note for outcome in outcomes for note in outcome.notes):
        if note.source.path == path and _stands(note.assumed_call, outcomes):
            first.setdefault((note.span, note.kind), note)
    return [first[key] for key in sorted(first)]


def not_followed(hits: Iterable[LimitHit], name: Callable[[Path], str]) -> list[str]:
    """One sentence for each limit that was reached, with the first place. `name` says how to call a file."""
    places: dict[str, list[LimitHit]] = {}
    for hit in sorted(set(hits)):
        places.setdefault(hit.text, []).append(hit)
    return [
        f"Not followed: {text}, at {name(first.path)}:{first.line}{f' and {len(more)} more' if more else ''}."
        for text, (first, *more) in places.items()
    ]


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
        "fixes": [{"title": title_of(finding, fix), "safe": fix.safe} for fix in finding.fixes],
    }


def _place(source: Source, span: Span) -> dict[str, Any]:
    cell, row = source.place(span.line)
    return {"filename": str(source.path), "cell": cell, "location": {"row": row, "column": span.column + 1}}


def _stands(assumed_call: FunctionId | None, outcomes: Sequence[Outcome]) -> bool:
    return assumed_call is None or not any(assumed_call in outcome.called for outcome in outcomes)
