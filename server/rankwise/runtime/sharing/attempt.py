"""One attempt of a watcher's ranks, as part of the whole job: when it needs a judge, and which rulings hold for it."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from rankwise.runtime.diagnosis.report import Report
from rankwise.runtime.monitor import Monitor, Standstill
from rankwise.runtime.node.job import Job
from rankwise.runtime.protocol.sharing import Dispatch, Ruling
from rankwise.runtime.protocol.snapshot import Evidence, Snapshot
from rankwise.runtime.sharing.background import nap, until
from rankwise.runtime.sharing.courier import Courier
from rankwise.runtime.sharing.judge import Findings, Judge
from rankwise.runtime.sharing.member import Earlier, Member
from rankwise.runtime.sharing.roll import Deposed
from rankwise.runtime.sources.launched import LaunchedJob
from rankwise.runtime.sources.shared_folder import BulletinName, SharedFolder

_FAILURE_UNSETTLED_FOR = 6.0
"""After a rank has failed, its peers and its launcher have more to add."""
_RULING_WITHIN = 45.0
"""Long enough for a judge to die, and for the next one to find a node silent."""
_LAST_WORD_WITHIN = 20.0
_IDLE_PAUSE = 1.0


@dataclass(frozen=True)
class Received(Report):
    """A report that has come through the folder."""

    data: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, data: Mapping[str, Any]) -> "Received":
        return cls(data.get("verdict", "failure"), str(data.get("text")), (), cause=data.get("cause"), data=data)

    def as_json(self) -> dict[str, Any]:
        return {**self.data, "cause": self.cause, **self.observed_json()}


@dataclass(frozen=True)
class Station:
    """What a watcher's attempts have in common."""

    job: Job
    source: LaunchedJob
    folder: SharedFolder
    own_monitor: Monitor
    """Of this node's ranks."""
    job_monitor: Monitor
    """Of all ranks, for the times when this watcher is the judge."""
    findings: Findings
    announce: Callable[[Ruling, Report | None, bool], None]
    """Gets a ruling, its report if that is now the job's, and whether this watcher is to print that."""
    receive: Callable[[Dispatch], None]


