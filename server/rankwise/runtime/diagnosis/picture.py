"""Who waits for whom, in few enough boxes to draw: the `waits` of a report's JSON.

Ranks share a box if they do the same kind of thing at the same place, equally far from the suspects. So a pipeline of
a thousand ranks, in hundreds of groups, comes out as a few stages that wait for each other.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from rankwise.runtime.diagnosis import causes
from rankwise.runtime.diagnosis.exchanges import Exchange, Exchanges
from rankwise.runtime.diagnosis.labels import grouped, ranks_label
from rankwise.runtime.diagnosis.standing import Standing
from rankwise.runtime.diagnosis.table import doing
from rankwise.runtime.protocol.frames import Frame, place_of
from rankwise.runtime.protocol.snapshot import Evidence

_MOST_BOXES = 12
_FARTHEST_TOLD_APART = 4


def who_waits_for_whom(standings: Sequence[Standing], suspects: Sequence[int], world_size: int) -> list[dict[str, Any]]:
    """The suspects' boxes come first, and then the others by their distance from those."""
    seen, blamed = {standing.rank: standing for standing in standings}, set(suspects)
    awaited = _awaited(standings, world_size)
    distances = _distances(blamed, awaited)
    ranks = sorted({*seen, *blamed, *range(world_size)}, key=lambda rank: (distances.get(rank, world_size), rank))
    deeds = {rank: _deed(seen[rank], world_size) if rank in seen else "not seen" for rank in ranks}
    places = {rank: place_of(seen[rank].stack) if rank in seen else None for rank in ranks}
    kinds = {rank: each.name if rank in seen and (each := seen[rank].collective) else deeds[rank] for rank in ranks}

    def layer(rank: int) -> Hashable:
        role = _role(seen.get(rank), rank in blamed)
        return role, min(distances[rank], _FARTHEST_TOLD_APART) if rank in distances else None

    ever_coarser: list[Callable[[int], Hashable]] = [
        lambda rank: (layer(rank), deeds[rank], places[rank]),
        lambda rank: (layer(rank), kinds[rank], places[rank]),
        layer,
    ]
    for key in ever_coarser:
        if len(boxes := grouped(ranks, key)) <= _MOST_BOXES:
            break
    box_of = {rank: index for index, box in enumerate(boxes) for rank in box}
    return [
        {
            "ranks": sorted(box),
            "label": ranks_label(box),
            "role": _role(seen.get(box[0]), box[0] in blamed),
            "doing": deeds[box[0]] if len({deeds[rank] for rank in box}) == 1 else _either([kinds[n] for n in box]),
            "place": _common([places[rank] for rank in box]),
            "waits_for": sorted(
                {box_of[peer] for peers in {awaited.get(rank, frozenset()) for rank in box} for peer in peers}
            ),
        }
        for box in boxes
    ]


def _awaited(standings: Sequence[Standing], world_size: int) -> dict[int, frozenset[int]]:
    """For each rank that waits, those that have yet to do their part, or else those that are held up in it."""
    evidence = Evidence(tuple(standing.snapshot for standing in standings), world_size)
    exchanges = Exchanges(evidence, {standing.rank: standing.waits for standing in standings})
    known = {*range(world_size), *(standing.rank for standing in standings)}
    by_exchange: dict[Exchange, frozenset[int]] = {}
    awaited = {}
    for standing in standings:
        if standing.collective:
            exchange = exchanges.of(standing.rank, standing.collective)
            if exchange not in by_exchange:
                by_exchange[exchange] = frozenset((exchange.awaited or {rank for rank, _ in exchange.behind}) & known)
            peers = by_exchange[exchange]
            awaited[standing.rank] = peers - {standing.rank} if standing.rank in peers else peers
    return awaited


def _distances(suspects: set[int], awaited: Mapping[int, frozenset[int]]) -> dict[int, int]:
    distances, latest, distance = dict.fromkeys(suspects, 0), suspects, 0
    while latest := {rank for rank, peers in awaited.items() if rank not in distances and not peers.isdisjoint(latest)}:
        distance += 1
        distances |= dict.fromkeys(latest, distance)
    return distances


def _role(standing: Standing | None, is_suspect: bool) -> str:
    if is_suspect:
        return "suspect"
    if standing is None:
        return "unseen"
    return "waiting" if standing.waits else "other"


def _deed(standing: Standing, world_size: int) -> str:
    ending = standing.snapshot.ending
    if ending.raised and not standing.waits:
        return "lost its connection" if causes.is_follow_on(ending.raised) else f"raised {ending.raised.kind}"
    if ending.exit_code and not standing.waits:
        code = ending.exit_code
        return f"ended by {causes.signal_name(code)}" if code < 0 else f"exited with code {code}"
    return doing(standing, world_size)


def _either(kinds: list[str]) -> str:
    return " or ".join(sorted(set(kinds)))


def _common(places: list[Frame | None]) -> dict[str, Any] | None:
    return places[0].as_json() if places[0] and len(set(places)) == 1 else None
