"""Explains a job from what it has left behind: logs, dumps and reports.

The ranks' snapshots go to the same functions as those of a watched job. What is added here is for what a watcher never
lacks: an error may be of no known rank, the number of ranks may be unknown, and a rank that left nothing may have been
late, or its file may just not have been given. `doubts` has the words for that.
"""

import signal
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from rankwise.runtime.diagnosis import causes, doubts
from rankwise.runtime.diagnosis.causes import Cause, advice, is_follow_on, is_timeout, is_vague
from rankwise.runtime.diagnosis.failure import explain_failure, first_to_fail
from rankwise.runtime.diagnosis.graph import Hang, WaitGraph, odd_ones
from rankwise.runtime.diagnosis.hang import describe_waits, standings_in
from rankwise.runtime.diagnosis.history import first_difference
from rankwise.runtime.diagnosis.labels import ranks_label
from rankwise.runtime.diagnosis.nodes import whereabouts
from rankwise.runtime.diagnosis.report import Report
from rankwise.runtime.diagnosis.table import difference_table
from rankwise.runtime.diagnosis.time_limit import explain_time_limit
from rankwise.runtime.diagnosis.timeout import (
    describe_timeout,
    graph_before,
    has_timed_out,
    of_unequal_sizes,
    who_was_late,
)
from rankwise.runtime.protocol.frames import place_of
from rankwise.runtime.protocol.snapshot import Ending, Evidence, Raised, Snapshot

_SMALLEST_NODE = 4
"""So many ranks in a row that left nothing are more likely a node whose files were not given."""
_WHILE_RUNNING = ("num_nodes_waiting", "_keep_alive")
_STORE_GONE = Cause(
    causes.RENDEZVOUS.name,
    "While the job ran, torchrun lost the node that holds its store, which has most often failed or finished first.",
    "Give the log of the node that --rdzv-endpoint names. If two jobs share that endpoint, give each its own port.",
)
_ASKED_TO_END = (-signal.SIGTERM, -signal.SIGINT)


@dataclass(frozen=True)
class Postmortem:
    evidence: Evidence = field(default_factory=lambda: Evidence((), 0))
    size_known: bool = False
    """Otherwise the world size is only the highest rank that is mentioned, plus one."""
    errors: tuple[Raised, ...] = ()
    """Of the program, in processes whose rank is not known. Oldest first."""
    launcher_errors: tuple[Raised, ...] = ()
    exit_code: int | None = None
    """Of a process whose rank is not known."""
    complaints: tuple[str, ...] = ()
    """Lines outside any traceback that point at a cause, such as NCCL's warnings."""
    ended_by: str | None = None
    """The line which says that the job was ended from outside."""
    fate: doubts.Fate = "fatal"
    """How sure it is that the errors ended a process."""
    named_late: frozenset[int] = frozenset()
    """The ranks that torch itself says did not join."""


def explain_postmortem(known: Postmortem) -> Report | None:
    """None if nothing shows a failure, and no rank's collectives are known."""
    evidence = known.evidence
    if evidence.out_of_time:
        return explain_time_limit(evidence)
    first = first_to_fail(evidence.snapshots)
    timed_out = min(filter(has_timed_out, evidence.snapshots), key=lambda each: each.ending.at, default=None)
    error = next((each for each in known.errors if not is_follow_on(each) and not is_timeout(each)), None)
    if first and _has_failed_by_itself(first) and (first.ending.raised or not error):
        report = _explain_rank(known)
    elif error:
        report = _explain_error(known, error, _explain_timeout(known, timed_out) if timed_out else None)
    elif timed_out:
        report = _explain_timeout(known, timed_out)
    elif not (first and (first.ending.raised or first.ending.orderly)) and (hang := _explain_hang(known)):
        report = hang
    elif waited := next(filter(is_timeout, known.errors), None):
        report = _explain_error(known, waited)
    elif known.ended_by and (causes.of_text(known.ended_by) or not _shows_failure(known, first)):
        return _explain_ending(known, known.ended_by)
    elif first and first.ending.raised and _is_crash(known.exit_code):
        report = _explain_hints(known, known.exit_code)
    elif (
        first
        and (first.ending.raised or first.ending.exit_code not in _ASKED_TO_END)
        and not _launcher_says_more(known)
    ):
        report = _explain_rank(known)
    elif errors := (*filter(causes.of_exception, known.launcher_errors), *known.errors, *known.launcher_errors):
        report = _explain_error(known, errors[0])
    elif known.exit_code or known.complaints or (first and first.ending.failed):
        report = _explain_hints(known, known.exit_code or (first.ending.exit_code if first else None))
    else:
        return _explain_quiet(evidence)
    report = _with_doubt(report, known.fate) if report.verdict == "failure" else report
    return _with_lines(report, [f"Then the job was ended: {known.ended_by}"] if known.ended_by else [])


