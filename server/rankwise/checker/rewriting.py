"""Changes saved files: applies their fixes, or adds comments that suppress their findings."""

from dataclasses import dataclass, field

from rankwise.checker.checker import Checker
from rankwise.checker.files import read_saved
from rankwise.checker.report import Report
from rankwise.checker.suppression import Suppressions
from rankwise.source.edits import applied, difference
from rankwise.source.saved import Saved, SourceError
from rankwise.source.source import Edit


@dataclass
class Rewrite:
    before: Saved
    after: Saved
    count: int
    """How many findings it takes away."""
    refusals: list[str] = field(default_factory=list)


def with_fixes(checker: Checker, saved: Saved, unsafe: bool) -> Rewrite:
    """Raises `SourceError`, as do the others."""
    if saved.source.problems:
        return Rewrite(saved, saved, 0, ["it is not fixed, as it has a syntax error"])
    fixed = checker.fixed(saved.source, unsafe)
    after = _edited(saved, difference(saved.source, fixed.source))
    return Rewrite(saved, after, fixed.count, fixed.refusals)


def with_ignores(report: Report, saved: Saved) -> Rewrite:
    edits = Suppressions(saved.source).edits_for(report.findings)
    return Rewrite(saved, _edited(saved, edits), len(report.findings))


def read_checked(report: Report) -> Saved:
    saved = read_saved(report.path)
    if report.source is None or saved.source.text != report.source.text:
        raise SourceError("it changed while it was being checked")
    return saved


def _edited(saved: Saved, edits: list[Edit]) -> Saved:
    if not edits:
        return saved
    after = Saved(saved.source.path, saved.edited(edits))
    # An added first line, for one, can push a coding line out of reach.
    if after.source.text != applied(saved.source, edits).text:
        raise SourceError("it would not read back as it was written")
    return after
