"""A job that an editor owns: its output is read and labelled, and it cannot outlive us."""

import asyncio
import functools
import os
import subprocess
import sys
from collections.abc import Callable

from rankwise.runtime.node import reaper
from rankwise.runtime.node.job import Job
from rankwise.runtime.node.launch import Command
from rankwise.runtime.node.output import Pipe, labelled
from rankwise.runtime.protocol.messages import Arrival
from rankwise.runtime.protocol.settings import Debugging

_STREAMS = ("stdout", "stderr")


class Tether:
    def __init__(self, job: Job, show: Callable[[str, str], None]) -> None:
        """`show` takes a stream's name and whole lines."""
        self._job, self._show = job, show
        self._pipes: list[Pipe] = []
        self._reaper: asyncio.subprocess.Process | None = None

    async def start(self, command: Command, debugging: Debugging | None) -> None:
        (out_reading, out), (error_reading, error) = os.pipe(), os.pipe()
        for stream, descriptor in zip(_STREAMS, (out_reading, error_reading), strict=True):
            self._pipes.append(Pipe(descriptor, functools.partial(self._show_launcher, stream)))
        try:
            environment = await self._job.open(command.environment, (out, error), tethered=True, debugging=debugging)
            self._reaper = await asyncio.create_subprocess_exec(
                *[sys.executable, "-I", "-S", reaper.__file__, reaper.PACKAGES, self._job.folder, *command.words],
                cwd=command.cwd,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=error,
                start_new_session=True,
            )
        finally:
            os.close(out)
            os.close(error)

    def pipes_for(self, arrival: Arrival) -> list[str]:
        if sys.platform == "win32":
            return []
        paths = []
        for stream in _STREAMS:
            paths.append(os.path.join(self._job.folder, f"{stream}-{len(self._pipes)}"))
            os.mkfifo(paths[-1], 0o600)
            # Open for writing too, so that it does not read as closed before the rank has opened it.
            self._pipes.append(Pipe(os.open(paths[-1], os.O_RDWR), functools.partial(self._show_rank, arrival, stream)))
        return paths

    def _show_launcher(self, stream: str, text: str) -> None:
        if not self._job.ending:
            self._show(stream, text)

    def _show_rank(self, arrival: Arrival, stream: str, text: str) -> None:
        number = next((rank.number for rank in self._job.ranks if rank.arrival is arrival), arrival.rank)
        self._show(stream, labelled(text, number))

    def drain(self) -> None:
        for pipe in self._pipes:
            pipe.drain()

    async def wait(self) -> int:
        """Returns the command's exit code, when none of its processes is left."""
        assert self._reaper
        return await self._reaper.wait()

    def end(self) -> None:
        self.drain()
        self._job.ending = True
        if self._reaper and self._reaper.stdin and not self._reaper.stdin.is_closing():
            self._reaper.stdin.write(b".")
            self._reaper.stdin.close()

    def close(self) -> None:
        self.end()
        while self._pipes:
            self._pipes.pop().close()
