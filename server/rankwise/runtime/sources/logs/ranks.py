"""Makes snapshots of the ranks from what a job's logs say."""

import signal
from dataclasses import replace
from enum import IntEnum

from rankwise.runtime.diagnosis import causes
from rankwise.runtime.diagnosis.causes import is_follow_on, is_timeout, is_vague
from rankwise.runtime.diagnosis.doubts import Fate
from rankwise.runtime.diagnosis.postmortem import Postmortem
from rankwise.runtime.protocol.collectives import UNKNOWN, Collective
from rankwise.runtime.protocol.snapshot import Ending, Evidence, Look, Raised, Snapshot, Thread
from rankwise.runtime.sources.logs.facts import Facts
from rankwise.runtime.sources.logs.watchdog import looks_of

_TEXT_OF_TIMEOUT = "The log has the counters that torch prints after a timeout, but not the timeout's own line."
_TOLD_OF_TIMEOUT = Raised("DistBackendError", "Watchdog caught collective operation timeout", _TEXT_OF_TIMEOUT)


class _Kind(IntEnum):
    """Logs of several processes are not in the order of time. So the kind of an ending says first which came first."""

    OWN_FAULT = 0
    VAGUE = 1
    TIMEOUT = 2
    UNEXPLAINED = 3
    FOLLOW_ON = 4
    TOLD_TO_END = 5


def as_postmortem(facts: Facts) -> Postmortem:
    timeouts = {rank: each for rank, (each, _) in facts.timeouts.items()}
    looks = looks_of(timeouts, facts.counters)
    only_told = bool(facts.counters) and not (timeouts or facts.raised or facts.errors)
    endings = _endings(facts, [rank for rank, look in looks.items() if look.threads and only_told])
    ranks = {*facts.seen, *endings, *looks}
    members = [rank for look in looks.values() for group in look.groups.values() for rank in group.members[-1:]]
    least = max([*ranks, *facts.late, *members], default=-1) + 1
    snapshots = [_snapshot(facts, rank, looks.get(rank), endings.get(rank)) for rank in sorted(ranks)]
    if any(is_timeout(each.raised) for each in endings.values()):
        snapshots = _without_doubtful_waits(snapshots)
    complaints = [text for text, _ in facts.complaints]
    errors = [each for each, _ in (*facts.errors, *facts.raised.values())]
    if facts.interfaces and any(is_vague(each) and not is_follow_on(each) for each in errors):
        complaints.append(facts.interfaces)
    return Postmortem(
        evidence=Evidence(tuple(snapshots), max(least, facts.stated_size)),
        size_known=facts.stated_size >= max(least, 2) or any(least == each.group_size for each in timeouts.values()),
        errors=(_TOLD_OF_TIMEOUT,) if only_told else tuple(each for each, _ in facts.errors),
        launcher_errors=tuple(each for each, _ in facts.launcher_errors),
        exit_code=min(facts.exit_codes, key=lambda code: code > 0, default=None),
        complaints=tuple(sorted(complaints, key=lambda text: causes.of_text(text) is not causes.HOST_MEMORY)),
        ended_by=max((text for text, _ in facts.endings), key=_how_telling, default=None),
        fate=_fate(facts),
        named_late=frozenset(facts.late),
    )


def _how_telling(ending: str) -> tuple[bool, bool, bool]:
    return "DUE TO" in ending, causes.of_text(ending) is not None, "CANCELLED" in ending


def _fate(facts: Facts) -> Fate:
    """A lost connection shows that some process has gone, whoever prints it."""
    errors = [*facts.errors, *facts.raised.values()]
    if not facts.has_only_errors or (len(errors) > 1 and any(is_follow_on(each) for each, _ in errors)):
        return "fatal"
    if not errors and (facts.endings or not facts.complaints):
        return "fatal"
    is_likely = facts.endings or any(facts.fates[spot] == "likely-fatal" for _, spot in errors)
    return "likely-fatal" if is_likely else "unknown"


def _endings(facts: Facts, waiting: list[int]) -> dict[int, Ending]:
    """`waiting` are ranks whose counters alone show that they were in a collective that timed out."""
    raised = dict.fromkeys(waiting, _TOLD_OF_TIMEOUT)
    raised |= {rank: Raised("DistBackendError", each.text, each.text) for rank, (each, _) in facts.timeouts.items()}
    raised |= {rank: each for rank, (each, _) in facts.raised.items()}
    codes = {rank: each.code for rank, (each, _) in facts.exits.items()}
    endings = {rank: Ending(raised.get(rank), codes.get(rank)) for rank in {*raised, *codes}}
    if any(map(is_follow_on, raised.values())) and not facts.errors:
        endings = dict.fromkeys(facts.left_in_order, Ending(exit_code=0, orderly=True)) | endings
    timed_out = any(map(is_timeout, raised.values()))
    file_times: dict[str, str] = {}
    for each, spot in facts.exits.values():
        file_times[spot.name] = min(filter(None, (file_times.get(spot.name), each.time)), default="")

    def order(rank: int) -> tuple[_Kind, str, bool, int, int]:
        """Between files only torchrun's clock can decide. It knows best among ranks that have printed nothing."""
        spot = None if endings[rank].orderly else facts.spot_of(rank)
        is_root_cause = rank in codes and facts.exits[rank][0].is_root_cause
        time, row = (file_times.get(spot.name) or "~", spot.row) if spot else ("~", 0)
        return _kind(endings[rank], timed_out), time, not (rank in raised or is_root_cause), row, rank

    return {rank: replace(endings[rank], at=index) for index, rank in enumerate(sorted(endings, key=order))}


def _kind(ending: Ending, timed_out: bool) -> _Kind:
    """`timed_out`: some rank has."""
    raised, code = ending.raised, ending.exit_code or 0
    if raised and is_follow_on(raised):
        return _Kind.FOLLOW_ON
    if raised:
        has_waited = is_timeout(raised) or causes.has_waited_at_store(raised)
        return _Kind.TIMEOUT if has_waited else _Kind.VAGUE if is_vague(raised) else _Kind.OWN_FAULT
    if code == -signal.SIGTERM:
        return _Kind.TOLD_TO_END
    # The watchdog's lines may have been cut off, and it ends a rank with SIGABRT.
    is_own = ending.orderly or (code < 0 and not (timed_out and code == -signal.SIGABRT))
    return _Kind.OWN_FAULT if is_own else _Kind.UNEXPLAINED


def _snapshot(facts: Facts, rank: int, look: Look | None, ending: Ending | None) -> Snapshot:
    ended = facts.exits[rank][0] if rank in facts.exits else None
    host, pid = (ended.host if ended else None) or facts.hosts.get(rank), ended.pid if ended else None
    if ending is None:
        return Snapshot(rank, look or Look(), host=host)
    if look is None and ending.raised and is_timeout(ending.raised) and not ending.raised.collective:
        look = Look(threads=(Thread(ending.raised.stack, "collective", Collective(UNKNOWN)),))
    return Snapshot(rank, look or Look(), "exited", ending, host=host, pid=pid)


def _without_doubtful_waits(snapshots: list[Snapshot]) -> list[Snapshot]:
    """After a timeout, a rank loses its connection whether it had waited too, or has only come now.

    So it is taken to have waited only if some other rank is there to be the late one.
    """
    if any(each.ending.raised is None and not each.look.threads for each in snapshots):
        return snapshots
    return [
        replace(each, ending=replace(each.ending, raised=replace(raised, collective=None)))
        if (raised := each.ending.raised) and is_follow_on(raised)
        else each
        for each in snapshots
    ]
