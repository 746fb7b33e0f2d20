"""Explains a job that stands still."""

from collections.abc import Iterator, Sequence

from rankwise.runtime.diagnosis import causes, gradients
from rankwise.runtime.diagnosis.causes import Cause
from rankwise.runtime.diagnosis.graph import Hang, WaitGraph, odd_ones
from rankwise.runtime.diagnosis.history import Difference, first_difference
from rankwise.runtime.diagnosis.labels import grouped, ranks_label
from rankwise.runtime.diagnosis.nodes import lost_ranks, node_lost, whereabouts
from rankwise.runtime.diagnosis.report import Report
from rankwise.runtime.diagnosis.standing import Standing
from rankwise.runtime.diagnosis.table import difference_table, doing, label, table, who
from rankwise.runtime.diagnosis.waits import may_wait_unseen
from rankwise.runtime.protocol.collectives import UNKNOWN, Collective
from rankwise.runtime.protocol.snapshot import Evidence

_MOST_REMARKS = 8


def explain_hang(
    evidence: Evidence, waited: float, patience: float = 0.0, left_running: bool = False, has_agents: bool = True
) -> Report:
    """`waited` is for how long it has stood. `patience` is as for `WaitGraph`."""
    graph = WaitGraph(evidence, patience)
    hang, suspects = graph.verdict()
    standings = standings_in(graph)
    difference = first_difference(evidence, by_place=hang == "deadlock")
    if hang == "deadlock" and difference and difference.passed:
        variants = {rank: index for index, ranks in enumerate(difference.variants) for rank in ranks}
        suspects = sorted(odd_ones(dict(variants))) or suspects
    unseen = sorted(set(range(evidence.world_size)) - graph.snapshots.keys())
    steps = [standing for standing in standings if standing.snapshot.look.global_step is not None]
    cause = node_lost(evidence) if hang != "deadlock" and lost_ranks(evidence) else _cause(hang, standings, unseen)
    if usage := gradients.uneven_usage(evidence) if hang == "deadlock" else None:
        cause, suspects = gradients.of_unused(usage), sorted(usage.lacking)
    may_be_slow = left_running and hang in ("straggler", "stall")
    lines = [
        _headline(hang, graph, standings, suspects, waited) + (" The job is left running." if may_be_slow else ""),
        *describe_waits(graph, standings, difference),
        *whereabouts(suspects, evidence),
        *_steps(steps),
        *_limits(hang, graph, standings, unseen, has_agents),
        *causes.advice(cause),
    ]
    details = {
        "world_size": evidence.world_size,
        "unseen_ranks": unseen,
        "global_step": steps[0].snapshot.look.global_step if steps else None,
        **({"parameters": usage.as_json()} if usage else {}),
    }
    return Report(
        hang, "\n".join(lines) + "\n", standings, suspects, cause.name if cause else None, difference, details
    )


def standings_in(graph: WaitGraph) -> list[Standing]:
    """A rank is described by a thread that is stuck for ever, if it has one."""
    return [
        Standing(snapshot, sorted(graph.waits[rank], key=lambda wait: wait not in graph.stuck[rank]))
        for rank, snapshot in graph.snapshots.items()
    ]


def describe_waits(graph: WaitGraph, standings: Sequence[Standing], difference: Difference | None) -> list[str]:
    """Where each rank is, who is missing from what, and where the ranks parted."""
    world_size = graph.evidence.world_size
    lines, remarks = table(standings, world_size), {}
    described = set()
    for standing in standings:
        if (collective := standing.collective) and collective.name != UNKNOWN:
            key = graph.exchanges.of(standing.rank, collective), collective.parts, doing(standing, world_size)
            remarks.update(dict.fromkeys(() if key in described else _remarks(graph, standing, collective)))
            described.add(key)
    shown = {(standing.rank, standing.collective) for standing in standings}
    is_news = difference and not shown.issuperset(difference.collectives.items())
    return [
        *lines,
        *_briefly(list(remarks)),
        *(difference_table(difference, world_size) if difference and is_news else []),
    ]


