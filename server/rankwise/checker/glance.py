"""Checks a file that is being typed in, in a time that does not depend on how many programs import it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rankwise.checker.carrying import Carrier
from rankwise.checker.checker import Checker
from rankwise.checker.deep_stack import on_deep_stack
from rankwise.checker.report import Report
from rankwise.rules.finding import Outcome
from rankwise.source.edits import difference
from rankwise.source.saved import SourceError
from rankwise.source.source import Source

# Sizes stand in for time, so that what the user is offered does not depend on the machine's load.
MAX_SMALL_PROJECT = 200
MAX_LIGHT_ENTRIES = 4
MAX_LIGHT_CHARACTERS = 20_000


@dataclass(frozen=True)
class FromImporters:
    """What the importers of a file said about one text of it."""

    source: Source
    outcomes: Sequence[Outcome]


class Glance:
    """Runs the file's own program, and adds what its importers said last. A `Survey` brings that up to date."""

    def __init__(self, checker: Checker) -> None:
        self.checker = checker
        self._heard: dict[Path, FromImporters] = {}

    def hear(self, path: Path, said: FromImporters | None) -> None:
        if said:
            self._heard[path] = said
        else:
            self._heard.pop(path, None)

    def light_entries(self, path: Path) -> list[Path] | None:
        """All the programs that speak for a file, if running them all is quick enough to wait for."""
        entries = self._entries(path)
        if entries is None or len(entries) > MAX_LIGHT_ENTRIES:
            return None
        size = sum(len(self.checker.store.files.text(entry)) for entry in entries)
        return entries if size <= MAX_LIGHT_CHARACTERS else None

    def check(self, path: Path) -> Report:
        if entries := self.light_entries(path):
            return self.checker.check(path, entries)
        return self.checker.check(path, [path], [] if self._entries(path) == [path] else self._from_importers(path))

    def _entries(self, path: Path) -> list[Path] | None:
        """None if a large project would have to be searched."""
        layout = self.checker.store.layout
        if layout.count_programs(path) <= MAX_SMALL_PROJECT:
            return layout.entries(path)
        return [path] if path in self._heard and not self._heard[path].outcomes else None

    def _from_importers(self, path: Path) -> Sequence[Outcome]:
        said = self._heard.get(path)
        if said is None:
            # Any function may have a caller that guards it, so what rests on its having none is held back.
            own = on_deep_stack(lambda: self.checker.store.run(path)).outcome
            assumed = [each.assumed_call for each in own.findings] + [each.assumed_call for each in own.notes]
            return [Outcome(called=set(filter(None, assumed)))]
        try:
            source = self.checker.store.files.source(path)
        except SourceError:
            return []
        if [cell.number for cell in source.cells] != [cell.number for cell in said.source.cells]:
            return []
        carrier = Carrier(said.source, source, difference(said.source, source))
        return [carrier.outcome(outcome) for outcome in said.outcomes]
