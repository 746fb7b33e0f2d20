"""Keeps an eye on a running job: takes the looks that the monitor asks for, and publishes what they show."""

import asyncio
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rankwise.runtime.checking import Search
from rankwise.runtime.diagnosis import causes
from rankwise.runtime.diagnosis.failure import explain_failure, explain_success, explain_without_rank, first_to_fail
from rankwise.runtime.diagnosis.gradients import Usage
from rankwise.runtime.diagnosis.hang import explain_hang
from rankwise.runtime.diagnosis.report import Report
from rankwise.runtime.diagnosis.time_limit import explain_time_limit
from rankwise.runtime.monitor import Decision, Limits, Monitor, Standstill
from rankwise.runtime.node.job import Job
from rankwise.runtime.node.rank import Rank
from rankwise.runtime.observing import Observations
from rankwise.runtime.profiling import PROFILES, ROUND, Profiler
from rankwise.runtime.protocol.messages import Depth, Surveyed
from rankwise.runtime.protocol.observations import Observation
from rankwise.runtime.protocol.sharing import Note, with_histories
from rankwise.runtime.protocol.snapshot import Snapshot
from rankwise.runtime.sources.launched import LaunchedJob
from rankwise.runtime.verifying import TOPIC, Verifier

_FAILURE_GRACE = 3.0
"""For the other ranks and the launcher to add what they know."""
_FINDINGS_WITHIN = 10.0
_IN_A_HURRY = 1.0
"""For findings, while ranks or a signal are kept waiting."""
_PEERS_WITHIN = 2.5
_NO_RANK_AFTER = 30.0
_SUSPENDED_AFTER = 2.0
_ASKED_TO_END = (-signal.SIGTERM, -signal.SIGINT)


