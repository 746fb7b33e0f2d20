"""Splits a log that holds several runs of a job, as after torchrun's restarts or SLURM's requeueing."""

from rankwise.runtime.sources.logs.events import Cancelled, Event, Exit, Launch, Log
from rankwise.runtime.sources.logs.tracebacks import Error


def attempts_in(log: Log) -> list[list[Event]]:
    """Oldest first. The last is only a launch if nothing went wrong in it.

    A restart is mostly silent. It shows when a launcher reports a second first failure, or a rank fails after its
    launcher has reported one, and had failed before.
    """
    attempts: list[list[Event]] = [[]]
    failed: set[object] = set()
    end: int | None = None
    """How many of the attempt's events there were at its launcher's last word."""
    for event in log.events:
        current, who = attempts[-1], _who_fails(event)
        if end is not None and (isinstance(event, Launch) or (who is not None and who in failed)):
            cut = len(current) if isinstance(event, Launch) else end
            attempts[-1:] = current[:cut], current[cut:]
            failed, end = set(map(_who_fails, attempts[-1])), None
        attempts[-1].append(event)
        failed.add(who)
        if isinstance(event, Cancelled) or (isinstance(event, Exit) and not event.is_launcher_s_doing):
            end = len(attempts[-1])
    return attempts


def _who_fails(event: Event) -> object:
    """Something that fails only once in an attempt, or None."""
    if isinstance(event, Exit) and event.launcher:
        return event.writer, event.launcher
    if isinstance(event, Error) and event.writer.rank is not None and event.frames and not event.was_outlived:
        return "raised", event.writer.rank
    return None
