"""Finds the rank that failed first, and puts the failure into words."""

import linecache
import signal
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rankwise.runtime.diagnosis import causes, gradients
from rankwise.runtime.diagnosis.causes import Cause, advice, is_follow_on
from rankwise.runtime.diagnosis.history import Difference, first_difference
from rankwise.runtime.diagnosis.labels import grouped, ranks_label
from rankwise.runtime.diagnosis.nodes import lost_ranks, node_lost, on_their_hosts, whereabouts
from rankwise.runtime.diagnosis.report import Report
from rankwise.runtime.diagnosis.standing import Standing
from rankwise.runtime.diagnosis.table import difference_table, doing, label, who
from rankwise.runtime.diagnosis.time_limit import explain_time_limit
from rankwise.runtime.diagnosis.timeout import explain_timeout, has_timed_out
from rankwise.runtime.protocol.activity import activity_of, collective_call
from rankwise.runtime.protocol.collectives import SETUP, Collective
from rankwise.runtime.protocol.frames import Stack, place_of, without_generated
from rankwise.runtime.protocol.snapshot import Evidence, Raised, Snapshot

_PEER_LEFT = Cause(
    "peer-exited",
    "A rank ended while the others still had a collective to do with it.",
    "Make every rank run the same number of steps and the same collectives.",
)
_NOBODY_LISTENS = Cause(
    causes.RENDEZVOUS.name,
    "No rank listens at the address that the store gave. After a restart, it may be that of the attempt before.",
    "Give each attempt a store of its own: set TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1, and use torchrun --standalone. "
    "With a file:// store, delete the file between runs.",
)
_LONGEST_ASIDE = 200
_LAUNCHER_REACTS = 10.0


def _follows(snapshot: Snapshot) -> bool:
    return snapshot.ending.raised is not None and is_follow_on(snapshot.ending.raised)


def _has_set_off_launcher(snapshot: Snapshot, snapshots: Sequence[Snapshot]) -> bool:
    """Whether the launcher, which may take a rank's exit code before we can read it, ended the others just after."""
    ended = (each.ending.at for each in snapshots if each.ending.exit_code == -signal.SIGTERM)
    return snapshot.ending.exit_code is None and any(0 < at - snapshot.ending.at < _LAUNCHER_REACTS for at in ended)


def first_to_fail(snapshots: Sequence[Snapshot], job_failed: bool = False) -> Snapshot | None:
    """A peer's lost connection often arrives before the error that caused it, so time alone does not decide.

    A rank that vanished with no exit code may have called `os._exit(0)`, so it is blamed only if something went wrong.
    """
    in_order = sorted(snapshots, key=lambda snapshot: snapshot.ending.at)
    lost_at = min((snapshot.ending.at for snapshot in snapshots if _follows(snapshot)), default=None)
    for snapshot in in_order:
        ending = snapshot.ending
        # After a lost connection the launcher ends the rest with SIGTERM, even one that is on its way out.
        collateral = lost_at is not None and ending.at > lost_at and ending.exit_code == -signal.SIGTERM
        went_wrong = job_failed or lost_at is not None or _has_set_off_launcher(snapshot, snapshots)
        vanished = snapshot.presence == "exited" and not ending.orderly and went_wrong
        if ending.raised and not _follows(snapshot):
            return snapshot
        if not ending.raised and not collateral and (ending.failed or vanished):
            return snapshot
    if lost_at is None:
        return None
    left = [snapshot for snapshot in in_order if snapshot.ending.orderly and not snapshot.ending.raised]
    return left[0] if left else next(snapshot for snapshot in in_order if _follows(snapshot))


