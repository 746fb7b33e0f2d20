"""A job's ranks, as their agents connect and go."""

import asyncio
import json
import os
import shutil
import signal
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rankwise import agent
from rankwise.agent.settings import JOB_VARIABLE, OWNER_VARIABLE, Debugging, Settings, rank_variables
from rankwise.job import remains
from rankwise.job.causes import is_follow_on
from rankwise.job.failure import explain_lost_batch
from rankwise.job.labels import ranks_label
from rankwise.job.rank import Arrival, Rank
from rankwise.job.status import Collective, Raised, read_stack
from rankwise.job.switchboard import Switchboard

_STARTUP = str(Path(agent.__file__).parent / "startup")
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

    async def debug(self, rank: Rank, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Talks to a rank's debugger until it goes."""

    async def restarting(self) -> None:
        """New ranks are about to replace those that have gone."""


class Job:
    def __init__(self, listener: Listener) -> None:
        self.ranks: list[Rank] = []
        self.ever_attached = False
        self.other_error: Raised | None = None
        """The last exception that ended a process which is no rank, such as the launcher."""
        self.failing_since: float | None = None
        self.failure_explained = False
        self.ending = False
        """We are ending the job, so what dies now is no news."""
        self.interrupted = False
        """Someone has asked it to end, so neither is a rank that dies of a signal."""
        self._listener = listener
        self._switchboard = Switchboard(self._accept)
        self.folder = self._switchboard.folder
        self._arrivals: dict[int, Arrival] = {}
        self._making_room = asyncio.Lock()
        self._spawned = 0
        self._said: set[str] = set()

    async def open(
        self, environment: Mapping[str, str], streams: tuple[int, int], tethered: bool, debugging: Debugging | None
    ) -> dict[str, str]:
        """Returns the environment to start the command with. `streams` are the descriptors that it will write to."""
        address = await self._switchboard.open()
        identities = [_identity(descriptor) for descriptor in streams]
        token, inherited = self._switchboard.token, rank_variables(environment)
        settings = Settings(address, token, self.folder, inherited, identities, tethered, debugging)
        path = os.pathsep.join(filter(None, [_STARTUP, environment.get("PYTHONPATH")]))
        kept = {name: value for name, value in environment.items() if name != OWNER_VARIABLE}
        return kept | {JOB_VARIABLE: settings.encode(), "PYTHONPATH": path}

    def close(self) -> None:
        self._switchboard.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    async def until_gone(self) -> None:
        """After the command has exited, its ranks' last words may still be on their way, and even their first."""
        deadline = time.monotonic() + _LAST_WORDS
        while (self._arrivals or any(not rank.gone for rank in self.ranks)) and time.monotonic() < deadline:
            await asyncio.sleep(0.01)

    @property
    def world_size(self) -> int:
        return max([self._spawned, *(max(rank.world_size or 0, rank.number + 1) for rank in self.ranks)])

    @property
    def local_size(self) -> int:
        """How many ranks this node is known to be starting."""
        return max([self._spawned, *(rank.arrival.local_size or 0 for rank in self.ranks)])

    def notify(self, text: str) -> None:
        """Once, however many ranks have the same to say."""
        if text not in self._said:
            self._said.add(text)
            self._listener.say(f"rankwise: {text}\n")

    async def _accept(
        self, greeting: dict[str, Any], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        channel, pid = greeting.pop("channel"), greeting.pop("pid")
        rank = next((rank for rank in self.ranks if rank.arrival.pid == pid and not rank.gone), None)
        if channel == "event":
            writer.write(json.dumps(await self._on_event(pid, rank, greeting.pop("event"), greeting)).encode() + b"\n")
            await writer.drain()
        elif channel == "rank":
            await self._serve(Rank(self._arrivals.pop(pid), writer), reader)
        elif rank:
            await self._listener.debug(rank, reader, writer)

    async def _serve(self, rank: Rank, reader: asyncio.StreamReader) -> None:
        self.ranks.append(rank)
        self.ever_attached = True
        self._listener.joined(rank)
        self._mention_other_nodes()
        pid = rank.arrival.pid
        with remains.watching(pid) as exit_code:
            await rank.listen(reader)
            rank.exit_code = rank.exit_code or exit_code()
        rank.last_stack = remains.crash_stack(self.folder, pid, rank.arrival.stdlib)
        if rank.exit_code and rank in self.ranks and not self.interrupted:
            self._note_failure()
        self._listener.changed(rank)

    async def _on_event(self, pid: int, rank: Rank | None, event: str, details: dict[str, Any]) -> dict[str, Any]:
        if event == "arrival":
            arrival = self._arrivals[pid] = Arrival(pid, **details)
            async with self._making_room:
                await self._make_room(arrival.rank)
            return {"paths": self._listener.pipes_for(arrival)}
        if event == "exception":
            return {"shown": self._on_exception(rank, details)}
        if event == "notice":
            self.notify(details["text"])
        elif event == "lost_batch":
            self.notify(explain_lost_batch(Raised(**details)))
        elif event == "spawn":
            self._spawned = details["children"]
        elif rank:
            if event == "group":
                rank.number, rank.world_size, rank.on_gloo = details["rank"], details["world_size"], details["gloo"]
                rank.in_group = True
                self._mention_other_nodes()
            elif event == "farewell":
                rank.orderly = True
                rank.note_end()
            elif event == "resignation":
                self.ranks.remove(rank)
            self._listener.changed(rank)
        return {}

    async def _make_room(self, number: int) -> None:
        """torchrun restarts failed ranks, and a script may run one job after another."""
        if any(number in (rank.number, rank.arrival.rank) and rank.exited for rank in self.ranks):
            await self._listener.restarting()
            self.ranks = [rank for rank in self.ranks if not rank.exited]
            self.failing_since, self.failure_explained = None, False

    def _on_exception(self, rank: Rank | None, details: dict[str, Any]) -> bool:
        """Returns whether our report will stand in for the traceback."""
        exit_codes, last = details.pop("exit_codes"), details.get("last_collective")
        raised = replace(
            Raised(**details), stack=read_stack(details["stack"]), last_collective=last and Collective(**last)
        )
        if rank and raised.kind == "SignalException":  # A forked rank has inherited the launcher's handler.
            rank.exit_code = -signal.SIGTERM
            return False
        if rank:
            known = any(other.raised and other.raised.message == raised.message for other in self.ranks)
            rank.raised = raised
            rank.note_end()
            self._note_failure()
            return self.ending or not self.failure_explained or known or is_follow_on(raised)
        for pid, code in exit_codes or ():
            for each in self.ranks:
                if each.arrival.pid == pid and code and not self.interrupted:
                    each.exit_code = each.exit_code or code
                    self._note_failure()
        if exit_codes and self.failing_since is not None:
            return True
        self.other_error = raised
        return self.ending

    def _note_failure(self) -> None:
        if self.failing_since is None:
            self.failing_since = time.monotonic()

    def _mention_other_nodes(self) -> None:
        sizes = {rank.world_size for rank in self.ranks}
        if len(self.ranks) == self.local_size < self.world_size and sizes == {self.world_size}:
            here = ranks_label(rank.number for rank in self.ranks)
            self.notify(f"This node runs {here} of {self.world_size}. The ranks on other nodes are not seen from here.")


def _identity(descriptor: int) -> list[int] | None:
    try:
        status = os.fstat(descriptor)
    except OSError:
        return None
    return [status.st_dev, status.st_ino]
