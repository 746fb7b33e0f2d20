"""Splits a log that holds several runs of a job, as after torchrun's restarts or SLURM's requeueing."""

from collections.abc import Sequence

from rankwise.runtime.sources.logs.events import Cancelled, Event, Exit, Launch, Log
from rankwise.runtime.sources.logs.tracebacks import Error


def attempts_in(log: Log) -> list[list[Event]]:
    """Oldest first. The last is only a launch if nothing went wrong in it.

    A restart is mostly silent. It shows when a launcher reports a second first failure, srun a task's second exit, or a
    rank fails after its launcher has reported a failure, and had failed before.
    """
    attempts: list[list[Event]] = [[]]
    failed: dict[object, Event] = {}
    end: int | None = None
    """How many of the attempt's events there were at its launcher's last word."""
    for event in log.events:
        current, names = attempts[-1], _who_fails(event)
        before = next((failed[name] for name in names if name in failed), None)
        if end is not None and (before or isinstance(event, Launch)):
            cut = len(current) if before is None else _end_of_tasks(current, before, event) or end
            attempts[-1:] = current[:cut], current[cut:]
            failed, end = {name: each for each in attempts[-1] for name in _who_fails(each)[:1]}, None
        attempts[-1].append(event)
        failed.update(dict.fromkeys(names[:1], event))
        if isinstance(event, Cancelled) or (isinstance(event, Exit) and not event.is_launcher_s_doing):
            end = len(attempts[-1])
    return attempts


def of_earlier_runs(logs: Sequence[Log]) -> list[bool]:
    """For each log, whether another has a later summary of torchrun's for the same ranks."""
    times = [
        {
            each.rank - each.local_rank: each.time
            for each in log.events
            if isinstance(each, Exit) and each.is_root_cause and each.time
            if each.rank is not None and each.local_rank is not None
        }
        for log in logs
    ]
    latest = dict(sorted(item for own in times for item in own.items()))
    return [any(time < latest[first] for first, time in own.items()) for own in times]


def _end_of_tasks(events: list[Event], before: Event, again: Event) -> int | None:
    """srun has reported a task's exit twice. Other tasks' exits of the second run may have come in between."""
    if not isinstance(before, Exit) or before.task is None:
        return None
    return max(
        index + 1
        for index, each in enumerate(events)
        if each is before
        or (isinstance(each, Exit) and each.steps_before == before.steps_before and each.row < again.row)
    )


def _who_fails(event: Event) -> list[object]:
    """The names of something that fails only once in an attempt. Later events are compared with the first.

    Launchers in containers can all have one process id. But one that has printed its summary is gone, and is known
    from then on by its ranks.
    """
    if isinstance(event, Exit) and event.launcher is not None:
        names: list[object] = [] if event.first_rank is None else [("node", event.first_rank)]
        return [*names, (event.writer, event.launcher)] if event.launcher else names
    if isinstance(event, Exit) and event.task is not None:
        return [("task", event.task)]
    if isinstance(event, Error) and event.writer.rank is not None and event.frames and not event.was_outlived:
        return [("raised", event.writer.rank)]
    return []