def explain_failure(evidence: Evidence, job_failed: bool = False) -> Report | None:
    first = first_to_fail(evidence.snapshots, job_failed)
    if first is None:
        return None
    if evidence.out_of_time:
        return explain_time_limit(evidence)
    if has_timed_out(first):
        return explain_timeout(first, evidence)
    if lost_ranks(evidence) and (_follows(first) or not first.ending.failed):
        return _explain_lost_node(first, evidence)
    standings = [Standing.of(snapshot) for snapshot in evidence.snapshots]
    others, ending = [standing for standing in standings if standing.snapshot is not first], first.ending
    lines = [f"Failure: rank {first.rank} failed first: it {_fate(first)}." if ending.failed else _early_exit(first)]
    if ending.raised:
        lines.append(ending.raised.traceback.rstrip())
        if ending.raised.unwinding:
            lines.append("The exception had got no further than destroy_process_group, so Python has not printed it.")
    elif ending.stack:
        lines += ["It was here (most recent call last):", *_traceback(ending.stack)]
    lines += ["The other ranks:"] if others else []
    for group in grouped(others, lambda each: causes.without_numbers(_aftermath(each, first, evidence.world_size))):
        lines.append(f"  {who(group)}: {_aftermath(group[0], first, evidence.world_size)}")
    if _follows(first):
        where = "on another node" if len(standings) < evidence.world_size else "of which nothing more is known"
        lines.append(f"That is a follow-on error: it lost a rank {where}.")
    cause = _cause(first, evidence)
    out_of_step = cause is not None and cause.name in (causes.SIZE_MISMATCH.name, _PEER_LEFT.name)
    difference = first_difference(evidence, by_place=out_of_step)
    lines += difference_table(difference, evidence.world_size) if difference else []
    details: dict[str, Any] = {"first_rank": first.rank, "world_size": evidence.world_size}
    suspects = [] if _follows(first) or causes.has_waited_at_store(ending.raised) else [first.rank]
    if usage := _usage(first, evidence, cause):
        cause, details["parameters"] = gradients.of_unused(usage), usage.as_json()
        suspects = sorted(usage.lacking) if usage.complete else suspects
    elif twice := ending.raised and ending.raised.ready_twice:
        cause = gradients.of_ready_twice(twice)
        ranks = [
            each.rank for each in evidence.snapshots if each.ending.raised and each.ending.raised.ready_twice == twice
        ]
        details["parameters"] = [{"ranks": ranks, "names": [twice.name], "count": 1}]
    elif cause is causes.SIZE_MISMATCH:
        cause, shapes = _sizes(first, evidence, difference)
        lines += shapes
    text = "\n".join([*lines, *whereabouts(suspects, evidence), *advice(cause)]) + "\n"
    return Report("failure", text, standings, suspects, cause.name if cause else None, difference, details)


def _usage(first: Snapshot, evidence: Evidence, cause: Cause | None) -> gradients.Usage | None:
    """If unused parameters are what has gone wrong."""
    if cause is causes.UNUSED_PARAMETERS:
        return gradients.Usage.beside(first, evidence) if first.unused else None
    return gradients.uneven_usage(evidence) if cause is causes.SIZE_MISMATCH else None


def _explain_lost_node(first: Snapshot, evidence: Evidence) -> Report:
    standings, lost = [Standing.of(snapshot) for snapshot in evidence.snapshots], lost_ranks(evidence)
    lines = [f"Failure: the job has lost {on_their_hosts(lost, evidence)}.", "The other ranks:"]
    others = [standing for standing in standings if standing.snapshot.presence != "lost"]
    for group in grouped(others, lambda each: causes.without_numbers(_aftermath(each, first, evidence.world_size))):
        lines.append(f"  {who(group)}: {_aftermath(group[0], first, evidence.world_size)}")
    cause, details = node_lost(evidence), {"first_rank": None, "world_size": evidence.world_size}
    return Report("failure", "\n".join(lines + advice(cause)) + "\n", standings, lost, cause.name, None, details)


def explain_without_rank(raised: Raised | None, exit_code: int, evidence: Evidence) -> Report:
    """The process has printed its own traceback."""
    cause = causes.of_exception(raised) if raised else None
    what = f": {raised.message.splitlines()[0]}" if raised else "."
    lines = [
        f"Failure: the command exited with code {exit_code}, though no rank was seen to fail{what}",
        *advice(cause),
    ]
    report = Report.plain("failure", "\n".join(lines) + "\n", evidence)
    return replace(report, cause=cause.name if cause else None, details={"first_rank": None})


def explain_success(evidence: Evidence) -> Report:
    """On NCCL a job can end well, and have paired the wrong collectives on its way."""
    difference = first_difference(evidence, by_place=False)
    lines = difference_table(difference, evidence.world_size) if difference and difference.passed else []
    return replace(Report.plain("ok", "".join(f"{line}\n" for line in lines), evidence), difference=difference)


def explain_lost_batch(raised: Raised) -> str:
    headline = f"A DataLoader worker could not send a batch, so its rank will wait for ever. {raised.kind}"
    # The name of the file differs each time, and the notice is given once.
    cause = causes.of_exception(raised)
    return "\n".join([f"{headline}.", *advice(cause)] if cause else [f"{headline}: {raised.message}"])


def _early_exit(snapshot: Snapshot) -> str:
    if snapshot.ending.orderly:
        return f"Failure: rank {snapshot.rank} exited while other ranks still needed it."
    return f"Failure: rank {snapshot.rank} failed first: it vanished, so it was killed or it called os._exit."


def _fate(snapshot: Snapshot) -> str:
    ending = snapshot.ending
    if ending.raised:
        return f"raised {ending.raised.kind}{_at(ending.raised.stack)}"
    if ending.exit_code and ending.exit_code < 0:
        return f"was killed by {causes.signal_name(ending.exit_code)}{_at(ending.stack)}"
    return f"exited with code {ending.exit_code}" if ending.exit_code else "exited"


