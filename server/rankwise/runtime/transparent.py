"""A job that runs as if we were not there: on our terminal, in our process group, and not depending on us."""

import asyncio
import concurrent.futures
import contextlib
import math
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rankwise.runtime import report_file
from rankwise.runtime.diagnosis.report import Report
from rankwise.runtime.diagnosis.time_limit import SIGNALLED, cause_at_time_limit
from rankwise.runtime.monitor import Limits
from rankwise.runtime.node import scheduler, signals, visits
from rankwise.runtime.node.job import Job, Listener
from rankwise.runtime.node.rank import Rank
from rankwise.runtime.node.reaper import end_descendants
from rankwise.runtime.sharing.watch import SharedWatch, Sharing
from rankwise.runtime.watch import Watch

ENDED_EXIT_CODE = 3

Advice = Callable[[Sequence[str], Mapping[str, str], Path], list[str]]
"""Gives warnings about running a command with an environment, in a folder."""

_DIAGNOSE_WITHIN = 3.0
"""For how long SIGTERM may be kept from a job that stands still."""
_SIGNALS_WITHIN = 1.0
"""A scheduler signals a job's processes one after the other, so a rank may fail of it before we have ours."""


def run_watched(
    command: list[str],
    limits: Limits,
    report: Path | None,
    advice: Advice,
    sharing: Sharing | None = None,
    verify: bool = False,
) -> int:
    """Returns the exit code, as a shell would give it."""
    return asyncio.run(_WatchedCommand(limits, report, sharing, verify).run(command, advice))


def _say(text: str) -> None:
    with contextlib.suppress(OSError, ValueError):
        print(text, end="", file=sys.stderr, flush=True)


async def _harmlessly(work: Awaitable[None]) -> None:
    try:
        await work
    except Exception:
        _say(f"rankwise: internal error, which leaves the job untouched:\n{traceback.format_exc()}")


class _WatchedCommand(Listener):
    def __init__(self, limits: Limits, report: Path | None, sharing: Sharing | None, verify: bool) -> None:
        self._limits, self._report, self._sharing, self._verify = limits, report, sharing, verify
        self._last_words: list[concurrent.futures.Future[None]] = []
        self._job: Job | None = None
        self._watch: Watch | None = None
        self._ended_by_us = False

    def say(self, text: str) -> None:
        _say(text)

    def joined(self, rank: Rank) -> None:
        self.changed(rank)

    def changed(self, rank: Rank) -> None:
        if self._watch:
            self._watch.ranks_changed()

    async def visit(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self._job and self._watch:
            await visits.Reception(self._job, self._watch.survey).serve(reader, writer)

    async def restarting(self) -> None:
        if self._watch:
            await self._watch.before_restart()

    async def failing(self, rank: Rank) -> None:
        if self._watch:
            await self._watch.before_failure(rank)

    async def run(self, command: list[str], advice: Advice) -> int:
        environment: Mapping[str, str] = os.environ
        try:
            self._job = Job(self, self._verify)
            environment = await self._job.open(os.environ, (1, 2), tethered=False, debugging=None, command=command)
            watched = self._job, self._limits, Path.cwd(), self._publish
            self._watch = SharedWatch(*watched, self._write, self._sharing) if self._sharing else Watch(*watched)
        except OSError as error:
            _say(f"rankwise: the job runs unwatched: {error}\n")
        try:
            return await self._run(command, environment, advice)
        finally:
            if self._job:
                self._job.close()

    async def _run(self, command: list[str], environment: Mapping[str, str], advice: Advice) -> int:
        try:
            # Descriptors that we were given, such as a scheduler's, are the job's too. Our own are not inheritable.
            process = subprocess.Popen(command, env=environment, close_fds=False)
        except OSError as error:
            _say(f"rankwise: cannot run {command[0]}: {error.strerror}\n")
            return 127 if isinstance(error, FileNotFoundError) else 126
        loop = asyncio.get_running_loop()
        relay = signals.Relay(process, lambda number: self._on_signal(number, loop))
        _allow_more_files()
        duties = [
            self._advise(advice, command),
            self._end_when_asked(process, relay),
            *([self._watch.run()] if self._watch else []),
        ]
        tasks = [asyncio.create_task(_harmlessly(duty)) for duty in duties]
        code = await asyncio.to_thread(process.wait)
        code = ENDED_EXIT_CODE if self._ended_by_us else code if code >= 0 else 128 - code
        await asyncio.wait(tasks[:2] if self._ended_by_us else tasks[:1])
        relay.close()
        await _harmlessly(self._conclude(code))
        # Another node may have ended the job, and our ranks have failed of that before the word came.
        if self._watch and self._watch.to_end.done() and self._sharing:
            await tasks[1]
        return ENDED_EXIT_CODE if self._ended_by_us else code

    def _on_signal(self, number: int, loop: asyncio.AbstractEventLoop) -> None:
        """On a thread of its own."""
        if self._job and number in signals.ENDING:
            self._job.interrupted = True
        if self._job and number == signal.SIGTERM and scheduler.is_at_time_limit(os.environ, time.time()):
            failing_for = time.monotonic() - (self._job.failing_since or math.inf)
            self._job.out_of_time |= failing_for < _SIGNALS_WITHIN and not self._job.ending
        if self._watch and number == signal.SIGTERM:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                words = asyncio.run_coroutine_threadsafe(_harmlessly(self._watch.before_signal()), loop)
                self._last_words.append(words)
                concurrent.futures.wait([words], _DIAGNOSE_WITHIN)

    async def _advise(self, advice: Advice, command: list[str]) -> None:
        for warning in await asyncio.to_thread(advice, command, os.environ, Path.cwd()):
            _say(f"rankwise: {warning}\n")

    async def _end_when_asked(self, process: subprocess.Popen[bytes], relay: signals.Relay) -> None:
        if not (self._job and self._watch):
            return
        _say(f"rankwise: ending the job, as {await self._watch.to_end} asks.\n")
        relay.close()
        self._job.ending = self._ended_by_us = True
        living = [rank.process.pid for rank in self._job.ranks if rank.is_alive]
        await asyncio.to_thread(end_descendants, 3.0, [process.pid, *living] if process.returncode is None else living)

    async def _conclude(self, exit_code: int) -> None:
        if self._job and self._watch:
            await asyncio.gather(self._job.until_gone(), *map(asyncio.wrap_future, self._last_words))
            report = await self._watch.conclude(exit_code)
            if self._job.out_of_time and report.verdict not in ("ok", "failure"):
                report = replace(report, cause=cause_at_time_limit(report.verdict, report.cause))
                if self._watch.leads:
                    self._job.notify(SIGNALLED)
            if self._verify:
                await self._watch.finish_verifying()
                if closing := self._watch.observations.verified:
                    self._job.notify(closing)
            self._write(report)

    def _publish(self, report: Report) -> None:
        _say(f"\n{report.text}")
        self._write(report)

    def _write(self, report: Report) -> None:
        if self._report:
            try:
                report_file.write(self._report, self._watch.observations.add_to(report) if self._watch else report)
            except OSError as error:
                _say(f"rankwise: cannot write the report to {self._report}: {error.strerror}\n")


def _allow_more_files() -> None:
    """Each rank and each DataLoader worker holds a connection to us. The job has been started, and keeps its limit."""
    if sys.platform != "win32":
        import resource

        with contextlib.suppress(ValueError, OSError):
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