def _briefly(remarks: list[str]) -> list[str]:
    """In a large job, most say only what is queued behind what."""
    if len(remarks) <= _MOST_REMARKS:
        return remarks
    return [*sorted(remarks, key=lambda remark: "is queued behind" in remark)[:_MOST_REMARKS], "..."]


def _remarks(graph: WaitGraph, standing: Standing, collective: Collective) -> Iterator[str]:
    world_size = graph.evidence.world_size
    exchange, what = graph.exchanges.of(standing.rank, collective), doing(standing, world_size)
    missing = (exchange.absent | exchange.clashing) & graph.snapshots.keys()
    if collective.parts:  # The exchange also holds the batches of its peers' peers.
        missing &= {part.peer for part in collective.parts}
    if roots := exchange.roots:
        each = (f"{roots[ranks[0]]} on {ranks_label(ranks)}" for ranks in grouped(sorted(roots), roots.__getitem__))
        yield f"The root of {what} has to be the same on all ranks, and is {', '.join(each)}."
    elif missing and collective.peer is None:
        yield f"{'Missing from' if exchange.needs_all else 'One or more missing from'} {what}: {ranks_label(missing)}."
    elif not exchange.awaited:
        own = {rank: label(graph.snapshots[rank], each, world_size) for rank, each in exchange.present}
        earlier = {rank: label(graph.snapshots[rank], each, world_size) for rank, each in reversed(exchange.behind)}
        for ranks in grouped(sorted(earlier), lambda rank: (own[rank], earlier[rank])):
            yield f"On {ranks_label(ranks)}, {own[ranks[0]]} is queued behind {earlier[ranks[0]]}."
        if exchange.done and not collective.is_p2p:
            yield f"{what} has finished on {ranks_label(exchange.done)}."


def _headline(hang: Hang, graph: WaitGraph, standings: list[Standing], suspects: list[int], waited: float) -> str:
    waiting = [standing for standing in standings if standing.waits]
    if hang == "transport" and suspects:
        return f"Transport: a collective has finished elsewhere, but not on {ranks_label(suspects)} in {waited:.0f} s."
    if hang == "transport" and len({graph.exchanges.of(each.rank, each.waits[0].collective) for each in waiting}) > 1:
        return f"Transport: a collective that all its ranks have joined has not finished in {waited:.0f} s."
    if hang == "transport":
        return f"Transport: every rank has joined the same collective, and it has not finished in {waited:.0f} s."
    if hang == "stall":
        what = "no deadlock can be proved" if waiting else "no rank is seen to wait in one"
        return f"Stall: no collective has finished in {waited:.0f} s, and {what}."
    if hang == "straggler":
        lost = lost_ranks(graph.evidence)
        seen = [rank for rank in suspects if rank in graph.snapshots and rank not in lost]
        states = ((lost, "not heard from"), (seen, "still working"))
        whom = ", and ".join(f"{ranks_label(ranks)}, {state}" for ranks, state in states if ranks)
        whom = whom or "ranks that are not seen from here"
        return f"Straggler: {who(waiting)} waited {waited:.0f} s for {whom}."
    stuck = [waits[0].collective for waits in graph.stuck.values() if waits]
    awaited = {peer for rank, waits in graph.stuck.items() if waits for peer in graph.awaited_by(rank)}
    if exited := [standing for standing in standings if standing.snapshot.ended and standing.rank in awaited]:
        return f"Deadlock: {who(exited)} exited, and the others still wait."
    if any(graph.exchanges.of(rank, waits[0].collective).roots for rank, waits in graph.stuck.items() if waits):
        return "Deadlock: the ranks wait in the same collective with different roots."
    if _differ_in_size(stuck):
        return "Deadlock: the ranks wait in the same collective with tensors of different sizes or types."
    if all(collective.is_p2p for collective in stuck):
        return "Deadlock: the ranks wait for each other to send or receive."
    return "Deadlock: the ranks wait in different collectives."


