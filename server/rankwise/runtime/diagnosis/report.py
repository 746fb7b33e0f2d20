"""A verdict on a job: the text that the user reads, and the JSON that `--report` writes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from rankwise.runtime.diagnosis.history import Difference
from rankwise.runtime.diagnosis.picture import who_waits_for_whom
from rankwise.runtime.diagnosis.sequences import side_by_side
from rankwise.runtime.diagnosis.standing import Standing, frames_json
from rankwise.runtime.protocol.observations import Observation
from rankwise.runtime.protocol.snapshot import Evidence

Verdict = Literal["ok", "deadlock", "straggler", "transport", "stall", "failure"]
Finding = Mapping[str, Any]
"""As in `rankwise check --output-format json`."""

_FINDINGS_SHOWN = 3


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
    before: Sequence[Standing] = ()
    """After a timeout: how the ranks stood until then."""
    observations: Sequence[Observation] = ()
    verified: str | None = None
    """The closing line of `--verify`."""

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

    def observed_json(self) -> dict[str, Any]:
        closing = {"verified": self.verified} if self.verified else {}
        return {"observations": [each.as_json() for each in self.observations], **closing}

    def as_json(self) -> dict[str, Any]:
        stood = self.before or self.standings
        world_size = self.details.get("world_size") or max((each.rank + 1 for each in stood), default=0)
        return {
            "verdict": self.verdict,
            "suspects": sorted(self.suspects),
            "cause": self.cause,
            "ranks": [standing.as_json() for standing in self.standings],
            "first_difference": self.difference and _difference_json(self.difference),
            "findings": list(self.findings),
            **self.observed_json(),
            "waits": who_waits_for_whom(stood, self.suspects, world_size),
            "sequences": side_by_side(stood, self.suspects, self.difference, world_size),
            **self.details,
            "text": self.text,
        }


def _difference_json(difference: Difference) -> list[dict[str, Any]]:
    variants = [(ranks, difference.collectives[ranks[0]]) for ranks in difference.variants]
    return [
        {"ranks": ranks, "collective": each.name, "collective_number": each.number, "stack": frames_json(each.stack)}
        for ranks, each in variants
    ]
