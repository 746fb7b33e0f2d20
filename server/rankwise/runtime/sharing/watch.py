"""Keeps an eye on this node's part of a job, and leaves the verdict to the judge of the whole.

Whenever the folder cannot be used, it judges what it sees by itself, as a watcher without one does.
"""

import asyncio
import hashlib
import os
import secrets
import time
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rankwise.runtime.diagnosis import causes
from rankwise.runtime.diagnosis.failure import explain_failure, first_to_fail
from rankwise.runtime.diagnosis.report import Report
from rankwise.runtime.monitor import Limits, Monitor
from rankwise.runtime.node.job import Job
from rankwise.runtime.protocol.messages import Surveyed
from rankwise.runtime.protocol.sharing import Dispatch, Note, Ruling
from rankwise.runtime.protocol.snapshot import Evidence
from rankwise.runtime.sharing.attempt import Attempt, Received, Station
from rankwise.runtime.sharing.background import in_background, until
from rankwise.runtime.sharing.member import Earlier
from rankwise.runtime.sources.shared_folder import BulletinName, SharedFolder
from rankwise.runtime.watch import Watch

_RANKS_WAIT_FOR = 2.0
"""New ranks wait this long at most for the report on the attempt before."""
_LEAVE_WITHIN = 5.0
_NODES_END_WITHIN = 15.0
"""For how long the closing line of `--verify` waits for other nodes."""
_DEFER_TO_ORIGIN = 2.0
_RANKS_COME_WITHIN = 0.2


@dataclass(frozen=True)
class Sharing:
    folder: Path
    chosen: bool = True
    """Otherwise it is a default, which a job that has all its ranks under one watcher leaves alone."""

    @classmethod
    def under_slurm(cls, environment: Mapping[str, str]) -> "Sharing | None":
        job, submitted_in = environment.get("SLURM_JOB_ID", ""), environment.get("SLURM_SUBMIT_DIR")
        tasks = environment.get("SLURM_NTASKS", "1")
        if not (job.isdecimal() and submitted_in) or environment.get("SLURM_JOB_NUM_NODES") == tasks == "1":
            return None
        return cls(Path(submitted_in, f"rankwise-{job}"), chosen=False)


