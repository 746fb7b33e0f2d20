"""Explains a collective that timed out. The rank that reports it has only waited, so the question is for whom."""

import signal
from dataclasses import replace

from rankwise.runtime.diagnosis import causes
from rankwise.runtime.diagnosis.graph import Hang, WaitGraph
from rankwise.runtime.diagnosis.hang import describe_waits, standings_in
from rankwise.runtime.diagnosis.history import Difference, first_difference
from rankwise.runtime.diagnosis.labels import ranks_label
from rankwise.runtime.diagnosis.nodes import lost_ranks, node_lost, whereabouts
from rankwise.runtime.diagnosis.report import Report
from rankwise.runtime.diagnosis.standing import Standing
from rankwise.runtime.diagnosis.table import doing
from rankwise.runtime.protocol.collectives import SETUP
from rankwise.runtime.protocol.snapshot import Ending, Evidence, Snapshot, Thread

_SHARE_SEEN, _UNSEEN_SECONDS = 0.9, 3.0
"""A rank is found standing a moment after its collective began, and the timeout runs from the beginning."""
_OUT_OF_STEP = "A collective timed out, because the ranks did not start the same collectives."
_REMEDIES = {
    "deadlock": "Fix the program: the ranks wait for each other, so a longer timeout would not help.",
    "transport": "Every rank had joined, so suspect the network, the driver or a GPU: run `rankwise doctor`.",
}


def has_timed_out(snapshot: Snapshot) -> bool:
    """NCCL's watchdog throws on a native thread. All that shows is a SIGABRT, after the timeout has passed."""
    ending, look = snapshot.ending, snapshot.look
    if ending.raised:
        return causes.is_timeout(ending.raised)
    if ending.exit_code != -signal.SIGABRT:
        return False
    names = set(look.groups) - {SETUP}
    if look.record and "device" in look.record.covers:
        names = {each.group for each in look.record.pending if each.group}
    limits = [
        group.timeout
        for name, group in look.groups.items()
        if name in names and group.timeout and "device" in group.started
    ]
    return any(look.quiet_for >= max(limit * _SHARE_SEEN - _UNSEEN_SECONDS, limit / 2) for limit in limits)


def explain_timeout(first: Snapshot, evidence: Evidence) -> Report:
    graph = graph_before(first, evidence)
    hang, suspects = who_was_late(first, graph)
    unseen, remarks = set(suspects) - graph.snapshots.keys(), []
    if unseen:
        remarks.append(
            f"Not seen: {ranks_label(unseen)} (on other nodes, or not started). Any of them may be the late one."
        )
    return describe_timeout(first, evidence, graph, hang, suspects, remarks)


def graph_before(first: Snapshot, evidence: Evidence) -> WaitGraph:
    """Who waited for whom until `first` timed out."""
    return WaitGraph(replace(evidence, snapshots=tuple(_before(each, first) for each in evidence.snapshots)))


def who_was_late(first: Snapshot, graph: WaitGraph) -> tuple[Hang, list[int]]:
    hang, suspects = graph.verdict()
    if hang == "stall":  # It is not known who waited for whom.
        waiting = {rank for rank, waits in graph.waits.items() if waits} | {first.rank}
        suspects = [rank for rank in suspects if rank not in waiting]
    return hang, suspects


def describe_timeout(
    first: Snapshot, evidence: Evidence, graph: WaitGraph, hang: Hang, suspects: list[int], remarks: list[str]
) -> Report:
    """`remarks` say what the evidence cannot settle."""
    standings = standings_in(graph)
    waiter = next(standing for standing in standings if standing.rank == first.rank)
    inside = f" in {doing(waiter, evidence.world_size)}" if waiter.waits else ""
    group = first.look.groups.get(waiter.collective.group or "") if waiter.collective else None
    after = f" after {group.timeout:g} s" if group and group.timeout else ""
    late = [rank for rank in suspects if rank != first.rank]
    whom = f", waiting for {ranks_label(late)}" if late else ""
    difference = first_difference(graph.evidence, by_place=hang == "deadlock")
    raised = first.ending.raised
    cause = replace(causes.TIMEOUT, remedy=_REMEDIES.get(hang, causes.TIMEOUT.remedy))
    if hang == "transport" or (hang == "stall" and not late):
        cause = replace(cause, text="A collective timed out.")
    if hang == "deadlock":
        sizes = of_unequal_sizes(difference)
        cause = replace(sizes, name=cause.name) if sizes else replace(cause, text=_OUT_OF_STEP)
    if any(graph.snapshots[rank].ended for rank in late if rank in graph.snapshots):
        cause = replace(cause, remedy="Make every rank run the same collectives: one has exited before the others.")
    if set(late) & set(lost_ranks(evidence)):
        cause = replace(node_lost(evidence), name=cause.name)
    lines = [
        f"Failure: rank {first.rank} timed out{after}{inside}{whom}.",
        raised.traceback.rstrip() if raised else "NCCL's watchdog ended it with SIGABRT.",
        "Until then:",
        *describe_waits(graph, standings, difference),
        *whereabouts(suspects, evidence),
        *remarks,
    ]
    # A rank is shown as it stood, and with how it ended.
    ended = [Standing(now, then.waits, then.stack) for now, then in zip(evidence.snapshots, standings, strict=True)]
    details = {"first_rank": first.rank, "world_size": evidence.world_size}
    text = "\n".join(lines + causes.advice(cause)) + "\n"
    return Report("failure", text, ended, suspects, cause.name, difference, details, before=standings)


def of_unequal_sizes(difference: Difference | None) -> causes.Cause | None:
    """If the ranks are stuck in one collective, to which they have passed different tensors."""
    collectives = list(difference.collectives.values()) if difference and not difference.passed else []
    same_name = len({each.name for each in collectives}) == 1
    return causes.of_sizes(collectives) if same_name and len({each.signature for each in collectives}) > 1 else None


def _before(snapshot: Snapshot, first: Snapshot) -> Snapshot:
    """The rank as it was just before `first` timed out."""
    ending, look = snapshot.ending, snapshot.look
    if not snapshot.ended or (ending.at < first.ending.at and not ending.raised):
        return snapshot
    if ending.raised and ending.raised.collective:
        collective, record = ending.raised.collective, ending.record
        recorded = record is not None and collective.number is not None
        thread = Thread(ending.raised.stack, "handle" if recorded else "collective", None if recorded else collective)
        record = replace(record, pending=(collective,)) if record and recorded else record
        # NCCL's store times out while a communicator is made, and with no recorder the stack is all there is.
        look = replace(look, threads=(thread,), record=record)
    return replace(snapshot, look=look, presence="answering", ending=Ending())