def _with_doubt(report: Report, fate: doubts.Fate) -> Report:
    """The doubt comes right after the headline, which claims no more than the log shows."""
    if fate not in doubts.OF_FATE:
        return report
    headline, _, rest = report.text.partition("\n")
    if fate == "unknown":
        headline = headline.replace("Failure:", "Possible failure:", 1).replace(" failed first: it ", " ", 1)
    text = f"{headline}\n{doubts.OF_FATE[fate]}\n{rest}"
    return replace(report, text=text, details={**report.details, "confirmed": False})


def _has_failed_by_itself(snapshot: Snapshot) -> bool:
    raised, code = snapshot.ending.raised, snapshot.ending.exit_code
    if raised:
        return not is_follow_on(raised) and not is_timeout(raised)
    return code is not None and code < 0 and code not in _ASKED_TO_END


def _is_crash(exit_code: int | None) -> bool:
    """SIGABRT is also how a rank ends that has only lost a peer, or timed out."""
    return exit_code is not None and exit_code < 0 and exit_code not in (-signal.SIGABRT, *_ASKED_TO_END)


def _shows_failure(known: Postmortem, first: Snapshot | None) -> bool:
    """SLURM also cancels a step because one of its tasks has failed."""
    failed = first is not None and first.ending.failed and first.ending.exit_code not in _ASKED_TO_END
    return failed or bool(known.errors or known.launcher_errors or known.exit_code)


def _launcher_says_more(known: Postmortem) -> bool:
    raised = any(each.ending.raised for each in known.evidence.snapshots)
    return not raised and any(map(causes.of_exception, known.launcher_errors))


def _with_lines(report: Report, lines: Sequence[str]) -> Report:
    return replace(report, text=report.text + "".join(f"{line}\n" for line in lines))


def _complaint(known: Postmortem) -> tuple[list[str], Cause | None]:
    """The first line that has a cause, quoted."""
    found = ((line, cause) for line in known.complaints if (cause := causes.of_text(line)))
    line, cause = next(found, ("", None))
    return [f"The log also says: {line}"] if cause else [], cause


def _is_explained_by(quote: list[str], error: Raised) -> bool:
    """A process that SLURM has killed for lack of memory makes others fail in all sorts of ways."""
    return is_vague(error) or any("oom-kill" in line or "oom_kill" in line for line in quote)


def _explain_rank(known: Postmortem) -> Report:
    report, first = explain_failure(known.evidence), first_to_fail(known.evidence.snapshots)
    assert report and first
    raised, (quote, cause) = first.ending.raised, _complaint(known)
    if report.cause == "killed" and cause is causes.HOST_MEMORY:
        text = report.text.removesuffix("".join(f"{line}\n" for line in advice(causes.of_signal(-signal.SIGKILL))))
        report = _with_lines(replace(report, text=text, cause=cause.name), quote + advice(cause))
    elif cause and not report.cause and (not raised or _is_explained_by(quote, raised)):
        report = _with_lines(replace(report, cause=cause.name), quote + advice(cause))
    return _with_lines(report, list(doubts.of_failure(report, first)))


def _plain_failure(known: Postmortem, lines: list[str], cause: Cause | None) -> Report:
    report = Report.plain("failure", "", known.evidence)
    details = {"first_rank": None, "world_size": known.evidence.world_size}
    return _with_lines(replace(report, cause=cause.name if cause else None, details=details), lines + advice(cause))


