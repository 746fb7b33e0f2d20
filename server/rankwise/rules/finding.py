"""What checking one program gives."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from rankwise.analysis.limits import LimitHit
from rankwise.fixes.fix import Fix
from rankwise.source.source import Source, Span

Severity = Literal["error", "warning", "hint"]
FunctionId = tuple[Path, int]
"""A function's file and the line of its `def`."""


@dataclass(frozen=True)
class Related:
    message: str
    source: Source
    span: Span


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Severity
    message: str
    source: Source
    span: Span
    related: tuple[Related, ...] = ()
    fixes: tuple[Fix, ...] = ()
    """The preferred one comes first."""
    assumed_call: FunctionId | None = None
    """The function that nothing in this program calls, and that was run on all ranks to get here.

    The finding does not stand if another program calls that function: what it sees there is the truth.
    """


@dataclass(frozen=True)
class Note:
    """Something to show beside correct code: who runs a branch (`span` is its test), or that a call is a collective."""

    kind: Literal["branch", "collective"]
    text: str
    source: Source
    span: Span
    assumed_call: FunctionId | None = None


@dataclass
class Outcome:
    """Findings and notes may lie in any file that the program imports."""

    findings: list[Finding] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    called: set[FunctionId] = field(default_factory=set)
    """The functions that some call reached, in code that runs on several ranks."""
    imported: set[str] = field(default_factory=set)
    """The names that the program's own file takes from modules that have no table. `*` stands for any."""
    distributed: set[Path] = field(default_factory=set)
    """The files in which distributed code was recognised."""
    limits: list[LimitHit] = field(default_factory=list)
    """Where a limit kept the analysis from following some code."""
    failures: list[str] = field(default_factory=list)
    """Internal errors of single rules, each naming the rule. The other rules still ran."""


def is_call(place: Related) -> bool:
    """Whether the finding lies in what is called at this place."""
    return place.message.endswith("is called here")