def _at(stack: Stack) -> str:
    place = place_of(stack)
    return f" at {place}" if place else ""


def _aftermath(standing: Standing, first: Snapshot, world_size: int) -> str:
    snapshot, raised = standing.snapshot, standing.snapshot.ending.raised
    if raised is None:
        if standing.waits:
            return f"waiting in {doing(standing, world_size)}{_at(standing.stack)}"
        if snapshot.presence != "exited":
            return "its node does not answer" if snapshot.presence == "lost" else "still running"
        return "ended by the launcher" if snapshot.ending.exit_code == -signal.SIGTERM else _fate(snapshot)
    if is_follow_on(raised):
        inside = f" in {label(snapshot, raised.collective, world_size)}" if raised.collective else ""
        return f"follow-on error: lost the connection{inside}{_at(raised.stack)}"
    theirs = first.ending.raised
    if theirs and causes.same_error(raised, theirs):
        nearly = "" if raised.message == theirs.message else ", but for its numbers"
        return f"raised the same{nearly}" + ("" if raised.stack == theirs.stack else f",{_at(raised.stack)}")
    headline = raised.message.partition("\n")[0][:_LONGEST_ASIDE]
    return f"also raised{_at(raised.stack)}: {headline}{'' if headline == raised.message else ' ...'}"


def _cause(first: Snapshot, evidence: Evidence) -> Cause | None:
    ending = first.ending
    if ending.raised:
        one_node = (
            len(evidence.snapshots) == evidence.world_size and len({each.host for each in evidence.snapshots}) == 1
        )
        refused = all(words in ending.raised.message for words in ("connectFullMesh", "Connection refused"))
        return _NOBODY_LISTENS if one_node and refused else causes.of_exception(ending.raised)
    if not ending.exit_code:
        return _PEER_LEFT if ending.orderly else None
    # gloo aborts on a message that is larger than it expects, and says why only on the job's standard error.
    # There is no stack if the program has taken `faulthandler` over, as torch's `@record` does.
    inside = not ending.stack or _activity(ending.stack) in ("collective", "handle", "backward")
    if ending.exit_code == -signal.SIGABRT and _only_gloo(evidence) and not ending.orderly and inside:
        return causes.SIZE_MISMATCH
    return causes.of_signal(ending.exit_code) if ending.exit_code < 0 else None


def _activity(stack: Stack) -> str:
    return activity_of(stack, linecache.getline(stack[0].filename, stack[0].row))


def _only_gloo(evidence: Evidence) -> bool:
    groups = (item for snapshot in evidence.snapshots for item in snapshot.look.groups.items())
    return {side for name, group in groups if name != SETUP for side in group.started} == {"host"}


def _sizes(first: Snapshot, evidence: Evidence, difference: Difference | None) -> tuple[Cause, list[str]]:
    """The cause with the remedy that fits the collective, and what is known of each rank's tensor."""
    if difference and not difference.passed:
        return causes.of_sizes(list(difference.collectives.values())), []
    passed = {snapshot.rank: each for snapshot in evidence.snapshots if (each := _last_collective(snapshot))}
    if own := passed.get(first.rank):  # A peer may have got through it, and stand in the next.
        level = {each.rank for each in evidence.snapshots if _count(each, own) == _count(first, own)}
        passed = {rank: each for rank, each in passed.items() if rank in level and each.group == own.group}
    labels = {
        each.rank: label(each, passed[each.rank], evidence.world_size)
        for each in evidence.snapshots
        if each.rank in passed
    }
    lines = [f"  {ranks_label(ranks)}: {labels[ranks[0]]}" for ranks in grouped(labels, labels.__getitem__)]
    collectives = list(passed.values())
    if first.rank not in passed and not first.ending.raised:
        call = collective_call(first.ending.stack)
        collectives += [Collective(call[1])] if call else []
        lines.append(
            f"  rank {first.rank}: aborted before it could say. gloo does that to a rank that is sent more than it "
            'expects, and its last words, above, give both sizes in bytes after "op.preamble.length <= op.nbytes".'
        )
    return causes.of_sizes(collectives), ["What each rank passed:", *lines] if lines else []


def _count(snapshot: Snapshot, collective: Collective) -> int | None:
    group = snapshot.look.groups.get(collective.group or "")
    return group.started.get(collective.side) if group else None


def _last_collective(snapshot: Snapshot) -> Collective | None:
    if snapshot.ending.raised:
        return snapshot.ending.raised.collective
    return Standing.of(replace(snapshot, presence="answering")).collective


def _traceback(stack: Stack) -> list[str]:
    lines = []
    for frame in reversed(without_generated(stack)):
        lines.append(f'  File "{frame.filename}", line {frame.row}, in {frame.function}')
        if source := linecache.getline(frame.filename, frame.row).strip():
            lines.append(f"    {source}")
    return lines
