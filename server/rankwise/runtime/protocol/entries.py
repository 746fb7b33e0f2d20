"""Reads the entries of torch's flight recorder, as torch 2.4 and newer write them.

An entry is a dictionary for one collective. These things about them are not obvious:

- gloo leaves `state` at `scheduled`, and retires an entry when it is done. It records no sends or receives.
- NCCL's `state` turns `completed` a moment before its watchdog retires the entry.
- Each operation of a coalesced group, such as `batch_isend_irecv`, has an entry that never completes. A closing entry,
  `nccl:coalesced`, follows and completes for all. It is not marked as P2P, and repeats the last collective's number.
- Older releases count such a batch as a collective, though only some ranks may take part in it. So the numbers
  of one collective differ between ranks, unless the batches are taken out again.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .collectives import BATCH, Collective, Group, Record, plain_name, side_of

Entry = Mapping[str, Any]
Locate = Callable[[Collective, Entry], Collective]
"""Adds to a collective what its entry's frames say."""

_DTYPES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
}
# `gloo:all_reduce`, `nccl:_all_gather_base`, `nccl:send 0->1`, `nccl:recv 1<-0`
_NAME = re.compile(r"(?:(?P<backend>\w+):)?(?P<name>\w*)(?: \d+(?:->|<-)(?P<peer>\d+))?")


def read_entries(
    entries: Sequence[Entry], groups: Mapping[str, Group], history: int = 0, locate: Locate | None = None
) -> Record:
    """`entries` are those of one recorder, oldest first. The record keeps the last `history` of them."""
    # Otherwise the oldest have been overwritten, or only the unfinished were dumped, and nothing can be counted.
    whole = not entries or entries[-1].get("record_id") == len(entries) - 1
    units = list(_units(_of_current_groups(entries)))
    collectives = _numbered(units, groups, whole)
    unfinished = _unfinished(units, collectives)

    def located(index: int) -> Collective:
        return locate(collectives[index], units[index][0]) if locate else collectives[index]

    return Record(
        tuple(dict.fromkeys(each.side for each in collectives)),
        tuple(map(located, unfinished)),
        {part.queue: part.number for each in collectives for part in each.parts or (each,)},
        tuple(map(located, range(max(0, len(units) - history), len(units)))),
        tuple(dict.fromkeys(each.communicator for each in collectives if each.side == "device")),
    )


def _group(entry: Entry) -> str:
    return str(entry["process_group"][0])


def _of_current_groups(entries: Sequence[Entry]) -> list[Entry]:
    """After `destroy_process_group`, new groups take the names of the old."""
    current = {_group(entry): entry.get("pg_id") for entry in entries}
    return [entry for entry in entries if entry.get("pg_id") == current[_group(entry)]]


def _is_done(entry: Entry) -> bool:
    return bool(entry["retired"]) or entry.get("state") == "completed"


def _units(entries: Sequence[Entry]) -> Iterator[list[Entry]]:
    """Each is one entry, or the entries of a coalesced group with the closing one last."""
    units: list[list[Entry]] = []
    open_units: dict[str, list[list[Entry]]] = {}
    for entry in entries:
        unit, earlier = [entry], open_units.setdefault(_group(entry), [])
        while entry["profiling_name"].endswith("coalesced") and earlier and _is_part(earlier[-1][0], unit):
            unit.insert(0, earlier.pop().pop())
        if len(unit) > 1 or _is_done(entry) or entry["profiling_name"].endswith("coalesced"):
            earlier.clear()
        else:
            earlier.append(unit)
        units.append(unit)
    return filter(None, units)


def _is_part(entry: Entry, unit: list[Entry]) -> bool:
    same_numbers = all(entry.get(key) == unit[-1].get(key) for key in ("collective_seq_id", "p2p_seq_id"))
    return same_numbers and (len(unit) == 1 or bool(entry.get("is_p2p")) == bool(unit[0].get("is_p2p")))


def _collective(entry: Entry, groups: Mapping[str, Group], number: int | None) -> Collective:
    words = _NAME.match(entry["profiling_name"])
    assert words
    group, name = _group(entry), plain_name(words["name"])
    peer = int(words["peer"]) if words["peer"] else None
    if peer is not None and (members := groups[group].members if group in groups else ()):
        peer = members[peer] if peer < len(members) else None
    sizes, dtypes = entry.get("input_sizes"), entry.get("input_dtypes")
    shape, dtype = (tuple(sizes[0]), _DTYPES.get(dtypes[0], dtypes[0].lower())) if sizes and dtypes else (None, None)
    if name == "barrier":
        shape = dtype = None
    return Collective(name, group, number, side_of(words["backend"] or ""), peer, shape, dtype)


def _numbered(units: list[list[Entry]], groups: Mapping[str, Group], whole: bool) -> list[Collective]:
    miscounted = set(_batches_counted_as_collectives(units))
    shifted = {_group(units[index][0]) for index in miscounted}
    counts: Counter[str] = Counter()

    def transfer(entry: Entry) -> Collective:
        # torch numbers the sends and receives of a group together, which says nothing of any one peer.
        part = _collective(entry, groups, None)
        counts[part.queue] += 1
        return replace(part, number=counts[part.queue]) if whole else part

    collectives = []
    for index, unit in enumerate(units):
        first, last, group = unit[0], unit[-1], _group(unit[0])
        counts[group] += index in miscounted
        if not first.get("is_p2p"):
            number = None if group in shifted and not whole else last["collective_seq_id"] - counts[group]
            collectives.append(_collective(last, groups, number))
        elif len(unit) == 1:
            collectives.append(transfer(first))
        else:
            parts = tuple(map(transfer, unit[:-1]))
            collectives.append(Collective(BATCH, group, side=parts[0].side, parts=parts))
    return collectives


def _batches_counted_as_collectives(units: list[list[Entry]]) -> Iterator[int]:
    before: dict[str, int] = {}
    for index, unit in enumerate(units):
        group, number = _group(unit[0]), unit[0]["collective_seq_id"]
        is_batch = len(unit) > 1 and unit[0].get("is_p2p")
        if is_batch and (unit[0].get("p2p_seq_id") == 0 or number > before.get(group, number)):
            yield index
        before[group] = number


def _unfinished(units: list[list[Entry]], collectives: list[Collective]) -> list[int]:
    """What a CUDA graph has captured never completes either. But a queue on a GPU runs in order."""
    passed: set[tuple[str, str]] = set()
    unfinished = []
    for index in reversed(range(len(units))):
        collective = collectives[index]
        queues = {(collective.communicator, part.queue) for part in collective.parts or (collective,)}
        if not _is_done(units[index][-1]):
            unfinished += [] if queues & passed else [index]
        elif collective.side == "device":
            passed |= queues
    return unfinished[::-1]
