"""Checks files on demand, and keeps what it learned for as long as that holds."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from rankwise.checker.batch import run_all
from rankwise.checker.cache import Cache
from rankwise.checker.deep_stack import on_deep_stack
from rankwise.checker.discovery import PROGRAM_SUFFIXES, Found
from rankwise.checker.files import Files, real
from rankwise.checker.fixing import Fixed, Fixer, automatic_fixes, built
from rankwise.checker.layout import Layout
from rankwise.checker.modules import is_named_like_library
from rankwise.checker.report import Report, Selection, report_on
from rankwise.checker.settings import Overrides, Settings
from rankwise.checker.store import Store
from rankwise.checker.verifying import FixError, Version, result_of
from rankwise.fixes.fix import Fix
from rankwise.rules.finding import Finding, Outcome
from rankwise.source.edits import difference
from rankwise.source.saved import SourceError
from rankwise.source.source import Content, Edit, Source


class Checker:
    """For one thread at a time. It knows each file by its real path, which is what `Source.path` holds.

    Where a method takes `entries`, they are the programs to consult, in place of the file and all its importers.
    """

    def __init__(
        self,
        folders: Sequence[Path] = (),
        python: Path | None = None,
        overrides: Overrides | None = None,
        cache: Path | None = None,
    ) -> None:
        """`folders` are where the user works, and `python` is their interpreter, the only one that may be run."""
        self._workspace = [real(folder) for folder in folders], python
        self._overrides = overrides or Overrides()
        self._files = Files()
        self.store = Store(self._files, partial(Layout, self._files, *self._workspace), Cache(cache) if cache else None)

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
        if path in self._files.buffers or self.store.layout.is_out_of_sight(path):
            return
        if path.name.endswith(PROGRAM_SUFFIXES):
            self._forget(path)
        elif self.store.layout.depends_on(path):
            self.store.forget_all()

    def discover(self, folder: Path) -> Found:
        return self.store.layout.discovery.walk(real(folder))

    def settings(self, path: Path) -> Settings:
        return self.store.layout.settings.at(real(path).parent)

    def check(self, path: Path, entries: Sequence[Path] | None = None, more: Sequence[Outcome] = ()) -> Report:
        """`more` is what programs that are not among the entries are known to say."""
        return on_deep_stack(partial(self._report, real(path), entries, more, linked=True))

    def check_all(self, paths: Sequence[Path], progress: Callable[[int, int], None] | None = None) -> Iterator[Report]:
        """What `check` gives for each real path, sooner and in less memory, but without notes and links."""
        store = self.store
        wanted = [path for path in paths if not store.layout.settings.at(path.parent).excludes(path)]
        programs = store.layout.with_importers(wanted)
        try:
            run_all([each for each in programs if not store.kept(each)], store, self._workspace, progress)
        finally:
            store.save()
        outcomes = on_deep_stack(lambda: [store.run(program).outcome for program in programs])
        noticed = {finding.source.path for outcome in outcomes for finding in outcome.findings}
        noticed.update(*(outcome.distributed for outcome in outcomes))
        for path in wanted:
            # Importers have nothing to add to a file of which no run says anything.
            yield self._report(path, None if path in noticed else [path], (), linked=False)
            self._files.trim(())

    def edits(self, fix: Fix) -> list[Edit]:
        """Raises `FixError` if the fix cannot be built, or if its result does not parse."""

        def parsing() -> list[Edit]:
            live = self.store.buildable(fix)
            edits = built(live)
            result_of(live.source, edits)
            return edits

        return on_deep_stack(parsing)

    def objection(self, finding: Finding, fix: Fix, entries: Sequence[Path] | None = None) -> str | None:
        """Why a fix must be withdrawn, going by a check of its result. None if it stands."""
        try:
            on_deep_stack(lambda: self._version(fix.source.path, entries).after(self._built(fix), [finding]))
        except (FixError, SourceError) as error:
            return str(error)
        return None

    def fix_all(self, path: Path, entries: Sequence[Path] | None = None) -> list[Edit]:
        """The edits of the file's present text that leave nothing to fix safely."""
        source = self.check(path, entries).source
        return difference(source, self.fixed(source, entries=entries).source) if source else []

    def fixed(
        self, source: Source, unsafe: bool = False, hints: bool = False, entries: Sequence[Path] | None = None
    ) -> Fixed:
        """What a program becomes when all its fixes are applied. Nothing is written."""
        path = source.path
        buffer = self._files.buffers.get(path)
        is_other_text = source.digest != self._files.digest(path)
        allowed = partial(automatic_fixes, unsafe=unsafe, hints=hints)
        fixer = Fixer(lambda version: self._selection().of(version.findings), allowed, self._built)
        if is_other_text:
            self._lay(path, source)
        try:
            return on_deep_stack(lambda: fixer.fixed(self._version(path, entries)))
        finally:
            if is_other_text:
                self._lay(path, buffer)

    def _built(self, fix: Fix) -> list[Edit]:
        return built(self.store.buildable(fix))

    def _version(self, path: Path, entries: Sequence[Path] | None) -> Version:
        runs = {entry: self.store.run(entry) for entry in entries or self.store.layout.entries(path)}
        return Version(self._files.source(path), runs, self.store.trial)

    def _selection(self) -> Selection:
        return Selection(self.store.layout.settings, self._overrides)

    def _report(self, path: Path, entries: Sequence[Path] | None, more: Sequence[Outcome], linked: bool) -> Report:
        settings = self.store.layout.settings.at(path.parent)
        if settings.excludes(path):
            return Report(path, settings_file=settings.file)
        runs = {entry: self.store.run(entry) for entry in entries or self.store.layout.entries(path)}
        try:
            if unreadable := runs[path].unreadable:
                raise SourceError(unreadable)
            source = self._files.source(path)
        except SourceError as error:
            return Report(path, errors=[f"{path}: {error}"], settings_file=settings.file)
        report = report_on(source, [*(run.outcome for run in runs.values()), *more], self._selection(), linked)
        report.settings_file = settings.file
        for entry, run in runs.items():
            report.errors += [f"{entry}: internal error, please report it: {why}" for why in run.outcome.failures]
        return report

    def _lay(self, path: Path, buffer: Source | None) -> None:
        # Listed first, so that a new buffer is seen to be new.
        self._files.listing(path.parent)
        self._files.buffers.pop(path, None)
        if buffer is not None:
            self._files.buffers[path] = buffer
        self._forget(path)

    def _forget(self, path: Path) -> None:
        exists = path in self._files.buffers or os.path.lexists(path)
        if exists and self.store.layout.knows(path) and not is_named_like_library(path):
            self.store.forget(path)
        else:
            self.store.forget_all()
