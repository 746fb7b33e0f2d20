"""Snapshots from Rankwise's own reports: a file of `--report` of any release, or one that is printed in a job's log."""

import itertools
import re
import signal
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

from rankwise.runtime.diagnosis.causes import TIMEOUT
from rankwise.runtime.diagnosis.report import Verdict
from rankwise.runtime.protocol.collectives import Collective
from rankwise.runtime.protocol.frames import Stack
from rankwise.runtime.protocol.observations import Observation
from rankwise.runtime.protocol.snapshot import Ending, Evidence, Look, Raised, Snapshot, Thread
from rankwise.runtime.sources.dumps import MOST_RANKS
from rankwise.runtime.sources.frames import frame_at
from rankwise.runtime.sources.logs.events import Printed
from rankwise.runtime.sources.logs.reading import numbers_in
from rankwise.runtime.sources.unpickling import Unusable

_ROW = re.compile(r"  ranks? ([\d,-]+) +(\S+)(?: #(\d{1,18}))?.*?(?:   (\S+):(\d{1,9}) in ([\w<>.]+).*)?$")
_BY_THE_WATCHDOG = "DistBackendError: Watchdog caught collective operation timeout"
_AFTERMATH = re.compile(r"  ranks? ([\d,-]+): (.*)")
_LOST_PEER = Raised("DistNetworkError", "DistNetworkError: Connection closed by peer")
_NOT_WAITING = ("working", "waiting", "exited", "does", "has", "its", "is", "perhaps")


@dataclass(frozen=True)
class SavedReport:
    data: Mapping[str, Any]
    """As it was written."""
    evidence: Evidence
    observations: Sequence[Observation] = ()

    @property
    def verdict(self) -> str:
        return str(self.data["verdict"])

    @property
    def sees_every_rank(self) -> bool:
        return len(self.evidence.snapshots) >= self.evidence.world_size


def is_report(data: object) -> bool:
    return isinstance(data, dict) and data.get("verdict") in get_args(Verdict) and "ranks" in data


def read_report(data: Mapping[str, Any]) -> SavedReport:
    try:
        snapshots = {each.rank: each for each in (_snapshot(rank, data) for rank in data["ranks"])}
        world_size = max([int(data.get("world_size") or 0), *(rank + 1 for rank in snapshots)])
        observations = [Observation.from_json(each) for each in data.get("observations") or ()]
        if not all(type(each) is int for each in data.get("suspects", ())):
            raise TypeError
        if not isinstance(data.get("text", ""), str) or world_size > MOST_RANKS or min(snapshots, default=0) < 0:
            raise ValueError
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise Unusable("it looks like a report of Rankwise's, and is damaged") from error
    return SavedReport(data, Evidence(tuple(snapshots[rank] for rank in sorted(snapshots)), world_size), observations)


def _stack(frames: Sequence[Mapping[str, Any]]) -> Stack:
    return tuple(frame_at(str(each["filename"]), int(each["row"]), str(each["function"])) for each in frames)


def _optional(number: Any) -> int | None:
    return None if number is None else int(number)


def _snapshot(rank: Mapping[str, Any], report: Mapping[str, Any]) -> Snapshot:
    stack = _stack(rank.get("library_stack", [])) + _stack(rank.get("stack", []))
    name, error, code = rank.get("collective"), rank.get("error"), _optional(rank.get("exit_code"))
    call = Collective(str(name), number=_optional(rank.get("collective_number"))) if name else None
    look = Look(threads=(Thread(stack, "collective" if call else "host", call),))
    host = str(rank["host"]) if rank.get("host") else None
    snapshot = Snapshot(int(rank["rank"]), look, host=host, pid=_optional(rank.get("pid")))
    is_first = snapshot.rank == report.get("first_rank")
    if is_first and not error and report.get("cause") == TIMEOUT.name:
        error = _BY_THE_WATCHDOG
    if rank["state"] != "exited" and not error:
        return snapshot
    raised = Raised(error.partition(":")[0].rpartition(".")[2], error, error, stack, collective=call) if error else None
    ending = Ending(raised, code, not (raised or code), 0 if is_first else 1)
    return replace(snapshot, presence="exited", ending=ending)


def read_printed(printed: Printed) -> SavedReport:
    """Its table has only the names of files."""
    table = list(itertools.takewhile(lambda line: line.startswith("  "), printed.rest))
    found = _failed(printed) if printed.text.startswith("Failure") else _rows(table)
    snapshots = sorted({each.rank: each for each in found}.values(), key=lambda snapshot: snapshot.rank)
    verdict = printed.text.partition(":")[0].lower()
    # The table of a timeout has no verdict of its own.
    data = {"verdict": verdict if verdict in get_args(Verdict) else "stall"}
    data["text"] = "\n".join([printed.text, *printed.rest, ""])
    return SavedReport(data, Evidence(tuple(snapshots), snapshots[-1].rank + 1 if snapshots else 0))


def _failed(printed: Printed) -> Iterator[Snapshot]:
    """The watcher has kept the other ranks' tracebacks out of the log, so only its own words show them innocent."""
    for row in filter(None, map(_AFTERMATH.match, printed.rest)):
        ending = Ending(_LOST_PEER, at=1) if row[2].startswith("follow-on") else Ending(exit_code=-signal.SIGTERM, at=2)
        yield from (Snapshot(rank, presence="exited", ending=ending) for rank in numbers_in(row[1]))
    named = [rank for ranks in re.findall(r"ranks? ([\d,-]+)", printed.text) for rank in numbers_in(ranks)]
    fate = re.search(r"killed by (SIG[A-Z]+)|exited with code (\d{1,3})", printed.text)
    code = None if fate is None else int(fate[2] or -getattr(signal.Signals, fate[1], signal.SIGTERM))
    for rank in named:
        if "has lost" in printed.text:
            yield Snapshot(rank, presence="lost")
        else:
            yield Snapshot(rank, presence="exited", ending=Ending(None, code, "exited while" in printed.text, 0))


def _rows(table: Sequence[str]) -> Iterator[Snapshot]:
    for row in filter(None, map(_ROW.match, table)):
        stack = (frame_at(row[4], int(row[5]), row[6]),) if row[4] else ()
        call = None if row[2] in _NOT_WAITING else Collective(row[2], number=_optional(row[3]))
        look = Look(threads=(Thread(stack, "collective" if call else "host", call),))
        for rank in numbers_in(row[1]):
            yield Snapshot(rank, look, "exited", Ending(orderly=True)) if row[2] == "exited" else Snapshot(rank, look)
