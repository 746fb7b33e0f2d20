"""Evidence from the ranks of a job that we have started on this machine."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace

from rankwise.runtime.node import procfs
from rankwise.runtime.node.job import Job
from rankwise.runtime.node.link import answer_within
from rankwise.runtime.node.rank import Rank
from rankwise.runtime.protocol.messages import Depth, ListSources
from rankwise.runtime.protocol.snapshot import Ending, Evidence, Look, Snapshot, Thread

_LIST_WITHIN = 1.0
_EXIT_WITHIN = 5.0


class LaunchedJob:
    def __init__(self, job: Job) -> None:
        self._job = job

    async def look(self, depth_for: Callable[[Snapshot], Depth]) -> bool:
        """Returns whether the evidence is fresh: every rank has answered, or has long failed to."""
        ranks = self._job.ranks
        await asyncio.gather(*(rank.observe(depth_for(rank.snapshot()), even_if_busy=True) for rank in ranks))
        if not self._job.interrupted and any(rank.unprinted_error for rank in ranks):
            self._job.note_failure()
        elif not any(rank.snapshot().ending.failed for rank in self._job.ranks):
            self._job.forget_failure()  # The program has handled its exception after all.
        if any(rank.is_unwinding and not rank.unprinted_error for rank in ranks):
            return False  # In a moment it is known whether that is a failure.
        return not any(rank.overdue and not rank.silent and not rank.exited for rank in ranks)

    async def wait_for_answers(self) -> None:
        """Until each rank has answered the question that is open now, or counts as silent."""
        await asyncio.gather(*(rank.wait_for_answer() for rank in self._job.ranks))

    async def look_from_outside(self) -> None:
        await asyncio.gather(*(rank.look_from_outside() for rank in self._job.ranks))

    def evidence(self, sure: bool = False) -> Evidence:
        """With `sure`, a rank that only seems to have exited counts as unseen, or as `exiting`."""
        ranks = sorted(self._job.ranks, key=lambda rank: rank.number)
        snapshots = [rank.snapshot() for rank in ranks]
        if sure and all(snapshot.ended for snapshot in snapshots):
            snapshots = [_if_lingering(rank) or snapshot for rank, snapshot in zip(ranks, snapshots, strict=True)]
        elif sure:
            snapshots = [each for rank, each in zip(ranks, snapshots, strict=True) if not self._may_return(rank)]
        return Evidence(tuple(snapshots), self._job.world_size, self._job.out_of_time)

    async def files(self) -> list[str]:
        """The user's own, those on the stacks first. The cause of a hang may lie in a call that has returned."""
        files = self.files_on_stacks() + [file for rank in self._job.ranks for file in rank.sources]
        if living := [rank for rank in self._job.ranks if not rank.exited and not rank.silent]:
            files += await answer_within(_LIST_WITHIN, living[0].ask(ListSources())) or []
        return files

    def files_on_stacks(self) -> list[str]:
        ranks = self._job.ranks
        stacks = [thread.stack for rank in ranks for thread in rank.look.threads]
        stacks += [rank.raised.stack if rank.raised else rank.last_stack for rank in ranks]
        return [frame.filename for stack in stacks for frame in stack if frame.library is None]

    def _may_return(self, rank: Rank) -> bool:
        if rank.gone and not rank.orderly and rank.is_alive:
            return True  # It has only closed our socket.
        # A wrapper script of its own may have run some other Python before the real program.
        wrapped = sum(other.arrival.parent == rank.arrival.parent for other in self._job.ranks) == 1
        return rank.exited and not rank.in_group and wrapped and procfs.is_alive(rank.arrival.parent)


def _if_lingering(rank: Rank) -> Snapshot | None:
    """A process can hang after Python's exit handlers, as in NCCL's destructors, and then it keeps its GPU."""
    snapshot = rank.snapshot()
    lingered = time.monotonic() - snapshot.ending.at
    # One that has only closed our socket, or become another program, may be at work.
    if not (rank.orderly or rank.raised) or lingered < _EXIT_WITHIN or not rank.is_alive:
        return None
    return replace(snapshot, look=Look(lingered, (Thread(),)), presence="exiting", ending=Ending())
