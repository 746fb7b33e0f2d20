"""A job that an editor owns: its output is read and labelled, and it cannot outlive us."""

import asyncio
import functools
import os
import subprocess
import sys
from collections.abc import Callable

from rankwise.runtime.node import reaper
from rankwise.runtime.node.detour import Detour, Notes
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
        self._detours: list[tuple[Arrival, Detour]] = []
        self._notes = Notes()
        self._reaper: asyncio.subprocess.Process | None = None

    async def start(self, command: Command, debugging: Debugging | None) -> None:
        (out_reading, out), (error_reading, error) = os.pipe(), os.pipe()
        for stream, descriptor in zip(_STREAMS, (out_reading, error_reading), strict=True):
            self._pipes.append(Pipe(descriptor, functools.partial(self._show_launcher, stream)))
        try:
            environment = await self._job.open(
                command.environment, (out, error), True, debugging, command.words, command.cwd
            )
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
        paths: list[str] = []
        outlets = arrival.outlets or (None, None)
        for stream, outlet in zip(_STREAMS, outlets, strict=True):
            path = os.path.join(self._job.folder, f"{stream}-{len(self._pipes) + len(self._detours)}")
            if outlet is None:
                os.mkfifo(path, 0o600)
                # Open for writing too, so that it does not read as closed before the rank has opened it.
                self._pipes.append(Pipe(os.open(path, os.O_RDWR), functools.partial(self._show_rank, arrival, stream)))
            else:
                try:
                    if paths and paths[0] and outlets[0] and os.path.samefile(outlets[0], outlet):
                        path = paths[0]  # `2>&1`, which keeps the two in order.
                    else:
                        author = functools.partial(self._name, arrival)
                        self._detours.append((arrival, Detour(path, outlet, self._notes, author)))
                except OSError:
                    path = ""  # The rank keeps what it has.
            paths.append(path)
        return paths

    def joined(self, arrival: Arrival) -> None:
        """The rank has opened its pipes."""
        for owner, detour in self._detours:
            if owner is arrival:
                detour.hand_over()

    def _name(self, arrival: Arrival) -> str:
        return next((rank.name for rank in self._job.ranks if rank.arrival is arrival), f"rank {arrival.rank}")

    def _show_launcher(self, stream: str, text: str) -> None:
        if self._job.ending:
            return
        lines = [(line, self._notes.take(line)) for line in text.removesuffix("\n").split("\n")]
        self._show(stream, "".join(labelled(line, author()) if author else f"{line}\n" for line, author in lines))

    def _show_rank(self, arrival: Arrival, stream: str, text: str) -> None:
        self._show(stream, labelled(text, self._name(arrival)))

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
        for _, detour in self._detours:
            detour.hand_over()
        while self._pipes:
            self._pipes.pop().close()
