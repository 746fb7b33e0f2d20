"""Puts a hang into words."""

from rankwise.agent.stacks import PLUMBING
from rankwise.job.labels import collective_label, grouped, ranks_label
from rankwise.job.report import Report
from rankwise.job.status import Status, without_plumbing
from rankwise.job.waits import Hang, awaited_by, waiting_snapshots

SILENT = "does not answer: native code holds the GIL, or the process is stopped"

_CALLERS_SHOWN = 6


def explain_hang(hang: Hang, statuses: list[Status], world_size: int, waited: float) -> Report:
    snapshots = waiting_snapshots(statuses)
    waiting = [status for status in statuses if status.waits_in]
    awaited = {status.rank: awaited_by(status.rank, snapshots, world_size) for status in waiting}
    unseen = set(range(world_size)) - {status.rank for status in statuses}
    lines = [_headline(hang, statuses, waited), *table(statuses, world_size)]
    for group in grouped(waiting, lambda status: (_doing(status, world_size), frozenset(awaited[status.rank]))):
        names_its_peer = group[0].waits_in and group[0].waits_in.peer is not None
        if not names_its_peer and (missing := awaited[group[0].rank] - unseen):
            lines.append(f"Missing from {_doing(group[0], world_size)}: {ranks_label(missing)}.")
    steps = [status for status in statuses if status.snapshot.global_step is not None]
    if steps:
        groups = grouped(steps, lambda status: status.snapshot.global_step)
        each = (f"{group[0].snapshot.global_step} on {_who(group)}" for group in groups)
        lines.append(f"The Trainer's global_step is {', '.join(each)}.")
    if unseen:
        lines.append(
            f"Only {len(statuses)} of {world_size} ranks are seen from here, so a deadlock cannot be told from a slow "
            f"rank. Not seen: {ranks_label(unseen)} (on other nodes, or not started)."
        )
    if any(status.silent and not status.snapshot.stack for status in statuses):
        lines.append("With py-spy installed, a rank that does not answer is shown with its stack.")
    if hang == "transport":
        lines.append("The program is in step, so suspect the network or the driver: run `rankwise doctor`.")
    details = {
        "world_size": world_size,
        "unseen_ranks": sorted(unseen),
        "global_step": steps[0].snapshot.global_step if steps else None,
    }
    return Report(hang, "\n".join(lines) + "\n", statuses, details)


def _headline(hang: Hang, statuses: list[Status], waited: float) -> str:
    waiting = [status for status in statuses if status.waits_in]
    if hang == "transport":
        return f"Transport: every rank has joined the same collective, and it has not finished in {waited:.0f} s."
    if hang == "straggler":
        working = [status for status in statuses if not status.waits_in and status.state != "exited"]
        whom = f"{_who(working)}, still working" if working else "ranks that are not seen from here"
        return f"Straggler: {_who(waiting)} waited {waited:.0f} s for {whom}. The job is left running."
    if exited := [status for status in statuses if status.state == "exited"]:
        return f"Deadlock: {_who(exited)} exited, and the others still wait."
    positions = {(each.name, each.group, each.number) for status in waiting if (each := status.waits_in)}
    if len(positions) == 1 and all(status.waits_in and status.waits_in.shape is not None for status in waiting):
        return "Deadlock: the ranks wait in the same collective with tensors of different sizes or types."
    if len({name for name, _, _ in positions}) == 1 and all(
        status.waits_in and status.waits_in.peer is not None for status in waiting
    ):
        return "Deadlock: the ranks wait for each other to send or receive."
    return "Deadlock: the ranks wait in different collectives."


def table(statuses: list[Status], world_size: int) -> list[str]:
    """One entry for each group of ranks that do the same with the same stack."""
    groups = grouped(statuses, lambda status: (_doing(status, world_size), without_plumbing(status.snapshot.stack)))
    rows = [(_who(group), _doing(group[0], world_size), _places(group[0])) for group in groups]
    who_width, doing_width = (max(len(row[column]) for row in rows) for column in (0, 1))
    lines = []
    for who, doing, places in rows:
        lines.append(f"  {who:{who_width}}  {doing:{doing_width}}   {places[0] if places else ''}".rstrip())
        lines += [f"{'':{who_width + doing_width + 7}}  from {place}" for place in places[1:]]
    return lines


def _who(statuses: list[Status]) -> str:
    return ranks_label(status.rank for status in statuses)


def _doing(status: Status, world_size: int) -> str:
    if status.waits_in:
        return collective_label(status.waits_in, world_size)
    return SILENT if status.silent else {"exited": "exited"}.get(status.state, "working")


def _places(status: Status) -> list[str]:
    stack = status.snapshot.stack
    places = [str(frame) for frame in stack if frame.library not in PLUMBING] or [str(frame) for frame in stack[:1]]
    # The collective is often not written on the line: say which call of torch's or accelerate's started it.
    called = [
        frame.function for frame in stack[: len(stack) - len(without_plumbing(stack))] if frame.library != "stdlib"
    ]
    public = [
        name for name in called if not name.startswith("_") and name not in ("wrapper", "inner", "decorate_context")
    ]
    if places and public and not (status.waits_in and status.waits_in.name == public[-1]):
        places[0] += f", calling {public[-1]}"
    return places if len(places) <= _CALLERS_SHOWN + 1 else [*places[: _CALLERS_SHOWN - 2], "...", *places[-2:]]