def _explain_error(known: Postmortem, error: Raised, timeout: Report | None = None) -> Report:
    """If other ranks have timed out as well, the one that they waited for is the one that raised it."""
    place, cause = place_of(error.stack), causes.of_exception(error)
    quote, complained = _complaint(known)
    quote, cause = (quote, complained) if cause is None and _is_explained_by(quote, error) else ([], cause)
    if cause is causes.RENDEZVOUS and any(frame.function in _WHILE_RUNNING for frame in error.stack):
        cause = _STORE_GONE
    at = f" at {place}" if place and place.library != "torch" else ""
    if error in known.launcher_errors:
        headline = f"Failure: the launcher raised {error.kind}."
    elif is_timeout(error):
        headline = f"Failure: a rank timed out in a collective{at}. The log does not say which, or for whom it waited."
    else:
        headline = f"Failure: a process raised {error.kind}{at}. The log does not give its rank."
    lines = [headline, error.traceback.rstrip(), *quote]
    others = [each for each in known.errors if not causes.same_error(each, error) and not is_follow_on(each)]
    lines += [f"Also raised: {each.message.splitlines()[0]}" for each in others[:3]]
    if timeout:
        lines.append(f"Besides, {timeout.text.splitlines()[0].removeprefix('Failure: ')}")
    report = _plain_failure(known, lines, cause)
    if timeout:
        report = replace(report, standings=timeout.standings, before=timeout.before, suspects=timeout.suspects)
    return _with_lines(report, list(doubts.of_error(error, cause)))


def _explain_ending(known: Postmortem, line: str) -> Report:
    cause = causes.of_text(line)
    what = "the scheduler ended the job at its time limit" if cause else "the job was ended from outside"
    lines = [f"Failure: {what}, and no rank is seen to fail before that.", line]
    quote, memory = _complaint(known)
    if cause is None and memory is causes.HOST_MEMORY:
        return _plain_failure(known, lines + quote, memory)
    return _with_lines(_plain_failure(known, lines, cause), list(doubts.of_ending(line, cause)))


def _explain_hints(known: Postmortem, exit_code: int | None) -> Report:
    quote, cause = _complaint(known)
    if exit_code is None:
        lines = ["Failure: the log has this error, and no traceback or exit code.", known.complaints[0]]
        return _plain_failure(known, lines, causes.of_text(known.complaints[0]))
    fate = f"was ended by {causes.signal_name(exit_code)}" if exit_code < 0 else f"exited with code {exit_code}"
    if exit_code < 0 and cause is not causes.HOST_MEMORY and (of_signal := causes.of_signal(exit_code)):
        quote, cause = [], of_signal
    lost = [each.rank for each in known.evidence.snapshots if each.ending.raised]
    rest = f"{ranks_label(lost)} then lost the connection" if lost else "the log has no error before that"
    report = _plain_failure(known, [f"Failure: a process {fate}, and {rest}.", *quote], cause)
    return _with_lines(report, [] if cause else [doubts.WATCH_IT])


def _explain_timeout(known: Postmortem, first: Snapshot) -> Report:
    graph = graph_before(first, known.evidence)
    hang, candidates = who_was_late(first, graph)
    hang, suspects = _likeliest(known, graph, hang, candidates)
    remarks = list(doubts.of_waits(graph, hang, candidates, suspects, known.size_known))
    if known.exit_code and _is_crash(known.exit_code):
        remarks.insert(0, f"A process whose rank is not given was ended by {causes.signal_name(known.exit_code)}.")
    quote, cause = _complaint(known)
    remarks += quote if cause and cause.name != causes.TIMEOUT.name else []
    return describe_timeout(first, known.evidence, graph, hang, suspects, remarks)


