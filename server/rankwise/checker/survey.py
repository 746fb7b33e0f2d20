"""The slow half of checking for an editor: open files with all their importers, their fixes' results, the workspace.

It is told of changes, and works until it is interrupted. Nothing that it has finished is lost by that, since the
checker keeps every run that still holds.
"""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from rankwise.analysis.limits import LimitHit
from rankwise.checker.carrying import Built
from rankwise.checker.checker import Checker
from rankwise.checker.discovery import PROGRAM_SUFFIXES
from rankwise.checker.files import real
from rankwise.checker.glance import FromImporters
from rankwise.checker.layout import Layout
from rankwise.checker.report import Report, not_followed
from rankwise.checker.runs import describe
from rankwise.checker.verifying import FixError
from rankwise.fixes.fix import Fix
from rankwise.rules.finding import Finding, Outcome
from rankwise.source.source import Content, Edit, Span

MAX_WORKSPACE_FILES = 5000
_FINDINGS_JUDGED = 10
_PROGRESS_SECONDS = 0.3
_SAVE_SECONDS = 20

FixKey = tuple[Path, str, Span, str]

_log = logging.getLogger(__name__)


class Interrupted(Exception):
    """There is news, which may change what to do first."""


@dataclass(frozen=True)
class Checked:
    """Its findings come without their fixes."""

    report: Report
    from_importers: FromImporters | None = None
    """For an open file."""


@dataclass(frozen=True)
class Judged:
    fix: FixKey
    objection: str | None


@dataclass(frozen=True)
class AllFixed:
    request: int
    edits: Sequence[Edit]


@dataclass(frozen=True)
class Progress:
    done: int
    total: int
    files: int
    """How many files of the workspace are checked."""
    left_out: Sequence[str]
    """Sentences on the parts of the workspace that are not, and on code that the analysis did not follow."""


News = Checked | Judged | AllFixed | Progress


def key_of(finding: Finding, fix: Fix) -> FixKey:
    return finding.source.path, finding.rule, finding.span, fix.title


