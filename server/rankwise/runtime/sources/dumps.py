"""Snapshots from the files that torch's flight recorder dumps, one for each rank.

`protocol.entries` reads the entries. What a dump needs beyond that:

- It does not say whose it is. The rank is the number in the file's name.
- It may hold only the unfinished entries. Then only the counters in `pg_status` tell a rank that has finished a
  collective from one that has not started it.
- An entry that has failed is retired like one that has finished. NCCL's `state` tells them apart. On gloo only the
  other ranks' dumps do.
- gloo does not list its groups' members.
"""

import json
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rankwise.runtime.diagnosis.labels import grouped
from rankwise.runtime.protocol.collectives import Collective, Group, Record, Side
from rankwise.runtime.protocol.entries import Entry, read_entries
from rankwise.runtime.protocol.frames import PLUMBING, Stack
from rankwise.runtime.protocol.snapshot import Evidence, Look, Snapshot
from rankwise.runtime.sources.frames import frame_at
from rankwise.runtime.sources.unpickling import Unusable

MOST_RANKS = 1 << 17
_FRAMES_KEPT = 5
_ANOTHER_JOB_NS = 3600 * 10**9
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, AssertionError, OverflowError, RecursionError)
_RECORDER_OFF = "it records no collective, as when TORCH_NCCL_TRACE_BUFFER_SIZE is 0"
_ONE_WAY = ("broadcast", "reduce", "scatter", "gather")
"""On gloo these can finish on one rank before another has started them."""


@dataclass(frozen=True)
class Dump:
    path: Path
    rank: int
    groups: Mapping[str, Group]
    record: Record
    world_size: int | None
    others: tuple[int, ...]
    """Ranks that are known to exist. gloo lists those of one group, and does not say which."""
    counters: Mapping[str, int]
    """By group: the number of the last operation that it has queued, which may be that of a send."""
    span: tuple[int, int] | None
    """When its oldest and its newest entry were made, in nanoseconds."""


def is_dump(data: object) -> bool:
    return isinstance(data, dict) and "version" in data and ("entries" in data or "pg_config" in data)


class DumpReader:
    """Ranks mostly start the same collectives, so those of all the dumps that it reads are shared."""

    def __init__(self) -> None:
        self._collectives: dict[tuple[Collective, int], Collective] = {}
        self._sites: dict[tuple[tuple[str, int, str], ...], tuple[Stack, bool]] = {}
        self._members: dict[str, tuple[int, ...]] = {}

    def read(self, path: Path, data: Mapping[str, Any]) -> Dump:
        try:
            return self._read(path, data)
        except _MALFORMED as error:
            raise Unusable("its entries are not those of the flight recorder of torch 2.4 or newer") from error

    def _read(self, path: Path, data: Mapping[str, Any]) -> Dump:
        rank, entries = _rank_in(path), data.get("entries", [])
        configs = {name: each for name, each in data.get("pg_config", {}).items() if name}
        members = {name: self._members_in(each["ranks"]) for name, each in configs.items()}
        if any(ranks and rank not in ranks for ranks in members.values()):
            raise Unusable(f"its name says rank {rank}, which is not in the groups that it lists")
        world = next((members[name] for name, each in configs.items() if each.get("desc") == "default_pg"), ())
        groups = {str(name): Group(ranks) for name, ranks in members.items()}
        with_states = set()
        for entry in entries:
            _check(entry)
            name = entry["process_group"][0]
            if name not in groups or groups[name].timeout is None:
                seconds = entry.get("timeout_ms", 0) / 1000
                groups[name] = replace(groups.get(name, Group()), timeout=seconds)
            if entry.get("state") == "completed":
                with_states.add(name)
            elif name in with_states and "state" in entry:
                entry["retired"] = False
        record = read_entries(entries, groups, len(entries), self._locate)
        last_made = self._members_in(data.get("pg_config", {}).get("", {}).get("ranks", "[]"))
        covers: tuple[Side, ...] = record.covers or (("device",) if configs else ("host",))
        times = [int(entry["time_created_ns"]) for entry in entries[:1] + entries[-1:] if "time_created_ns" in entry]
        counters = _counters(data.get("pg_status", {}), list(configs), entries)
        span = (times[0], times[-1]) if times else None
        return Dump(path, rank, groups, replace(record, covers=covers), len(world) or None, last_made, counters, span)

    def _members_in(self, ranks: object) -> tuple[int, ...]:
        text = ranks if isinstance(ranks, str) else json.dumps(ranks)
        if text not in self._members:
            members = tuple(map(int, json.loads(text)))
            if not all(0 <= rank < MOST_RANKS for rank in members):
                raise Unusable(f"it lists a rank that is not between 0 and {MOST_RANKS - 1}")
            self._members[text] = members
        return self._members[text]

    def _locate(self, collective: Collective, entry: Entry) -> Collective:
        frames = tuple([(each["filename"], each["line"], each["name"]) for each in entry.get("frames", ())])
        site = self._sites.get(frames) or self._sites.setdefault(frames, _site(frames))
        key = collective, id(site)
        if known := self._collectives.get(key):
            return known
        stack, is_barrier = site
        if is_barrier:  # Older releases record NCCL's barrier as the all-reduce that it is.
            collective = replace(collective, name="barrier", shape=None, dtype=None)
        return self._collectives.setdefault(key, replace(collective, stack=stack) if stack else collective)


