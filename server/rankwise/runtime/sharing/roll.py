"""The judge's roll call: asks every watcher how its ranks stand, and tells the fresh answers from the old.

Freshness never rests on a clock. A bulletin counts if it repeats the number of the round, which its writer can have
learnt only after the round began, or if its ranks have ended, which cannot go out of date.
"""

import asyncio
import math
import time
from collections.abc import Iterable
from dataclasses import dataclass

from rankwise.runtime.protocol.codec import ProtocolError
from rankwise.runtime.protocol.sharing import Bulletin
from rankwise.runtime.protocol.snapshot import Evidence
from rankwise.runtime.sharing.background import in_background
from rankwise.runtime.sharing.calls import Asked
from rankwise.runtime.sharing.member import Member
from rankwise.runtime.sources.shared import merged, without_overlap
from rankwise.runtime.sources.shared_folder import NODES, BulletinName, latest_bulletins

SILENT_AFTER = 12.0
"""A watcher that leaves a call unanswered for this long is taken for lost, until it answers."""
_CLOSE_LOOK_TAKES = 8.0
_TAKEN_WITHIN = 4.0
_PAUSE, _LONGEST_STEP = 0.1, 1.0


class Deposed(Exception):
    """Another member has become the judge, or the folder can no longer be used."""


@dataclass(frozen=True)
class Roll:
    heard: list[Bulletin]
    silent: list[Bulletin]
    evidence: Evidence
    mixed: bool
    """Two living watchers have a rank of the same number."""

    @property
    def members(self) -> tuple[str, ...]:
        return tuple(each.member for each in (*self.heard, *self.silent))


class RollCall:
    """For one term of a judge."""

    def __init__(self, member: Member) -> None:
        self._member = member
        self._read: dict[BulletinName, Bulletin] = {}
        self._current: list[Bulletin] = []
        self._waited = 0.0
        """The time that this term has spent listening. Our own delays, and the file system's, are left out."""
        self._lost: set[str] = set()
        self._heard_out: list[Bulletin] = []

    async def take(self, asked: Asked) -> Roll:
        """Raises `Deposed` or `OSError`."""
        number = await self._member.call(asked)
        answers: dict[str, Bulletin] = {}
        waited = 0.0
        while True:
            listed_at = time.monotonic()
            await self._refresh()
            for each in self._current:
                # A change that a member posts unasked, right after its answer, is as fresh as that.
                if each.answers == number or each.is_final or each.member in answers or self._is_last_word(each):
                    answers[each.member] = each
            heard = [answers[each.member] for each in self._current if each.member in answers]
            living = [each for each in heard if not each.is_final]
            if len(without_overlap(living)) < len(living):
                return Roll(heard, [], Evidence((), 0), mixed=True)
            seen = {snapshot.rank for each in heard for snapshot in each.snapshots}
            # One whose ranks another has answered for is awaited too, since it may be of a second job.
            unheard = [each for each in self._current if each.member not in answers]
            silent = [each for each in unheard if _has_others(each, seen)]
            known = seen | {snapshot.rank for each in silent for snapshot in each.snapshots}
            awaited = (each for each in unheard if each.member not in self._lost)
            expected = any(waited < self._patience(each, asked) for each in awaited)
            if not expected and (len(known) >= self._member.world_size or self._waited >= SILENT_AFTER):
                self._lost = {each.member for each in unheard}
                return _roll(heard, silent)
            await asyncio.sleep(_PAUSE)
            step = min(time.monotonic() - listed_at, _LONGEST_STEP)
            waited, self._waited = waited + step, self._waited + step

    def _patience(self, bulletin: Bulletin, asked: Asked) -> float:
        """Only one that has answered in this term can be busy with a close look. Our own node is never lost."""
        if bulletin.member == self._member.name.member:
            return math.inf
        is_busy = asked != "look" and bulletin.answers[:1] == (self._member.bench.call.term,)
        return SILENT_AFTER + is_busy * _CLOSE_LOOK_TAKES

    def _is_last_word(self, bulletin: Bulletin) -> bool:
        return bulletin.told_to_end and not any(bulletin is each for each in self._heard_out)

    def hear_out(self, roll: Roll) -> None:
        """What its members showed when they were told to end is old from now on."""
        self._heard_out += [each for each in roll.heard if each.told_to_end]

    async def wait_until_taken(self, ruling: str, roll: Roll) -> None:
        """A scheduler may kill every watcher once the first has exited, so the judge is not that one."""
        present = {each.member for each in roll.heard if each.exit_code is None or each.failing}
        for _ in range(round(_TAKEN_WITHIN / _PAUSE)):
            await self._refresh()
            if present - {self._member.name.member} <= {each.member for each in self._current if each.taken == ruling}:
                return
            await asyncio.sleep(_PAUSE)

    async def has_news(self, since: Roll) -> bool:
        """Whether a member has had something to say unasked."""
        await self._refresh()
        known = {each.member: each for each in (*since.heard, *since.silent)}
        return any(each is not known.get(each.member, each) for each in self._current)

    async def _refresh(self) -> None:
        if not self._member.is_judge:
            raise Deposed
        self._current = await in_background(self._read_current)

    def _read_current(self) -> list[Bulletin]:
        member, earlier = self._member, self._member.earlier
        names = [
            name
            for name in latest_bulletins(member.folder.names(NODES))
            if name.job == member.name.job and str(name) not in earlier.bulletins
        ]
        before = {name.member: (name, bulletin) for name, bulletin in self._read.items()}
        self._read = {}
        for name in names:
            known = before.get(name.member)
            try:
                is_new = known is None or known[0] != name
                self._read[name] = member.folder.read(NODES, str(name), Bulletin) if is_new or not known else known[1]
            except (OSError, ProtocolError):  # It has just been replaced, or has not reached this node whole.
                self._read.update([known] if known else [])
        # Once our own ranks have ended, the others' may have been restarted, and those are not what is judged.
        own = next((each for name, each in self._read.items() if name.member == member.name.member), None)
        current = (name for name, each in self._read.items() if not self._is_of_earlier_attempt(name, each))
        attempts = sorted(current, reverse=own is not None and own.is_final)
        chosen = {name.watcher: self._read[name] for name in attempts}
        return list((chosen | ({member.name.watcher: own} if own else {})).values())

    def _is_of_earlier_attempt(self, name: BulletinName, bulletin: Bulletin) -> bool:
        """A command may run one program after another, and be between two of them while ours has begun the next."""
        ended_well = bulletin.exit_code is None and not any(each.ending.failed for each in bulletin.snapshots)
        is_behind = ended_well and name.attempt < self._member.name.attempt
        return bulletin.is_final and (is_behind or name.member in self._member.earlier.members)


def _has_others(bulletin: Bulletin, ranks: set[int]) -> bool:
    return ranks.isdisjoint(snapshot.rank for snapshot in bulletin.snapshots)


def _newest_first(bulletins: Iterable[Bulletin]) -> list[Bulletin]:
    return sorted(bulletins, key=lambda each: (each.is_final, -each.written_at))


def _roll(heard: list[Bulletin], silent: list[Bulletin]) -> Roll:
    heard, silent = without_overlap(_newest_first(heard)), without_overlap(_newest_first(silent))
    # A watcher that has gone, and left ranks running, can say no more of them.
    gone = {each.member: each for each in heard if each.is_final and not all(one.ended for one in each.snapshots)}
    evidence = merged([each for each in heard if each.member not in gone], [*silent, *gone.values()])
    return Roll(heard, silent, evidence, mixed=False)
