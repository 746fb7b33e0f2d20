"""Finds the rank that failed first, and puts the failure into words."""

import linecache
import signal
from dataclasses import replace

from rankwise.job import causes
from rankwise.job.causes import Cause, is_follow_on
from rankwise.job.labels import collective_label, grouped, ranks_label
from rankwise.job.report import Report
from rankwise.job.status import Raised, Stack, Status, place_of

_PEER_LEFT = Cause(
    "peer-exited",
    "A rank ended while the others still had a collective to do with it.",
    "Make every rank run the same number of steps and the same collectives.",
)
_IN_COLLECTIVES = ("distributed", "autograd", "parallel")


def _follows(status: Status) -> bool:
    return status.raised is not None and is_follow_on(status.raised)


def first_to_fail(statuses: list[Status], job_failed: bool = False) -> Status | None:
    """A peer's lost connection often arrives before the error that caused it, so time alone does not decide.

    A rank that vanished with no exit code may have called `os._exit(0)`, so it is blamed only if something went wrong.
    """
    in_order = sorted(statuses, key=lambda status: status.ended_at)
    lost_at = min((status.ended_at for status in statuses if _follows(status)), default=None)
    for status in in_order:
        # After a lost connection the launcher ends the rest with SIGTERM, even one that is on its way out.
        collateral = lost_at is not None and status.ended_at > lost_at and status.exit_code == -signal.SIGTERM
        vanished = status.state == "exited" and not status.orderly and (job_failed or lost_at is not None)
        if status.raised and not _follows(status):
            return status
        if not status.raised and not collateral and (status.failed or vanished):
            return status
    if lost_at is None:
        return None
    left = [status for status in in_order if status.orderly and not status.raised]
    return left[0] if left else next(status for status in in_order if _follows(status))


def explain_failure(statuses: list[Status], world_size: int, job_failed: bool = False) -> Report | None:
    first = first_to_fail(statuses, job_failed)
    if first is None:
        return None
    others = [status for status in statuses if status is not first]
    lines = [f"Failure: rank {first.rank} failed first: it {_fate(first)}." if first.failed else _early_exit(first)]
    if first.raised:
        lines.append(first.raised.traceback.rstrip())
    elif first.snapshot.stack:
        lines += ["It was here (most recent call last):", *_traceback(first.snapshot.stack)]
    lines += ["The other ranks:"] if others else []
    for group in grouped(others, lambda status: _aftermath(status, first, world_size)):
        lines.append(f"  {ranks_label(status.rank for status in group)}: {_aftermath(group[0], first, world_size)}")
    if _follows(first):
        where = "on another node" if len(statuses) < world_size else "of which nothing more is known"
        lines.append(f"That is a follow-on error: it lost a rank {where}.")
    cause = _cause(first)
    details = {"first_rank": first.rank, "world_size": world_size, "cause": cause and cause.name}
    return Report("failure", "\n".join(lines + _advice(cause)) + "\n", statuses, details)


def explain_without_rank(raised: Raised | None, exit_code: int, statuses: list[Status]) -> Report:
    """The process has printed its own traceback."""
    cause = causes.of_exception(raised) if raised else None
    what = f": {raised.message.splitlines()[0]}" if raised else "."
    lines = [
        f"Failure: the command exited with code {exit_code}, though no rank was seen to fail{what}",
        *_advice(cause),
    ]
    return Report("failure", "\n".join(lines) + "\n", statuses, {"first_rank": None, "cause": cause and cause.name})


def explain_lost_batch(raised: Raised) -> str:
    headline = f"A DataLoader worker could not send a batch, so its rank will wait for ever. {raised.kind}"
    # The name of the file differs each time, and the notice is given once.
    cause = causes.of_exception(raised)
    return "\n".join([f"{headline}.", *_advice(cause)] if cause else [f"{headline}: {raised.message}"])


def _advice(cause: Cause | None) -> list[str]:
    return [f"Cause: {cause.text}", f"Remedy: {cause.remedy}"] if cause else []


def _early_exit(status: Status) -> str:
    if status.orderly:
        return f"Failure: rank {status.rank} exited while other ranks still needed it."
    return f"Failure: rank {status.rank} failed first: it vanished, so it was killed or it called os._exit."


def _fate(status: Status) -> str:
    if status.raised:
        return f"raised {status.raised.kind}{_at(status.raised.stack)}"
    if status.exit_code and status.exit_code < 0:
        return f"was killed by {causes.signal_name(status.exit_code)}{_at(status.snapshot.stack)}"
    return f"exited with code {status.exit_code}" if status.exit_code else "exited"


def _at(stack: Stack) -> str:
    place = place_of(stack)
    return f" at {place}" if place else ""


def _aftermath(status: Status, first: Status, world_size: int) -> str:
    raised = status.raised
    if raised is None:
        if status.waits_in:
            return f"waiting in {collective_label(status.waits_in, world_size)}{_at(status.snapshot.stack)}"
        if status.state != "exited":
            return "still running"
        return "ended by the launcher" if status.exit_code == -signal.SIGTERM else _fate(status)
    if is_follow_on(raised):
        inside = f" in {collective_label(raised.last_collective, world_size)}" if raised.last_collective else ""
        return f"follow-on error: lost the connection{inside}{_at(raised.stack)}"
    if first.raised and (raised.message, raised.stack) == (first.raised.message, first.raised.stack):
        return "raised the same"
    return f"also raised{_at(raised.stack)}: {raised.message}"


def _cause(first: Status) -> Cause | None:
    if first.raised:
        return causes.of_exception(first.raised)
    if not first.exit_code:
        return _PEER_LEFT if first.orderly else None
    # gloo aborts on a message that is larger than it expects, and says why only on the job's standard error.
    top = first.snapshot.stack[0] if first.snapshot.stack else None
    # There is no stack if the program has taken `faulthandler` over, as torch's `@record` does.
    elsewhere = top and not (top.library == "torch" and any(part in top.filename for part in _IN_COLLECTIVES))
    if first.exit_code == -signal.SIGABRT and first.on_gloo and not first.orderly and not elsewhere:
        hedge = "" if top else ' That is so if gloo\'s last words, above, are "op.preamble.length <= op.nbytes".'
        return replace(causes.SIZE_MISMATCH, text=causes.SIZE_MISMATCH.text + hedge)
    return causes.of_signal(first.exit_code) if first.exit_code < 0 else None


def _traceback(stack: Stack) -> list[str]:
    lines = []
    for frame in reversed(stack):
        lines.append(f'  File "{frame.filename}", line {frame.row}, in {frame.function}')
        if source := linecache.getline(frame.filename, frame.row).strip():
            lines.append(f"    {source}")
    return lines