def _differ_in_size(collectives: Sequence[Collective]) -> bool:
    positions = {(each.name, each.queue, each.number) for each in collectives}
    return len(positions) == 1 and len({each.signature for each in collectives}) > 1


def _steps(standings: list[Standing]) -> Iterator[str]:
    groups = grouped(standings, lambda standing: standing.snapshot.look.global_step)
    if groups:
        each = (f"{group[0].snapshot.look.global_step} on {who(group)}" for group in groups)
        yield f"The Trainer's global_step is {', '.join(each)}."


def _limits(
    hang: Hang, graph: WaitGraph, standings: list[Standing], unseen: list[int], has_agents: bool
) -> Iterator[str]:
    """What the evidence cannot settle."""
    if unseen:
        doubt = "" if hang == "deadlock" else ", so a deadlock cannot be told from a slow rank"
        yield (
            f"Only {len(standings)} of {graph.evidence.world_size} ranks are seen from here{doubt}. "
            f"Not seen: {ranks_label(unseen)} (on other nodes, or not started)."
        )
    if any(standing.snapshot.presence == "silent" and not standing.stack for standing in standings):
        yield "py-spy could not read the stack of a rank that does not answer. Try: sudo py-spy dump --pid PID"
    if hang == "transport" and not _all_are_starting(standings):
        yield "The program is in step, so suspect the network, the driver or a GPU: run `rankwise doctor`."
    if hang != "stall":
        return
    if threaded := [standing for standing in standings if standing.waits and graph.working[standing.rank]]:
        yield f"Another thread is at work in {who(threaded)}, and may yet release the ranks. If not, it is a deadlock."
    elif timed := [standing for standing in standings if any(wait.thread.timed for wait in standing.waits)]:
        yield f"The wait has a timeout in {who(timed)}, so the program may yet go on. If not, it is a deadlock."
    elif not has_agents and any(each.waits or may_wait_unseen(each.snapshot) for each in standings):
        yield (
            "Stacks alone do not show which collectives are unfinished. Start the job with `rankwise run -- COMMAND`, "
            "which reads torch's flight recorder."
        )
    elif unrecorded := [standing for standing in standings if may_wait_unseen(standing.snapshot)]:
        yield (
            f"No flight recorder can be read in {who(unrecorded)}, so what is unfinished there is not known. "
            "NCCL's is off if its size is set to 0, and is not read with TORCH_NCCL_BLOCKING_WAIT. "
            "On gloo, older releases of torch have none."
        )
    elif any(standing.waits for standing in standings):
        yield "A rank may be working, or waiting for what it has started earlier. If all wait, it is a deadlock."


def _all_are_starting(standings: list[Standing]) -> bool:
    return {standing.collective and standing.collective.name for standing in standings} == {"init_process_group"}


def _cause(hang: Hang, standings: list[Standing], unseen: list[int]) -> Cause | None:
    collectives = [standing.collective for standing in standings if standing.collective]
    if hang == "deadlock":
        return causes.of_sizes(collectives) if _differ_in_size(collectives) else None
    if not _all_are_starting(standings):
        return None
    if not unseen:
        remedy = (
            "Check that all have the same MASTER_ADDR and MASTER_PORT. With a file:// store, delete the file between "
            "runs. If neither helps, run `rankwise doctor`."
        )
        return Cause("rendezvous", "All ranks have started, and they have not found each other.", remedy)
    if any(standing.snapshot.launched for standing in standings):
        return Cause("rendezvous", "The other ranks have not joined yet.", causes.RENDEZVOUS.remedy)
    text = "No launcher started this process, so unless you start the other ranks yourself, they will never come."
    return Cause(causes.NO_LAUNCHER.name, text, causes.NO_LAUNCHER.remedy)
