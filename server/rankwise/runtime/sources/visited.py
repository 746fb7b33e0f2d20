"""Evidence from a job that runs under another process's `rankwise run`, which asks its agents for us."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from rankwise.runtime.node.link import RankError, wait_for
from rankwise.runtime.node.visits import Visit
from rankwise.runtime.protocol.codec import decode
from rankwise.runtime.protocol.messages import ForgetValues, Relay, Request, Survey, Surveyed
from rankwise.runtime.protocol.observations import Observation
from rankwise.runtime.protocol.settings import Settings
from rankwise.runtime.protocol.snapshot import Evidence, Snapshot

_ANSWERS_WITHIN = 30.0


class VisitedJob:
    def __init__(self, visits: Sequence[Visit]) -> None:
        self.visits = visits
        self.answers: list[Surveyed] = []
        """From each watcher, at the last look."""
        self.remarks: list[str] = []

    async def look(self, closely: bool = False) -> Evidence:
        """Raises `RankError`, `ProtocolError` or `asyncio.TimeoutError`."""
        asking = (wait_for(visit.ask(Survey(closely)), _ANSWERS_WITHIN) for visit in self.visits)
        self.answers = [decode(Surveyed, each) for each in await asyncio.gather(*asking)]
        snapshots = sorted((one for each in self.answers for one in each.evidence.snapshots), key=lambda one: one.rank)
        return Evidence(tuple(snapshots), max(each.evidence.world_size for each in self.answers))

    async def ask(self, snapshot: Snapshot, request: Request, depth: int = 0, function: str = "") -> Any:
        """Passes a request on to a rank of the last look. Raises `RankError`."""
        for visit, answer in zip(self.visits, self.answers, strict=True):
            if snapshot.pid and any(each.pid == snapshot.pid for each in answer.evidence.snapshots):
                return await visit.ask(Relay.of(snapshot.pid, request, depth, function))
        raise RankError(f"rank {snapshot.rank} has exited")

    def forget_values(self) -> None:
        """The ranks let go of what they have shown, so that it takes no memory."""
        for visit in self.visits:
            visit.tell(ForgetValues())

    async def files(self) -> list[str]:
        return [file for each in self.answers for file in each.files]

    @property
    def observations(self) -> list[Observation]:
        return list({each.kind: each for answer in self.answers for each in answer.observations}.values())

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
