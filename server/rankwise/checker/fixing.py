"""Builds fixes, refuses those that would do harm, and applies all of a file's until none is left."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from rankwise.checker.runs import describe
from rankwise.fixes.fix import Fix
from rankwise.rules.finding import Finding
from rankwise.source.edits import EditError, applied, fitted
from rankwise.source.source import Edit, Source

_Identity = tuple[str, str, str]


class FixError(Exception):
    """A fix cannot be applied. The message says why."""


@dataclass
class Fixed:
    source: Source
    count: int = 0
    """How many findings went."""
    refusals: list[str] = field(default_factory=list)


def verified_edits(fix: Fix) -> list[Edit]:
    edits = _built(fix)
    _result(fix.source, edits)
    return edits


def fix_until_done(source: Source, findings_of: Callable[[Source], list[Finding]], unsafe: bool) -> Fixed:
    """Checks again after each step, as one fix changes what the next must do: the imports, the names, the guards."""
    fixed = Fixed(source)
    findings = findings_of(source)
    refused: set[_Identity] = set()
    together = True
    # One fix may uncover a finding, but two rules must not undo each other for ever.
    steps = 3 * len(findings) + 10
    while steps and (offers := list(_offers(fixed.source, findings, unsafe, refused))):
        steps -= 1
        taken = offers[:1]
        try:
            edits = _built(offers[0][1])
            if together and _is_within_lines(edits):
                taken, edits = _independent(offers)
            result = _result(fixed.source, edits)
            remaining = findings_of(result)
            gone = Counter(one.rule for one in findings) - Counter(one.rule for one in remaining)
            if not all(gone[finding.rule] for finding, _ in taken):
                raise FixError("it would not remove the finding")
        except FixError as error:
            together = together and len(taken) == 1
            if len(taken) == 1:
                refused.add(_identity(*taken[0]))
                fixed.refusals.append(f"`{taken[0][1].title}` was not applied: {error}")
        else:
            fixed.source, findings = result, remaining
            fixed.count += gone.total()
    return fixed


def _identity(finding: Finding, fix: Fix) -> _Identity:
    """Stays the same while other fixes move the finding."""
    return finding.rule, fix.title, finding.source.lines[finding.span.line - 1].strip()


def _offers(
    source: Source, findings: Sequence[Finding], unsafe: bool, refused: set[_Identity]
) -> Iterator[tuple[Finding, Fix]]:
    for finding in findings:
        for fix in finding.fixes:
            if (fix.safe or unsafe) and fix.source.path == source.path and _identity(finding, fix) not in refused:
                yield finding, fix
                break


def _is_within_lines(edits: Sequence[Edit]) -> bool:
    return all(edit.span.line == edit.span.end_line and "\n" not in edit.text for edit in edits)


def _independent(offers: Sequence[tuple[Finding, Fix]]) -> tuple[list[tuple[Finding, Fix]], list[Edit]]:
    """The fixes of one rule that each stay inside lines of their own, and so can share a step."""
    taken: list[tuple[Finding, Fix]] = []
    all_edits: list[Edit] = []
    used: set[int] = set()
    for finding, fix in offers:
        try:
            edits = _built(fix) if finding.rule == offers[0][0].rule else []
        except FixError:
            continue
        lines = {edit.span.line for edit in edits}
        if edits and _is_within_lines(edits) and used.isdisjoint(lines):
            taken.append((finding, fix))
            all_edits += edits
            used |= lines
    return taken, sorted(all_edits, key=lambda edit: edit.span)


def _built(fix: Fix) -> list[Edit]:
    try:
        edits = fitted(fix.source, fix.build())
    except EditError as error:
        raise FixError(str(error)) from None
    except ImportError as error:
        raise FixError(f"libcst, which writes fixes, cannot be loaded: {error}") from None
    except Exception as error:
        raise FixError(f"internal error: {describe(error)}") from None
    if not edits:
        raise FixError("it does not fit this code")
    return edits


def _result(source: Source, edits: Sequence[Edit]) -> Source:
    for span in (edit.span for edit in edits):
        if not source.damaged.isdisjoint(range(span.line, span.end_line + (span.end_column > 0))):
            raise FixError("it would touch a statement with a syntax error")
    result = applied(source, edits)
    if len(result.problems) > len(source.problems) or len(result.damaged) > len(source.damaged):
        raise FixError("the result would not parse")
    return result