def _explain_hang(known: Postmortem) -> Report | None:
    """A rank that was ended from outside is shown as it stood before."""
    evidence = known.evidence
    stood = (
        replace(each, presence="answering", ending=Ending()) if each.ending.exit_code else each
        for each in evidence.snapshots
    )
    graph = WaitGraph(replace(evidence, snapshots=tuple(stood)))
    if not any(graph.waits.values()):
        return None
    hang, candidates = graph.verdict()
    hang, suspects = _likeliest(known, graph, hang, candidates)
    standings, difference = standings_in(graph), first_difference(graph.evidence, by_place=hang == "deadlock")
    cause = of_unequal_sizes(difference) if hang == "deadlock" else None
    lines = [
        _headline(hang, graph, suspects),
        *describe_waits(graph, standings, difference),
        *whereabouts(suspects, evidence),
        *doubts.of_waits(graph, hang, candidates, suspects, known.size_known),
        *advice(cause),
        *([] if cause else [f"Remedy: {_REMEDIES[hang]}"]),
    ]
    unseen = sorted(set(range(evidence.world_size)) - graph.snapshots.keys())
    details = {"world_size": evidence.world_size, "unseen_ranks": unseen, "global_step": None}
    report = Report(hang, "", standings, suspects, cause.name if cause else None, difference, details)
    return _with_lines(report, lines)


_REMEDIES = {
    "deadlock": "Make every rank call the same collectives in the same order. A longer timeout would not help.",
    "straggler": "Find what held the late rank up: read its log, and look at its node. It may be slow, stuck in "
    "its own code or its DataLoader, or dead.",
    "transport": "Suspect a GPU, its driver or the network: look for Xid errors in dmesg, and run `rankwise doctor`.",
    "stall": doubts.WATCH_IT,
}


def _headline(hang: Hang, graph: WaitGraph, suspects: list[int]) -> str:
    if hang == "deadlock":
        gone = [rank for rank in suspects if rank in graph.snapshots and graph.snapshots[rank].ended]
        what = f"{ranks_label(gone)} exited, and the others still waited" if gone else "the collectives did not match"
        return f"Deadlock: {what}." + (f" Look at {ranks_label(suspects)}." if suspects and not gone else "")
    if hang == "straggler":
        return f"Straggler: the others waited for {ranks_label(suspects) if suspects else 'ranks that are not seen'}."
    if hang == "transport" and suspects:
        return f"Transport: a collective had finished elsewhere, but not on {ranks_label(suspects)}."
    if hang == "transport":
        return "Transport: a collective that all its ranks had joined did not finish."
    return "Stall: ranks waited in collectives, and it cannot be told for whom."


def _likeliest(known: Postmortem, graph: WaitGraph, hang: Hang, candidates: list[int]) -> tuple[Hang, list[int]]:
    """The graph blames every rank that is not seen to wait. But a rank that waited may have left nothing either."""
    if hang == "deadlock":
        difference = first_difference(graph.evidence)
        variants = enumerate(difference.variants) if difference and difference.passed else ()
        odd = odd_ones(dict(kinds)) if (kinds := {rank: index for index, ranks in variants for rank in ranks}) else []
        return hang, sorted(odd) or candidates
    if known.named_late:
        return "straggler", sorted(known.named_late)
    if hang == "transport" and not candidates and not known.size_known:
        return "stall", []
    if hang != "straggler":
        return hang, candidates
    if shown := [
        rank for rank in candidates if rank in graph.snapshots and doubts.is_seen_whole(graph.snapshots[rank])
    ]:
        return "transport" if all(graph.waits[rank] for rank in shown) else hang, shown
    unseen = Counter(rank // _SMALLEST_NODE for rank in candidates if rank not in graph.snapshots)
    silent = [rank for rank in candidates if unseen[rank // _SMALLEST_NODE] < _SMALLEST_NODE] or candidates
    waiting = sum(map(bool, graph.waits.values()))
    is_few = len(silent) < waiting or len(candidates) == waiting < _SMALLEST_NODE
    return hang, silent if is_few else []


def _explain_quiet(evidence: Evidence) -> Report | None:
    recorded = [each.rank for each in evidence.snapshots if each.record]
    if not recorded:
        return None
    difference = first_difference(evidence, by_place=False)
    missing = set(range(evidence.world_size)) - set(recorded)
    lines = [
        f"No collective was unfinished on {ranks_label(recorded)} when the dumps were written.",
        *(difference_table(difference, evidence.world_size) if difference else ()),
        *([f"There is no dump of {ranks_label(missing)}."] if missing else ()),
        "Dumps do not show how a job ended. If it failed, give its log too.",
    ]
    report = replace(Report.plain("ok", "", evidence), difference=difference)
    return _with_lines(replace(report, details={"world_size": evidence.world_size}), lines)
