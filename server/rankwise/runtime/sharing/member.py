"""One watcher's part in the shared folder, for one attempt of its ranks: it answers calls, and takes rulings.

While its ranks advance it writes only when they come or go, and reads one short listing now and then.
"""

import asyncio
import functools
import socket
import time
from collections.abc import Awaitable, Callable, Collection, Hashable
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

from rankwise.runtime.protocol.codec import ProtocolError
from rankwise.runtime.protocol.sharing import Bulletin, Ruling, with_histories
from rankwise.runtime.protocol.snapshot import Snapshot
from rankwise.runtime.sharing.background import in_background, nap
from rankwise.runtime.sharing.calls import BEAT, Asked, Bench, Call, calls_among, claim_name
from rankwise.runtime.sources.shared import later_by
from rankwise.runtime.sources.shared_folder import CALLS, NODES, NOTES, BulletinName, SharedFolder

T = TypeVar("T")

_SHORT_HISTORY, _HISTORY_OF_ALL = 16, 32_000
"""Collectives in a bulletin: for each rank in an ordinary round, and for the whole job in a report."""
_HUNG_AFTER = 20.0
_RETRY_AFTER = 30.0
_SETTLED_AFTER = 15.0
"""One more bulletin then. A watcher that has started after our first takes that for an earlier job's."""
_LONGEST_STEP = 3.0
"""If more has passed between two listings, it was we who were held up."""


class Ranks(Protocol):
    """What a member needs of the ranks that it speaks for."""

    def snapshots(self) -> tuple[Snapshot, ...] | None:
        """None while there is no telling, as in the moments after a failure."""

    async def look(self, closely: bool) -> bool:
        """Returns whether it has brought fresh evidence."""


@dataclass(frozen=True)
class Earlier:
    """What was in the folder before this attempt began. It belongs to another job or attempt."""

    bulletins: frozenset[str] = frozenset()
    calls: frozenset[str] = frozenset()
    members: Collection[str] = ()
    """Those that a ruling on an earlier attempt's failure has named, whatever they have written since."""
    notes: frozenset[str] = frozenset()

    @classmethod
    def list(cls, folder: SharedFolder, members: Collection[str] = ()) -> "Earlier":
        bulletins, calls, notes = (frozenset(folder.names(part)) for part in (NODES, CALLS, NOTES))
        return cls(bulletins, calls, members, notes)


