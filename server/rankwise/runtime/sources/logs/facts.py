"""Gathers what the logs of one attempt say, file by file, and gives each error to its rank where that can be told."""

import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from rankwise.runtime.diagnosis import causes
from rankwise.runtime.diagnosis.causes import is_follow_on, is_timeout
from rankwise.runtime.diagnosis.doubts import HARMLESS, Fate
from rankwise.runtime.diagnosis.labels import grouped
from rankwise.runtime.protocol.activity import activity_of, collective_call
from rankwise.runtime.protocol.collectives import SETUP, Collective
from rankwise.runtime.protocol.snapshot import Raised
from rankwise.runtime.sources.logs.events import Cancelled, Complaint, Event, Exit, Late, Launch, Log
from rankwise.runtime.sources.logs.exits import Exits
from rankwise.runtime.sources.logs.lines import Writer
from rankwise.runtime.sources.logs.reading import numbers_in
from rankwise.runtime.sources.logs.survival import fate_of
from rankwise.runtime.sources.logs.tracebacks import Error
from rankwise.runtime.sources.logs.watchdog import DEFAULT_GROUP, Counters, Timeout

_ONLY_PASS_ON = ("ChildFailedError", "ProcessRaisedException", "ProcessExitedException", "SignalException")
_NEAR, _NEAR_THE_END = 300, 30
"""A complaint counts if it is within so many rows of a failure, or of the log's end."""
_TOLD_TO_END = re.compile(r"killed by signal: (Terminated|Interrupt)")
_CRASHES = (-signal.SIGKILL, -signal.SIGSEGV, -signal.SIGBUS)
_NO_PARAMETERS = re.compile(r"DDP expects same model .* has inconsistent 0 params")
_STEPS_AFTER_ANOTHER_PROGRAM = 20
_MISSED_BARRIER = re.compile(r"Ranks? ([\d, ]+) failed to pass monitoredBarrier")
_NO_ID_FROM_RANK_0 = re.compile(r"ving ncclUniqueId from \[0\] via c10d key-value store by key '0'")


@dataclass(frozen=True)
class Spot:
    """A row of a log."""

    name: str
    row: int


