"""Describes an exception that ends a process."""

import contextlib
import traceback
from typing import Any

from . import pickling, recorder, stacks


def describe(error: BaseException) -> dict[str, Any]:
    stack = stacks.from_traceback(error.__traceback__)
    described: dict[str, Any] = {
        "kind": type(error).__name__,
        "message": "".join(traceback.format_exception_only(error)).strip(),
        "traceback": _format(error),
        "stack": stacks.describe(stack),
        "exit_codes": _exit_codes(error),
        "sources": stacks.sources(),
    }
    # Extras, read from a process that is in a bad way.
    with contextlib.suppress(Exception):
        described["unpicklable"] = pickling.find_culprit(error, stack)
    with contextlib.suppress(Exception):
        described["last_collective"] = recorder.Recorder().read().recent[-1]
    return described


def _format(error: BaseException) -> str:
    summary = traceback.TracebackException.from_exception(error)
    summary.stack[:] = [frame for frame in summary.stack if not frame.filename.startswith(tuple(stacks.hidden_folders))]
    return "".join(summary.format())


def _exit_codes(error: Any) -> list[tuple[int, int | None]] | None:
    """If this is a launcher's way of saying that ranks have failed: their process ids and exit codes."""
    kind = type(error).__name__
    if kind == "ChildFailedError":
        return [(failure.pid, failure.exitcode) for failure in error.failures.values()]
    if kind in ("ProcessExitedException", "ProcessRaisedException"):
        return [(getattr(error, "error_pid", None) or error.pid, getattr(error, "exit_code", 1))]
    return [] if kind == "SignalException" else None
