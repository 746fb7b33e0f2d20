"""Makes snapshots of the ranks from the events of a job's logs."""

import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

from rankwise.runtime.diagnosis import causes
from rankwise.runtime.diagnosis.causes import is_follow_on, is_timeout
from rankwise.runtime.diagnosis.labels import grouped
from rankwise.runtime.diagnosis.postmortem import Postmortem
from rankwise.runtime.protocol.activity import activity_of, collective_call
from rankwise.runtime.protocol.collectives import SETUP, UNKNOWN, Collective
from rankwise.runtime.protocol.snapshot import Ending, Evidence, Look, Raised, Snapshot, Thread
from rankwise.runtime.sources.logs.events import Cancelled, Complaint, Event, Exit, Late, Log, numbers_in
from rankwise.runtime.sources.logs.exits import Exits
from rankwise.runtime.sources.logs.tracebacks import Error
from rankwise.runtime.sources.logs.watchdog import DEFAULT_GROUP, Counters, Timeout, looks_of

_ONLY_PASS_ON = ("ChildFailedError", "ProcessRaisedException", "ProcessExitedException", "SignalException")
_NEAR = 300
"""A complaint counts if it is within so many rows of a failure, or of the log's end."""
_NEAR_THE_END = 30
_TOLD_TO_END = re.compile(r"killed by signal: (Terminated|Interrupt)")
_MISSED_BARRIER = re.compile(r"Ranks? ([\d, ]+) failed to pass monitoredBarrier")
_NO_ID_FROM_RANK_0 = re.compile(r"ving ncclUniqueId from \[0\] via c10d key-value store by key '0'")


class _Order(IntEnum):
    """Logs of several processes are not in the order of time. So the kind of an ending says first which came first."""

    OWN_FAULT = 0
    TIMEOUT = 1
    UNEXPLAINED = 2
    FOLLOW_ON = 3
    TOLD_TO_END = 4


@dataclass(frozen=True)
class Spot:
    """A row of a log."""

    name: str
    row: int


