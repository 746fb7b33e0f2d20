"""Finds the first collective at which the ranks' sequences differ.

NCCL pairs collectives by position, so one too many on a rank can pass: a scalar all-reduce pairs with a barrier, or
with the next all-reduce of its size. The sums are wrong from there on, and the job hangs much later, elsewhere.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from rankwise.runtime.diagnosis.labels import grouped
from rankwise.runtime.protocol.collectives import Collective
from rankwise.runtime.protocol.snapshot import Evidence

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
    queues: dict[tuple[str, tuple[int, ...]], dict[int, dict[int, Collective]]] = {}
    later: dict[tuple[int, str, int], int] = {}
    """How many collectives a rank has started since. It orders differences in different groups."""
    for snapshot in evidence.snapshots:
        record = snapshot.record
        history = (record.history or record.pending) if record else ()
        for count, each in enumerate(reversed(history)):
            if each.number is not None and not each.is_p2p:
                group = snapshot.look.groups.get(each.group or "")
                key = (each.queue, group.members if group else ())
                queues.setdefault(key, {}).setdefault(snapshot.rank, {})[each.number] = each
                later[snapshot.rank, each.queue, each.number] = count
    pending = {(each.rank, one) for each in evidence.snapshots if each.record for one in each.record.pending}
    found = []
    for (queue, members), sequences in queues.items():
        for number in sorted({number for sequence in sequences.values() for number in sequence}):
            started = {rank: sequence[number] for rank, sequence in sequences.items() if number in sequence}
            if variants := _variants(started, sequences, number, by_place):
                whole = all(1 in sequence for sequence in sequences.values())
                difference = Difference(started, variants, members, pending.isdisjoint(started.items()), whole)
                found.append((max(later[rank, queue, number] for rank in started), difference))
                break
    return max(found, key=lambda each: each[0])[1] if found else None


def _variants(
    started: dict[int, Collective], sequences: Mapping[int, _Sequence], number: int, by_place: bool
) -> list[list[int]]:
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