class Attempt:
    def __init__(self, station: Station, name: BulletinName, world_size: int, earlier: Earlier) -> None:
        self._station = station
        self.member = Member(station.folder, name, world_size, earlier, self, self.take)
        self.courier = Courier(self.member, lambda: station.job.has_rank_zero, station.receive)
        self.stands = False
        """One of its ranks has stood still for long."""
        self.standing_verdict: Ruling | None = None
        self.failure: Ruling | None = None
        self.mixed = False
        self._retired_as: tuple[Snapshot, ...] | None = None
        self._claims_from = 0.0
        self._alarm = asyncio.Event()
        self._cannot_judge: str | None = None

    @property
    def problem(self) -> str | None:
        return (
            "another job with the same ranks uses it too" if self.mixed else self.member.problem or self._cannot_judge
        )

    @property
    def failure_is_explained(self) -> bool:
        return self.failure is not None

    @property
    def is_idle(self) -> bool:
        """Nothing has been ruled that still holds, and no ruling is needed."""
        member = self.member
        return not (self.stands or self.standing_verdict or member.failing or member.is_judge or member.as_told_to_end)

    @property
    def needs_judge(self) -> bool:
        if self._station.job.ending or self.problem:
            return False
        waits_for_ruling = (self.member.failing and not self.failure) or self.member.as_told_to_end is not None
        return waits_for_ruling or (self.stands and self._retired_as is None and self.member.exit_code is None)

    def wake(self) -> None:
        self.member.wake()
        self._alarm.set()

    async def run(self) -> None:
        await asyncio.gather(self.member.run(), self.courier.run(), self._judge_when_needed())

    async def _judge_when_needed(self) -> None:
        station, steps = self._station, 0
        while True:
            await nap(0.1 if self.needs_judge else _IDLE_PAUSE, self._alarm)
            # Only on a new listing, so that it is known whether there is a judge, and what has been ruled.
            is_new, steps = self.member.steps > steps, self.member.steps
            if is_new and self.needs_judge and time.monotonic() >= self._claims_from:
                try:
                    with contextlib.suppress(Deposed):
                        await self.member.as_judge(Judge(self.member, self, station.job_monitor, station.findings).run)
                except OSError as error:
                    self._cannot_judge = error.strerror or str(error)
                    await asyncio.sleep(_RULING_WITHIN)
                    self._cannot_judge = None

    def snapshots(self) -> tuple[Snapshot, ...] | None:
        job, member = self._station.job, self.member
        if self._retired_as is not None:
            return self._retired_as
        unsettled = job.failing_since is not None and time.monotonic() - job.failing_since < _FAILURE_UNSETTLED_FOR
        if unsettled and not (member.failing or job.failure_explained or member.exit_code is not None):
            return None
        return self.own(self._station.source.evidence(sure=member.exit_code is None and not self._is_unexplained))

    @property
    def _is_unexplained(self) -> bool:
        return self.member.failing and not self.failure

    def own(self, evidence: Evidence) -> tuple[Snapshot, ...]:
        known = {rank.process.pid for rank in self._station.job.numbered}
        return tuple(each for each in evidence.snapshots if each.pid in known)

    async def look(self, closely: bool) -> bool:
        job, source, monitor = self._station.job, self._station.source, self._station.own_monitor
        if self._retired_as is not None:
            return True
        if any(rank.overdue for rank in job.ranks):  # That question was put before the call.
            await source.look(monitor.depth_for)
        is_fresh = await source.look((lambda _: "history") if closely else monitor.depth_for)
        if closely:
            await source.look_from_outside()
        return is_fresh

    def so_far(self, evidence: Evidence) -> Standstill | None:
        return self._station.own_monitor.so_far(evidence)

    def take(self, ruling: Ruling, as_judge: bool = False) -> None:
        before, report = self.standing_verdict, Received.of(ruling.report) if ruling.report else None
        is_news = True
        if ruling.kind == "mixed":
            self.mixed = True
        elif ruling.kind == "failure":
            self.failure = self.failure or ruling
        elif report:
            self.standing_verdict = ruling
            self._station.job_monitor.hear(report.verdict, ruling.news)
            is_news = ruling.kind == "hang" or before is None or _gist(before) != _gist(ruling)
        if ruling.kind == "last-word":
            self.member.as_told_to_end = None
        self._station.announce(ruling, report, as_judge and is_news)

    async def ruling_on_failure(self, defer: float) -> Ruling | None:
        """`defer` leaves the judging, and so the printing, to the node where the failure began."""
        self.member.failing, self._claims_from = True, time.monotonic() + defer
        self.wake()
        await until(lambda: self.failure or self.problem or self._station.job.ending, _RULING_WITHIN)
        return self.failure

    async def has_had_last_word(self, seen: Evidence) -> bool:
        """`seen` is from before the signal."""
        self.member.as_told_to_end = self.own(seen) or None
        self.wake()
        await until(lambda: self.member.as_told_to_end is None or self.problem, _LAST_WORD_WITHIN)
        answered, self.member.as_told_to_end = self.member.as_told_to_end is None, None
        return answered

    def retire(self) -> None:
        """New ranks are about to take the place of its own."""
        self._retired_as = self.own(self._station.source.evidence())

    async def catch_up(self, within: float) -> None:
        """Posts how things stand, and takes the rulings that there are, or that are about to be given."""
        member = self.member

        async def step() -> None:
            for _ in range(2):  # One may be under way.
                steps = member.steps
                self.wake()
                await until(lambda: member.steps > steps or self.problem, within)  # noqa: B023
                if member.steps == steps:
                    return

        await step()
        if member.bench.is_taken and member.bench.call.asked == "failure":
            await until(lambda: self.failure or self.problem or not member.bench.is_taken, _RULING_WITHIN)
            await step()
        await until(lambda: not member.is_judge, within)
        await self.exchange(within)

    async def exchange(self, within: float) -> None:
        """Has the courier make a round now."""
        exchanging = asyncio.create_task(self.courier.exchange())
        await asyncio.wait([exchanging], timeout=0 if self.problem else within)


def _gist(ruling: Ruling) -> object:
    report = ruling.report or {}
    suspects = report.get("suspects", [])
    return report.get("verdict"), suspects, [each["stack"] for each in report["ranks"] if each["rank"] in suspects]
