"""Where one rank stands in a report."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rankwise.runtime.diagnosis.waits import Wait, actors, waits_of
from rankwise.runtime.protocol.collectives import UNKNOWN, Collective
from rankwise.runtime.protocol.frames import Stack, without_generated, without_plumbing
from rankwise.runtime.protocol.snapshot import Snapshot, Thread


@dataclass(frozen=True)
class Standing:
    snapshot: Snapshot
    waits: Sequence[Wait] = ()
    stood_at: Stack = ()
    """For a rank that has ended, if it matters more where it was before."""

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Standing":
        return cls(snapshot, waits_of(snapshot))

    @property
    def rank(self) -> int:
        return self.snapshot.rank

    @property
    def collective(self) -> Collective | None:
        return self.waits[0].collective if self.waits else None

    @property
    def thread(self) -> Thread:
        """The one that the rank is described by."""
        threads = [wait.thread for wait in self.waits] or actors(self.snapshot.look)
        return min(threads, key=lambda thread: thread.activity in ("parked", "joining"), default=Thread())

    @property
    def stack(self) -> Stack:
        ending = self.snapshot.ending
        if self.stood_at:
            return self.stood_at
        if ending.raised:
            return ending.raised.stack
        if self.snapshot.ended:
            return ending.stack
        return self.thread.stack or (self.collective.stack if self.collective else ())

    def as_json(self) -> dict[str, Any]:
        snapshot, collective, stack = self.snapshot, self.collective, without_plumbing(self.stack)
        blocked = collective or snapshot.presence in ("silent", "exiting", "lost")
        others = [] if snapshot.ended else [each for each in actors(snapshot.look) if each is not self.thread]
        return {
            "rank": snapshot.rank,
            "host": snapshot.host,
            "pid": snapshot.pid,
            "state": "exited" if snapshot.presence == "exited" else "blocked" if blocked else "running",
            "collective": collective.name if collective and collective.name != UNKNOWN else None,
            "stack": frames_json(stack),
            "library_stack": frames_json(self.stack[: len(self.stack) - len(stack)]),
            "collective_number": collective.number if collective and not collective.is_p2p else None,
            "exit_code": snapshot.ending.exit_code,
            "error": snapshot.ending.raised and snapshot.ending.raised.message,
            "threads": [
                {"name": each.name or "MainThread", "stack": frames_json(without_plumbing(each.stack))}
                for each in others
            ],
            "workers": [
                {"worker": each.index, "pid": each.pid, "stack": frames_json(without_plumbing(each.stack))}
                for each in snapshot.workers
            ],
        }


def frames_json(stack: Stack) -> list[dict[str, Any]]:
    return [frame.as_json() for frame in without_generated(stack)]
