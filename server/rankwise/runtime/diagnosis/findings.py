"""Picks, among the checker's findings, those that fit what a job was seen to do."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from rankwise.rules.catalogue import RULES
from rankwise.runtime.diagnosis.report import Finding, Report
from rankwise.runtime.protocol.frames import Frame
from rankwise.runtime.protocol.observations import Observation

FunctionAt = Callable[[str, int], str]
"""The name of the function that holds a row of a file, as a frame would give it."""

_ALSO_HANG = ("unwrapped-training", "prepare-order-mismatch")
_AT_A_DISTANCE = (
    *_ALSO_HANG,
    *("rank-guarded-forward", "rank-local-branch", "rank-only-state", "swallowed-exception", "uneven-inputs"),
)
"""These make the ranks part on a line that starts no collective, so no stack need show it."""
_BY_CAUSE = {
    "unpicklable": ("collator-holds-model", "unpicklable-worker-callable"),
    "unused-parameters": ("unused-parameters", "uneven-gradients"),
    "marked-ready-twice": ("reentrant-checkpointing",),
}
_OUT_OF_STEP = ("size-mismatch", "peer-exited")
_SEVERITIES = ("error", "warning", "hint")
_BY_OBSERVATION = {
    "replicas-diverged": ("unwrapped-training", "prepare-result-dropped", "prepare-order-mismatch"),
    "duplicate-data": ("missing-distributed-sampler", "prepare-result-dropped", "same-seed-on-every-rank"),
    "skipped-data": ("sharded-twice", "sampler-dataset-mismatch", "unseeded-split"),
    "repeated-order": ("missing-set-epoch",),
    "parameters-not-updated": ("optimizer-before-sharding", "gather-drops-gradient", "scheduler-length-mismatch"),
}
"""The likeliest first."""


def can_have_finding(observation: Observation) -> bool:
    return observation.kind in _BY_OBSERVATION


def with_fitting_finding(observation: Observation, findings: Sequence[Finding]) -> Observation:
    """Of those with the likeliest rule, the one nearest to where it was seen."""
    rules, place = _BY_OBSERVATION.get(observation.kind, ()), observation.place

    def distance(finding: Finding) -> tuple[int, bool, int]:
        elsewhere = place is None or os.path.realpath(finding["filename"]) != os.path.realpath(place.filename)
        return rules.index(finding["rule"]), elsewhere, abs(finding["location"]["row"] - (place.row if place else 0))

    return replace(observation, finding=min((f for f in findings if f["rule"] in rules), key=distance, default=None))


def with_fitting_findings(report: Report, findings: Sequence[Finding], function_at: FunctionAt) -> Report:
    lines = {(os.path.realpath(frame.filename), frame.row) for frame in _frames_in_evidence(report)}

    def is_seen(finding: Finding) -> bool:
        rows = range(finding["location"]["row"], finding["end_location"]["row"] + 1)
        return any((os.path.realpath(finding["filename"]), row) in lines for row in rows)

    def is_related(finding: Finding) -> bool:
        return any(
            (os.path.realpath(each["filename"]), each["location"]["row"]) in lines for each in finding["related"]
        )

    findings = sorted(findings, key=lambda finding: _SEVERITIES.index(finding["severity"]))
    by_cause = [each for each in findings if each["rule"] in _BY_CAUSE.get(report.cause or "", ())]
    if report.cause == "unused-parameters":  # The rule that fits comes first.
        on_some = len(report.details.get("parameters", ())) > 1 or _lacking(report) < len(report.standings)
        by_cause.sort(key=lambda each: (each["rule"] == "uneven-gradients") != on_some)
    if by_cause:
        return report.with_findings(by_cause, [])
    hangs = [each for each in findings if each["rule"] in _ALSO_HANG or RULES[each["rule"]].family == "hangs"]
    if (
        report.verdict == "deadlock"
        or report.cause in _OUT_OF_STEP
        or (report.cause == "timeout" and report.difference)
    ):
        distant = [each for each in hangs if each["rule"] in _AT_A_DISTANCE]
        likely = [each for each in hangs if is_seen(each)]
        likely += [each for each in distant if is_related(each) and each not in likely]
        return report.with_findings(likely, _possible(report, hangs, distant, function_at))
    is_hang = report.verdict != "failure" or report.cause == "timeout"
    errors = [each for each in findings if each["severity"] == "error" and (each in hangs) == is_hang]
    return report.with_findings([each for each in errors if is_seen(each)], [])


def _lacking(report: Report) -> int:
    return sum(standing.snapshot.unused is not None for standing in report.standings)


def _possible(report: Report, hangs: list[Finding], distant: list[Finding], function_at: FunctionAt) -> list[Finding]:
    """For when no finding lies on a line that the evidence shows: those in a function that is known to have run."""
    waits = [standing.collective for standing in report.standings if standing.collective]
    if waits and all(collective.is_p2p for collective in waits):
        return []  # The checker does not match sends with receives.
    # A guarded collective that had run would be in the recorder. Without one, nothing rules it out.
    records = [standing.snapshot.record for standing in report.standings]
    recorded = all(record and any(each.stack for each in record.history) for record in records)
    frames = _frames_in_evidence(report)
    frames |= {frame for record in records if record for each in record.history for frame in each.stack}
    ran = {(os.path.realpath(frame.filename), frame.function) for frame in frames}
    return [
        each
        for each in (distant if recorded else hangs)
        if each["severity"] != "hint"
        and (os.path.realpath(each["filename"]), function_at(each["filename"], each["location"]["row"])) in ran
    ]


def _frames_in_evidence(report: Report) -> set[Frame]:
    """The ranks' stacks, and the lines of the collectives that some ranks have started and others have not."""
    frames = {frame for standing in report.standings for frame in standing.stack}
    started = [each for standing in report.standings for wait in standing.waits for each in wait.candidates]
    started += report.difference.collectives.values() if report.difference else ()
    frames |= {frame for collective in started for frame in collective.stack}
    if report.verdict == "deadlock":
        records = [standing.snapshot.record for standing in report.standings]
        used = [{frame for each in record.history for frame in each.stack} for record in records if record]
        frames |= set.union(*used) - set.intersection(*used) if used else set()
    return frames