@dataclass
class Facts:
    nodes: int = 1
    """How many of the files have a launcher's lines."""
    guessed: set[int] = field(default_factory=set)
    """Ranks whose exit is known only by their local rank."""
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
    fates: dict[Spot, Fate] = field(default_factory=dict)
    """Of the errors."""
    interfaces: str | None = None
    """The line in which NCCL chooses those of containers. That does no harm on one node."""

    def add(self, name: str, log: Log, events: Sequence[Event], own_rank: int | None = None, after: int = 0) -> None:
        """`own_rank` is given for a file that only one rank has written to. An earlier run ends on row `after`."""
        seen = {rank for rank, row in log.ranks.items() if row > after}
        self.seen |= seen or ({own_rank} if own_rank is not None else set())
        self.stated_size = max([self.stated_size, *(size for size, row in log.sizes.items() if row > after)])
        self.endings += [(each.text, Spot(name, each.row)) for each in events if isinstance(each, Cancelled)]
        events, is_alone = _before_the_end(events), self.nodes <= 1 and log.pointer is None
        events = [each for each in events if not _is_of_another_program(each, log)]
        exits = Exits(
            [each for each in events if isinstance(each, Exit)],
            (each.writer for each in events),
            is_alone,
            has_launcher=any(isinstance(each, Launch) and each.is_of_node for each in events),
        )
        self.guessed |= exits.by_rank.keys() if exits.is_guessed else set()
        self.exits = {rank: (each, Spot(name, each.row)) for rank, each in exits.by_rank.items()} | self.exits
        # When a rank fails, Lightning kills its own process, and the shell reports that.
        unplaced = [each for each in exits.unplaced if not (each.is_of_shell and exits.by_rank)]
        self.exit_codes += [each.code for each in unplaced if each.code and each.code != -signal.SIGTERM]
        self.left_in_order |= exits.left_in_order
        self.counters += [each for each in events if isinstance(each, Counters)]
        self.late.update(rank for each in events if isinstance(each, Late) for rank in each.ranks)
        self._add_timeouts(name, [each for each in events if isinstance(each, Timeout)], exits, own_rank)
        errors = [each for each in events if isinstance(each, Error)]
        self._add_fates(name, errors, log)
        self._add_errors(name, errors, exits, own_rank)
        rows = [each.row for each in events if isinstance(each, Exit | Timeout)]
        rows += [each.row for each in events if isinstance(each, Error) and not each.was_outlived]
        earliest = min(rows) - _NEAR if rows else log.rows - _NEAR_THE_END
        for each in events:
            if isinstance(each, Complaint) and causes.of_text(each.text) is causes.CONTAINER_NETWORK:
                self.interfaces = each.text
            elif isinstance(each, Complaint) and each.row >= earliest and (rows or not log.went_on_after(each, 1)):
                self.complaints.append((each.text, Spot(name, each.row)))

    @property
    def has_only_errors(self) -> bool:
        """Nothing but errors that the program may have caught says that a process failed."""
        spots = [spot for _, spot in (*self.errors, *self.raised.values())]
        others = self.exits or self.exit_codes or self.timeouts or self.counters or self.launcher_errors
        return not others and all(self.fates[spot] != "fatal" for spot in spots)

    def set_aside_survived(self, ended_well: bool) -> None:
        """Once all logs are read, since another may show that the job failed. `ended_well`: a watcher says so."""
        if not self.has_only_errors:
            return
        found = [*self.errors, *self.raised.values()]
        survived = [each for each in found if ended_well or self.fates[each[1]] in HARMLESS]
        spots = {spot for _, spot in survived}
        self.errors = [each for each in self.errors if each[1] not in spots]
        self.raised = {rank: each for rank, each in self.raised.items() if each[1] not in spots}
        self.outlived = sorted([*self.outlived, *survived], key=lambda each: each[1].row)
        last_rows = {spot.name: spot.row for _, spot in self.outlived}
        if ended_well or (survived and len(survived) == len(found)):
            later = (each for each in self.complaints if each[1].row > last_rows.get(each[1].name, 0))
            self.complaints = [] if ended_well else list(later)

    def _add_fates(self, name: str, errors: list[Error], log: Log) -> None:
        """If the job went on after a writer's error, it did so after those that the writer had caught before."""
        survivors: set[Writer] = set()
        for error in reversed(errors):
            fate = fate_of(error, log)
            if fate == "survived":
                survivors.add(error.writer)
            is_earlier = fate == "unknown" and error.writer in survivors
            if self.fates.get(spot := Spot(name, error.row)) != "fatal":  # Ranks may write into one row.
                self.fates[spot] = "survived" if is_earlier else fate

    def _add_timeouts(self, name: str, timeouts: list[Timeout], exits: Exits, own_rank: int | None) -> None:
        ranks = [exits.rank_of(each.writer) for each in timeouts]
        in_subgroups = any(rank not in (None, each.rank_in_group) for rank, each in zip(ranks, timeouts, strict=True))
        for rank, each in zip(ranks, timeouts, strict=True):
            rank = own_rank if rank is None else rank
            # With no prefix, as after `what():`, there is only the rank within the group.
            if rank is None and (not in_subgroups or each.collective.group == DEFAULT_GROUP):
                rank = each.rank_in_group
            if rank is not None:
                self.timeouts.setdefault(rank, (each, Spot(name, each.row)))
                self.hosts |= {rank: each.writer.host} if each.writer.host else {}

    def _add_errors(self, name: str, errors: list[Error], exits: Exits, own_rank: int | None) -> None:
        by_rank: dict[int | None, list[tuple[Error, Raised]]] = {}
        for error in errors:
            raised, spot = _with_collective(error.as_raised()), Spot(name, error.row)
            ranks = (rank for rank in (error.rank, exits.rank_of(error.writer), own_rank) if rank is not None)
            rank = next(ranks, None)
            is_root_cause = rank in exits.by_rank and exits.by_rank[rank].is_root_cause
            if error.kind in _ONLY_PASS_ON or (_TOLD_TO_END.search(raised.traceback) and not is_root_cause):
                continue
            if self.timeouts and _has_read_garbage(raised):
                continue
            if error.kind == "KeyboardInterrupt":
                self.endings.append((raised.message, spot))
            elif _is_launcher_s(raised):
                self.launcher_errors += [(raised, spot)] if error.kind != "CalledProcessError" else []
            else:
                by_rank.setdefault(rank, []).append((error, raised))
        for rank, own in by_rank.items():
            if rank is not None:
                has_failed = rank in exits.by_rank and (exits.by_rank[rank].code or 0) > 0
                for error, raised in self._final(name, own, has_failed):
                    self._note(rank, raised, Spot(name, error.row))
                    self.hosts |= {rank: error.writer.host} if error.writer.host else {}
        for own in grouped(by_rank.get(None, ()), lambda each: (each[0].writer.node, each[0].is_native)):
            self._place(name, own, exits.beside(own[0][0].writer))

    def _final(self, name: str, errors: list[tuple[Error, Raised]], has_failed: bool) -> list[tuple[Error, Raised]]:
        """Those that may have ended their process. `has_failed`: one of the processes has exited with an error."""
        final = [each for each in errors if not each[0].was_outlived]
        # Python prints a traceback as it ends. A bare line is the program's own, if something else has ended the job.
        was_killed = any(each.code in _CRASHES for each, _ in self.exits.values())
        if not has_failed and (self.endings or was_killed):
            final = [each for each in final if each[0].frames or each[0].is_native or causes.of_exception(each[1])]
        # Progress may go to another file. Then an error that was caught counts only for want of anything else.
        uncaught = [each for each in final if not each[0].was_caught]
        is_explained = bool(uncaught) or (not has_failed and bool(self.timeouts or self.endings or self.exits))
        final = uncaught if is_explained else final
        final = final or [each for each in errors[-1:] if has_failed and not each[0].is_harmless]
        final = [each for each in final if self.fates[Spot(name, each[0].row)] not in HARMLESS] or final
        kept = {error for error, _ in final}
        self.outlived += [(raised, Spot(name, error.row)) for error, raised in errors if error not in kept]
        return final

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
        told = {_gist(raised) for raised, _ in self.raised.values()}
        timed_out_at = min((spot.row for _, spot in self.timeouts.values() if spot.name == name), default=None)
        kinds = [
            kind
            for kind in grouped(self._final(name, errors, bool(failed)), lambda each: _gist(each[1]))
            if _gist(kind[0][1]) not in told
            # After a timeout, errors of all sorts come of that.
            if timed_out_at is None or kind[0][0].row < timed_out_at or failed or causes.of_exception(kind[0][1])
        ]
        original = [kind for kind in kinds if not is_follow_on(kind[0][1])] or kinds
        if len(original) == 1 and failed and (len(failed) == 1 or len(kinds) == 1):
            error, raised = max(original[0], key=lambda each: len(each[1].stack))
            for rank in failed[: len(original[0])]:
                self._note(rank, raised, Spot(name, error.row))
        else:
            best = [max(kind, key=lambda each: len(each[1].stack)) for kind in kinds]
            self.errors += [(raised, Spot(name, error.row)) for error, raised in best]

    def spot_of(self, rank: int | None) -> Spot | None:
        """Where the log shows a rank's end, or else the first thing that went wrong."""
        for found in (self.raised, self.timeouts, self.exits):
            if rank is not None and rank in found:
                return found[rank][1]
        others = (*self.errors, *self.endings, *self.launcher_errors, *self.complaints)
        return others[0][1] if others else None


