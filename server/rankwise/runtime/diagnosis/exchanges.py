"""Matches a collective that one rank has started with what the other ranks have done about it."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from rankwise.runtime.diagnosis.waits import Wait, oldest_of_each_queue
from rankwise.runtime.protocol.collectives import BATCH, HANDLE, UNKNOWN, Collective, Group, Record
from rankwise.runtime.protocol.snapshot import Evidence, Snapshot

_Part = Literal["absent", "clashing", "done", "maybe"]
_OPPOSITE = {"send": "recv", "recv": "send"}
_OPAQUE = (HANDLE, BATCH)
"""As the name of a single part: it is not known what is sent or received."""


@dataclass(eq=False)
class Exchange:
    """One collective across its ranks, or sends and receives that can only finish together."""

    collective: Collective
    present: list[tuple[int, Collective]] = field(default_factory=list)
    """The ranks that have started it, each with its own part."""
    absent: set[int] = field(default_factory=set)
    """They have not started it, or cannot be seen."""
    clashing: set[int] = field(default_factory=set)
    """They have started something else in its place. No waiting cures that."""
    versions: dict[int, Hashable] = field(default_factory=dict)
    """If they clash: what each of the ranks that disagree has started."""
    roots: dict[int, int] = field(default_factory=dict)
    """If they clash only in this: the rank that each names as the source or destination."""
    done: set[int] = field(default_factory=set)
    maybe: set[int] = field(default_factory=set)
    """Whether they have started it cannot be told."""
    needs_all: bool = True
    """Otherwise any one of the absent ranks may be the one that it waits for."""
    behind: list[tuple[int, Collective]] = field(default_factory=list)
    """Earlier collectives of the present ranks. If nobody is absent, it is stuck behind one of them."""

    @property
    def awaited(self) -> set[int]:
        return self.absent | self.clashing or self.maybe

    @property
    def unfinished_on(self) -> set[int]:
        return self.absent | {rank for rank, _ in self.present}


class Exchanges:
    def __init__(self, evidence: Evidence, waits: Mapping[int, Sequence[Wait]]) -> None:
        self._world_size, self._waits = evidence.world_size, waits
        self._snapshots = {snapshot.rank: snapshot for snapshot in evidence.snapshots}
        self._known: dict[Hashable, Exchange] = {}

    def of(self, rank: int, collective: Collective) -> Exchange:
        if collective.connecting:
            return self._known.get((rank, collective)) or self._connection(rank, collective)
        if collective.is_p2p:
            return self._known.get((rank, collective)) or self._transfer(rank, collective)
        members, count = self._group(rank, collective).members, self._count(rank, collective)
        # Ranks that agree share one exchange, which keeps a job of a thousand ranks linear.
        key = (collective.queue, members, collective.number or -(count or 0), collective.signature)
        if key not in self._known:
            self._known[key] = exchange = Exchange(collective, needs_all=collective.group is not None)
            for peer in self.members(rank, collective):
                part = self._part_of(peer, collective, members, count)
                if isinstance(part, Collective):
                    exchange.present.append((peer, part))
                else:
                    getattr(exchange, part).add(peer)
            if not (exchange.awaited or exchange.done):
                exchange.behind = self.earlier(exchange)
            for peer in self.members(rank, collective) if exchange.clashing else ():
                if peer in self._snapshots and (theirs := _in_place_of(collective, self._snapshots[peer].record)):
                    exchange.versions[peer] = theirs.signature
            if not exchange.clashing and len(set((roots := self._roots_named_in(exchange)).values())) > 1:
                exchange.clashing, exchange.versions, exchange.roots = set(roots), dict(roots), roots
        return self._known[key]

    def earlier(self, exchange: Exchange) -> list[tuple[int, Collective]]:
        """What the present ranks have queued before it."""
        return [each for each in self._earlier(exchange) if each not in exchange.present]

    def head_on(self, exchange: Exchange) -> list[Exchange]:
        """What the peer of a lone send or receive has queued for this rank instead. NCCL runs a pair's in order."""
        (rank, own), *others = exchange.present or [(-1, exchange.collective)]
        if others or own.side != "device" or own.connecting or own.peer not in exchange.absent & self._snapshots.keys():
            return []
        assert own.peer is not None
        wanted = replace(own, peer=rank).communicator
        theirs = [each for each in self._started(self._snapshots[own.peer]) if each.communicator == wanted]
        return [self.of(own.peer, each) for each in theirs[:1] if not each.connecting]

    def in_place_of(self, exchange: Exchange) -> Iterator[tuple[int, Collective]]:
        """The batches that absent ranks have queued on a collective's communicator. NCCL runs those first."""
        wanted = exchange.collective
        for rank in () if wanted.is_p2p or wanted.side != "device" else exchange.absent & self._snapshots.keys():
            theirs = (each for each in self._started(self._snapshots[rank]) if each.communicator == wanted.communicator)
            if (first := next(theirs, None)) and first.parts:
                yield rank, first

    def members(self, rank: int, collective: Collective) -> Sequence[int]:
        return self._group(rank, collective).members or range(self._world_size)

    def perhaps_unfinished(self, rank: int) -> tuple[Collective, ...]:
        """With NCCL's recorder off: the last collectives that this rank has counted, where a peer has not got past."""
        guesses = (Collective(UNKNOWN, name, side="device") for name in self._snapshots[rank].look.groups)
        return tuple(
            guess
            for guess in guesses
            if (count := self._count(rank, guess))
            and any(self._is_short_of(peer, guess, count) for peer in self.members(rank, guess))
        )

    def _roots_named_in(self, exchange: Exchange) -> dict[int, int]:
        """The recorder has no roots. On gloo the call is still on the stack, if it is its queue's only one."""
        return {
            rank: call.root
            for rank, own in exchange.present
            for wait in self._waits.get(rank, ())
            if (call := wait.thread.call) and call.root is not None
            if own.side == "host" and (call.name, call.queue) == (own.name, own.queue)
            if sum(each.queue == own.queue for each in self._started(self._snapshots[rank])) == 1
        }

    def _is_short_of(self, rank: int, guess: Collective, count: int) -> bool:
        own = self._count(rank, guess)
        calls = (each for wait in self._waits.get(rank, ()) if wait.certainty != "guess" for each in wait.candidates)
        return own is not None and own - any(each.queue == guess.queue for each in calls) < count

    def _group(self, rank: int, collective: Collective) -> Group:
        snapshot = self._snapshots.get(rank)
        return (snapshot.look.groups.get(collective.group or "") if snapshot else None) or Group()

    def _count(self, rank: int, collective: Collective) -> int | None:
        return self._group(rank, collective).started.get(collective.side)

    def _started(self, snapshot: Snapshot) -> list[Collective]:
        """All that a rank has under way: what its recorder shows, and then what only its stacks do."""
        if snapshot.ended:
            return []
        pending = list(snapshot.look.record.pending if snapshot.look.record else ())
        waited_in = (each for wait in self._waits.get(snapshot.rank, ()) for each in wait.candidates)
        return pending + [each for each in waited_in if each not in pending]

    def _part_of(
        self, rank: int, collective: Collective, members: tuple[int, ...], count: int | None
    ) -> _Part | Collective:
        peer = self._snapshots.get(rank)
        namesake = peer.look.groups.get(collective.group or "") if peer else None
        if peer is None or (peer.ending.raised and peer.ended) or (namesake and namesake.members != members):
            return "absent"
        record = peer.record or Record()
        theirs = [
            each
            for each in self._started(peer)
            if each.side == collective.side
            and not (each.is_p2p or each.connecting)
            and (each.group == collective.group or None in (each.group, collective.group))
        ]
        recorded, entered = collective.side in record.covers, record.entered.get(collective.queue, 0)
        if recorded and collective.number is not None and entered is not None:
            return _part_by_number(collective, record, theirs) if entered >= collective.number else "absent"
        their_count = None if recorded or peer.ended else self._count(rank, collective)
        if paired := next((each for each in oldest_of_each_queue(theirs) if each.pairs_with(collective)), None):
            in_step = paired.group == collective.group and (None in (count, their_count) or count == their_count)
            return paired if in_step else "maybe"
        if count is None or their_count is None or any(each.group is None for each in theirs):
            return "absent"
        # It may have started this one asynchronously, and gone on.
        return "maybe" if their_count > count or (their_count == count and not theirs) else "absent"

    def _earlier(self, exchange: Exchange) -> Iterator[tuple[int, Collective]]:
        for rank, own in exchange.present:
            started = self._started(self._snapshots[rank])
            for each in oldest_of_each_queue(started[: started.index(own)]):
                # A GPU's streams wait for each other. gloo's groups do not.
                if each.side == own.side and (own.side == "device" or each.queue == own.queue):
                    yield rank, each

    def _connection(self, rank: int, collective: Collective) -> Exchange:
        """A communicator is made when all its ranks come to use it, whatever for."""
        exchange = Exchange(collective, needs_all=collective.group is not None)
        for peer in self.members(rank, collective) if collective.peer is None else (rank, collective.peer):
            wanted = (
                collective if collective.peer is None or peer == rank else replace(collective, peer=rank)
            ).communicator
            snapshot = self._snapshots.get(peer)
            started = self._started(snapshot) if snapshot else []
            if theirs := next((each for each in started if each.connecting and each.communicator == wanted), None):
                exchange.present.append((peer, theirs))
                self._known[peer, theirs] = exchange
            elif snapshot and snapshot.record and wanted in snapshot.record.connected:
                exchange.maybe.add(peer)
            else:
                exchange.absent.add(peer)
        return exchange

    def _transfer(self, rank: int, collective: Collective) -> Exchange:
        """A batch finishes as a whole, so it ties together all the sends and receives that pair with its parts."""
        exchange = Exchange(collective, [(rank, collective)], needs_all=False)
        self._known[rank, collective] = exchange
        for owner, whole in exchange.present:  # It grows meanwhile.
            for part in whole.parts or (whole,):
                everyone = [each for each in self.members(owner, part) if each != owner]
                peers = everyone if part.peer is None else [part.peer]
                matches = [(peer, *found) for peer in peers if (found := self._counterpart(peer, owner, part))]
                if not matches:
                    finished = all(self._has_finished(peer, owner, part) for peer in peers)
                    (exchange.done if finished else exchange.absent).update(peers)
                elif part.name in _OPAQUE or any(their_part.name in _OPAQUE for _, _, their_part in matches):
                    exchange.maybe.update(peers)
                else:
                    peer, theirs, their_part = matches[0]
                    if _sizes_differ(part, their_part):
                        exchange.clashing.add(peer)
                        exchange.versions |= {owner: part, peer: their_part}
                    elif (peer, theirs) not in exchange.present:
                        exchange.present.append((peer, theirs))
                        self._known.setdefault((peer, theirs), exchange)
        if len(exchange.present) > 1 or collective.parts:
            exchange.behind = self.earlier(exchange)
        return exchange

    def _counterpart(self, peer: int, rank: int, part: Collective) -> tuple[Collective, Collective] | None:
        """What `peer` has under way that pairs with this send or receive: the whole, and the part of it."""
        started = self._started(self._snapshots[peer]) if peer in self._snapshots else []
        for whole in started:
            for other in whole.parts or (whole,):
                if not other.is_p2p or other.connecting or other.side != part.side or other.peer not in (None, rank):
                    continue
                if part.name in _OPAQUE or other.name in _OPAQUE:
                    return whole, other
                opposite = _OPPOSITE.get(part.name) == other.name or None in (part.peer, other.peer)
                in_turn = None in (part.number, other.number) or part.number == other.number
                if (
                    (other.group, other.tag) == (part.group, part.tag)
                    and opposite
                    and in_turn
                    and part.name != other.name
                ):
                    return whole, other
        return None

    def _has_finished(self, peer: int, rank: int, part: Collective) -> bool:
        snapshot = self._snapshots.get(peer)
        if snapshot is None or snapshot.record is None or part.number is None:
            return False
        theirs = replace(part, name=_OPPOSITE[part.name], peer=rank)
        unfinished = (each for whole in snapshot.record.pending for each in whole.parts or (whole,))
        if any((each.queue, each.number) == (theirs.queue, part.number) for each in unfinished):
            return False
        return (snapshot.record.entered.get(theirs.queue) or 0) >= part.number


def _in_place_of(collective: Collective, record: Record | None) -> Collective | None:
    position, recorded = (collective.queue, collective.number), (*record.pending, *record.history) if record else ()
    return next((each for each in recorded if (each.queue, each.number) == position), None)


def _part_by_number(collective: Collective, record: Record, theirs: list[Collective]) -> _Part | Collective:
    """For a rank that has reached the collective's position."""
    same = _in_place_of(collective, record)
    if same and not same.pairs_with(collective):
        # Older releases number the collectives of two ranks differently, and a short recorder may not show it.
        return "maybe" if collective.side == "device" and theirs and theirs[0].pairs_with(collective) else "clashing"
    if same in record.pending:
        return same if same in theirs else "absent"  # Or else it has exited without finishing.
    return "done"


def _sizes_differ(one: Collective, other: Collective) -> bool:
    if one.side == "host" or one.shape is None or other.shape is None:
        return False
    return one.dtype == other.dtype and math.prod(one.shape) != math.prod(other.shape)
