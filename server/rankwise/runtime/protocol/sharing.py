"""What the watchers of one job leave for each other in a shared folder.

    nodes/JOB-WATCHER-ATTEMPT-SERIAL.json    a `Bulletin`: how one watcher's ranks stand
    calls/JOB-TERM.claim                     empty: whoever creates it is the judge, until a later term is claimed
    calls/JOB-TERM-BEAT-ROUND-DEPTH.call     empty: the judge asks every watcher for a new bulletin
    calls/JOB-TERM-SERIAL.verdict            a `Ruling`
    calls/JOB-WATCHER-ATTEMPT-SERIAL.news    a `Dispatch` for all watchers
    notes/JOB-WATCHER-ATTEMPT-SERIAL.json    a `Dispatch` for the watcher that has rank 0, which removes it

No file is ever changed. A new one gets a new name, so a listing shows what is new, and no cache has old contents.
"""

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from . import codec
from .collectives import Collective, Record
from .observations import Observation
from .snapshot import Snapshot

T = TypeVar("T")
Kind = Literal["hang", "last-word", "failure", "mixed"]
"""`last-word` is on a job that is told to end. `mixed`: two jobs use the folder, and cannot be told apart."""


@dataclass(frozen=True)
class Bulletin:
    """Its times, and those at which its ranks ended, are by the file system's clock, which all nodes have in common."""

    member: str
    """`WATCHER-ATTEMPT`. After a restart of its ranks a watcher is a new member."""
    host: str
    world_size: int
    snapshots: tuple[Snapshot, ...]
    answers: tuple[int, ...] = ()
    """The term and the round of a call that was seen before the ranks were looked at."""
    failing: bool = False
    """One of its ranks has failed, and it waits for a ruling on that."""
    told_to_end: bool = False
    """It has had SIGTERM, and shows its ranks as they stood before."""
    exit_code: int | None = None
    """Of its command, once that is over."""
    cut_short: bool = False
    """It has had SIGTERM while its ranks advanced."""
    out_of_time: bool = False
    """That SIGTERM, or the one of `told_to_end`, came at the job's time limit."""
    taken: str = ""
    """The name of the last ruling that it has taken, among those after which the judge may exit."""
    began_at: float = 0.0
    written_at: float = 0.0

    @property
    def is_final(self) -> bool:
        """It needs no renewing, and gets none."""
        return self.exit_code is not None or all(snapshot.ended for snapshot in self.snapshots)


@dataclass(frozen=True)
class Ruling:
    kind: Kind
    members: tuple[str, ...]
    """Those that it holds for."""
    host: str
    """The judge's, where it is printed."""
    report: Mapping[str, Any] | None = None
    """As `--report` writes it. None if there is nothing to say."""
    end: str | None = None
    """The option that asks for the job to be ended now."""
    news: str = ""
    """Lets a later judge know that this standstill has been reported."""
    written_at: float = 0.0

    @property
    def is_last(self) -> bool:
        """The job is about to end."""
        return self.kind != "hang" or self.end is not None


@dataclass(frozen=True)
class Note:
    """What one node knows, and only means something together with what the others know."""

    topic: str
    body: Any
    """JSON values."""


@dataclass(frozen=True)
class Dispatch:
    notes: tuple[Note, ...] = ()
    observations: tuple[Observation, ...] = ()
    verified: str | None = None
    """The closing line of `--verify`."""
    written_at: float = 0.0

    def written(self, now: float) -> "Dispatch":
        return replace(self, written_at=now)


def to_file(value: Bulletin | Ruling | Dispatch) -> bytes:
    """Ranks have mostly started the same collectives, so each of those is written once, and named by its index."""
    if isinstance(value, Dispatch):
        return json.dumps({"version": codec.VERSION, **codec.encode(value)}).encode()
    if isinstance(value, Ruling):
        data = {**codec.encode(replace(value, report=None)), "report": value.report and _packed(value.report)}
        return json.dumps({"version": codec.VERSION, **data}).encode()
    indices: dict[Collective, int] = {}
    histories = [
        [[indices.setdefault(each, len(indices)) for each in record.history] if record else [] for record in records]
        for records in ((snapshot.look.record, snapshot.ending.record) for snapshot in value.snapshots)
    ]
    bare = replace(value, snapshots=tuple(with_histories(each, (), ()) for each in value.snapshots))
    collectives = [json.dumps(codec.encode(each)) for each in indices]
    data = {**codec.encode(bare), "collectives": collectives, "histories": histories}
    return json.dumps({"version": codec.VERSION, **data}).encode()


def from_file(content: bytes, kind: type[T]) -> T:
    """Raises `ProtocolError`."""
    try:
        data = json.loads(content)
        codec.check_version(data["version"])
        value = codec.decode(kind, data)
        if isinstance(value, Bulletin):
            collectives = [_collective(text) for text in data["collectives"]]
            snapshots = (
                with_histories(snapshot, *([collectives[index] for index in history] for history in histories))
                for snapshot, histories in zip(value.snapshots, data["histories"], strict=True)
            )
            value = replace(value, snapshots=tuple(snapshots))
        elif isinstance(value, Ruling) and value.report:
            value = replace(value, report=_unpacked(**value.report))
    except codec.ProtocolError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise codec.ProtocolError("it is cut short, or not Rankwise's") from error
    return value


def _packed(report: Mapping[str, Any]) -> dict[str, Any]:
    """Every node reads the report. Most of it is stacks that many ranks have in common, and those are written once."""
    indices: dict[str, int] = {}

    def pack(value: Any) -> Any:
        return [indices.setdefault(json.dumps(value), len(indices))] if value and isinstance(value, list) else value

    ranks = [{key: pack(value) for key, value in rank.items()} for rank in report["ranks"]]
    return {"rest": {**report, "ranks": ranks}, "lists": list(indices)}


def _unpacked(rest: Mapping[str, Any], lists: list[str]) -> dict[str, Any]:
    values = [json.loads(text) for text in lists]

    def unpack(value: Any) -> Any:
        return values[value[0]] if value and isinstance(value, list) else value

    return {**rest, "ranks": [{key: unpack(value) for key, value in rank.items()} for rank in rest["ranks"]]}


@functools.lru_cache(maxsize=1 << 14)
def _collective(text: str) -> Collective:
    return codec.decode(Collective, json.loads(text))


def with_histories(snapshot: Snapshot, living: Sequence[Collective], ended: Sequence[Collective]) -> Snapshot:
    def having(record: Record | None, history: Sequence[Collective]) -> Record | None:
        return record and replace(record, history=tuple(history))

    look, ending = snapshot.look, snapshot.ending
    look, ending = (
        replace(look, record=having(look.record, living)),
        replace(ending, record=having(ending.record, ended)),
    )
    return replace(snapshot, look=look, ending=ending)
