"""The ranks' last collectives side by side: the `sequences` of a report's JSON.

There is a table for each of the few groups that matter most. A row is a position in the group's sequence, and ranks
that have done the same share a column.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from rankwise.runtime.diagnosis.history import Difference, Queue, queue_of, sequences_by_queue
from rankwise.runtime.diagnosis.labels import grouped, ranks_label, tensor_label
from rankwise.runtime.diagnosis.standing import Standing
from rankwise.runtime.protocol.collectives import Collective
from rankwise.runtime.protocol.frames import Frame, place_of
from rankwise.runtime.protocol.snapshot import Snapshot

_MOST_TABLES, _MOST_COLUMNS, _LAST_ROWS, _ROWS_AROUND = 3, 6, 5, 2

_Cell = tuple[str, str, Frame | None]
"""Its state, the collective, and where that was started."""


def side_by_side(
    standings: Sequence[Standing], suspects: Sequence[int], difference: Difference | None, world_size: int
) -> list[dict[str, Any]]:
    snapshots, blamed = {standing.rank: standing.snapshot for standing in standings}, set(suspects)
    queues = sequences_by_queue(snapshots.values())
    waited_in = {queue_of(each.snapshot, each.collective) for each in standings if each.collective} & queues.keys()
    differing: dict[Queue, int | None] = {}
    if difference:
        rank, collective = next(iter(difference.collectives.items()))
        differing[queue_of(snapshots[rank], collective)] = collective.number

    def importance(queue: Queue) -> tuple[bool, bool, int, Queue]:
        members = queue[1] or range(world_size)
        return queue not in differing, blamed.isdisjoint(members), -len(members), queue

    chosen = sorted((waited_in | differing.keys()) & queues.keys(), key=importance)[:_MOST_TABLES]
    tables = []
    for queue in chosen or sorted(queues, key=importance)[:1]:
        members = [snapshots[rank] for rank in queue[1] or snapshots if rank in snapshots]
        label = f"the group of {ranks_label(queue[1])}" if 0 < len(queue[1]) < world_size else "a group of all ranks"
        tables.append({"group": label, **_table(queue[0], members, queues[queue], differing.get(queue), blamed)})
    return tables


def _table(
    queue: str,
    members: list[Snapshot],
    sequences: Mapping[int, Mapping[int, Collective]],
    differs_at: int | None,
    suspects: set[int],
) -> dict[str, Any]:
    recorded = sorted(set().union(*sequences.values()))
    reached = {each.rank: _reached(each, queue) for each in members}
    unfinished = {
        each.rank: {one.number for one in each.record.pending if one.queue == queue} if each.record else set()
        for each in members
    }

    def cell(rank: int, number: int) -> _Cell:
        if each := sequences.get(rank, {}).get(number):
            state = "unfinished" if number in unfinished[rank] else "finished"
            return state, f"{each.name} {tensor_label(each)}".strip(), place_of(each.stack)
        last = reached[rank]
        return "unknown" if last is None else "finished" if number <= last else "not started", "", None

    def is_uneven(number: int) -> bool:
        return len({cell(rank, number)[0] for rank in reached} - {"unknown"}) > 1

    # With no difference in what they started, the ranks part where some have got further than others.
    earliest = min(
        [last + 1 for last in reached.values() if last is not None]
        + [number for numbers in unfinished.values() for number in numbers if number],
        default=0,
    )
    marked = differs_at or next((number for number in recorded if number >= earliest and is_uneven(number)), None)
    rows = [number for number in recorded if marked and abs(number - marked) <= _ROWS_AROUND]
    rows = sorted({*rows, *recorded[-_LAST_ROWS:]})
    cells = {rank: tuple(cell(rank, number) for number in rows) for rank in reached}
    columns = sorted(grouped(cells, cells.__getitem__), key=lambda ranks: (suspects.isdisjoint(ranks), -len(ranks)))
    return {
        "numbers": rows,
        "first_difference": marked,
        "columns": [
            {
                "ranks": ranks,
                "label": ranks_label(ranks),
                "cells": [
                    {"state": state, "collective": text, "place": place and place.as_json()}
                    for state, text, place in cells[ranks[0]]
                ],
            }
            for ranks in columns[:_MOST_COLUMNS]
        ],
        "ranks_left_out": sum(map(len, columns[_MOST_COLUMNS:])),
    }


def _reached(snapshot: Snapshot, queue: str) -> int | None:
    """The number of the last collective that it has started, if that is known."""
    record = snapshot.record
    return record.entered.get(queue, 0) if record and queue.partition(":")[0] in record.covers else None
