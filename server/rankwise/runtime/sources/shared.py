"""Evidence on a job of several nodes, from the bulletins that its watchers have left in a shared folder."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rankwise.runtime.diagnosis.causes import is_follow_on
from rankwise.runtime.diagnosis.failure import first_to_fail
from rankwise.runtime.protocol.codec import ProtocolError
from rankwise.runtime.protocol.sharing import Bulletin, Dispatch, Ruling
from rankwise.runtime.protocol.snapshot import Evidence, Look, Snapshot
from rankwise.runtime.sources.shared_folder import CALLS, NEWS, NODES, SharedFolder, T, latest_bulletins


def without_overlap(bulletins: Iterable[Bulletin]) -> list[Bulletin]:
    """Leaves out those that have a rank of one before them, as a node does that an elastic job has replaced."""
    kept: list[Bulletin] = []
    taken: set[int] = set()
    for bulletin in bulletins:
        if taken.isdisjoint(ranks := [snapshot.rank for snapshot in bulletin.snapshots]):
            kept.append(bulletin)
            taken.update(ranks)
    return kept


def merged(heard: Sequence[Bulletin], silent: Sequence[Bulletin]) -> Evidence:
    """Of a silent node's last bulletin, only who its ranks are is still known to hold, and which have ended."""
    known = [each for bulletin in _in_causal_order(heard) for each in bulletin.snapshots]
    known += [each if each.ended else _lost(each) for bulletin in silent for each in bulletin.snapshots]
    world_size = max((bulletin.world_size for bulletin in (*heard, *silent)), default=0)
    return Evidence(tuple(sorted(known, key=lambda snapshot: snapshot.rank)), world_size, _is_out_of_time(heard))


def _is_out_of_time(bulletins: Sequence[Bulletin]) -> bool:
    """Unless a node had failed before its signal, or the job has used its last seconds to end well."""
    has_failed = any(_failed_by_itself_at(each) is not None for each in bulletins if not each.out_of_time)
    return not has_failed and any(each.out_of_time and each.exit_code != 0 for each in bulletins)


def _lost(snapshot: Snapshot) -> Snapshot:
    return Snapshot(snapshot.rank, Look(), "lost", host=snapshot.host, pid=snapshot.pid)


def _in_causal_order(bulletins: Sequence[Bulletin]) -> Iterable[Bulletin]:
    """Some file systems stamp a file with the writer's clock. So where a failure began is not left to times alone."""
    origins = {each.member: at for each in bulletins if (at := _failed_by_itself_at(each)) is not None}
    first = min(origins.values(), default=-math.inf)
    for bulletin in bulletins:
        cut_short = [each for each in bulletin.snapshots if each.ending.failed or not each.ending.orderly]
        early = first - min((each.ending.at for each in cut_short), default=math.inf)
        if bulletin.member in origins or early < 0:
            yield bulletin
        else:
            moved = (later_by(early + 1e-3, each) if each in cut_short else each for each in bulletin.snapshots)
            yield replace(bulletin, snapshots=tuple(moved))


def _failed_by_itself_at(bulletin: Bulletin) -> float | None:
    first = first_to_fail(bulletin.snapshots) if bulletin.failing else None
    if first is None or not first.ending.failed or (first.ending.raised and is_follow_on(first.ending.raised)):
        return None
    return first.ending.at


def later_by(seconds: float, snapshot: Snapshot) -> Snapshot:
    return replace(snapshot, ending=replace(snapshot.ending, at=snapshot.ending.at + seconds))


@dataclass(frozen=True)
class Remains:
    """What a shared folder holds of the last job, or the last attempt, that wrote to it."""

    evidence: Evidence
    """Each rank as it was last seen. If `report` is given, that says more: a job that was ended only shows how."""
    report: Mapping[str, Any] | None
    """The watchers' last verdict, as `--report` writes it. None if they gave none, or the job went on."""
    problems: list[str]
    """Files that could not be read, each with the reason."""
    news: Sequence[Dispatch] = ()
    """Oldest first."""


def is_shared_folder(path: Path) -> bool:
    return (path / NODES).is_dir() and bool(latest_bulletins(SharedFolder(path).names(NODES)))


def read_folder(path: Path) -> Remains:
    """After the fact. Raises `OSError` if the folder cannot be listed."""
    folder = SharedFolder(path)
    problems: list[str] = []

    def read(part: str, names: Iterable[str], kind: type[T]) -> dict[str, T]:
        found = {}
        for name in names:
            try:
                found[name] = folder.read(part, name, kind)
            except (OSError, ProtocolError) as error:
                problems.append(f"{path / part / name}: {getattr(error, 'strerror', None) or error}")
        return dict(sorted(found.items(), key=lambda item: -item[1].written_at))

    everyone = read(NODES, map(str, latest_bulletins(folder.names(NODES))), Bulletin)
    if not everyone:
        return Remains(Evidence((), 0), None, problems)
    newest = next(iter(everyone))
    job = newest.partition("-")[0] + "-"
    current = without_overlap(
        each for name, each in everyone.items() if name.startswith(job) and each.written_at >= everyone[newest].began_at
    )
    last_call = max(each.answers for each in current)
    heard = [each for each in current if _was_heard(each, last_call)]
    evidence = merged(heard, [each for each in current if each not in heard])
    names = (name for name in folder.names(CALLS) if name.startswith(job) and name.endswith(".verdict"))
    members = {each.member for each in current}
    rulings = [each for each in read(CALLS, names, Ruling).values() if each.report and members & set(each.members)]
    watchers = tuple(job + member.partition("-")[0] for member in members)
    names = (name for name in folder.names(CALLS) if name.startswith(watchers) and name.endswith(NEWS))
    news = list(read(CALLS, sorted(names, reverse=True), Dispatch).values())[::-1]
    return Remains(evidence, _standing_report(rulings, current), problems, news)


def _was_heard(bulletin: Bulletin, last_call: tuple[int, ...]) -> bool:
    """The job may have been ended in the middle of a round, so an answer to the one before will do."""
    if bulletin.is_final or bulletin.told_to_end:
        return all(each.ended for each in bulletin.snapshots) or bulletin.told_to_end
    return bool(bulletin.answers) and bulletin.answers >= (*last_call[:-1], last_call[-1] - 1)


def _standing_report(rulings: list[Ruling], bulletins: list[Bulletin]) -> Mapping[str, Any] | None:
    """`rulings` come newest first. What fails after a deadlock fails because of it."""
    if not rulings or all(each.exit_code == 0 for each in bulletins):
        return None
    last = next((each for each in rulings if each.report and each.report.get("verdict") == "deadlock"), rulings[0])
    if last.kind != "hang" or last.end or (last.report and last.report.get("verdict") == "deadlock"):
        return last.report
    ranks = [(each, bulletin) for bulletin in bulletins for each in bulletin.snapshots]
    went_on = any(
        min(bulletin.written_at, each.ending.at) - each.look.quiet_for > last.written_at for each, bulletin in ranks
    )
    return None if went_on else last.report