def _check(entry: Entry) -> None:
    """What is not looked at while the entry is read must not fail later."""
    sizes = entry.get("input_sizes") or [[]]
    numbers_fit = type(entry["collective_seq_id"]) is int and all(type(size) is int for size in sizes[0])
    if not numbers_fit or type(entry["process_group"][0]) is not str:
        raise TypeError


def _site(frames: Sequence[tuple[str, int, str]]) -> tuple[Stack, bool]:
    """Where the program started a collective, and whether the call was `barrier`."""
    stack = [frame_at(name, int(row), function[:200]) for name, row, function in frames if name.endswith((".py", ">"))]
    outside = [frame for frame in stack if frame.library not in PLUMBING]
    kept = [frame for index, frame in enumerate(outside) if frame.library is None or not index]
    return tuple(kept[:_FRAMES_KEPT]), bool(stack) and stack[0].library == "torch" and stack[0].function == "barrier"


def _rank_in(path: Path) -> int:
    """`nccl_trace_rank_3`, `trace_3.json`, `rank3/trace.pkl`"""
    numbers = (
        re.findall(r"(?i)rank[-_]?(\d+)", path.name)
        or re.findall(r"\d+", path.name)
        or re.findall(r"(?i)^(?:rank[-_]?)?(\d+)$", path.parent.name)
    )
    if not numbers or int(numbers[-1]) >= MOST_RANKS:
        raise Unusable("a dump's name has to end in its rank, as in trace_3")
    return int(numbers[-1])


def _counters(status: Mapping[str, Any], names: list[str], entries: Iterable[Entry]) -> dict[str, int]:
    """They are listed by an id that is the rank's own. Ids and numeric names both count up as groups are made."""
    by_id = {str(entry.get("pg_id")): entry["process_group"][0] for entry in entries}
    if len(names) == len(status) and all(map(str.isdecimal, names)):
        in_order = dict(zip(sorted(status, key=int), sorted(names, key=int), strict=True))
        by_id = in_order if by_id.items() <= in_order.items() else by_id
    return {name: int(status[key]["last_enqueued_collective"]) for key, name in by_id.items() if key in status}


