"""The timers: how deep and how often to look, when a standstill is news, and when a job is to be ended.

It decides from evidence and a clock that it is given, and does nothing itself.
"""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass

from rankwise.runtime.diagnosis.graph import Hang, WaitGraph, is_busy
from rankwise.runtime.diagnosis.nodes import lost_ranks
from rankwise.runtime.diagnosis.standing import Standing
from rankwise.runtime.diagnosis.waits import actors
from rankwise.runtime.protocol.messages import Depth
from rankwise.runtime.protocol.snapshot import Evidence, Snapshot

_SHORTEST_PAUSE, STEADY_PAUSE, _LONGEST_PAUSE = 0.25, 1.0, 3.0
"""Between looks. Each takes the GIL from a rank for a moment."""
_STACKS_AFTER = 0.5
_RECORDER_AFTER = 2.0
_LOOKS_TO_TELL_BUSY = 4
_START_UP = 30.0
"""Importing torch can take this long on a network drive."""
_NOTABLE = 2.0
"""A job that is told to end after standing this long gets a diagnosis, though it is not due yet."""
_SHARE_AHEAD = 20.0
"""Before a report is due. It takes several rounds to tell that a rank is busy, or that a node is silent."""
_LONGEST_BETWEEN_ROUNDS = 30.0


@dataclass(frozen=True)
class Limits:
    hang_after: float
    """With 0, a standstill is not looked for."""
    kill_after: float = math.inf
    end_on_deadlock: bool = False


@dataclass(frozen=True)
class Standstill:
    verdict: Hang
    evidence: Evidence
    waited: float
    patience: float


@dataclass(frozen=True)
class Decision:
    standstill: Standstill | None = None
    report: bool = False
    end: str | None = None
    """The option that asks for the job to be ended now."""


