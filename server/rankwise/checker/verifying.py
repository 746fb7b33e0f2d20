"""Tries edits on a file, and checks the result with every program that they can matter to. Nothing is written."""

import ast
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rankwise.checker.carrying import Carrier
from rankwise.checker.report import SEVERITIES, merged_findings, standing
from rankwise.checker.runs import Run
from rankwise.rules.finding import Finding
from rankwise.source.edits import applied
from rankwise.source.source import Edit, Source, Span

_Tally = Counter[tuple[Path, str, int | None, str]]
"""How many findings a file has of a rule, on a line or on any changed one (None), that are at least so grave."""


class FixError(Exception):
    """A fix cannot be applied. The message says why."""


def result_of(source: Source, edits: Sequence[Edit]) -> Source:
    """Raises `FixError` unless it parses as well as before."""
    for span in (edit.span for edit in edits):
        if not source.damaged.isdisjoint(range(span.line, span.end_line + (span.end_column > 0))):
            raise FixError("it would touch a statement with a syntax error")
    result = applied(source, edits)
    if source.damaged:
        result.succeeds(source)
    if len(result.problems) > len(source.problems) or len(result.damaged) > len(source.damaged):
        raise FixError("the result would not parse")
    return result


class Version:
    """One text of a file, with the runs of the file and of its importers on that text."""

    def __init__(self, source: Source, runs: Mapping[Path, Run], trial: Callable[[Path, Source], Run]) -> None:
        self.source = source
        self._runs = runs
        self._outcomes = [run.outcome for run in runs.values()]
        self._trial = trial

    @property
    def findings(self) -> list[Finding]:
        return merged_findings(self.source.path, self._outcomes)

    def after(self, edits: Sequence[Edit], mended: Sequence[Finding]) -> tuple["Version", Mapping[int, int]]:
        """The next version, and where it has each line that the edits left alone.

        Raises `FixError` unless the findings `mended` are gone and none is new or graver. Every file and every rule
        counts for that, since a deadlock is no better for being in a rule that the user has turned off.
        """
        result = result_of(self.source, edits)
        carrier = Carrier(self.source, result, edits)
        edited = _edited_functions(self.source, edits)
        runs = {}
        for program, run in self._runs.items():
            if self._matters_to(program, run, edited):
                new = runs[program] = self._trial(program, result)
                if new.unreadable != run.unreadable or len(new.outcome.failures) > len(run.outcome.failures):
                    raise FixError("its result could not be checked")
            else:
                runs[program] = replace(run, outcome=carrier.outcome(run.outcome))
        version = Version(result, runs, self._trial)
        before = self._tally(standing(self._outcomes), carrier.lines)
        after = self._tally(standing(version._outcomes), {line: line for line in carrier.lines.values()})
        for path, rule, _, _ in after - before:
            is_new = any(each[:2] == (path, rule) and each[3] == "hint" for each in after - before)
            harm = f"add a `{rule}` finding" if is_new else f"make a `{rule}` finding graver"
            raise FixError(f"it would {harm}" + ("" if path == result.path else f" in {path.name}"))
        wanted = self._tally([replace(finding, severity="hint") for finding in mended], carrier.lines)
        if wanted - (before - after):
            raise FixError("it would not remove the finding")
        return version, carrier.lines

    def _matters_to(self, program: Path, run: Run, edited: set[int] | None) -> bool:
        path = self.source.path
        if path not in run.reads:
            return False
        return (
            program == path
            or edited is None
            or any(file == path and line in edited for file, line in run.outcome.called)
            or any(finding.source.path == path for finding in run.outcome.findings)
        )

    def _tally(self, findings: Sequence[Finding], lines: Mapping[int, int]) -> _Tally:
        places: set[tuple[Path, str, Span, str]] = {
            (finding.source.path, finding.rule, finding.span, severity)
            for finding in findings
            for severity in SEVERITIES[SEVERITIES.index(finding.severity) :]
        }
        return Counter(
            (path, rule, lines.get(span.line) if path == self.source.path else span.line, severity)
            for path, rule, span, severity in sorted(places)
        )


def _edited_functions(source: Source, edits: Sequence[Edit]) -> set[int] | None:
    """All lines of the functions that are edited. None if other code is edited too, which any importer may use."""
    blocks = list(_functions_and_imports(source.tree))
    edited = set()
    for span in (edit.span for edit in edits):
        index = bisect_right(blocks, span.line, key=lambda block: block.start) - 1
        if index < 0 or span.end_line - (span.end_column == 0) >= blocks[index].stop or span.line not in blocks[index]:
            return None
        edited.add(blocks[index])
    return {line for block in edited for line in block}


def _functions_and_imports(node: ast.Module | ast.ClassDef) -> Iterator[range]:
    for statement in node.body:
        if isinstance(statement, ast.ClassDef):
            yield from _functions_and_imports(statement)
        elif isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.Import | ast.ImportFrom):
            yield range(statement.lineno, (statement.end_lineno or statement.lineno) + 1)