@dataclass
class Findings:
    """What the logs of one attempt say, gathered file by file."""

    raised: dict[int, tuple[Raised, Spot]] = field(default_factory=dict)
    timeouts: dict[int, tuple[Timeout, Spot]] = field(default_factory=dict)
    exits: dict[int, tuple[Exit, Spot]] = field(default_factory=dict)
    counters: list[Counters] = field(default_factory=list)
    errors: list[tuple[Raised, Spot]] = field(default_factory=list)
    launcher_errors: list[tuple[Raised, Spot]] = field(default_factory=list)
    outlived: list[tuple[Raised, Spot]] = field(default_factory=list)
    complaints: list[tuple[str, Spot]] = field(default_factory=list)
    endings: list[tuple[str, Spot]] = field(default_factory=list)
    exit_codes: list[int] = field(default_factory=list)
    left_in_order: set[int] = field(default_factory=set)
    late: set[int] = field(default_factory=set)
    seen: set[int] = field(default_factory=set)
    hosts: dict[int, str] = field(default_factory=dict)
    stated_size: int = 0

    def add(self, name: str, log: Log, events: Sequence[Event], own_rank: int | None = None) -> None:
        """`own_rank` is given for a file that only one rank has written to."""
        self.seen |= log.ranks | ({own_rank} if own_rank is not None else set())
        self.stated_size = max(self.stated_size, log.world_size)
        self.endings += [(each.text, Spot(name, each.row)) for each in events if isinstance(each, Cancelled)]
        events = _before_the_end(events)
        exits = Exits([each for each in events if isinstance(each, Exit)], (each.writer for each in events))
        self.exits = {rank: (each, Spot(name, each.row)) for rank, each in exits.by_rank.items()} | self.exits
        self.exit_codes += [each.code for each in exits.unplaced if each.code and each.code != -signal.SIGTERM]
        self.left_in_order |= exits.left_in_order
        self.counters += [each for each in events if isinstance(each, Counters)]
        self.late.update(rank for each in events if isinstance(each, Late) for rank in each.ranks)
        self._add_timeouts(name, [each for each in events if isinstance(each, Timeout)], exits, own_rank)
        self._add_errors(name, [each for each in events if isinstance(each, Error)], exits, own_rank)
        rows = [each.row for each in events if isinstance(each, Exit | Timeout | Error) and not _was_outlived(each)]
        earliest = min(rows) - _NEAR if rows else log.rows - _NEAR_THE_END
        complaints = (each for each in events if isinstance(each, Complaint) and each.row >= earliest)
        self.complaints += [(each.text, Spot(name, each.row)) for each in complaints]

    def _add_timeouts(self, name: str, timeouts: list[Timeout], exits: Exits, own_rank: int | None) -> None:
        ranks = [exits.rank_of(each.writer) for each in timeouts]
        has_prefixes = any(rank is not None for rank in ranks)
        for rank, each in zip(ranks, timeouts, strict=True):
            rank = own_rank if rank is None else rank
            # The line after `what():` repeats one that had a prefix, and only in the default group gives the rank.
            if rank is None and (not has_prefixes or each.collective.group == DEFAULT_GROUP):
                rank = each.rank_in_group
            if rank is not None:
                self.timeouts.setdefault(rank, (each, Spot(name, each.row)))
                self.hosts |= {rank: each.writer.host} if each.writer.host else {}

    def _add_errors(self, name: str, errors: list[Error], exits: Exits, own_rank: int | None) -> None:
        unplaced = []
        for error in errors:
            raised, spot = _with_collective(error.as_raised()), Spot(name, error.row)
            rank = next(
                (each for each in (error.rank, exits.rank_of(error.writer), own_rank) if each is not None), None
            )
            if error.kind in _ONLY_PASS_ON or _TOLD_TO_END.search(raised.message):
                continue
            if error.kind == "KeyboardInterrupt":
                self.endings.append((raised.message, spot))
            elif _is_launcher_s(raised):
                self.launcher_errors += [(raised, spot)] if error.kind != "CalledProcessError" else []
            elif rank is None:
                unplaced.append((error, raised))
            elif error.was_outlived:
                self.outlived.append((raised, spot))
            else:
                self._note(rank, raised, spot)
                self.hosts |= {rank: error.writer.host} if error.writer.host else {}
        for own in grouped(unplaced, lambda each: (each[0].writer.node, each[0].is_native)):
            self._place(name, own, exits.beside(own[0][0].writer))

    def _note(self, rank: int, raised: Raised, spot: Spot) -> None:
        """What a rank raises after its own timeout comes of that."""
        timeout = self.timeouts.get(rank)
        if timeout is None or timeout[1].name != spot.name or timeout[1].row > spot.row:
            self.raised.setdefault(rank, (raised, spot))
        if missed := _MISSED_BARRIER.search(raised.message):
            self.late.update(numbers_in(missed[1]))
        elif is_timeout(raised) and _NO_ID_FROM_RANK_0.search(raised.message):
            self.late.add(0)

    def _place(self, name: str, errors: list[tuple[Error, Raised]], exits: dict[int, Exit]) -> None:
        """Errors with no prefix belong to the ranks that the launcher saw fail, if it is plain which to which."""
        is_native = errors[0][0].is_native
        failed = [
            rank
            for rank, each in exits.items()
            if rank not in self.raised and rank not in self.timeouts
            if (each.code == -signal.SIGABRT if is_native else (each.code or 0) > 0)
        ]
        final = [each for each in errors if not each[0].was_outlived]
        final = final or [each for each in errors[-1:] if failed and not each[0].is_harmless]
        self.outlived += [
            (raised, Spot(name, error.row))
            for error, raised in errors
            if (error, raised) not in final[-9:] and error.was_outlived
        ]
        told = {causes.without_numbers(raised.message.partition("\n")[0]) for raised, _ in self.raised.values()}
        kinds = grouped(final, lambda each: causes.without_numbers(each[1].message.partition("\n")[0]))
        kinds = [kind for kind in kinds if causes.without_numbers(kind[0][1].message.partition("\n")[0]) not in told]
        original = [kind for kind in kinds if not is_follow_on(kind[0][1])] or kinds
        if len(original) == 1 and failed and (len(failed) == 1 or len(kinds) == 1):
            error, raised = max(original[0], key=lambda each: len(each[1].stack))
            for rank in failed[: len(original[0])]:
                self._note(rank, raised, Spot(name, error.row))
        else:
            best = (max(kind, key=lambda each: len(each[1].stack)) for kind in kinds)
            self.errors += [(raised, Spot(name, error.row)) for error, raised in best]

    def as_postmortem(self) -> Postmortem:
        timeouts = {rank: each for rank, (each, _) in self.timeouts.items()}
        looks = looks_of(timeouts, self.counters)
        raised = {rank: each for rank, (each, _) in self.raised.items()}
        timed_out = bool(timeouts) or any(map(is_timeout, raised.values()))
        left = self.left_in_order if any(map(is_follow_on, raised.values())) and not self.errors else set()
        ranks = {*self.seen, *self.raised, *self.timeouts, *self.exits, *left, *(each.rank for each in self.counters)}
        members = [rank for look in looks.values() for group in look.groups.values() for rank in group.members[-1:]]
        least = max([*ranks, *self.late, *members], default=-1) + 1
        snapshots = [self._snapshot(rank, looks.get(rank, Look()), timed_out, rank in left) for rank in sorted(ranks)]
        is_sized = self.stated_size >= max(least, 2) or any(0 < least == each.group_size for each in timeouts.values())
        endings = [text for text, _ in self.endings]
        return Postmortem(
            Evidence(
                tuple(_without_doubtful_waits(snapshots) if timed_out else snapshots), max(least, self.stated_size)
            ),
            is_sized,
            tuple(each for each, _ in self.errors),
            tuple(each for each, _ in self.launcher_errors),
            next((code for code in self.exit_codes if code < 0), next(iter(self.exit_codes), None)),
            tuple(
                sorted(
                    (text for text, _ in self.complaints),
                    key=lambda text: causes.of_text(text) is not causes.HOST_MEMORY,
                )
            ),
            max(endings, key=lambda text: ("DUE TO" in text, "CANCELLED" in text), default=None),
            frozenset(self.late),
        )

    def spot_of(self, rank: int | None) -> Spot | None:
        """Where the log shows a rank's end, or else the first thing that went wrong."""
        for found in (self.raised, self.timeouts, self.exits):
            if rank is not None and rank in found:
                return found[rank][1]
        others = (*self.errors, *self.endings, *self.launcher_errors, *self.complaints)
        return others[0][1] if others else None

    def _snapshot(self, rank: int, look: Look, timed_out: bool, left_in_order: bool) -> Snapshot:
        ended = self.exits[rank][0] if rank in self.exits else None
        code, raised = ended.code if ended else None, self.raised[rank][0] if rank in self.raised else None
        if raised is None and rank in self.timeouts:
            text = self.timeouts[rank][0].text
            raised = Raised("DistBackendError", text, text)
        if raised:
            order = (
                _Order.TIMEOUT if is_timeout(raised) else _Order.FOLLOW_ON if is_follow_on(raised) else _Order.OWN_FAULT
            )
        elif code == -signal.SIGTERM:
            order = _Order.TOLD_TO_END
        else:
            # The watchdog's lines may have been cut off, and it ends a rank with SIGABRT.
            is_own = code is not None and code < 0 and not (timed_out and code == -signal.SIGABRT)
            order = _Order.OWN_FAULT if is_own or left_in_order else _Order.UNEXPLAINED
        host = (ended.host if ended else None) or self.hosts.get(rank)
        if not (raised or ended or left_in_order):
            return Snapshot(rank, look, host=host)
        if raised and is_timeout(raised) and rank not in self.timeouts and not raised.collective:
            look = Look(threads=(Thread(raised.stack, "collective", Collective(UNKNOWN), timed=True),))
        spot = None if left_in_order else self.spot_of(rank)
        position = (spot.row if spot else 0) - (_NEAR if ended and ended.is_root_cause and not raised else 0)
        ending = Ending(raised, 0 if left_in_order else code, left_in_order, order * 1e12 + position)
        return Snapshot(rank, look, "exited", ending, host=host, pid=ended.pid if ended else None)


