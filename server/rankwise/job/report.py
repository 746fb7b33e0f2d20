"""A verdict on a job: the text that the user reads, and the JSON that `--report` writes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from rankwise.job.status import Status, without_plumbing

Verdict = Literal["ok", "deadlock", "straggler", "transport", "failure"]

_FINDINGS_SHOWN = 3


@dataclass(frozen=True)
class Report:
    verdict: Verdict
    text: str
    statuses: Sequence[Status]
    details: dict[str, Any] = field(default_factory=dict)
    """More keys for the JSON."""
    findings: Sequence[dict[str, Any]] = ()

    def with_findings(self, findings: Sequence[dict[str, Any]]) -> "Report":
        """The likeliest comes first."""
        lines = [
            f"{'Or' if index else 'Likely cause'}: {os.path.basename(each['filename'])}:{each['location']['row']} "
            f"{each['rule']}: {each['message']}\n"
            for index, each in enumerate(findings[:_FINDINGS_SHOWN])
        ]
        return replace(self, text=self.text + "".join(lines), findings=findings)

    def as_json(self) -> dict[str, Any]:
        ranks = [_rank_json(status) for status in self.statuses]
        return {
            "verdict": self.verdict,
            "ranks": ranks,
            "findings": list(self.findings),
            **self.details,
            "text": self.text,
        }


def _rank_json(status: Status) -> dict[str, Any]:
    collective, whole = status.waits_in, status.snapshot.stack
    stack = without_plumbing(whole)
    return {
        "rank": status.rank,
        "state": status.state,
        "collective": collective and collective.name,
        "stack": [frame.as_json() for frame in stack],
        "library_stack": [frame.as_json() for frame in whole[: len(whole) - len(stack)]],
        "collective_number": collective and collective.number,
        "exit_code": status.exit_code,
        "error": status.raised and status.raised.message,
    }
