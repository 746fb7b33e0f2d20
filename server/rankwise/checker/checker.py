"""Checks files on demand, and keeps what it learned until they change."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from rankwise.checker.batch import run_all
from rankwise.checker.deep_stack import on_deep_stack
from rankwise.checker.discovery import PROGRAM_SUFFIXES, Found
from rankwise.checker.files import Files, real
from rankwise.checker.fixing import Fixed, fix_until_done, verified_edits
from rankwise.checker.layout import Layout
from rankwise.checker.modules import is_named_like_library
from rankwise.checker.names import SYNTAX_ERROR
from rankwise.checker.report import Report, merged_findings, merged_notes, with_severity
from rankwise.checker.runs import Run, run_program
from rankwise.checker.settings import Overrides, Settings
from rankwise.checker.suppression import Suppressions
from rankwise.fixes.fix import Fix
from rankwise.rules.finding import Finding
from rankwise.source.edits import difference
from rankwise.source.saved import SourceError
from rankwise.source.source import Content, Edit, Source

_MAX_KEPT_RUNS = 500


class Checker:
    """For one thread at a time. It knows each file by its real path, which is what `Source.path` holds."""

    def __init__(
        self, folders: Sequence[Path] = (), python: Path | None = None, overrides: Overrides | None = None
    ) -> None:
        """`folders` are where the user works, and `python` is their interpreter, the only one that may be run."""
        self._folders = [real(folder) for folder in folders]
        self._python = python
        self._overrides = overrides or Overrides()
        self._files = Files()
        self._layout = Layout(self._files, self._folders, python)
        self._runs: dict[Path, Run] = {}

    def open(self, path: Path, content: Content) -> None:
        """Lays an unsaved buffer over a file, which need not exist."""
        source = Source.of(real(path), content)
        earlier = self._files.buffers.get(source.path)
        if earlier is None or (earlier.text, earlier.cells) != (source.text, source.cells):
            if earlier is not None:
                source.succeeds(earlier)
            self._lay(source.path, source)

    def close(self, path: Path) -> None:
        self._lay(real(path), None)

    def changed(self, path: Path) -> None:
        """Something was made, changed or deleted on disk. Most such things, like checkpoints, cost nothing."""
        path = real(path)
        if path in self._files.buffers or self._layout.is_out_of_sight(path):
            return
        if path.name.endswith(PROGRAM_SUFFIXES):
            self._forget(path)
        elif self._layout.depends_on(path):
            self._forget_all()

    def discover(self, folder: Path) -> Found:
        return self._layout.discovery.walk(real(folder))

    def settings(self, path: Path) -> Settings:
        return self._layout.settings.at(real(path).parent)

    def check(self, path: Path, interrupt: Callable[[], None] | None = None) -> Report:
        """`interrupt` is called before each program is run, and cancels the check by raising."""
        return on_deep_stack(partial(self._check, real(path), interrupt))

    def check_all(self, paths: Sequence[Path], progress: Callable[[int, int], None] | None = None) -> Iterator[Report]:
        """What `check` gives for each real path, sooner and in less memory, but without notes or buildable fixes."""
        wanted = [path for path in paths if not self._is_excluded(path)]
        missing = [entry for entry in self._layout.with_importers(wanted) if entry not in self._runs]
        self._runs.update(run_all(missing, self._files, self._layout, (self._folders, self._python), progress))
        outcomes = [run.outcome for run in self._runs.values()]
        noticed = {finding.source.path for outcome in outcomes for finding in outcome.findings}
        noticed.update(*(outcome.distributed for outcome in outcomes))
        for path in wanted:
            # Importers have nothing to add to a file of which no run says anything.
            entries = self._layout.entries(path) if path in noticed else [path]
            yield self._report(path, {entry: self._runs[entry] for entry in entries})
            self._files.trim(())

    def edits(self, fix: Fix) -> list[Edit]:
        """Raises `FixError`."""
        return on_deep_stack(partial(verified_edits, fix))

    def ignore_edit(self, finding: Finding) -> Edit:
        return Suppressions(finding.source).edits_for([finding])[0]

    def fix_all(self, path: Path, unsafe: bool = False) -> list[Edit]:
        """The edits of the file's present text that leave nothing to fix."""
        source = self.check(path).source
        return difference(source, self.fixed(source, unsafe).source) if source else []

    def fixed(self, source: Source, unsafe: bool = False) -> Fixed:
        """What a program becomes when all its fixes are applied. Nothing is written."""
        path = source.path
        buffer = self._files.buffers.get(path)

        def findings_of(version: Source) -> list[Finding]:
            self._lay(path, version)
            return self._check(path).findings

        try:
            return on_deep_stack(partial(fix_until_done, source, findings_of, unsafe))
        finally:
            self._lay(path, buffer)

    def _check(self, path: Path, interrupt: Callable[[], None] | None = None) -> Report:
        if self._is_excluded(path):
            return Report(path, errors=list(self._layout.settings.at(path.parent).errors))
        runs = {}
        for entry in self._layout.entries(path):
            run = self._runs.get(entry)
            if run is None or (run.is_detached and path in run.reads):
                if interrupt:
                    interrupt()
                run = run_program(entry, self._files, self._layout)
                self._files.trim(run.reads)
            self._runs.pop(entry, None)
            self._runs[entry] = runs[entry] = run
        attached = [entry for entry, run in self._runs.items() if not run.is_detached]
        for entry in attached[:-_MAX_KEPT_RUNS]:
            del self._runs[entry]
        return self._report(path, runs)

    def _report(self, path: Path, runs: dict[Path, Run]) -> Report:
        settings = self._layout.settings.at(path.parent)
        report = Report(path, errors=list(settings.errors))
        try:
            if unreadable := runs[path].unreadable:
                raise SourceError(unreadable)
            source = report.source = self._files.source(path)
        except SourceError as error:
            report.errors.append(f"{path}: {error}")
            return report
        for entry, run in runs.items():
            report.errors += [f"{entry}: internal error, please report it: {why}" for why in run.outcome.failures]
        outcomes = [run.outcome for run in runs.values()]
        rules = settings.rules_for(path, self._overrides)
        suppressions = Suppressions(source)
        for finding in merged_findings(path, outcomes):
            if finding.rule in rules and not suppressions.covers(finding):
                kind = report.syntax_errors if finding.rule == SYNTAX_ERROR else report.findings
                kind.append(with_severity(finding, settings.severity))
        report.notes = merged_notes(path, outcomes)
        report.distributed = any(path in outcome.distributed for outcome in outcomes)
        report.warnings = [f"{path}:{source.label(line)}: {mistake}" for line, mistake in suppressions.mistakes()]
        return report

    def _is_excluded(self, path: Path) -> bool:
        return self._layout.settings.at(path.parent).excludes(path)

    def _lay(self, path: Path, buffer: Source | None) -> None:
        # Listed first, so that a new buffer is seen to be new.
        self._files.listing(path.parent)
        self._files.buffers.pop(path, None)
        if buffer is not None:
            self._files.buffers[path] = buffer
        self._forget(path)

    def _forget(self, path: Path) -> None:
        exists = path in self._files.buffers or os.path.lexists(path)
        if not (exists and self._layout.knows(path)) or is_named_like_library(path):
            self._forget_all()
            return
        self._files.forget(path)
        self._layout.forget(path)
        self._runs = {entry: run for entry, run in self._runs.items() if path not in run.reads}

    def _forget_all(self) -> None:
        self._files.forget_all()
        self._layout = Layout(self._files, self._folders, self._python)
        self._runs.clear()
