"""A job that runs as if we were not there: on our terminal, in our process group, and not depending on us."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path

from rankwise.job.job import Job, Listener
from rankwise.job.keeper import end_descendants
from rankwise.job.report import Report
from rankwise.job.watch import Watch

DEADLOCK_EXIT_CODE = 3

Advice = Callable[[Sequence[str], Mapping[str, str], Path], list[str]]
"""Gives warnings about running a command with an environment, in a folder."""

_ENDING = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")
_PASSED_ON = {getattr(signal, name) for name in (*_ENDING, "SIGUSR1", "SIGUSR2") if hasattr(signal, name)}


def run_watched(
    command: list[str], hang_after: float, end_on_deadlock: bool, report: Path | None, advice: Advice
) -> int:
    """Returns the exit code, as a shell would give it."""
    return asyncio.run(_Run(hang_after, end_on_deadlock, report).run(command, advice))


def _say(text: str) -> None:
    with contextlib.suppress(OSError, ValueError):
        print(text, end="", file=sys.stderr, flush=True)


async def _harmlessly(work: Awaitable[None]) -> None:
    try:
        await work
    except Exception:
        _say(f"rankwise: internal error, which leaves the job untouched:\n{traceback.format_exc()}")


class _Run(Listener):
    def __init__(self, hang_after: float, end_on_deadlock: bool, report: Path | None) -> None:
        self._hang_after, self._end_on_deadlock, self._report = hang_after, end_on_deadlock, report
        self._job: Job | None = None
        self._watch: Watch | None = None
        self._ended_by_us = False

    def say(self, text: str) -> None:
        _say(text)

    async def restarting(self) -> None:
        if self._watch:
            await self._watch.explain_failure()

    async def run(self, command: list[str], advice: Advice) -> int:
        environment: Mapping[str, str] = os.environ
        try:
            self._job = Job(self)
            environment = await self._job.open(os.environ, (1, 2), tethered=False, debugging=None)
            self._watch = Watch(self._job, self._hang_after, Path.cwd(), self._publish)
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
        _pass_signals_to(process, self._on_signal)
        duties = [
            self._advise(advice, command),
            self._end_when_stuck(process),
            *([self._watch.run()] if self._watch else []),
        ]
        tasks = [asyncio.create_task(_harmlessly(duty)) for duty in duties]
        code = await asyncio.to_thread(process.wait)
        code = DEADLOCK_EXIT_CODE if self._ended_by_us else code if code >= 0 else 128 - code
        await asyncio.wait(tasks[:2] if self._ended_by_us else tasks[:1])
        await _harmlessly(self._conclude(code))
        return code

    def _on_signal(self, number: int) -> None:
        if self._job and signal.Signals(number).name in _ENDING:
            self._job.interrupted = True

    async def _advise(self, advice: Advice, command: list[str]) -> None:
        for warning in await asyncio.to_thread(advice, command, os.environ, Path.cwd()):
            _say(f"rankwise: {warning}\n")

    async def _end_when_stuck(self, process: subprocess.Popen[bytes]) -> None:
        if not (self._end_on_deadlock and self._job and self._watch):
            return
        await self._watch.stuck.wait()
        _say("rankwise: ending the job, as --on-hang exit asks.\n")
        self._job.ending = self._ended_by_us = True
        living = [rank.arrival.pid for rank in self._job.ranks if not rank.gone]
        await asyncio.to_thread(end_descendants, 3.0, [process.pid, *living])

    async def _conclude(self, exit_code: int) -> None:
        if self._job and self._watch:
            await self._job.until_gone()
            self._write(await self._watch.conclude(exit_code))

    def _publish(self, report: Report) -> None:
        _say(f"\n{report.text}")
        self._write(report)

    def _write(self, report: Report) -> None:
        if self._report:
            try:
                _replace(self._report, json.dumps(report.as_json(), indent=2) + "\n")
            except OSError as error:
                _say(f"rankwise: cannot write the report to {self._report}: {error.strerror}\n")


def is_plain_file(path: Path) -> bool:
    """Or nothing yet. Not so are /dev/stdout and a link."""
    return not os.path.lexists(path) or (path.is_file() and not path.is_symlink())


def _replace(path: Path, text: str) -> None:
    """A script that waits for the report must not read half of one."""
    if not is_plain_file(path):
        path.write_text(text)
        return
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_text(text)
    draft.replace(path)


def _pass_signals_to(process: subprocess.Popen[bytes], notice: Callable[[int], None]) -> None:
    """What the terminal sends reaches the job by itself, and a second Ctrl-C would cut its clean-up short.

    Call it before any thread is started, and after the job has been: both inherit the signal mask.
    """

    def pass_on(number: int, from_terminal: bool) -> None:
        notice(number)
        if not from_terminal:
            with contextlib.suppress(OSError, ValueError):
                process.send_signal(number)

    if sys.platform != "linux":
        for each in _PASSED_ON:
            signal.signal(each, lambda number, _: pass_on(number, number == signal.SIGINT and os.isatty(0)))
        return

    def receive() -> None:
        while True:
            info = signal.sigwaitinfo(heeded)
            pass_on(info.si_signo, info.si_code > 0 and info.si_signo != signal.SIGHUP)

    heeded = {number for number in _PASSED_ON if signal.getsignal(number) != signal.SIG_IGN}
    signal.pthread_sigmask(signal.SIG_BLOCK, heeded)
    threading.Thread(target=receive, daemon=True).start()
