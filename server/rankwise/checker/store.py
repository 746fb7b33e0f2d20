"""Gives the run of a program: a kept one while it holds, one from the cache on disk, or a new one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

from rankwise.checker.cache import Cache
from rankwise.checker.files import Files
from rankwise.checker.layout import Layout
from rankwise.checker.records import decoded, encoded
from rankwise.checker.runs import Run, run_program
from rankwise.fixes.fix import Fix
from rankwise.source.edits import EditError
from rankwise.source.saved import SourceError
from rankwise.source.source import Source

_MAX_LIVE_RUNS = 20
_MAX_TRIAL_RUNS = 200


@dataclass(frozen=True)
class _Unbuilt:
    """In place of the `build` of a recorded fix: where a new run of the program has the fix."""

    program: Path
    finding: int
    fix: int

    def __call__(self) -> NoReturn:
        raise EditError("its file changed while it was being checked")


class Store:
    """A live run holds syntax trees, and can build its fixes. Only the latest few stay so, and the others are data."""

    def __init__(self, files: Files, new_layout: Callable[[], Layout], cache: Cache | None) -> None:
        self.files = files
        self.layout = new_layout()
        self.interrupt: Callable[[], None] = lambda: None
        """Called before each program is run. It cancels the work by raising."""
        self.touched: set[Path] = set()
        """The files that any new or outdated run has read, for whoever wants to know which reports may have changed."""
        self._new_layout = new_layout
        self._cache = cache
        self._runs: dict[Path, Run] = {}
        self._holding: set[Path] = set()
        self._live: dict[Path, None] = {}
        self._trials: dict[tuple[Path, Path, str], Run] = {}

    def forget(self, path: Path) -> None:
        """The text of a program may have changed."""
        self.files.forget(path)
        self.layout.forget(path)
        self._trials.clear()
        self.touched.add(path)
        for program in [program for program in self._holding if path in self._runs[program].reads]:
            self._holding.remove(program)
            self.touched.update(self._runs[program].reads)

    def forget_all(self) -> None:
        """Anything may have changed. The runs are kept, since most will turn out to hold."""
        self.files.forget_all()
        self.layout = self._new_layout()
        self._trials.clear()
        self._holding.clear()
        for program in [program for program in self._runs if program.name not in self.files.listing(program.parent)]:
            del self._runs[program]
            self._live.pop(program, None)

    def kept(self, program: Path) -> Run | None:
        """The program's run, if there is one that holds."""
        if program not in self._holding:
            run = self._runs.get(program)
            if run and run.holds(program, self.files, self.layout):
                self._holding.add(program)
            elif self._cache and (record := self._cache.take(program)):
                self._restore(program, record, must_hold=True)
            self.files.trim(())
        return self._runs[program] if program in self._holding else None

    def run(self, program: Path) -> Run:
        return self.kept(program) or self._run_anew(program)

    def add(self, program: Path, record: Any) -> None:
        """Takes the record of a run that was just made elsewhere."""
        if run := self._restore(program, record):
            self._offer_to_cache(program, run, record)
        self.files.trim(())

    def trial(self, program: Path, changed: Source) -> Run:
        """The run that the program would have if one file had another text."""
        key = (program, changed.path, changed.digest)
        if key not in self._trials:
            self.interrupt()
            if len(self._trials) >= _MAX_TRIAL_RUNS:
                self._trials.clear()
            self._trials[key] = run_program(program, self.files, self.layout, changed)
        return self._trials[key]

    def buildable(self, fix: Fix) -> Fix:
        """The same fix of a live run."""
        place = fix.build
        if not isinstance(place, _Unbuilt):
            return fix
        run = (place.program in self._live and self.kept(place.program)) or None
        if run is None or place.program not in self._live:
            run = self._run_anew(place.program)
        findings = run.outcome.findings[place.finding : place.finding + 1]
        for live in (live for finding in findings for live in finding.fixes[place.fix : place.fix + 1]):
            if (live.title, live.source.digest) == (fix.title, fix.source.digest):
                return live
        return fix

    def save(self) -> None:
        if self._cache:
            self._cache.save()

    def _run_anew(self, program: Path) -> Run:
        self.interrupt()
        run = run_program(program, self.files, self.layout)
        self._keep(program, run)
        self._live[program] = None
        self._offer_to_cache(program, run)
        if len(self._live) > _MAX_LIVE_RUNS:
            oldest = next(iter(self._live))
            del self._live[oldest]
            record = encoded(self._runs.pop(oldest))
            held = oldest in self._holding
            self._holding.discard(oldest)
            self._restore(oldest, record, must_hold=not held)
        self.files.trim(run.reads)
        return run

    def _keep(self, program: Path, run: Run) -> None:
        self._runs[program] = run
        self._holding.add(program)
        self._live.pop(program, None)
        self.touched.update(run.reads)

    def _offer_to_cache(self, program: Path, run: Run, record: Any = None) -> None:
        """A failure may have been a lack of memory, and unsaved text is not ours to write to disk."""
        is_sound = not run.outcome.failures and run.unreadable is None
        if self._cache and is_sound and self.files.buffers.keys().isdisjoint(run.reads):
            self._cache.put(program, record or encoded(run))

    def _restore(self, program: Path, record: Any, must_hold: bool = False) -> Run | None:
        sources: dict[Path, Source] = {}

        def source(path: Path) -> Source:
            return sources.get(path) or sources.setdefault(path, self.files.unparsed(path))

        try:
            run = decoded(Run, record, source)
        except SourceError:
            return None
        # The places in a record mean nothing in another text.
        if any(run.reads.get(path) != each.digest for path, each in sources.items()):
            return None
        if must_hold and not run.holds(program, self.files, self.layout):
            return None
        run.outcome.findings = [
            replace(finding, fixes=_unbuilt(finding.fixes, program, index))
            for index, finding in enumerate(run.outcome.findings)
        ]
        self._keep(program, run)
        return run


def _unbuilt(fixes: Sequence[Fix], program: Path, finding: int) -> tuple[Fix, ...]:
    return tuple(replace(fix, build=_Unbuilt(program, finding, index)) for index, fix in enumerate(fixes))
