"""A job's ranks on this machine, as their agents connect and go."""

import asyncio
import json
import os
import shutil
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rankwise.runtime.diagnosis.causes import is_follow_on, same_error
from rankwise.runtime.diagnosis.failure import explain_lost_batch
from rankwise.runtime.diagnosis.labels import ranks_label
from rankwise.runtime.node import injection, procfs
from rankwise.runtime.node.companion import Companion
from rankwise.runtime.node.link import Link
from rankwise.runtime.node.rank import Rank, WorkerProcess
from rankwise.runtime.node.server import AgentServer
from rankwise.runtime.protocol import messages, settings
from rankwise.runtime.protocol.messages import Arrival, Event, Failure, Hello, ProcessId, Receipt, from_line, to_line
from rankwise.runtime.protocol.settings import Debugging, Settings
from rankwise.runtime.protocol.snapshot import Raised

_LAST_WORDS = 1.0


class Listener:
    """What a job tells whoever runs it."""

    def say(self, text: str) -> None:
        """Something for the user, in whole lines."""

    def pipes_for(self, arrival: Arrival) -> list[str]:
        """Paths that the rank is to use as its standard output and error."""
        return []

    def joined(self, rank: Rank) -> None:
        pass

    def changed(self, rank: Rank) -> None:
        """It has a new number, or has ended, or has turned out to be no rank and is no longer among `Job.ranks`."""

    async def stands_by(self, companion: Companion) -> None:
        """It has connected, and waits to be told where the breakpoints are."""

    async def debug(self, rank: Rank, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Talks to the debugger of a rank or a companion until it goes."""

    async def visit(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Answers another program's questions about the job until it goes."""

    async def failing(self, rank: Rank) -> None:
        """It is the first to raise, and waits for this to return. Then the launcher will end the others."""

    async def step_ended(self, rank: Rank, step: messages.StepEnded) -> str | None:
        """The rank waits for this to return, with the reason for which it is to stop, if any."""

    async def restarting(self) -> None:
        """New ranks are about to replace those that have gone."""


class Job:
    def __init__(self, listener: Listener, verifies: bool = False) -> None:
        self.verifies = verifies
        self.attempt = 0
        """How often its ranks have been replaced."""
        self.on_reading: Callable[[int, Any], None] = lambda attempt, reading: None
        """Gets what the checks in a process have found, as JSON values."""
        self._readers = 0
        self.ranks: list[Rank] = []
        self.ever_attached = False
        self.other_error: Raised | None = None
        """The last exception that ended a process which is no rank, such as the launcher."""
        self.failing_since: float | None = None
        self.failure_explained = False
        self.shown_errors: list[Raised] = []
        """Those whose tracebacks a report has shown."""
        self.ending = False
        """We are ending the job, so what dies now is no news."""
        self.out_of_time = False
        """As in `Evidence`."""
        self.interrupted = False
        """Someone has asked it to end, so neither is a rank that dies of a signal."""
        self.is_shared = False
        """Its ranks on other nodes are seen through a shared folder."""
        self.bad_arguments: messages.BadArguments | None = None
        self.obstacle: Callable[[], str | None] = lambda: None
        """Says what in the command or its scripts keeps ranks from attaching."""
        self._companions: dict[ProcessId, Companion] = {}
        self._listener = listener
        self._server = AgentServer(self._accept, self.notify)
        self.folder = self._server.folder
        self._arrivals: dict[ProcessId, Arrival] = {}
        self._making_room = asyncio.Lock()
        self._spawned = 0
        self._said: set[str] = set()

    async def open(
        self,
        environment: Mapping[str, str],
        streams: tuple[int, int],
        tethered: bool,
        debugging: Debugging | None,
        command: Sequence[str] = (),
        cwd: Path = Path(),
    ) -> dict[str, str]:
        """Returns the environment to start the command with. `streams` are the descriptors that it will write to."""
        self.obstacle = lambda: injection.obstacle(command, cwd)
        address = await self._server.open()
        identities, inherited = tuple(map(_identity, streams)), settings.rank_variables(environment)
        recorder = environment.keys().isdisjoint((settings.RECORDER_VARIABLE, settings.OLD_RECORDER_VARIABLE))
        told = Settings(address, self._server.token, self.folder, inherited, identities, tethered, debugging, recorder)
        told = replace(told, verify=self.verifies)
        added = {
            settings.JOB_VARIABLE: told.encode(),
            **injection.variables(environment, command, cwd, self.folder),
            **({settings.OLD_RECORDER_VARIABLE: str(settings.RECORDER_SIZE)} if recorder else {}),
        }
        return {name: value for name, value in environment.items() if name != settings.OWNER_VARIABLE} | added

    def close(self) -> None:
        self._server.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    async def until_gone(self) -> None:
        """After the command has exited, its ranks' last words may still be on their way, and even their first."""
        deadline = time.monotonic() + _LAST_WORDS
        while (
            self._arrivals or self._readers or any(not rank.gone for rank in self.ranks)
        ) and time.monotonic() < deadline:
            await asyncio.sleep(0.01)

    @property
    def world_size(self) -> int:
        return max([self._spawned, *(max(rank.world_size or 0, rank.number + 1) for rank in self.ranks)])

    @property
    def local_size(self) -> int:
        """How many ranks this node is known to be starting."""
        return max([self._spawned, *(rank.arrival.local_size or 0 for rank in self.ranks)])

    @property
    def numbered(self) -> list[Rank]:
        """The ranks whose numbers hold for the whole job. `mp.spawn` counts from 0 on each node."""
        return [rank for rank in self.ranks if rank.in_group or not self._spawned]

    @property
    def has_rank_zero(self) -> bool:
        return any(rank.number == 0 for rank in self.numbered)

    def notify(self, text: str) -> None:
        """Once, however many ranks have the same to say."""
        if text not in self._said:
            self._said.add(text)
            self._listener.say(f"rankwise: {text}\n")

    def why_no_rank(self) -> str:
        return self.obstacle() or injection.NOT_A_RANK

    def note_failure(self) -> None:
        if self.failing_since is None:
            self.failing_since = time.monotonic()

    def forget_failure(self) -> None:
        self.failing_since, self.failure_explained = None, False

    def _rank_of(self, process: ProcessId) -> Rank | None:
        return next((rank for rank in self.ranks if rank.process == process and not rank.gone), None)

    async def _accept(self, hello: Hello, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if hello.channel == "rank":
            await self._serve(Rank(hello.process, self._arrivals.pop(hello.process), Link(writer), self.notify), reader)
        elif hello.channel == "visit":
            await self._listener.visit(reader, writer)
        elif hello.channel == "checks":
            await self._read_checks(reader)
        elif hello.channel == "crash":
            await self._await_crash(hello.process, writer)
        elif hello.channel == "debugger":
            if rank := self._rank_of(hello.process) or self._companions.get(hello.process):
                await self._listener.debug(rank, reader, writer)
        elif (line := await reader.readline()).endswith(b"\n"):
            event = from_line(line, Event)[0]
            if isinstance(event, messages.WorkerArrival):
                await self._serve_worker(hello.process, event, reader, Link(writer))
            elif isinstance(event, messages.CompanionArrival):
                await self._serve_companion(hello.process, event, reader, Link(writer))
            else:
                writer.write(to_line(await self._on_event(hello.process, event)))
                await writer.drain()

    async def _serve(self, rank: Rank, reader: asyncio.StreamReader) -> None:
        self.ranks.append(rank)
        self.ever_attached = True
        self._listener.joined(rank)
        self._mention_other_nodes()
        with procfs.watching(rank.process.pid) as exit_code:
            await rank.link.listen(reader)
            rank.note_end()
            rank.exit_code = rank.exit_code or exit_code()
        rank.last_stack = rank.crash_log.main_stack(Path(self.folder, f"crash-{rank.process.pid}"), rank.arrival.stdlib)
        if rank.exit_code == -signal.SIGSEGV and rank.crash_log.began_as_abort:
            # `faulthandler` reads the stacks of threads that still run, and may crash before it gets to the main one.
            rank.exit_code, rank.last_stack = -signal.SIGABRT, ()
        if rank.exit_code and rank in self.ranks and not self.interrupted:
            self.note_failure()
        self._listener.changed(rank)

    async def _read_checks(self, reader: asyncio.StreamReader) -> None:
        attempt, self._readers = self.attempt, self._readers + 1
        try:
            while (line := await reader.readline()).endswith(b"\n"):
                self.on_reading(attempt, json.loads(line))
                await asyncio.sleep(0)  # Ranks wait for other answers of ours.
        finally:
            self._readers -= 1

    async def _await_crash(self, process: ProcessId, writer: asyncio.StreamWriter) -> None:
        if rank := self._rank_of(process):
            connection = writer.get_extra_info("socket").dup()
            writer.close()  # It would read at once.
            await rank.crash_log.receive(connection, self._look_before_crash)

    async def _look_before_crash(self) -> None:
        # NCCL's watchdog may have begun to abort what was pending, so there the look before says more.
        if not any("device" in group.started for rank in self.ranks for group in rank.look.groups.values()):
            await asyncio.gather(*(rank.look_before_crash() for rank in self.ranks))

    async def _serve_worker(
        self, process: ProcessId, arrival: messages.WorkerArrival, reader: asyncio.StreamReader, link: Link
    ) -> None:
        if rank := self._rank_of(ProcessId(process.host, arrival.owner)):
            rank.workers.append(worker := WorkerProcess(arrival.index, process.pid, link))
            try:
                await link.listen(reader)
            finally:
                rank.workers.remove(worker)

    async def _serve_companion(
        self, process: ProcessId, arrival: messages.CompanionArrival, reader: asyncio.StreamReader, link: Link
    ) -> None:
        owner = None if arrival.owner is None else self._rank_of(ProcessId(process.host, arrival.owner))
        self._companions[process] = companion = Companion(process, arrival, owner, link, self.notify)
        if arrival.owner is not None and owner and arrival.index is not None:
            listening = self._serve_worker(process, messages.WorkerArrival(arrival.owner, arrival.index), reader, link)
        else:
            listening = link.listen(reader)
        try:
            await asyncio.gather(listening, self._listener.stands_by(companion))
        finally:
            if self._companions.get(process) is companion:
                del self._companions[process]

    async def _on_event(self, process: ProcessId, event: Event) -> Receipt:
        rank = self._rank_of(process)
        match event:
            case Arrival():
                self._arrivals[process] = event
                async with self._making_room:
                    await self._make_room(event)
                return Receipt(pipes=tuple(self._listener.pipes_for(event)))
            case Failure():
                return Receipt(
                    shown=await self._on_rank_failure(rank, event) if rank else self._on_failure(process, event)
                )
            case messages.StepEnded() if rank:
                return Receipt(stop=await self._listener.step_ended(rank, event))
            case messages.Notice(text):
                self.notify(text)
            case messages.LostBatch(raised):
                self.notify(explain_lost_batch(raised))
            case messages.BadArguments():
                if event.text and event != self.bad_arguments:
                    self._listener.say(event.text)
                self.bad_arguments = event
            case messages.Spawning(children):
                self._spawned = children
            case messages.JoinedGroup() if rank:
                rank.number, rank.world_size, rank.in_group = event.rank, event.world_size, True
                rank.note_groups(event.groups)
                self._mention_other_nodes()
            case messages.Exit(look) if rank:
                rank.orderly, rank.last_record = True, look.record or rank.last_record
                rank.note_groups(look.groups)
                rank.note_end()
            case messages.Deregister() if rank:
                self.ranks.remove(rank)
        if rank:
            self._listener.changed(rank)
        return Receipt()

    async def _make_room(self, arrival: Arrival) -> None:
        """torchrun restarts failed ranks, and a script may run one job after another."""
        if any(rank.exited and _replaces(arrival, rank) for rank in self.ranks):
            await self._listener.restarting()
            self.attempt += 1
            self.ranks = [rank for rank in self.ranks if not rank.exited]
            self.forget_failure()

    async def _on_rank_failure(self, rank: Rank, failure: Failure) -> bool:
        """Returns whether our report will stand in for the traceback."""
        raised = failure.raised
        if raised.kind == "SignalException":  # A forked rank has inherited the launcher's handler.
            rank.exit_code = -signal.SIGTERM
            return False
        rank.sources, rank.last_record = failure.sources, failure.look.record
        rank.note_groups(failure.look.groups)
        if raised.unwinding:
            rank.note_unwinding(raised)
            return False
        first = self.failing_since is None
        rank.raised = raised
        rank.note_end()
        self.note_failure()
        if first:
            await self._listener.failing(rank)
        known = any(same_error(raised, shown) for shown in self.shown_errors)
        return self.ending or not self.failure_explained or known or is_follow_on(raised)

    def _on_failure(self, process: ProcessId, failure: Failure) -> bool:
        """Of a process that is no rank. A launcher's tells us the exit codes of its ranks."""
        for rank in self.ranks:
            code = (failure.exit_codes or {}).get(str(rank.process.pid))
            if code and rank.process.host == process.host and not self.interrupted:
                rank.exit_code = rank.exit_code or code
                self.note_failure()
        if failure.exit_codes and self.failing_since is not None:
            return True
        self.other_error = failure.raised
        return self.ending

    def _mention_other_nodes(self) -> None:
        sizes = {rank.world_size for rank in self.ranks}
        if not self.is_shared and len(self.ranks) == self.local_size < self.world_size and sizes == {self.world_size}:
            here = ranks_label(rank.number for rank in self.ranks)
            self.notify(
                f"This node runs {here} of {self.world_size}. The ranks on other nodes are not seen from here. "
                "For one verdict on the whole job, give each node's `rankwise run` the same --shared-dir."
            )


def _replaces(arrival: Arrival, rank: Rank) -> bool:
    """The number alone does not tell: an attempt can be over before all its ranks have been seen."""
    return arrival.rank in (rank.number, rank.arrival.rank) or (arrival.restarts or 0) > (rank.arrival.restarts or 0)


def _identity(descriptor: int) -> tuple[int, ...]:
    try:
        status = os.fstat(descriptor)
    except OSError:
        return ()
    return status.st_dev, status.st_ino