def of_one_job(dumps: Sequence[Dump]) -> tuple[list[Dump], list[tuple[Path, str]]]:
    """Those to use, and the rest with the reason. A dead rank writes no dump, so an earlier job's may lie there."""
    if not any(dump.record.history or dump.counters for dump in dumps):
        return [], [(dump.path, _RECORDER_OFF) for dump in dumps]
    sizes = Counter(dump.world_size for dump in dumps if dump.world_size)
    size = sizes.most_common(1)[0][0] if sizes else None
    began = statistics.median_high([dump.span[0] for dump in dumps if dump.span] or [0])
    kept: dict[tuple[int, tuple[Side, ...]], Dump] = {}
    unused = []
    for dump in sorted(dumps, key=lambda dump: (dump.span or (0, 0))[1], reverse=True):
        if dump.world_size not in (None, size):
            unused.append((dump.path, f"it is of a job of {dump.world_size} ranks, and the others of one of {size}"))
        elif dump.span and dump.span[1] < began - _ANOTHER_JOB_NS:
            unused.append((dump.path, "it ends over an hour before the others begin, so it is of an earlier job"))
        elif (other := kept.setdefault((dump.rank, dump.record.covers), dump)) is not dump:
            unused.append((dump.path, f"{other.path.name} is of the same rank, and no older"))
    return list(kept.values()), unused


def as_evidence(dumps: Sequence[Dump], at_least: int = 0) -> Evidence:
    """`at_least` is the number of ranks that other files show."""
    listed = {group.members for dump in dumps for group in dump.groups.values()} | {d.others for d in dumps}
    world_size = max([at_least, *(dump.rank + 1 for dump in dumps), *(max(ranks) + 1 for ranks in listed if ranks)])
    users: dict[str, set[int]] = {}
    furthest: dict[str, int] = {}
    for dump in dumps:
        for name in dump.groups:
            users.setdefault(name, set()).add(dump.rank)
        for queue, number in dump.record.entered.items():
            furthest[queue] = max(furthest.get(queue, 0), number or 0)
    guessed = {name: () if name == "0" else tuple(sorted(ranks)) for name, ranks in users.items()}
    snapshots = []
    for own in grouped(sorted(dumps, key=lambda dump: dump.rank), lambda dump: dump.rank):
        groups = {
            name: replace(group, members=() if len(members) == world_size else members)
            for dump in own
            for name, group in dump.groups.items()
            for members in [group.members or guessed[name]]
        }
        record = sum((_with_counters(dump, furthest) for dump in own), Record())
        snapshots.append(Snapshot(own[0].rank, Look(groups=groups, record=record)))
    return Evidence(tuple(_with_failed_on_host(snapshots)), world_size)


def _with_counters(dump: Dump, furthest: Mapping[str, int]) -> Record:
    """A counter that is beyond every rank's collectives is that of a send, and says nothing of them."""
    entered = dict(dump.record.entered)
    for name, count in dump.counters.items():
        queue = f"{dump.record.covers[0]}:{name}"
        if queue not in entered and 0 < count <= furthest.get(queue, 0):
            entered[queue] = count
    return replace(dump.record, entered=entered)


def _with_failed_on_host(snapshots: list[Snapshot]) -> Iterable[Snapshot]:
    """On gloo, a rank's last collective cannot have finished if a peer has not started it, or has started another."""
    records = {snapshot.rank: snapshot.record or Record() for snapshot in snapshots}
    lasts = {rank: record.history[-1] for rank, record in records.items() if record.history}
    verdicts: dict[Collective, bool] = {}
    for snapshot in snapshots:
        last = lasts.get(snapshot.rank)
        if last is None or last.side != "host" or last.number is None or records[snapshot.rank].pending:
            yield snapshot
            continue
        if last not in verdicts:
            peers = [rank for rank in snapshot.look.groups[last.group or ""].members or records if rank in records]
            behind = any((records[rank].entered.get(last.queue) or 0) < last.number for rank in peers)
            theirs = [lasts[rank] for rank in peers if rank in lasts]
            clash = any(
                (each.queue, each.number) == (last.queue, last.number) and not each.pairs_with(last) for each in theirs
            )
            verdicts[last] = clash or (behind and last.name not in _ONE_WAY)
        yield with_last_unfinished(snapshot) if verdicts[last] else snapshot


def with_last_unfinished(snapshot: Snapshot) -> Snapshot:
    record = snapshot.look.record or Record()
    return replace(snapshot, look=replace(snapshot.look, record=replace(record, pending=record.history[-1:])))