def _gist(raised: Raised) -> str:
    return causes.without_numbers(raised.message.partition("\n")[0])


def _has_read_garbage(raised: Raised) -> bool:
    """A collective that has timed out returns, and leaves its result unwritten."""
    return causes.of_exception(raised) is causes.GARBAGE_SIZE or _NO_PARAMETERS.search(raised.message) is not None


def _is_of_another_program(event: Event, log: Log) -> bool:
    return isinstance(event, Exit) and event.is_of_shell and log.went_on_after(event, _STEPS_AFTER_ANOTHER_PROGRAM)


def _before_the_end(events: Sequence[Event]) -> Sequence[Event]:
    """What fails once a job has been cancelled fails for that reason. SLURM reports a lack of memory afterwards.

    A step alone is also cancelled because one of its tasks has failed, whose error may yet be on its way. The
    tasks that are killed after that are killed by SLURM.
    """
    for end, event in enumerate(events):
        if isinstance(event, Cancelled) and ("STEP" not in event.text or "DUE TO" in event.text):
            memory = (each for each in events[end:] if isinstance(each, Complaint) and "oom" in each.text)
            return [*events[:end], *memory]
    end = next((index for index, event in enumerate(events) if isinstance(event, Cancelled)), len(events))
    return [
        replace(each, code=-signal.SIGTERM)
        if index > end and isinstance(each, Exit) and each.task is not None and each.code == -signal.SIGKILL
        else each
        for index, each in enumerate(events)
    ]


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
