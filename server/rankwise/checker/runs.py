"""One run of the analysis, with one file as the program."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn

from rankwise.analysis.project import Strategy
from rankwise.checker.files import Files
from rankwise.checker.layout import Layout
from rankwise.checker.names import SYNTAX_ERROR
from rankwise.rules.finding import Finding, Outcome
from rankwise.rules.program import check_program
from rankwise.source.saved import SourceError
from rankwise.source.source import Source


@dataclass
class Run:
    outcome: Outcome = field(default_factory=Outcome)
    reads: set[Path] = field(default_factory=set)
    """The run holds until one of these files changes."""
    unreadable: str | None = None
    """Why the program itself could not be read."""
    is_detached: bool = False

    def detached(self) -> "Run":
        """A copy that holds no tree, and can go to another process. It has no notes, and cannot build its fixes."""
        twins: dict[Source, Source] = {}

        def twin(source: Source) -> Source:
            return twins.setdefault(source, source.unparsed())

        findings = [
            replace(
                finding,
                source=twin(finding.source),
                related=tuple(replace(related, source=twin(related.source)) for related in finding.related),
                fixes=tuple(replace(fix, source=twin(fix.source), build=_not_built) for fix in finding.fixes),
            )
            for finding in self.outcome.findings
        ]
        return replace(self, outcome=replace(self.outcome, findings=findings, notes=[]), is_detached=True)


def _not_built() -> NoReturn:
    raise RuntimeError("a detached run cannot build fixes")


def run_program(path: Path, files: Files, layout: Layout) -> Run:
    run = Run(reads={path})
    try:
        source = files.source(path)
    except SourceError as error:
        run.unreadable = str(error)
        return run
    try:
        problems = source.problems
        project = _Project(path, files, layout, run.reads)
        run.outcome = check_program(source, project)
        for script in source.scripts():
            _add(run.outcome, check_program(script, project))
        run.outcome.findings += [Finding(SYNTAX_ERROR, "error", one.message, source, one.span) for one in problems]
    except RecursionError:
        run.unreadable = "its code or its calls are nested too deeply to follow"
    except Exception as error:
        run.outcome.failures.append(describe(error))
    return run


def _add(outcome: Outcome, more: Outcome) -> None:
    outcome.findings += more.findings
    outcome.notes += more.notes
    outcome.called |= more.called
    outcome.distributed |= more.distributed
    outcome.failures += more.failures


def describe(error: Exception) -> str:
    """An internal error in one line, with the place in our code for a bug report."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(frame.filename).name}, line {frame.lineno})"


class _Project:
    """What the analysis sees of the other files. Notes which it asked for."""

    def __init__(self, program: Path, files: Files, layout: Layout, reads: set[Path]) -> None:
        self._program = program
        self._files = files
        self._layout = layout
        self._reads = reads
        self._packages: dict[Path, Source] = {}

    def module(self, name: str, level: int, importer: Source) -> Source | None:
        return self._source(self._layout.modules.find(name, level, importer.path, self._program))

    def installed_module(self, name: str, importer: Source) -> Source | None:
        return self._source(self._layout.modules.find_installed(name, importer.path))

    def strategies(self, program: Source) -> Sequence[Strategy]:
        return self._layout.strategies(program.path)

    def version(self, distribution: str, program: Source) -> tuple[int, ...] | None:
        return self._layout.modules.version(distribution, program.path)

    def is_test(self, source: Source) -> bool:
        return self._layout.is_test(source.path)

    def _source(self, path: Path | None) -> Source | None:
        if path is None:
            return None
        if path.suffix != ".py" and path.is_dir():
            return self._packages.setdefault(path, Source(path / "__init__.py", ""))
        self._reads.add(path)
        try:
            return self._files.source(path)
        except SourceError:
            return None
