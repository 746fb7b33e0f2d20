"""The lines of NCCL's watchdog, and the snapshots that they give.

`[Rank 3]` in them is the rank within the collective's group. Only the prefix `[rank11]:`, which older releases lack,
has the global one. The group is named in the line after the timeout, and its members are listed nowhere.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from rankwise.runtime.diagnosis.labels import grouped
from rankwise.runtime.protocol.collectives import BATCH, UNKNOWN, Collective, Group, Record, plain_name
from rankwise.runtime.protocol.snapshot import Look, Thread
from rankwise.runtime.sources.logs.lines import Line, Writer

DEFAULT_GROUP = "0"
_MOST_PIECES = 6
_FARTHEST_IN_ONE_GROUP = 64
"""Where groups are not named, numbers that are further apart than this are taken for those of two groups."""

# These are matched with all spaces taken out, since a wrapped line may have lost one.
_TIMEOUT = re.compile(
    r"\[Rank(?P<local>\d{1,5})\](?:Watchdogcaughtcollectiveoperationtimeout:|Work)(?P<work>WorkNCCL\("
    r"(?:SeqNum=(?P<number>\d{1,18}),)?OpType=(?P<name>\w{1,60}),"
    r"(?:NumelIn=(?P<elements>\d{1,20}),NumelOut=(?P<out>\d{1,20}),)?Timeout\(ms\)=(?P<ms>\d{1,12})\))"
)
_BEGINNING = re.compile(r"Watchdog caught collective operation timeout: WorkNCCL\(SeqNum=(\d{1,18}),")
_COUNTERS = re.compile(r"[Ll]astenqueued(?:NCCL)?work:(-?\d{1,18}),.{0,80}?lastcompleted(?:NCCL)?work:(-?\d{1,18})")
_GROUP = re.compile(r"\[PG (?:ID \d+ PG GUID )?(\w{1,80}) ?(?:\(([^()]{0,80})\))? ?Rank (\d{1,5})\]")
_OF_NOTE = re.compile(r"ProcessGroupNCCL\.cpp|Watchdog caught|WorkNCCL|\[PG ")


@dataclass(eq=False)
class Timeout:
    row: int
    writer: Writer
    rank_in_group: int
    collective: Collective
    """Its group is None while that is not known."""
    seconds: float
    group_size: int
    """If the tensors' sizes give it, and otherwise 0."""
    text: str


@dataclass(eq=False)
class Counters:
    """How far a rank has got in a group. When it is told to dump, that is the default group, whichever it waits in."""

    row: int
    writer: Writer
    rank: int
    enqueued: int
    completed: int
    group: str = DEFAULT_GROUP


class Watchdog:
    def __init__(self) -> None:
        self._latest: dict[tuple[Writer, int], Timeout] = {}
        self._begun: tuple[Line, int] | None = None
        """A line that may have been wrapped, and how many pieces it has."""

    def feed(self, line: Line) -> list[Timeout | Counters] | None:
        """None if the line is not the watchdog's, or says something else."""
        begun, self._begun = self._begun, None
        if begun and line.writer == Writer() and begun[1] < _MOST_PIECES and not line.text.startswith("["):
            joined = begun[0]._replace(text=begun[0].text + line.text)
            if (events := self._read(joined)) is not None:
                return events
            if not _OF_NOTE.search(line.text) or "WorkNCCL" in line.text:
                self._begun = joined, begun[1] + 1
        if not _OF_NOTE.search(line.text):
            return None
        events = self._read(line)
        if events is None and self._begun is None:
            self._begun = line, 1
            cut_short = _BEGINNING.search(line.text)
            if cut_short and line.writer.rank is not None:  # If its rest never comes, this shows that it waited.
                return [Counters(line.row, line.writer, line.writer.rank, int(cut_short[1]), int(cut_short[1]) - 1)]
        return events

    def _read(self, line: Line) -> list[Timeout | Counters] | None:
        squeezed, group = line.text.replace(" ", ""), _GROUP.search(line.text)
        name = None if group is None else DEFAULT_GROUP if group[2] == "default_pg" else group[1]
        if found := list(_TIMEOUT.finditer(squeezed)):
            timeouts = [_timeout(line, each, name) for each in found]
            self._latest.update({(line.writer, each.rank_in_group): each for each in timeouts})
            return [*timeouts]
        counters = _COUNTERS.search(squeezed)
        if group is None or counters is None:
            return None
        if "dumpsignal" in squeezed or "globaltimeout" in squeezed:
            return [Counters(line.row, line.writer, int(group[3]), int(counters[1]), int(counters[2]))]
        if timeout := self._latest.pop((line.writer, int(group[3])), None):
            timeout.collective = replace(timeout.collective, group=name)
        elif line.writer.rank is not None and name:  # The line with its timeout may have been lost.
            return [Counters(line.row, line.writer, line.writer.rank, int(counters[1]), int(counters[2]), name)]
        return []