class SharedWatch(Watch):
    def __init__(
        self,
        job: Job,
        limits: Limits,
        cwd: Path,
        publish: Callable[[Report], None],
        keep: Callable[[Report], None],
        sharing: Sharing,
    ) -> None:
        """`keep` gets the reports that another watcher prints."""
        super().__init__(job, limits, cwd, publish)
        job.is_shared = True
        self._keep, self._sharing, self._name = keep, sharing, secrets.token_hex(6)
        self._station = Station(
            job,
            self._source,
            SharedFolder(Path(os.path.abspath(sharing.folder))),
            self._monitor,
            Monitor(limits, time.monotonic),
            self._findings,
            self._announce,
            self._receive,
        )
        self.observations.on_said.append(lambda each: self._tell_all(Dispatch(observations=(each,))))
        self._attempt: Attempt | None = None
        self._attempts = 0
        self._earlier: Earlier | None = None
        self._over: set[str] = set()
        """Members of earlier attempts."""
        self._seen = Evidence((), 0)
        """At the last look."""
        self._alarm = asyncio.Event()
        self._running: dict[Attempt, asyncio.Task[None]] = {}
        self._duties: list[asyncio.Task[None]] = []
        """What has to be over before we exit."""

    def reset(self) -> None:
        super().reset()
        self._station.job_monitor.reset()

    def ranks_changed(self) -> None:
        self._alarm.set()

    @property
    def leads(self) -> bool:
        return self._job.has_rank_zero or self._shared() is None

    def _hears_all(self) -> bool:
        return self._shared() is not None

    def send_note(self, note: Note) -> None:
        attempt = self._shared()
        if attempt is None or self._job.has_rank_zero:
            super().send_note(note)
        else:
            attempt.courier.send(note)

    def _send_to_all(self, note: Note) -> None:
        super()._send_to_all(note)
        if self._has_other_nodes():
            self._tell_all(Dispatch((note,)))

    def _has_other_nodes(self) -> bool:
        return len(self._job.ranks) < self._job.world_size and self._shared() is not None

    def _tell_all(self, news: Dispatch) -> None:
        if attempt := self._shared():
            attempt.courier.tell_all(news)

    def _receive(self, dispatch: Dispatch) -> None:
        for note in dispatch.notes:
            super().send_note(note)
        for observation in dispatch.observations:
            self.observations.hear(observation)
        self.observations.verified = dispatch.verified or self.observations.verified

    async def run(self) -> None:
        try:
            await asyncio.gather(super().run(), self._follow_attempts())
        except asyncio.CancelledError:
            for task in self._running.values():
                task.cancel()
            raise

    async def _follow_attempts(self) -> None:
        while True:
            if self._earlier is None:
                try:
                    self._earlier = await in_background(lambda: Earlier.list(self._station.folder, self._over))
                except OSError as error:
                    return self._say_unusable(error.strerror or str(error))
            if attempt := self._current():
                attempt.wake()
            await self._alarm.wait()
            await asyncio.sleep(_RANKS_COME_WITHIN)  # They come together, and one bulletin will do for all.
            self._alarm.clear()

    def _current(self) -> Attempt | None:
        """The attempt of the ranks that there are now, once it is known which job they belong to."""
        job, ranks = self._job, self._job.numbered
        size = max((rank.world_size or 0 for rank in ranks), default=0)
        here = len({rank.number for rank in ranks})
        has_peers = size > max(job.local_size, here)
        # Ranks that come one by one, as Lightning's do, look at first as if they had peers elsewhere.
        if self._attempt and self._attempt.is_idle and 0 < size <= here and not self._sharing.chosen:
            self._attempt.member.withdrawn = True
            self._retire(self._attempt)
        if self._earlier is None or not size or not (self._sharing.chosen or has_peers):
            return self._attempt
        mark = hashlib.sha256(repr((size, ranks[0].arrival.job_marks)).encode()).hexdigest()[:12]
        if self._attempt and self._attempt.member.name.job != mark:
            self._retire(self._attempt)
        if self._attempt is None:
            name = BulletinName(mark, self._name, self._attempts, 0)
            self._attempt = Attempt(self._station, name, size, self._earlier)
            self._running[self._attempt] = asyncio.create_task(self._run_attempt(self._attempt))
        return self._attempt

    async def _run_attempt(self, attempt: Attempt) -> None:
        try:
            await attempt.run()
        except Exception as error:
            attempt.member.give_up(f"internal error: {error!r}")

    def _retire(self, attempt: Attempt) -> asyncio.Task[None]:
        attempt.retire()
        self._attempt, self._attempts, before = None, self._attempts + 1, list(self._duties)

        async def finish() -> None:
            await asyncio.gather(*before)
            await attempt.catch_up(_LEAVE_WITHIN)
            self._over.update(attempt.failure.members if attempt.failure else ())
            self._running.pop(attempt).cancel()

        return self._start(finish())

    def _start(self, duty: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._duties = [*(each for each in self._duties if not each.done()), asyncio.create_task(duty)]
        return self._duties[-1]

    def _shared(self) -> Attempt | None:
        """None if this watcher has to judge by itself."""
        attempt = self._current()
        if attempt and attempt.problem:
            self._say_unusable(attempt.problem)
            return None
        return attempt

    def _say_unusable(self, reason: str) -> None:
        self._job.notify(
            f"Cannot share through {self._sharing.folder}: {reason}. The job goes on, and only the ranks that this "
            "watcher has started are judged. Name a folder of the job's own, which all nodes see, with --shared-dir."
        )

    async def _findings(self, report: Report | None, files: list[str]) -> Report | None:
        await self._start_search(files)
        return report and await self._with_findings(report)

    def _announce(self, ruling: Ruling, report: Report | None, is_ours: bool) -> None:
        if report and is_ours:
            if ruling.kind == "last-word":
                self._job.notify("The job is told to end. This is how it stands:")
            self._publish(report)
        elif report:
            self._keep(report)
        if ruling.end and not self.to_end.done():
            if not is_ours and report:
                self._point_at(ruling)
            self.to_end.set_result(ruling.end)

    def _point_at(self, ruling: Ruling) -> None:
        folder = self._sharing.folder
        self._job.notify(f"The whole job's report is printed on {ruling.host}. See also: rankwise explain {folder}")

    async def _judge(self) -> None:
        attempt, evidence = self._shared(), self._source.evidence(sure=True)
        if not self._job.interrupted or not any(each.ended for each in evidence.snapshots):
            self._seen = evidence
        if attempt is None:
            return await super()._judge()
        self._monitor.follow(evidence)
        stood, attempt.stands = attempt.stands, self._monitor.is_worth_sharing(evidence)
        if attempt.stands and not stood:
            attempt.wake()
        verdict = attempt.standing_verdict
        has_gone_on = not any(each.ended for each in evidence.snapshots) and not attempt.stands
        if verdict and has_gone_on and not _is_for_good(verdict) and not self._monitor.is_notable(evidence):
            attempt.standing_verdict = None
        return None

    async def survey(self, closely: bool) -> Surveyed:
        surveyed, attempt = await super().survey(closely), self._attempt
        ruling = attempt.standing_verdict or attempt.failure if attempt and attempt.stands and closely else None
        return replace(surveyed, report=ruling.report if ruling else None)

    async def before_signal(self) -> None:
        attempt, seen = self._shared(), self._seen
        if attempt is None:
            return await super().before_signal()
        self._hurry, attempt.member.out_of_time = True, self._job.out_of_time
        verdict = attempt.standing_verdict
        if self._job.ending or attempt.failure or (verdict and (_is_for_good(verdict) or verdict.kind == "last-word")):
            return None
        if not (attempt.stands or self._monitor.is_notable(seen)):
            attempt.member.cut_short = not all(each.ended for each in seen.snapshots)
        elif not await attempt.has_had_last_word(seen):
            await super().before_signal()
        return None

    async def before_restart(self) -> None:
        attempt = self._shared()
        if attempt is None:
            await super().before_restart()
        else:
            self._hurry = True
            await self.explain_failure()
        if self._attempt:
            await asyncio.wait([self._retire(self._attempt)], timeout=_RANKS_WAIT_FOR if attempt else 0)
        self._hurry, self._standstill, self._earlier = False, None, None
        self.reset()
        self.ranks_changed()

    async def explain_failure(self) -> None:
        attempt, job = self._shared(), self._job
        if attempt is None:
            return await super().explain_failure()
        if job.failing_since is not None and not (job.failure_explained or job.ending):
            self._ask_for_ruling(attempt, job_failed=False)
        return None

    def _ask_for_ruling(self, attempt: Attempt, job_failed: bool) -> None:
        job, evidence = self._job, self._source.evidence()
        if (job.interrupted or attempt.standing_verdict) and self._was_asked_to_end():
            return
        job.failure_explained = True
        if own := explain_failure(evidence, job_failed):
            job.shown_errors += [each.ending.raised for each in evidence.snapshots if each.ending.raised]
            attempt.member.failing = True
            self._start(self._await_ruling(attempt, evidence, own))

    async def _await_ruling(self, attempt: Attempt, evidence: Evidence, own: Report) -> None:
        """The ranks have left their tracebacks to us. So `own` is printed after all, unless a ruling covers it."""
        first = first_to_fail(evidence.snapshots, job_failed=True)
        raised = first.ending.raised if first else None
        follows = raised is not None and causes.is_follow_on(raised)
        ruling = await attempt.ruling_on_failure(_DEFER_TO_ORIGIN if follows else 0)
        if self._job.ending:
            return
        if ruling and (ruling.report or attempt.standing_verdict):
            errors = [each.get("error") for each in ruling.report["ranks"]] if ruling.report else []
            if raised and not follows and raised.message not in errors:
                self._job.notify(f"Rank {own.details.get('first_rank')} has failed too:\n{raised.traceback.rstrip()}")
            if not attempt.member.has_ruled:
                self._point_at(ruling if ruling.report else attempt.standing_verdict or ruling)
            return
        if attempt.problem:
            self._say_unusable(attempt.problem)
        try:
            own = await self._with_findings(own)
        finally:
            self._failure = own
            self._publish(own)

    async def finish_verifying(self) -> None:
        attempt, observations = self._shared(), self.observations
        if attempt is None:
            return await super().finish_verifying()
        await attempt.exchange(_LEAVE_WITHIN)
        # After a failure, other nodes' ranks may never say that they exit.
        is_cut_short = self._job.failing_since is not None or self._job.interrupted or self._job.ending
        patience = _LEAVE_WITHIN if is_cut_short else _NODES_END_WITHIN
        if self.leads:
            await until(lambda: not self.verifier.awaits_ranks or attempt.problem, patience)
            await super().finish_verifying()
            self._tell_all(Dispatch(verified=observations.verified))
            await attempt.exchange(_LEAVE_WITHIN)
        elif not await until(lambda: observations.verified or attempt.problem, patience + _LEAVE_WITHIN):
            observations.verified = "What was verified is printed on the node of rank 0."
        return None

    async def conclude(self, exit_code: int) -> Report:
        job = self._job
        if attempt := self._shared():
            attempt.member.exit_code = exit_code
            await self.explain_failure()
            if exit_code and not (attempt.member.failing or job.ending or job.interrupted):
                self._ask_for_ruling(attempt, job_failed=True)
        await asyncio.gather(*self._duties)
        await self.observations.until_said()
        if self._attempt:
            await self._attempt.catch_up(_LEAVE_WITHIN)
        final = self._attempt and self._final_report(self._attempt, exit_code)
        if final is None and self._failure and attempt and attempt.member.failing:
            return self._failure
        return final or await super().conclude(exit_code)

    def _final_report(self, attempt: Attempt, exit_code: int) -> Report | None:
        stood, failed = (
            Received.of(each.report) if each and each.report else None
            for each in (attempt.standing_verdict, attempt.failure)
        )
        verdict = attempt.standing_verdict
        if stood and verdict and (verdict.end or stood.verdict == "deadlock" or (exit_code and not failed)):
            if verdict.end or stood.verdict in ("deadlock", "transport") or self._job.interrupted or attempt.failure:
                timed_out = failed is not None and failed.cause == causes.TIMEOUT.name
                return replace(stood, cause=causes.TIMEOUT.name) if timed_out else stood
            return stood if self._was_asked_to_end() else None
        return failed


def _is_for_good(ruling: Ruling) -> bool:
    return ruling.end is not None or (ruling.report or {}).get("verdict") == "deadlock"
