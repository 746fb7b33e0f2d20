"""One run of the analysis, with one file as the program, and all that it learned about the project on the way.

The analysis does no I/O, so a run is a function of the texts that it read and the answers that it got. While those stay
the same, it holds. An import that was not found is an answer like any other.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from rankwise.analysis.project import Strategy
from rankwise.checker.files import Files
from rankwise.checker.layout import Layout
from rankwise.checker.names import SYNTAX_ERROR
from rankwise.rules.finding import Finding, Outcome
from rankwise.source.saved import SourceError
from rankwise.source.source import Source


def _module(layout: Layout, program: Path, importer: Path, dotted: str) -> Path | None:
    name = dotted.lstrip(".")
    return layout.modules.find(name, len(dotted) - len(name), importer, program)


_QUESTIONS: dict[str, Callable[[Layout, Path, Path, str], Any]] = {
    "module": _module,
    "installed": lambda layout, _, path, name: layout.modules.find_installed(name, path),
    "strategies": lambda layout, _, path, __: layout.strategies(path),
    "version": lambda layout, _, path, name: layout.modules.version(name, path),
    "is_test": lambda layout, _, path, __: layout.is_test(path),
}


@dataclass
class Run:
    outcome: Outcome = field(default_factory=Outcome)
    reads: dict[Path, str] = field(default_factory=dict)
    """The digest of each file that it asked for; empty for one that could not be read."""
    answers: dict[tuple[str, Path, str], str] = field(default_factory=dict)
    """For a key of `_QUESTIONS`, the file and the name that it was asked about, the answer as text."""
    unreadable: str | None = None
    """Why the program itself could not be read."""

    def holds(self, program: Path, files: Files, layout: Layout) -> bool:
        return (
            self.unreadable is None
            and all(files.digest(path) == digest for path, digest in self.reads.items())
            and all(
                str(_QUESTIONS[kind](layout, program, path, name)) == answer
                for (kind, path, name), answer in self.answers.items()
            )
        )


def run_program(path: Path, files: Files, layout: Layout, changed: Source | None = None) -> Run:
    """`changed` stands in for the file of its path, in this run only."""
    # Not at the top: a check that the cache answers would spend much of its time on loading the analysis.
    from rankwise.rules.program import check_program

    run = Run()
    project = _Project(path, files, layout, run, changed)
    try:
        source = project.read(path)
    except SourceError as error:
        run.unreadable = str(error)
        return run
    try:
        problems = source.problems
        run.outcome = combined(check_program(program, project) for program in (source, *source.scripts()))
        run.outcome.findings += [Finding(SYNTAX_ERROR, "error", one.message, source, one.span) for one in problems]
    except RecursionError:
        run.unreadable = "its code or its calls are nested too deeply to follow"
    except Exception as error:
        run.outcome.failures.append(describe(error))
    return run


def combined(outcomes: Iterable[Outcome]) -> Outcome:
    """Every field of an outcome is a list or a set."""
    whole = Outcome()
    for outcome in outcomes:
        for name in (each.name for each in fields(Outcome)):
            kept = getattr(whole, name)
            (kept.extend if isinstance(kept, list) else kept.update)(getattr(outcome, name))
    return whole


def describe(error: Exception) -> str:
    """An internal error in one line, with the place in our code for a bug report."""
    import traceback

    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(frame.filename).name}, line {frame.lineno})"


class _Project:
    """What the analysis sees of the other files. Each method goes through `read` or `_ask`, which note the result."""

    def __init__(self, program: Path, files: Files, layout: Layout, run: Run, changed: Source | None) -> None:
        self._program = program
        self._files = files
        self._layout = layout
        self._run = run
        self._sources = {changed.path: changed} if changed else {}

    def module(self, name: str, level: int, importer: Source) -> Source | None:
        return self._source(self._ask("module", importer, "." * level + name))

    def installed_module(self, name: str, importer: Source) -> Source | None:
        return self._source(self._ask("installed", importer, name))

    def strategies(self, program: Source) -> Sequence[Strategy]:
        strategies: Sequence[Strategy] = self._ask("strategies", program)
        return strategies

    def version(self, distribution: str, program: Source) -> tuple[int, ...] | None:
        release: tuple[int, ...] | None = self._ask("version", program, distribution)
        return release

    def is_test(self, source: Source) -> bool:
        return bool(self._ask("is_test", source))

    def read(self, path: Path) -> Source:
        """Raises `SourceError`."""
        self._run.reads.setdefault(path, "")
        source = self._sources.get(path) or self._files.source(path)
        self._run.reads[path] = source.digest
        return source

    def _ask(self, kind: str, about: Source, name: str = "") -> Any:
        answer = _QUESTIONS[kind](self._layout, self._program, about.path, name)
        self._run.answers[kind, about.path, name] = str(answer)
        return answer

    def _source(self, path: Path | None) -> Source | None:
        if path is None:
            return None
        if path.suffix != ".py" and path.is_dir():
            return self._sources.setdefault(path, Source(path / "__init__.py", ""))
        try:
            return self.read(path)
        except SourceError:
            return None