class Monitor:
    def __init__(self, limits: Limits, clock: Callable[[], float]) -> None:
        self._limits, self._clock = limits, clock
        self._due = min(limits.hang_after, limits.kill_after)
        self._patience = max(self._due / 2, _STACKS_AFTER)
        self._reset_at = self._moved_on_at = clock()
        self._quiet = self._longest_recovered = 0.0
        self._looks = 0
        """At every rank's stacks, in this standstill."""
        self._reported: Hang | None = None
        """In this standstill."""
        self._lost: list[int] = []
        self._known: set[str] = set()
        self.last_news = ""
        """Stands for the verdict and the places of the last straggler or stall that was reported."""

    def reset(self) -> None:
        """Waiting counts from now."""
        self._reset_at, self._reported = self._clock(), None

    def withdraw(self) -> None:
        """The last report has not been given, since a rank has advanced meanwhile."""
        self._reported = None
        self._known.discard(self.last_news)

    def hear(self, verdict: str, news: str) -> None:
        """Another watcher of the job has given a report, with this as its `last_news`."""
        self._known.add(news)
        self._reported = "deadlock" if verdict == "deadlock" else self._reported

    def quiet_for(self, evidence: Evidence) -> float:
        """For how long no rank has advanced."""
        return min(map(self._quiet_for, _living(evidence)), default=0.0)

    def _quiet_for(self, snapshot: Snapshot) -> float:
        return min(snapshot.look.quiet_for, self._clock() - self._reset_at)

    def depth_for(self, snapshot: Snapshot) -> Depth:
        """The recorder is read before a timeout can end the rank, and early in a pause unlike those before it."""
        timeouts = [group.timeout / 4 for group in snapshot.look.groups.values() if group.timeout]
        recorder_after = min(self._due / 2, max(_RECORDER_AFTER, 2 * self._longest_recovered), *timeouts)
        quiet = self._quiet_for(snapshot)
        return "counters" if quiet < _STACKS_AFTER else "stacks" if quiet < recorder_after else "history"

    def pause(self, evidence: Evidence) -> float:
        """Until the next look."""
        quiet = self.quiet_for(evidence)
        if quiet < _SHORTEST_PAUSE:
            return STEADY_PAUSE if evidence.snapshots else _SHORTEST_PAUSE
        deadlines = [limit - quiet for limit in (self._limits.hang_after, self._limits.kill_after) if limit > quiet]
        return max(_SHORTEST_PAUSE, min(quiet / 8, _LONGEST_PAUSE, *deadlines))

    def pause_between_rounds(self, evidence: Evidence) -> float:
        """Each makes every node write a file, so they become rare once the report has been given."""
        quiet, longest = self.quiet_for(evidence), self._longest_quiet(evidence)
        limits = (self._limits.hang_after, self._limits.kill_after)
        deadlines = [limit - stood for limit in limits for stood in (quiet, longest) if limit > stood]
        most = _LONGEST_BETWEEN_ROUNDS if longest > 2 * self._due + _START_UP else _LONGEST_PAUSE
        return max(_SHORTEST_PAUSE, min(longest / 8, most, *deadlines))

    def _longest_quiet(self, evidence: Evidence) -> float:
        return max(map(self._quiet_for, _living(evidence)), default=0.0)

    def is_worth_sharing(self, evidence: Evidence) -> bool:
        """Whether a rank has stood for so long that the other nodes are to be asked."""
        return self._longest_quiet(evidence) >= max(self._due / 2, self._due - _SHARE_AHEAD)

    def is_notable(self, evidence: Evidence) -> bool:
        """Whether a job that is told to end now is worth a diagnosis."""
        return self.quiet_for(evidence) >= _NOTABLE

    def is_near(self, evidence: Evidence, within: float) -> bool:
        """Whether a report on ranks that wait may be due in so many seconds."""
        soon = max(self._due / 2, self._due - within)
        return any(self._quiet_for(each) >= soon and Standing.of(each).waits for each in _living(evidence))

    def so_far(self, evidence: Evidence) -> Standstill | None:
        """For a job that is being ended from outside."""
        quiet = self.quiet_for(evidence)
        if quiet < _NOTABLE:
            return None
        graph = WaitGraph(evidence, _STACKS_AFTER)
        if not any(graph.waits.values()) and all(map(is_busy, _living(evidence))):
            return None
        verdict = graph.verdict()[0]
        if verdict != "deadlock" and quiet < min(self._due, self._longest_recovered + STEADY_PAUSE):
            return None  # It has paused as long before, as a job with slow steps does all the time.
        return Standstill(verdict, evidence, quiet, _STACKS_AFTER)

    def updated(self, stood: Standstill, evidence: Evidence) -> Standstill:
        """With a closer look, unless the signal has reached the ranks already, and ended them or run their handlers."""
        before, after = stood.evidence.snapshots, evidence.snapshots
        if stood.verdict == "deadlock" or [each.ended for each in before] != [each.ended for each in after]:
            return stood
        return stood if any(map(_has_left_its_place, before, after)) else self.so_far(evidence) or stood

    def follow(self, evidence: Evidence) -> None:
        """To be called after each look, unless `decide` is."""
        living, quiet = _living(evidence), self.quiet_for(evidence)
        if quiet < self._quiet:
            self._longest_recovered = max(self._longest_recovered, self._quiet)
            self._looks, self._reported = 0, self._reported if self._reported == "deadlock" else None
        self._quiet = quiet
        self._looks += all(snapshot.look.threads for snapshot in living)
        self._note_progress(living)

    def decide(self, evidence: Evidence) -> Decision:
        self.follow(evidence)
        living, quiet = _living(evidence), self._quiet
        if self._longest_quiet(evidence) < self._due:
            self._reported = None
            return Decision()
        graph = WaitGraph(evidence, self._patience)
        verdict = graph.verdict()[0]
        # Some ranks can be deadlocked while the others still advance. Any other verdict is on the whole job.
        if verdict != "deadlock" and (quiet < self._due or not self._can_judge(graph, living, quiet)):
            return Decision()
        waited = (
            max(self._quiet_for(each) for each in living if graph.stuck[each.rank]) if verdict == "deadlock" else quiet
        )
        if waited < self._due:
            return Decision()
        end = self._reason_to_end(verdict, waited)
        report = waited >= self._limits.hang_after and self._is_news(verdict, graph)
        return Decision(Standstill(verdict, evidence, waited, self._patience), report or end is not None, end)

    def _note_progress(self, living: list[Snapshot]) -> None:
        """A job can advance without collectives, as long as nobody waits in one."""
        if not any(Standing.of(snapshot).waits for snapshot in living):
            idle_for = min((thread.idle_for for each in living for thread in actors(each.look)), default=math.inf)
            self._moved_on_at = max(self._moved_on_at, self._clock() - idle_for)

    def _can_judge(self, graph: WaitGraph, living: list[Snapshot], quiet: float) -> bool:
        if any(each.presence == "answering" and each.look.record is None for each in living):
            return quiet >= 2 * self._due + _START_UP  # The looks have failed, which has been said.
        waits = [wait for each in graph.waits.values() for wait in each]
        if not waits:
            return self._looks >= _LOOKS_TO_TELL_BUSY and (quiet >= _START_UP or not any(map(_is_starting, living)))
        # A thread that has only just come may be about to finish the collective, or to close a cycle.
        newcomers = any(wait.thread.still_for < self._patience for wait in waits)
        return not newcomers or quiet >= 2 * self._due + _LONGEST_PAUSE

    def _reason_to_end(self, verdict: Hang, waited: float) -> str | None:
        limits = self._limits
        if verdict == "deadlock" and limits.end_on_deadlock and waited >= limits.hang_after:
            return "--on-hang exit"
        stood = min(waited, self._clock() - self._moved_on_at)
        return f"--kill-after {limits.kill_after:g}" if stood >= limits.kill_after else None

    def _is_news(self, verdict: Hang, graph: WaitGraph) -> bool:
        """A slow checkpoint comes round again and again, and is said once."""
        standings = [Standing(snapshot, graph.waits[snapshot.rank]) for snapshot in _living(graph.evidence)]
        first = self._reported is None
        lost = lost_ranks(graph.evidence)
        changed, self._reported, self._lost = verdict != self._reported or lost != self._lost, verdict, lost
        if verdict in ("deadlock", "transport"):
            return changed
        # A rank that moves from line to line has no place. One that comes to rest later in a standstill is news again.
        rest = self._patience / 2 if first else self._limits.hang_after
        places = frozenset(
            tuple(frame for frame in each.stack if frame.library is None) if each.thread.at_place_for >= rest else None
            for each in standings
        )
        news = hashlib.sha256(repr((verdict, sorted(map(repr, places)), lost)).encode()).hexdigest()
        if news in self._known or (None in places and not changed):
            return False
        self.last_news = news
        self._known.add(news)
        return True


def _living(evidence: Evidence) -> list[Snapshot]:
    return [snapshot for snapshot in evidence.snapshots if not snapshot.ended and snapshot.presence != "lost"]


def _has_left_its_place(before: Snapshot, after: Snapshot) -> bool:
    then, now = Standing.of(before).thread, Standing.of(after).thread
    return _STACKS_AFTER <= then.at_place_for > now.at_place_for


def _is_starting(snapshot: Snapshot) -> bool:
    if snapshot.presence == "silent":  # Loading a native library holds the GIL.
        return not snapshot.look.groups
    return any(frame.filename.startswith("<frozen importlib") for each in snapshot.look.threads for frame in each.stack)
