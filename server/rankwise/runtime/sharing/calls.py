"""Who the judge is, and what it asks for, as the names in the folder `calls` show."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, cast

Asked = Literal["look", "closely", "failure", "closed"]
"""`closely` and `failure` are for a report, and ask for all that takes longer. `closed`: the judge has stepped down."""

LEASE = 15.0
"""A judge that has shown no sign of life for this long is replaced."""
BEAT = 2.0

_CLAIM = re.compile(r"(\d+)\.claim")
_CALL = re.compile(r"(\d+)-(\d+)-(\d+)-(look|closely|failure|closed)\.call")


@dataclass(frozen=True, order=True)
class Call:
    term: int = 0
    beat: int = 0
    """Grows with each new name."""
    round: int = 0
    """0 between a claim and its first call."""
    asked: Asked = "look"

    def name(self, job: str) -> str:
        return f"{job}-{self.term}-{self.beat}-{self.round}-{self.asked}.call"


def claim_name(job: str, term: int) -> str:
    return f"{job}-{term}.claim"


def calls_among(names: Iterable[str], job: str) -> dict[str, Call]:
    """By name. A claim counts as its term's first call."""
    found = {}
    for name in names:
        prefix, _, rest = name.partition("-")
        if prefix == job and (claim := _CLAIM.fullmatch(rest)):
            found[name] = Call(int(claim[1]))
        elif prefix == job and (call := _CALL.fullmatch(rest)):
            found[name] = Call(int(call[1]), int(call[2]), int(call[3]), cast(Asked, call[4]))
    return found


class Bench:
    """Follows the judge from listing to listing. Its life is timed by our own clock, since the nodes' differ."""

    def __init__(self, job: str, earlier: Iterable[str]) -> None:
        """What the `earlier` names show may be an earlier job's, and has only a few beats to prove otherwise."""
        self._job = job
        self.call = max(calls_among(earlier, job).values(), default=Call())
        self._still_for = LEASE - 3 * BEAT if self.call.term else math.inf

    def see(self, names: Iterable[str], elapsed: float) -> None:
        # A listing may miss a file that is being replaced, so knowledge never goes back.
        latest = max([self.call, *calls_among(names, self._job).values()])
        self.call, self._still_for = latest, self._still_for + elapsed if latest == self.call else 0.0

    @property
    def is_taken(self) -> bool:
        return self.call.asked != "closed" and self._still_for < LEASE
