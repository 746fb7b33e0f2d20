"""Looks into a job that is running now, from outside, and says how it stands."""

import asyncio
import contextlib
import os
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from rankwise.runtime.checking import Search
from rankwise.runtime.diagnosis.moment import explain_moment
from rankwise.runtime.node import spy
from rankwise.runtime.node.finding import FoundJob, all_processes, jobs_among, own_processes
from rankwise.runtime.node.link import RankError
from rankwise.runtime.protocol.codec import ProtocolError
from rankwise.runtime.sources.unwatched import UnwatchedJob, ranks_among
from rankwise.runtime.sources.visited import VisitedJob, visiting

_LOOK_FOR, _FEWEST_LOOKS, _PAUSE = 4.0, 5, 0.3
_QUIET = 1.0
_FINDINGS_WITHIN = 20.0


class NoJob(Exception):
    """The text is for the user."""


class SeveralJobs(Exception):
    def __init__(self, jobs: list[FoundJob]) -> None:
        self.jobs = jobs


def own_jobs() -> list[FoundJob]:
    return jobs_among(list(own_processes()))


async def find_job(pid: int | None) -> FoundJob:
    """The job that has this process above, among or below its ranks, or else the user's only one."""
    if pid is None:
        jobs = own_jobs()
        if not jobs:
            raise NoJob("you have no job running on this machine. If one is missed, give the id of its launcher.")
    else:
        table = all_processes()
        if (process := table.get(pid)) is None:
            raise NoJob(f"there is no process {pid} on this machine.")
        jobs = [job for job in jobs_among(list(table.values())) if job.has(process)]
        # Of jobs that lie inside each other, the nearest is meant.
        jobs = [job for job in jobs if any(process in (each, *each.ancestors) for each in job.ranks)] or jobs
        if not jobs:
            family = [each for each in (process, *process.descendants) if each.pid != os.getpid()]
            if hidden := next((each for each in family if each.is_hidden), None):
                raise NoJob(spy.why_forbidden(hidden.pid))
            programs = [each for each in family if each.is_python and not each.is_rankwise]
            if not programs:
                raise NoJob(f"process {pid} is no Python program, and has started none.")
            jobs = [
                FoundJob(await ranks_among(sorted(programs, key=lambda each: (each.is_launcher, len(each.ancestors)))))
            ]
    if len(jobs) > 1:
        raise SeveralJobs(jobs)
    return jobs[0]


async def inspect(job: FoundJob) -> Mapping[str, Any]:
    """The report, as `--report` writes it. Raises `SpyError`."""
    cwd = Path.cwd()
    with contextlib.suppress(psutil.Error):
        cwd = Path(job.ranks[0].process.cwd())
    if job.is_watched:
        # Its watcher may be stopped or have died, be an older release, or have seen no rank yet.
        with contextlib.suppress(OSError, RankError, ProtocolError, asyncio.TimeoutError, NoJob):
            async with visiting(job.watchers) as source:
                report, seen = await _account(source, cwd), source.observations
                text = report["text"] + "".join(each.text for each in seen)
                return {**report, "observations": [each.as_json() for each in seen], "text": text}
    return await _account(UnwatchedJob(job.ranks), cwd)


async def _account(source: VisitedJob | UnwatchedJob, cwd: Path) -> Mapping[str, Any]:
    first = last = await source.look()
    if not first.snapshots:
        raise NoJob
    began_at, looks = time.monotonic(), 1
    while looks < _FEWEST_LOOKS or time.monotonic() - began_at < _LOOK_FOR:
        await asyncio.sleep(_PAUSE)
        last, looks = await source.look(), looks + 1
    has_agents = isinstance(source, VisitedJob)
    if any(each.look.quiet_for > _QUIET for each in last.snapshots):  # A job that is well is spared this.
        last = await source.look(closely=True)
    if isinstance(source, VisitedJob) and (whole := source.whole_jobs_report):
        return whole
    report = explain_moment(first, last, time.monotonic() - began_at, has_agents)
    report = replace(report, text=report.text + "".join(f"{remark}\n" for remark in source.remarks))
    if report.verdict == "ok":
        return report.as_json()
    search, deadline = Search(await source.files(), cwd), time.monotonic() + _FINDINGS_WITHIN
    while not search.done and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
    report = search.add_to(report)
    return replace(report, text=report.text + "".join(f"{problem}\n" for problem in search.problems)).as_json()
