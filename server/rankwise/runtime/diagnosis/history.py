"""Finds the first collective at which the ranks' sequences differ.

NCCL pairs collectives by position, so one too many on a rank can pass: a scalar all-reduce pairs with a barrier, or
with the next all-reduce of its size. The sums are wrong from there on, and the job hangs much later, elsewhere.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from rankwise.runtime.diagnosis.labels import grouped
from rankwise.runtime.protocol.collectives import Collective, Record
from rankwise.runtime.protocol.snapshot import Evidence, Snapshot

Queue = tuple[str, tuple[int, ...]]
"""Its name, and the members of its group, since two groups can have one name."""
_Sequence = Mapping[int, Collective]
"""By number."""

_LOOK_AHEAD = 8


@dataclass(frozen=True)
class Difference:
    collectives: dict[int, Collective]
    """What each rank started at that position."""
    variants: list[list[int]]
    """The ranks, grouped by what they did."""
    members: tuple[int, ...]
    passed: bool
    """It has finished all the same."""
    certainly_first: bool
    """Otherwise the recorder has forgotten earlier collectives."""


def first_difference(evidence: Evidence, by_place: bool = True) -> Difference | None:
    """With `by_place`, equal collectives from different lines count too, if one rank is one ahead after that."""
    records = {snapshot.rank: record for snapshot in evidence.snapshots if (record := snapshot.record)}
    pending = {(rank, each) for rank, record in records.items() for each in record.pending}
    found = []
    for (_, members), sequences in sequences_by_queue(evidence.snapshots).items():
        for number in sorted(set().union(*sequences.values())):
            started = {rank: sequence[number] for rank, sequence in sequences.items() if number in sequence}
            if variants := _variants(started, sequences, number, by_place):
                whole = all(1 in sequence for sequence in sequences.values())
                difference = Difference(started, variants, members, pending.isdisjoint(started.items()), whole)
                found.append((max(_started_since(records[rank], each) for rank, each in started.items()), difference))
                break
    return max(found, key=lambda each: each[0])[1] if found else None


def sequences_by_queue(snapshots: Iterable[Snapshot]) -> dict[Queue, dict[int, dict[int, Collective]]]:
    """For each queue and rank, the collectives that its recorder holds, by number. Sends and receives are left out."""
    queues: dict[Queue, dict[int, dict[int, Collective]]] = {}
    for snapshot in snapshots:
        record = snapshot.record
        own: dict[tuple[str, str | None], dict[int, Collective]] = {}
        for each in reversed((record.history or record.pending) if record else ()):
            if each.number is not None and not each.is_p2p:
                if (each.side, each.group) not in own:
                    own[each.side, each.group] = {}
                    queues.setdefault(queue_of(snapshot, each), {})[snapshot.rank] = own[each.side, each.group]
                own[each.side, each.group][each.number] = each
    return queues


def queue_of(snapshot: Snapshot, collective: Collective) -> Queue:
    group = snapshot.look.groups.get(collective.group or "")
    return collective.queue, group.members if group else ()


def _started_since(record: Record, collective: Collective) -> int:
    """It orders differences in different groups."""
    return next(count for count, each in enumerate(reversed(record.history or record.pending)) if each is collective)


def _variants(
    started: dict[int, Collective], sequences: Mapping[int, _Sequence], number: int, by_place: bool
) -> list[list[int]]:
    if len(set(map(id, started.values()))) == 1:  # Sources share equal collectives, of which there can be millions.
        return []
    variants = grouped(started, lambda rank: started[rank].signature)
    if len(variants) > 1:
        return variants
    variants = grouped(started, lambda rank: started[rank].stack) if by_place else []
    pairs = [(sequences[variants[0][0]], sequences[other[0]]) for other in variants[1:]]
    # Ranks may well call one broadcast from two lines. But then they go on together.
    shifted = any(_is_ahead(one, other, number) or _is_ahead(other, one, number) for one, other in pairs)
    return variants if shifted else []


def _is_ahead(one: _Sequence, other: _Sequence, number: int) -> bool:
    """Whether the two run through the same lines once `one` has lost its collective at `number`."""
    numbers = [each for each in range(number, number + _LOOK_AHEAD) if each + 1 in one and each in other]
    return bool(numbers) and all(one[each + 1].stack and one[each + 1].stack == other[each].stack for each in numbers)