class Member:
    def __init__(
        self,
        folder: SharedFolder,
        name: BulletinName,
        world_size: int,
        earlier: Earlier,
        ranks: Ranks,
        take: Callable[[Ruling], None],
    ) -> None:
        self.folder, self.name, self.world_size, self.earlier = folder, name, world_size, earlier
        self.ranks, self._take = ranks, take
        self.bench = Bench(name.job, earlier.calls)
        self.failing = self.cut_short = self.out_of_time = self.has_ruled = False
        self.withdrawn = False
        """It has no peers after all. A bulletin that it left behind would pass for a lost node's."""
        self.as_told_to_end: tuple[Snapshot, ...] | None = None
        self.exit_code: int | None = None
        self.listed: list[str] = []
        """The names in the folder `calls`, at the last step."""
        self.steps = 0
        """Each has read the rulings, and then posted what was to be posted."""
        self._alarm = asyncio.Event()
        self._error: str | None = None
        self._busy_since: float | None = None
        self._began_at = self._listed_at = self._called_at = time.monotonic()
        self._posted: Hashable = None
        self._answered: tuple[int, ...] = ()
        self._read_rulings = set(earlier.calls)
        self._taken = ""
        self._own_call: Call | None = None
        self._beat_at = 0.0
        self._calling = asyncio.Lock()

    @property
    def problem(self) -> str | None:
        """Why the folder cannot be used just now."""
        hangs = self._busy_since is not None and time.monotonic() - self._busy_since > _HUNG_AFTER
        return "its file system does not answer" if hangs else self._error

    @property
    def is_judge(self) -> bool:
        return self._own_call is not None and self._own_call.term >= self.bench.call.term and not self.problem

    def wake(self) -> None:
        self._alarm.set()

    def give_up(self, reason: str) -> None:
        self._error = reason

    async def run(self) -> None:
        while True:
            try:
                await self._step()
                self._error = None
            except OSError as error:
                self._error, self._posted = error.strerror or str(error), None
                # An old bulletin would make the others take this node for dead, or its last attempt for this one.
                await in_background(lambda: self.folder.remove(NODES, str(self.name)))
            self.steps += 1
            await nap(_RETRY_AFTER if self._error else self._pause(), self._alarm)

    def _pause(self) -> float:
        """Longer in a large job, to spare the file server."""
        in_session = self._own_call or self.failing or time.monotonic() - self._called_at < 2 * BEAT
        return (1 + min(self.world_size / 1024, 1)) * (0.2 if in_session else 1.0)

    async def _timed(self, work: Callable[[], T]) -> T:
        self._busy_since = time.monotonic()
        try:
            return await in_background(work)
        finally:
            self._busy_since = None

    async def _step(self) -> None:
        names, before = await self._timed(lambda: self.folder.names(CALLS)), self.bench.call
        self.bench.see(names, min(time.monotonic() - self._listed_at, _LONGEST_STEP))
        self.listed, self._listed_at, call = names, time.monotonic(), self.bench.call
        if (call.term, call.round) != (before.term, before.round):
            self._called_at = self._listed_at
        await self._take_rulings(names)
        if self._own_call and self.is_judge and self._listed_at - self._beat_at > BEAT:
            await self._replace_call(lambda own: own)
        is_asked = self.bench.is_taken and call.round and (call.term, call.round) != self._answered
        await self._post(call if is_asked else None)

    async def _take_rulings(self, names: list[str]) -> None:
        new = [name for name in names if name.startswith(f"{self.name.job}-") and name.endswith(".verdict")]
        for name in sorted(set(new) - self._read_rulings, key=lambda name: [(len(n), n) for n in name.split("-")]):
            try:
                ruling = await self._timed(functools.partial(self.folder.read, CALLS, name, Ruling))
            except (OSError, ProtocolError):
                continue  # It may not have reached this node whole.
            if name not in self._read_rulings:
                self._read_rulings.add(name)
                if self.name.member in ruling.members:
                    self._taken = name if ruling.is_last else self._taken
                    self._take(ruling)

    async def _post(self, call: Call | None) -> None:
        if self.withdrawn:
            await self._timed(lambda: self.folder.remove(NODES, str(self.name)))
            return
        bulletin = self._bulletin()
        if bulletin is None:
            return
        if call and not (bulletin.is_final or bulletin.told_to_end):
            if not await self.ranks.look(closely=call.asked != "look") or (bulletin := self._bulletin()) is None:
                return
            bulletin = replace(bulletin, answers=(call.term, call.round))
        elif self._gist(bulletin) == self._posted:
            return
        whole = bulletin.is_final or bulletin.told_to_end or bulletin.failing or (call and call.asked != "look")
        length = max(_SHORT_HISTORY, _HISTORY_OF_ALL // self.world_size) if whole else _SHORT_HISTORY
        old, new = self.name, replace(self.name, serial=self.name.serial + 1)

        def write() -> None:
            self.folder.post(NODES, str(new), lambda now: self._as_written(bulletin, length, now))
            self.folder.remove(NODES, str(old))

        await self._timed(write)
        self.name, self._posted, self._answered = new, self._gist(bulletin), bulletin.answers

    def _bulletin(self) -> Bulletin | None:
        snapshots, told = self.as_told_to_end or self.ranks.snapshots(), self.as_told_to_end is not None
        if not snapshots:
            return None
        return Bulletin(
            self.name.member,
            socket.gethostname(),
            self.world_size,
            snapshots,
            failing=self.failing,
            told_to_end=told,
            exit_code=None if told else self.exit_code,
            cut_short=self.cut_short,
            out_of_time=self.out_of_time,
            taken=self._taken,
        )

    def _gist(self, bulletin: Bulletin) -> Hashable:
        """A change in this is posted unasked."""
        ranks = [(each.rank, each.pid, each.ended, each.ending.exit_code or 0) for each in bulletin.snapshots]
        joined = all(each.look.groups for each in bulletin.snapshots)
        settled = not bulletin.is_final and time.monotonic() - self._began_at > _SETTLED_AFTER
        return (*ranks, joined, settled, replace(bulletin, snapshots=(), answers=()))

    def _as_written(self, bulletin: Bulletin, length: int, now: float) -> Bulletin:
        offset = now - time.monotonic()
        # A job that ends well leaves only enough to show where its ranks stood.
        length = _SHORT_HISTORY if bulletin.exit_code == 0 and not self.bench.is_taken else length

        def shortened(each: Snapshot) -> Snapshot:
            histories = (
                record.history[-length:] if record else () for record in (each.look.record, each.ending.record)
            )
            return later_by(offset, with_histories(each, *histories))

        snapshots = tuple(map(shortened, bulletin.snapshots))
        return replace(bulletin, snapshots=snapshots, began_at=self._began_at + offset, written_at=now)

    async def as_judge(self, work: Callable[[], Awaitable[None]]) -> None:
        """Does the work, unless another member is the judge, or becomes it first. Raises `OSError`."""
        job, term = self.name.job, self.bench.call.term + 1

        def claim() -> bool:
            if not self.folder.create(CALLS, claim_name(job, term)):
                return False
            calls = calls_among(self.folder.names(CALLS), job)
            self.folder.remove(CALLS, *(name for name, call in calls.items() if call.term < term))
            return all(call.term <= term for call in calls.values())

        if self.bench.is_taken or not await in_background(claim):
            return
        self._own_call, self._beat_at = Call(term), time.monotonic()
        try:
            await work()
            await self._replace_call(lambda own: replace(own, asked="closed"))
        finally:
            self._own_call = None

    async def call(self, asked: Asked) -> tuple[int, int]:
        """Opens a round. Returns what a bulletin that answers it will say."""
        call = await self._replace_call(lambda own: replace(own, round=own.round + 1, asked=asked))
        self.wake()
        return call.term, call.round

    async def _replace_call(self, change: Callable[[Call], Call]) -> Call:
        async with self._calling:
            old, job = self._own_call, self.name.job
            if old is None:
                return Call()
            new = self._own_call = replace(change(old), beat=old.beat + 1)
            self._beat_at = time.monotonic()

            def write() -> None:
                self.folder.create(CALLS, new.name(job))
                self.folder.remove(CALLS, old.name(job))

            await in_background(write)
            return new

    async def hand_down(self, ruling: Ruling) -> str:
        """Posts it for the others, and returns its name."""
        self.has_ruled = True
        call = await self._replace_call(lambda own: own)
        name = f"{self.name.job}-{call.term}-{call.beat}.verdict"
        self._read_rulings.add(name)
        await in_background(lambda: self.folder.post(CALLS, name, lambda now: replace(ruling, written_at=now)))
        return name