def _timeout(line: Line, found: re.Match[str], group: str | None) -> Timeout:
    name, number = plain_name(found["name"]), int(found["number"]) if found["number"] else None
    elements, out = int(found["elements"] or -1), int(found["out"] or -1)
    shape = (elements,) if 0 <= elements < 1 << 62 and name != "barrier" else None
    collective = Collective(BATCH if name == "coalesced" else name, group, number, "device", shape=shape)
    few, many = sorted((elements, out))
    is_shared_out = name in ("all_gather", "reduce_scatter") and few > 0 and many % few == 0 and many // few < 1 << 14
    size = many // few if is_shared_out else 0
    text = f"Watchdog caught collective operation timeout: {found['work'].replace(',', ', ')}"
    return Timeout(line.row, line.writer, int(found["local"]), collective, int(found["ms"]) / 1000, size, text)


def timed_wait(collective: Collective, group: Group) -> Look:
    """Of a rank that waited in `collective`. What else it had queued is not known, so that proves no deadlock."""
    record = Record((collective.side,), (collective,), {collective.queue: collective.number})
    return Look(threads=(Thread(activity="handle", timed=True),), groups={collective.group or "": group}, record=record)


def looks_of(timeouts: dict[int, Timeout], counters: Iterable[Counters]) -> dict[int, Look]:
    """`timeouts` has each rank's first."""
    looks = {}
    for name, ranks in _groups(timeouts):
        members = _members([(timeouts[rank].rank_in_group, rank) for rank in ranks], timeouts[ranks[0]].group_size)
        for rank in ranks:
            collective = replace(timeouts[rank].collective, group=name)
            collective = replace(collective, number=None) if collective.is_p2p else collective
            looks[rank] = timed_wait(collective, Group(members, timeout=timeouts[rank].seconds))
    stuck = {
        (each.group, each.number): (each, look.groups[each.group or ""])
        for look in looks.values()
        for each in (look.record or Record()).pending
    }
    others = [each for each in counters if each.rank not in timeouts and each.enqueued >= 0]
    for each in others:
        if each.enqueued >= (number := max(each.completed, 0) + 1):
            unknown = Collective(UNKNOWN, each.group, number, "device"), Group()
            looks[each.rank] = timed_wait(*stuck.setdefault((each.group, number), unknown))
    if {name for name, _ in stuck} == {DEFAULT_GROUP}:  # Otherwise they may be waiting in another group.
        for each in others:
            looks.setdefault(each.rank, Look(record=Record(("device",), (), {f"device:{each.group}": each.enqueued})))
    return looks


def _groups(timeouts: dict[int, Timeout]) -> Iterator[tuple[str, list[int]]]:
    """Older releases name a group by an id that several groups have, or not at all."""
    in_order = sorted(timeouts, key=lambda rank: (timeouts[rank].collective.number or 0, rank))
    names = {rank: each.collective.group for rank, each in timeouts.items()}
    if len(named := set(names.values()) - {None}) == 1 and len(_near_each_other(in_order, timeouts)) == 1:
        names = dict.fromkeys(names, *named)  # Some lines with the name have been lost.
    for ranks in grouped(in_order, names.__getitem__):
        name = names[ranks[0]]
        parts = [ranks] if name else _near_each_other(ranks, timeouts)
        for index, part in enumerate(parts):
            if len({timeouts[rank].rank_in_group for rank in part}) < len(part):
                for own in grouped(part, lambda rank: rank - timeouts[rank].rank_in_group):
                    yield f"{name}.{index}.{own[0]}", own
            else:
                is_default = len(parts) == 1 and all(timeouts[rank].rank_in_group == rank for rank in part)
                yield name or (DEFAULT_GROUP if is_default else f"?{index}"), part


def _near_each_other(ranks: list[int], timeouts: dict[int, Timeout]) -> list[list[int]]:
    parts, before = [[ranks[0]]], timeouts[ranks[0]].collective.number or 0
    for rank in ranks[1:]:
        number = timeouts[rank].collective.number or 0
        parts += [[]] if number - before > _FARTHEST_IN_ONE_GROUP else []
        parts[-1].append(rank)
        before = number
    return parts


def _members(pairs: Sequence[tuple[int, int]], size: int) -> tuple[int, ...]:
    """From some members' ranks in the group and in the job. Groups are nearly always evenly spaced."""
    (low, first), (high, last) = min(pairs), max(pairs)
    if all(local == rank for local, rank in pairs):
        return tuple(range(size)) if size > high else ()
    stride = (last - first) // (high - low) if high > low else 0
    members = tuple(first + stride * (local - low) for local in range(max(size, high + 1)))
    fits = (
        stride > 0
        and members[0] >= 0
        and members[-1] < 1 << 17
        and all(members[local] == rank for local, rank in pairs)
    )
    return members if fits else tuple(sorted(rank for _, rank in pairs))
