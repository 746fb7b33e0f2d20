"""A verdict on a job: the text that the user reads, and the JSON that `--report` writes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from rankwise.runtime.diagnosis.history import Difference
from rankwise.runtime.diagnosis.waits import Wait, actors, waits_of
from rankwise.runtime.protocol.collectives import UNKNOWN, Collective
from rankwise.runtime.protocol.frames import Stack, without_plumbing
from rankwise.runtime.protocol.snapshot import Evidence, Snapshot, Thread

Verdict = Literal["ok", "deadlock", "straggler", "transport", "stall", "failure"]
Finding = Mapping[str, Any]
"""As in `rankwise check --output-format json`."""

_FINDINGS_SHOWN = 3


@dataclass(frozen=True)
class Standing:
    """Where one rank stands in a report."""

    snapshot: Snapshot
    waits: Sequence[Wait] = ()
    stood_at: Stack = ()
    """For a rank that has ended, if it matters more where it was before."""

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Standing":
        return cls(snapshot, waits_of(snapshot))

    @property
    def rank(self) -> int:
        return self.snapshot.rank

    @property
    def collective(self) -> Collective | None:
        return self.waits[0].collective if self.waits else None

    @property
    def thread(self) -> Thread:
        """The one that the rank is described by."""
        threads = [wait.thread for wait in self.waits] or actors(self.snapshot.look)
        return min(threads, key=lambda thread: thread.activity in ("parked", "joining"), default=Thread())

    @property
    def stack(self) -> Stack:
        ending = self.snapshot.ending
        if self.stood_at:
            return self.stood_at
        if ending.raised:
            return ending.raised.stack
        if self.snapshot.ended:
            return ending.stack
        return self.thread.stack or (self.collective.stack if self.collective else ())

    def as_json(self) -> dict[str, Any]:
        snapshot, collective, stack = self.snapshot, self.collective, without_plumbing(self.stack)
        blocked = collective or snapshot.presence in ("silent", "exiting", "lost")
        others = [] if snapshot.ended else [each for each in actors(snapshot.look) if each is not self.thread]
        return {
            "rank": snapshot.rank,
            "host": snapshot.host,
            "pid": snapshot.pid,
            "state": "exited" if snapshot.presence == "exited" else "blocked" if blocked else "running",
            "collective": collective.name if collective and collective.name != UNKNOWN else None,
            "stack": _frames(stack),
            "library_stack": _frames(self.stack[: len(self.stack) - len(stack)]),
            "collective_number": collective.number if collective and not collective.is_p2p else None,
            "exit_code": snapshot.ending.exit_code,
            "error": snapshot.ending.raised and snapshot.ending.raised.message,
            "threads": [
                {"name": each.name or "MainThread", "stack": _frames(without_plumbing(each.stack))} for each in others
            ],
            "workers": [
                {"worker": each.index, "pid": each.pid, "stack": _frames(without_plumbing(each.stack))}
                for each in snapshot.workers
            ],
        }


@dataclass(frozen=True)
class Report:
    verdict: Verdict
    text: str
    standings: Sequence[Standing]
    suspects: Sequence[int] = ()
    cause: str | None = None
    difference: Difference | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    """More keys for the JSON."""
    findings: Sequence[Finding] = ()

    @classmethod
    def plain(cls, verdict: Verdict, text: str, evidence: Evidence) -> "Report":
        return cls(verdict, text, [Standing.of(snapshot) for snapshot in evidence.snapshots])

    def with_findings(self, likely: Sequence[Finding], possible: Sequence[Finding]) -> "Report":
        """The evidence points at those that are `likely`. The others could lead to such a hang."""
        findings = likely or possible
        lines = [
            f"{'Or' if index else 'Likely cause' if likely else 'Possible cause'}: "
            f"{os.path.basename(each['filename'])}:{each['location']['row']} {each['rule']}: {each['message']}\n"
            for index, each in enumerate(findings[:_FINDINGS_SHOWN])
        ]
        return replace(self, text=self.text + "".join(lines), findings=findings)

    def as_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "suspects": sorted(self.suspects),
            "cause": self.cause,
            "ranks": [standing.as_json() for standing in self.standings],
            "first_difference": self.difference and _difference_json(self.difference),
            "findings": list(self.findings),
            "observations": [],
            **self.details,
            "text": self.text,
        }


def _frames(stack: Stack) -> list[dict[str, Any]]:
    return [frame.as_json() for frame in stack]


def _difference_json(difference: Difference) -> list[dict[str, Any]]:
    variants = [(ranks, difference.collectives[ranks[0]]) for ranks in difference.variants]
    return [
        {"ranks": ranks, "collective": each.name, "collective_number": each.number, "stack": _frames(each.stack)}
        for ranks, each in variants
    ]
