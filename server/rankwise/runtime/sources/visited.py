"""Evidence from a job that runs under another process's `rankwise run`, which asks its agents for us."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from rankwise.runtime.node.visits import Visit
from rankwise.runtime.protocol.codec import decode
from rankwise.runtime.protocol.messages import Survey, Surveyed
from rankwise.runtime.protocol.settings import Settings
from rankwise.runtime.protocol.snapshot import Evidence

_ANSWERS_WITHIN = 30.0


class VisitedJob:
    def __init__(self, visits: Sequence[Visit]) -> None:
        self.visits = visits
        self.answers: list[Surveyed] = []
        """From each watcher, at the last look."""
        self.remarks: list[str] = []

    async def look(self, closely: bool = False) -> Evidence:
        """Raises `RankError`, `ProtocolError` or `asyncio.TimeoutError`."""
        asking = asyncio.gather(*(visit.ask(Survey(closely)) for visit in self.visits))
        self.answers = [decode(Surveyed, each) for each in await asyncio.wait_for(asking, _ANSWERS_WITHIN)]
        snapshots = sorted((one for each in self.answers for one in each.evidence.snapshots), key=lambda one: one.rank)
        return Evidence(tuple(snapshots), max(each.evidence.world_size for each in self.answers))

    async def files(self) -> list[str]:
        return [file for each in self.answers for file in each.files]

    @property
    def whole_jobs_report(self) -> Mapping[str, Any] | None:
        return next((each.report for each in self.answers if each.report), None)


@contextlib.asynccontextmanager
async def visiting(watchers: Sequence[Settings]) -> AsyncIterator[VisitedJob]:
    """Raises `OSError`."""
    visits: list[Visit] = []
    try:
        for settings in watchers:
            visits.append(await Visit.begin(settings))
        yield VisitedJob(visits)
    finally:
        for visit in visits:
            visit.end()
