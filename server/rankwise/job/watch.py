"""Keeps an eye on a running job, and reports when it hangs or fails."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from pathlib import Path

from rankwise.job import causes, findings, remains, waits
from rankwise.job.failure import explain_failure, explain_without_rank
from rankwise.job.hang import explain_hang
from rankwise.job.job import Job
from rankwise.job.launch import NO_RANK
from rankwise.job.rank import Depth, Rank, RankError
from rankwise.job.report import Report
from rankwise.job.status import Status

_INTERVAL = 0.25
_STEADY_INTERVAL = 1.0
"""While collectives finish. Each question takes the GIL from a rank for a moment."""
_SETTLED = 1.0
"""Ranks are not asked at one instant. One that has stood this long stood there when the others were asked."""
_FAILURE_GRACE = 3.0
"""For the other ranks and the launcher to add what they know."""
_FINDINGS_WITHIN = 10.0
_NO_RANK_AFTER = 30.0


class Watch:
    def __init__(
        self,
        job: Job,
        hang_after: float,
        cwd: Path,
        publish: Callable[[Report], None],
        is_held: Callable[[], bool] = bool,
    ) -> None:
        """`is_held` says whether the user holds a rank. With `hang_after` 0, only failures are explained."""
        self._job, self._hang_after, self._cwd = job, hang_after, cwd
        self._publish, self._is_held = publish, is_held
        self.stuck = asyncio.Event()
        """Nothing but a timeout can move the job any more."""
        self._hang: Report | None = None
        self._failure: Report | None = None
        self._search: findings.Search | None = None
        self._reset_at = time.monotonic()
        self._reported_at = 0.0
        self._stragglers: set[object] = set()
        self._explaining = asyncio.Lock()

    def reset(self) -> None:
        """Waiting counts from now."""
        self._reset_at = time.monotonic()

    async def run(self) -> None:
        started_at = time.monotonic()
        while True:
            steady = time.monotonic() - self._progressed_at() < _INTERVAL
            await asyncio.sleep(_STEADY_INTERVAL if steady else _INTERVAL)
            if not self._job.ever_attached and time.monotonic() - started_at > max(self._hang_after, _NO_RANK_AFTER):
                self._job.notify(NO_RANK)
            since = self._job.failing_since
            if since is not None and time.monotonic() - since > _FAILURE_GRACE:
                await self.explain_failure()
            if self._is_held():
                self.reset()
            elif self._hang_after and not self._job.ending:
                await self._look()

    async def _observe(self, depth: Depth) -> None:
        await asyncio.gather(*(rank.observe(depth, even_if_busy=True) for rank in self._job.ranks))

    def _progressed_at(self) -> float:
        return max([self._reset_at, *(rank.progressed_at for rank in self._job.ranks)])

    async def _look(self) -> None:
        quiet = time.monotonic() - self._progressed_at()
        near = quiet >= max(_SETTLED / 2, self._hang_after - 2 * _SETTLED)
        await self._observe("recorder" if near else "stack" if quiet >= _SETTLED else "pulse")
        if self._progressed_at() > self._reported_at:
            self._hang = None
        ranks = self._job.ranks
        quiet = time.monotonic() - self._progressed_at()
        waiting = [rank for rank in ranks if rank.snapshot.collective and not rank.exited and not rank.silent]
        waited = min(quiet, max((rank.still_for for rank in waiting), default=0.0))
        if waited >= max(_SETTLED, self._hang_after / 2, self._hang_after - _FINDINGS_WITHIN):
            await self._start_search()
        # Two jobs side by side in one command cannot be told apart.
        if waited < self._hang_after or len({rank.number for rank in ranks}) < len(ranks) or self._is_held():
            return
        if not near:
            return  # The time ran out during this look, which did not read the recorder.
        unsettled = any(0 < rank.still_for < self._patience(rank) for rank in waiting)
        if unsettled or any(rank.overdue and not rank.silent and not rank.exited for rank in ranks):
            return
        statuses = self._statuses(sure=True)
        hang = waits.classify(statuses, self._job.world_size)
        proven = hang == "deadlock" and waits.has_clash(statuses)
        if hang != "straggler" and not proven and any(rank.still_for < self._hang_after for rank in waiting):
            return  # The last to come may be working with a collective in flight, or may be about to finish it.
        if self._job.failing_since is not None:
            if hang == "deadlock" and self._failure:
                self.stuck.set()
        elif hang and self._is_news(hang, statuses):
            await self._report_hang(hang, waited)

    def _patience(self, rank: Rank) -> float:
        """For what the recorder does not number, a match cannot be ruled out, so only time tells."""
        unnumbered = rank.snapshot.collective and rank.snapshot.collective.number is None
        return self._hang_after if unnumbered else min(_SETTLED, self._hang_after)

    def _may_return(self, rank: Rank) -> bool:
        """Whether a rank that seems to have exited may be at work all the same."""
        if rank.gone and not rank.orderly and remains.is_alive(rank.arrival.pid):
            return True  # It has only closed our socket.
        # A wrapper script of its own may have run some other Python before the real program.
        wrapped = sum(other.arrival.parent == rank.arrival.parent for other in self._job.ranks) == 1
        return rank.exited and not rank.in_group and wrapped and remains.is_alive(rank.arrival.parent)

    def _statuses(self, sure: bool = False) -> list[Status]:
        """With `sure`, ranks that may return count as unseen."""
        ranks = [rank for rank in self._job.ranks if not (sure and self._may_return(rank))]
        ranks.sort(key=lambda rank: rank.number)
        settled = {rank for rank in ranks if rank.snapshot.collective and rank.still_for >= self._patience(rank)}
        return [rank.status("blocked" if rank in settled else "running") for rank in ranks]

    def _is_news(self, hang: waits.Hang, statuses: list[Status]) -> bool:
        if hang != "straggler":
            return self._hang is None or self._hang.verdict != hang
        # A slow checkpoint comes round again and again.
        places = frozenset(status.snapshot.stack for status in statuses if status.waits_in)
        known = self._hang is not None or places in self._stragglers
        self._stragglers.add(places)
        return not known

    async def _report_hang(self, hang: waits.Hang, waited: float) -> None:
        self._reported_at = time.monotonic()
        for rank in self._job.ranks:
            if rank.silent:
                rank.last_stack = await remains.spy(rank.arrival.pid, rank.arrival.stdlib)
        report = await self._with_findings(explain_hang(hang, self._statuses(sure=True), self._job.world_size, waited))
        if self._progressed_at() <= self._reported_at and not self._job.ending:
            self._hang = report
            self._publish(report)
            if hang == "deadlock":
                self.stuck.set()

    async def _start_search(self) -> None:
        """Early, so that the findings are there when the report is due."""
        ranks = self._job.ranks
        files = [frame.filename for each in self._statuses() for frame in each.snapshot.stack if frame.library is None]
        if self._search and self._search.covers(files):
            return
        files += [file for rank in ranks if rank.raised for file in rank.raised.sources]
        if living := [rank for rank in ranks if not rank.exited and not rank.silent]:
            with contextlib.suppress(RankError, asyncio.TimeoutError):
                files += await asyncio.wait_for(living[0].ask("sources"), _SETTLED)
        self._search = findings.Search(files, self._cwd)

    async def _with_findings(self, report: Report) -> Report:
        await self._start_search()
        assert self._search
        found = await self._search.found(_FINDINGS_WITHIN)
        return report.with_findings(findings.relevant(found, report))

    async def explain_failure(self) -> None:
        """If there is one that has not been explained."""
        async with self._explaining:
            job = self._job
            if job.failure_explained or job.failing_since is None or job.ending:
                return
            await self._observe("recorder")
            ranks = sorted(job.ranks, key=lambda rank: rank.number)
            statuses = [rank.status("blocked" if rank.snapshot.collective else "running") for rank in ranks]
            report = explain_failure(statuses, job.world_size)
            job.failure_explained = True
            if report:
                try:
                    report = await self._with_findings(report)
                finally:  # The ranks have left their tracebacks to us.
                    self._failure = report
                    self._publish(report)

    async def conclude(self, exit_code: int) -> Report:
        """The verdict on a job that is over."""
        job = self._job
        await self.explain_failure()
        launcher_explained = exit_code != 0 and job.other_error and causes.of_exception(job.other_error)
        if not (job.ever_attached or job.ending or job.interrupted or launcher_explained):
            job.notify(NO_RANK)
        statuses = self._statuses()
        if self._hang and self._hang.verdict != "straggler" and exit_code != 0:
            return self._hang
        if (
            self._failure
            and job.failing_since is not None
            and (exit_code != 0 or any(each.exit_code for each in statuses))
        ):
            return self._failure
        if exit_code == 0:
            return Report("ok", "", statuses)
        if job.ending or job.interrupted:
            return self._hang or Report("failure", "The job was interrupted.\n", statuses)
        report = explain_failure(statuses, job.world_size, job_failed=True)
        report = report or explain_without_rank(job.other_error, exit_code, statuses)
        self._publish(report)
        return report