def _was_outlived(event: Event) -> bool:
    return isinstance(event, Error) and event.was_outlived


def _before_the_end(events: Sequence[Event]) -> Sequence[Event]:
    """What fails once a job has been cancelled fails for that reason. SLURM reports a lack of memory afterwards."""
    end = next((index for index, each in enumerate(events) if isinstance(each, Cancelled)), None)
    if end is None or (isinstance(cancel := events[end], Cancelled) and re.search(r"STEP.*AT \S+ \*", cancel.text)):
        return events
    memory = (each for each in events[end:] if isinstance(each, Complaint) and "oom" in each.text)
    return [*events[:end], *memory]


def _is_launcher_s(raised: Raised) -> bool:
    launchers = ("distributed/launcher/", "distributed/elastic/agent/", "distributed/elastic/rendezvous/")
    in_launcher = any(
        frame.in_torch.startswith(launchers) or "accelerate/commands/" in frame.filename for frame in raised.stack
    )
    return in_launcher or raised.kind.startswith("Rendezvous")


def _with_collective(raised: Raised) -> Raised:
    """For an error that a rank gets while it waits: the collective that its frames show."""
    if not raised.stack or not (is_timeout(raised) or is_follow_on(raised)):
        return raised
    if call := collective_call(raised.stack):
        return replace(raised, collective=Collective(call[1], SETUP if "_group" in call[1] else None))
    is_in_backward = activity_of(raised.stack, "") == "backward"
    return replace(raised, collective=Collective("all_reduce")) if is_in_backward else raised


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