class Survey:
    def __init__(self, checker: Checker, folders: Sequence[Path], send: Callable[[News], None]) -> None:
        """Files that are not open are checked only under `folders`."""
        self._checker = checker
        self._store = checker.store
        self._folders = [real(folder) for folder in folders]
        self._send = send
        self._open: dict[Path, None] = {}
        self._focus: tuple[Path, int] | None = None
        self._reports: dict[Path, Report] = {}
        """Of the open files, since the last change."""
        self._judged: set[FixKey] = set()
        self._fix_alls: dict[int, Path] = {}
        self._layout: Layout | None = None
        self._files: dict[Path, None] = {}
        self._skipped: set[Path] = set()
        self._left_out: list[str] = []
        self._limits: dict[Path, list[LimitHit]] = {}
        self._due: dict[Path, None] = {}
        self._total = 0
        self._shown: set[Path] = set()
        """The files for which the editor may be showing something."""
        self._settings_files: set[Path | None] = {None}
        self._told_at = self._saved_at = time.monotonic()

    def open(self, path: Path, content: Content) -> None:
        self._checker.open(path, content)
        self._open.pop(path, None)
        self._open[path] = None
        self._shown.add(path)
        if self._focus is None or self._focus[0] != path:
            self._focus = path, 1
        self._outdate()

    def close(self, path: Path) -> None:
        self._checker.close(path)
        self._open.pop(path, None)
        self._due[path] = None
        self._outdate()

    def changed(self, paths: Sequence[Path]) -> None:
        for path in paths:
            self._checker.changed(path)
            if self._is_new(real(path)):
                self._layout = None
        self._outdate()

    def focus(self, path: Path, line: int) -> None:
        """The fixes near this line are judged first."""
        self._focus = path, line

    def fix_all(self, request: int, path: Path) -> None:
        self._fix_alls[request] = path

    def work(self) -> None:
        """What the user waits for comes first. Raises `Interrupted`."""
        for request, path in list(self._fix_alls.items()):
            edits: list[Edit] = []
            with _logging_errors(path):
                edits = self._checker.fix_all(path)
            self._send(AllFixed(request, edits))
            del self._fix_alls[request]
        if self._focus and self._focus[0] in self._open:
            with _logging_errors(self._focus[0]):
                self._judge(*self._focus)
        for path in reversed(self._open):
            self._check_open(path)
        self._check_workspace()
        self._store.save()

    def _is_new(self, path: Path) -> bool:
        """Whether a search of the workspace might find a program that the last one did not."""
        in_sight = self._skipped.isdisjoint(path.parents) and any(folder in path.parents for folder in self._folders)
        return path.name.endswith(PROGRAM_SUFFIXES) and path not in self._files and in_sight

    def _outdate(self) -> None:
        self._reports.clear()
        self._judged.clear()

    def _check(self, path: Path) -> Report:
        self._store.interrupt()
        try:
            report = self._checker.check(path)
            self._limits[path] = report.limits
            return report
        except Interrupted:
            raise
        except Exception as error:
            _log.exception("Internal error in checking %s", path)
            return Report(path, errors=[f"{path}: internal error, please report it: {describe(error)}"])

    def _check_open(self, path: Path) -> Report:
        if path not in self._reports:
            report, said = self._check(path), None
            with _logging_errors(path):
                importers = self._store.layout.entries(path)[1:] if report.source else []
                outcomes = [self._about(path, self._store.run(entry).outcome) for entry in importers]
                said = FromImporters(report.source, outcomes) if report.source else None
            self._send(Checked(_without_fixes(report), said))
            self._reports[path] = report
        return self._reports[path]

    def _about(self, path: Path, outcome: Outcome) -> Outcome:
        """The part of an importer's outcome that bears on a file, with its fixes there built."""
        findings = [
            replace(finding, fixes=tuple(self._built(finding.fixes) if finding.source.path == path else ()))
            for finding in outcome.findings
            if finding.source.path == path or any(place.source.path == path for place in finding.related)
        ]
        return replace(outcome, findings=findings, notes=[note for note in outcome.notes if note.source.path == path])

    def _built(self, fixes: Sequence[Fix]) -> Iterator[Fix]:
        for fix in fixes:
            with suppress(FixError):
                yield replace(fix, build=Built(self._checker.edits(fix)))

    def _judge(self, path: Path, line: int) -> None:
        fixable = [finding for finding in self._check_open(path).findings if finding.fixes]
        nearest = sorted(fixable, key=lambda finding: max(finding.span.line - line, line - finding.span.end_line, 0))
        for finding in nearest[:_FINDINGS_JUDGED]:
            for fix in finding.fixes:
                if (key := key_of(finding, fix)) not in self._judged:
                    self._send(Judged(key, self._checker.objection(finding, fix)))
                    self._judged.add(key)

    def _check_workspace(self) -> None:
        if self._layout is not self._store.layout:
            self._layout = self._store.layout
            self._discover()
            self._due = dict.fromkeys([*self._shown, *self._due, *self._files])
            self._total = len(self._due)
            self._tell_progress()
        self._take_touched()
        self._total = max(self._total, len(self._due))
        started = time.monotonic()
        while self._due:
            path = next(iter(self._due))
            if path not in self._open:
                self._show(self._check(path) if path in self._files else Report(path))
                self._take_touched()
            del self._due[path]
            if time.monotonic() - max(self._told_at, started) > _PROGRESS_SECONDS:
                self._tell_progress()
            if time.monotonic() - self._saved_at > _SAVE_SECONDS:
                self._store.save()
                self._saved_at = time.monotonic()
        self._tell_progress()
        self._total = 0

    def _take_touched(self) -> None:
        self._due.update(dict.fromkeys(sorted(path for path in self._store.touched if path in self._files)))
        self._store.touched.clear()

    def _discover(self) -> None:
        self._left_out, self._skipped = [], set()
        found: dict[Path, Path] = {}
        for folder in self._folders:
            walked = self._store.layout.walk(folder)
            found |= walked.programs
            self._skipped |= walked.skipped
            if walked.is_cut_short:
                self._left_out.append(f"{folder} holds too much to search. Its deeper files are checked when opened.")
        self._files = dict.fromkeys(islice(found, MAX_WORKSPACE_FILES))
        if len(found) > len(self._files):
            self._left_out.append(
                f"Of {len(found):,} files, the {len(self._files):,} nearest the top are checked. "
                "The others are checked when opened."
            )

    def _show(self, report: Report) -> None:
        if not report.is_empty or report.path in self._shown or report.settings_file not in self._settings_files:
            self._send(Checked(_without_fixes(report)))
        (self._shown.discard if report.is_empty else self._shown.add)(report.path)
        self._settings_files.add(report.settings_file)

    def _tell_progress(self) -> None:
        self._told_at = time.monotonic()
        hits = (hit for path, each in self._limits.items() for hit in each if path in self._files or path in self._open)
        left_out = [*self._left_out, *not_followed(hits, lambda path: path.name)]
        self._send(Progress(max(self._total - len(self._due), 0), self._total, len(self._files), left_out))


@contextmanager
def _logging_errors(path: Path) -> Iterator[None]:
    """One file's fault must not end the work on the others."""
    try:
        yield
    except Interrupted:
        raise
    except Exception:
        _log.exception("Internal error in checking %s", path)


def _without_fixes(report: Report) -> Report:
    def bare(findings: Sequence[Finding]) -> list[Finding]:
        return [replace(finding, fixes=()) for finding in findings]

    links = [replace(link, findings=tuple(bare(link.findings))) for link in report.links]
    return replace(report, findings=bare(report.findings), links=links)
