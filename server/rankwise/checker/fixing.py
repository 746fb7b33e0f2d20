"""Builds fixes, and applies all of a file's until none is left."""

import ast
import re
from bisect import bisect_right, insort
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from rankwise.checker.runs import describe
from rankwise.checker.verifying import FixError, Version
from rankwise.fixes.fix import Fix
from rankwise.rules.finding import Finding
from rankwise.source.edits import EditError, fitted
from rankwise.source.source import Edit, Source, Span

_IMPORT = re.compile(r"(?m)^\s*(?:import|from)\s")
_DEFINED = re.compile(r"(?m)^(?:def|class) (\w+)")

_Offer = tuple[Finding, Fix]
_Refused = set[tuple[str, str, int]]
"""A rule, a fix's title, and the finding's line."""


@dataclass
class Fixed:
    source: Source
    count: int = 0
    """How many findings went."""
    refusals: list[str] = field(default_factory=list)


def built(fix: Fix) -> list[Edit]:
    """Raises `FixError`."""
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


def automatic_fixes(finding: Finding, unsafe: bool, hints: bool = False) -> list[Fix]:
    """Those that may be applied unread. A hint may be about correct code, so only its reader can decide on it."""
    if finding.severity == "hint" and not hints:
        return []
    return [fix for fix in finding.fixes if (fix.safe or unsafe) and fix.source.path == finding.source.path]


class Fixer:
    """Goes in steps, and checks again after each, as one fix changes what the next must do: imports, names, guards.

    A step holds all fixes of one rule that do not depend on each other, so the number of checks does not grow with the
    number of findings. If a step fails its check, ever smaller ones find the fix that is to blame.
    """

    def __init__(
        self,
        shown: Callable[[Version], list[Finding]],
        allowed: Callable[[Finding], list[Fix]],
        build: Callable[[Fix], list[Edit]],
    ) -> None:
        self._shown = shown
        self._allowed = allowed
        self._build = build
        self._refused: _Refused = set()
        self._refusals: dict[str, None] = {}

    def fixed(self, version: Version) -> Fixed:
        """It ends, since each step takes findings away and adds none."""
        findings = self._shown(version)
        size = at_first = len(findings)
        while offers := list(self._offers(findings)):
            taken, edits = self._step(version.source, offers, size)
            if not taken:
                continue
            try:
                version, lines = version.after(edits, [finding for finding, _ in taken])
            except FixError as error:
                size = max(len(taken) // 2, 1)
                if len(taken) == 1:
                    self._refuse(*taken[0], error)
            else:
                findings, size = self._shown(version), min(size * 2, at_first)
                self._refused = {(rule, title, lines[line]) for rule, title, line in self._refused if line in lines}
        return Fixed(version.source, at_first - len(findings), list(self._refusals))

    def _offers(self, findings: Sequence[Finding]) -> Iterator[_Offer]:
        for finding in findings:
            for fix in self._allowed(finding):
                if (finding.rule, fix.title, finding.span.line) not in self._refused:
                    yield finding, fix
                    break

    def _refuse(self, finding: Finding, fix: Fix, error: FixError) -> None:
        self._refused.add((finding.rule, fix.title, finding.span.line))
        self._refusals[f"`{fix.title}` was not applied at {finding.source.label(finding.span.line)}: {error}"] = None

    def _step(self, source: Source, offers: Sequence[_Offer], size: int) -> tuple[list[_Offer], list[Edit]]:
        taken: list[_Offer] = []
        all_edits: list[Edit] = []
        defined: set[str] = set()
        imports = _import_lines(source)
        for finding, fix in offers:
            if len(taken) >= size:
                break
            if finding.rule != offers[0][0].rule or _meets(all_edits, finding.span):
                continue
            try:
                edits = self._build(fix)
            except FixError as error:
                self._refuse(finding, fix, error)
                continue
            # Other fixes might need an import that this one removes, or add the one that it adds.
            is_alone = any(edit.span.line in imports or _IMPORT.search(edit.text) for edit in edits)
            if is_alone and not taken:
                return [(finding, fix)], edits
            names = {name for edit in edits for name in _DEFINED.findall(edit.text)}
            if not is_alone and defined.isdisjoint(names) and not any(_meets(all_edits, each.span) for each in edits):
                taken.append((finding, fix))
                defined |= names
                for edit in edits:
                    insort(all_edits, edit, key=lambda each: each.span)
        return taken, all_edits


def _import_lines(source: Source) -> set[int]:
    imports = (node for node in ast.walk(source.tree) if isinstance(node, ast.Import | ast.ImportFrom))
    return {line for node in imports for line in range(node.lineno, (node.end_lineno or node.lineno) + 1)}


def _meets(edits: Sequence[Edit], span: Span) -> bool:
    """Whether a span overlaps or touches one of these, which are in order and apart."""
    index = bisect_right(edits, (span.end_line, span.end_column), key=lambda edit: (edit.span.line, edit.span.column))
    return index > 0 and edits[index - 1].span.touches(span)