class Watch:
    def __init__(
        self, job: Job, limits: Limits, cwd: Path, publish: Callable[[Report], None], is_held: Callable[[], bool] = bool
    ) -> None:
        """`is_held` says whether the user holds a rank."""
        self._job, self._limits, self._cwd, self._publish, self._is_held = job, limits, cwd, publish, is_held
        self._source, self._monitor = LaunchedJob(job), Monitor(limits, time.monotonic)
        self.to_end: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        """Gets the option that asks for the job to be ended, when its time has come."""
        self._standstill: Standstill | None = None
        self._last_word: Report | None = None
        """The diagnosis that stood when the job was told to end."""
        self._failure: Report | None = None
        self._search: Search | None = None
        self._explaining = asyncio.Lock()
        self._hurry = False
        self._awake_at = time.monotonic()
        self.observations = Observations(job.notify, self._with_finding)
        self.on_note: dict[str, Callable[[Any], None]] = {}
        """By topic. They are called in the watcher that leads, or in all for a note that is sent to all."""
        self._profiler = Profiler(job, self.observations, self._send_to_all, self.send_note, self._has_other_nodes)
        self.on_note |= {ROUND: self._profiler.on_round, PROFILES: self._profiler.on_profiles}
        self.verifier = Verifier(job, self.observations, self._hears_all)
        self.on_note[TOPIC] = self.verifier.take
        job.on_reading = lambda attempt, reading: self.send_note(Note(TOPIC, [attempt, reading]))

    def _hears_all(self) -> bool:
        return False

    @property
    def leads(self) -> bool:
        """Whether the notes of all nodes come to this watcher."""
        return True

    def send_note(self, note: Note) -> None:
        """To the watcher that leads. Those from one node come in their order."""
        if take := self.on_note.get(note.topic):
            take(note.body)

    def _send_to_all(self, note: Note) -> None:
        Watch.send_note(self, note)

    def _has_other_nodes(self) -> bool:
        """Whether notes reach watchers that have the job's other ranks."""
        return False

    def reset(self) -> None:
        """Waiting counts from now."""
        self._monitor.reset()
        self._profiler.reset()

    def ranks_changed(self) -> None:
        """One has come or gone, or has learnt its number."""

    async def run(self) -> None:
        await asyncio.gather(self._notice_suspensions(), self.verifier.run(), self._keep_looking())

    async def _notice_suspensions(self) -> None:
        """Ctrl+Z and `scontrol suspend` stop us together with the job. That time is no standstill."""
        while True:
            self._awake_at = time.monotonic()
            await asyncio.sleep(_SUSPENDED_AFTER / 2)
            if self._was_suspended():
                self.reset()

    def _was_suspended(self) -> bool:
        return time.monotonic() - self._awake_at > _SUSPENDED_AFTER

    async def _keep_looking(self) -> None:
        job, started_at, missed = self._job, time.monotonic(), False
        while True:
            await asyncio.sleep(self._profiler.pause(self._monitor.pause(self._source.evidence())))
            started_at = time.monotonic() if self._is_held() else started_at
            if job.ever_attached and missed:
                job.notify("A rank has started after all, and the job is watched.")
            elif not job.ever_attached and time.monotonic() - started_at > max(self._limits.hang_after, _NO_RANK_AFTER):
                missed = True
                job.notify("No rank has been seen so far, so nothing is watched yet.")
                if obstacle := job.obstacle():
                    job.notify(obstacle)
            if job.failing_since is not None and time.monotonic() - job.failing_since > _FAILURE_GRACE:
                await self.explain_failure()
            self._profiler.before_look()
            if self._is_held():
                self.reset()
            elif self._limits.hang_after and not job.ending and await self._source.look(self._monitor.depth_for):
                self._profiler.after_look()
                await self._judge()

    async def _judge(self) -> None:
        evidence = self._source.evidence(sure=True)
        if len({snapshot.rank for snapshot in evidence.snapshots}) < len(evidence.snapshots):
            if self._monitor.quiet_for(evidence) >= self._limits.hang_after:
                self._job.notify(
                    "No rank advances. Several have the same number, as if of two jobs, so no more is known."
                )
            return
        if self._is_held() or self._was_suspended() or all(snapshot.ended for snapshot in evidence.snapshots):
            return
        if self._monitor.is_near(evidence, _FINDINGS_WITHIN):
            await self._start_search()  # Early, so that the findings are there when the report is due.
        decision = self._monitor.decide(evidence)
        if self._job.failing_since is None:
            self._standstill = decision.standstill
            if not any(snapshot.ended for snapshot in evidence.snapshots) and not self._monitor.so_far(evidence):
                self._last_word = None  # It has carried on.
            if decision.report and not await self._report(decision):
                return
        elif decision.end:
            await self.explain_failure()
        if decision.end and not self.to_end.done():
            self.to_end.set_result(decision.end)

    async def _report(self, decision: Decision) -> bool:
        """Returns whether the job still stands, after the time that the report has taken."""
        assert decision.standstill
        before = [(rank, rank.look.beat) for rank in self._job.ranks if rank.look.record and not rank.exited]
        await self._source.look_from_outside()
        standstill = replace(decision.standstill, evidence=self._source.evidence(sure=True))
        report = await self._explain(standstill, left_running=not decision.end)
        await self._source.look(lambda _: "history")
        if self._job.ending or self._job.failing_since is not None:
            return False
        if any(rank.look.beat != beat for rank, beat in before):
            self._monitor.withdraw()
            return False
        self._standstill, self._last_word = standstill, report if decision.end else self._last_word
        self._publish(report)
        return True

    async def _explain(self, standstill: Standstill, left_running: bool = False) -> Report:
        report = explain_hang(standstill.evidence, standstill.waited, standstill.patience, left_running)
        return await self._with_findings(report) if any(each.waits for each in report.standings) else report

    async def _start_search(self, more_files: Sequence[str] = ()) -> Search:
        if self._search is None or not self._search.covers([*more_files, *self._source.files_on_stacks()]):
            self._search = Search([*more_files, *await self._source.files()], self._cwd)
        return self._search

    async def _with_findings(self, report: Report) -> Report:
        return (await self._finished_search()).add_to(report)

    async def _with_finding(self, observation: Observation) -> Observation:
        from rankwise.runtime.diagnosis.findings import can_have_finding

        if not can_have_finding(observation):
            return observation
        files = [observation.place.filename] if observation.place and not observation.place.library else []
        return (await self._finished_search(files)).add_to_observation(observation)

    async def _finished_search(self, more_files: Sequence[str] = ()) -> Search:
        """Or as far as it has come in the time that it is given."""
        search, started_at = await self._start_search(more_files), time.monotonic()
        while not search.done and time.monotonic() - started_at < (_IN_A_HURRY if self._hurry else _FINDINGS_WITHIN):
            await asyncio.sleep(0.02)
        for problem in search.problems:
            self._job.notify(problem)
        return search

    async def survey(self, closely: bool) -> Surveyed:
        """For a visitor. It never looks less deep than the monitor would, which goes by the same looks."""

        def depth_for(snapshot: Snapshot) -> Depth:
            return "history" if closely or self._monitor.depth_for(snapshot) == "history" else "stacks"

        await self._source.wait_for_answers()  # To questions that were put before the visitor's.
        await self._source.look(depth_for)
        await self._source.wait_for_answers()
        if closely:
            await self._source.look_from_outside()
        files = await self._source.files() if closely else []
        evidence = self._source.evidence(sure=self._job.failing_since is None)
        if not closely:
            evidence = replace(evidence, snapshots=tuple(with_histories(each, (), ()) for each in evidence.snapshots))
        return Surveyed(evidence, tuple(files), observations=tuple(self.observations.all))

    async def before_failure(self, rank: Rank) -> None:
        """The last chance to see where the others are, if it has timed out waiting for one of them."""
        if rank.raised and causes.of_exception(rank.raised) is causes.TIMEOUT:
            await self._source.look(lambda _: "history")
        elif rank.raised and rank.raised.unused:
            await asyncio.wait([asyncio.create_task(self._hear_peers_of(rank))], timeout=_PEERS_WITHIN)
        await self._start_search()

    async def _hear_peers_of(self, rank: Rank) -> None:
        """Whether they lack the same gradients shows only when they are through with the same `backward`."""
        deadline = time.monotonic() + _PEERS_WITHIN
        while time.monotonic() < deadline:
            await self._source.look(lambda _: "stacks")
            await asyncio.gather(*(each.find_unused() for each in self._job.ranks))
            unknown = Usage.beside(rank.snapshot(), self._source.evidence()).unknown
            if not any(each.number in unknown and not each.exited for each in self._job.ranks):
                return
            await asyncio.sleep(0.05)

    async def before_signal(self) -> None:
        """Says where the job stands, if it stands, before a signal ends it."""
        self._hurry = True
        stood = self._standstill or self._monitor.so_far(self._source.evidence(sure=True))
        if stood is None or self._last_word or self._job.ending or self._failure:
            return
        await self._source.look(lambda _: "history")
        # The signal may have reached the ranks too. Then what was seen before it has to do.
        if not any(rank.exited for rank in self._job.ranks):
            await self._source.look_from_outside()
        self._last_word = await self._explain(self._monitor.updated(stood, self._source.evidence(sure=True)))
        self._job.notify("The job is told to end. This is how it stands:")
        self._publish(self._last_word)

    async def before_restart(self) -> None:
        """The new ranks wait for this, so that the report comes before their output."""
        self._hurry = True
        await self.explain_failure()
        self._hurry, self._standstill = False, None
        self.reset()

    async def explain_failure(self) -> None:
        """If there is one that has not been explained."""
        async with self._explaining:
            job = self._job
            if job.failure_explained or job.failing_since is None or job.ending:
                return
            if (job.interrupted or self._standstill) and self._was_asked_to_end():
                return
            report = explain_failure(self._source.evidence())
            if report and report.cause != causes.TIMEOUT.name:  # After a timeout, it matters where they were before.
                await self._source.look(lambda _: "history")
                report = explain_failure(self._source.evidence())
            job.failure_explained = True
            if report:
                job.shown_errors += [
                    each.snapshot.ending.raised for each in report.standings if each.snapshot.ending.raised
                ]
                try:
                    report = await self._with_findings(report)
                finally:  # The ranks have left their tracebacks to us.
                    self._failure = report
                    self._publish(report)

    def _was_asked_to_end(self) -> bool:
        first = first_to_fail(self._source.evidence().snapshots)
        return first is not None and first.ending.raised is None and first.ending.exit_code in _ASKED_TO_END

    async def finish_verifying(self) -> None:
        """When the job is over."""
        closing = self.verifier.finish()
        await self.observations.until_said()
        self.observations.verified = closing

    async def conclude(self, exit_code: int) -> Report:
        """The verdict on a job that is over."""
        job = self._job
        await self.explain_failure()
        await self.observations.until_said()
        launcher_explained = exit_code != 0 and job.other_error and causes.of_exception(job.other_error)
        if not (job.ever_attached or job.ending or job.interrupted or launcher_explained):
            job.notify(job.why_no_rank())
        evidence, stood = self._source.evidence(), self._standstill
        if self._last_word and (exit_code != 0 or self._last_word.verdict == "deadlock"):
            return self._last_word
        failed = exit_code != 0 or any(each.ending.exit_code for each in evidence.snapshots)
        failure = self._failure if job.failing_since is not None and failed else None
        was_ended = job.out_of_time or self._was_asked_to_end()
        if stood and exit_code != 0 and (stood.verdict in ("deadlock", "transport") or was_ended):
            report = await self._explain(stood)
            return replace(report, cause=failure.cause) if failure and failure.cause == causes.TIMEOUT.name else report
        if failure:
            return failure
        if exit_code == 0:
            report = explain_success(evidence)
            if report.text:
                job.notify(report.text.rstrip())
            return report
        if job.out_of_time:
            report = explain_time_limit(evidence)
            if self.leads:
                self._publish(report)
            return report
        if job.ending or job.interrupted:
            return Report.plain("failure", "The job was interrupted.\n", evidence)
        report = explain_failure(evidence, job_failed=True) or explain_without_rank(
            job.other_error, exit_code, evidence
        )
        self._publish(report)
        return report
