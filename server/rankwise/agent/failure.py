"""Describes an exception that ends a process."""

import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..runtime.protocol.activity import activity_of
from ..runtime.protocol.collectives import Collective, Record
from ..runtime.protocol.messages import Failure
from ..runtime.protocol.snapshot import Look, Raised
from . import ddp, groups, pickling, ready_twice, stacks


def describe(error: BaseException, look: Look, unwinding: bool, notify: Callable[[str], None]) -> Failure:
    stack = stacks.from_traceback(error.__traceback__)
    message = "".join(traceback.format_exception_only(error)).strip()
    raised = Raised(type(error).__name__, message, _format(error, unwinding), stacks.describe(stack))
    raised = replace(raised, unwinding=unwinding)
    # Extras, read from a process that is in a bad way.
    try:
        raised = replace(raised, collective=_raised_in(stack, look.record))
        raised = replace(raised, unpicklable=pickling.find_culprit(error, stack))
        raised = replace(raised, ready_twice=ready_twice.after(error, stack))
        if ddp.UNFINISHED in message:
            raised = replace(raised, unused=ddp.unused_after(error))
        elif raised.collective and not ddp.in_backward(stack):
            raised = replace(raised, unused=ddp.unused_now())
    except Exception as problem:
        notify(f"Could not look into a {raised.kind} any further: {problem!r}")
    return Failure(raised, look, stacks.sources(), _exit_codes(error))


def is_programs_own(error: BaseException) -> bool:
    """Whether it has come through the user's code, and is not a launcher's way of saying that ranks have failed."""
    stack = stacks.from_traceback(error.__traceback__)
    # A data set may be a library's, with nothing of the user's on the worker's stack.
    is_ours = any(not stacks.library_of_frame(frame) or stacks.starts_child(frame) for frame, _ in stack)
    is_childs = type(error).__name__ == "CalledProcessError" or _exit_codes(error) is not None
    return isinstance(error, Exception) and is_ours and not is_childs


def _raised_in(stack: stacks.Stack, record: Record | None) -> Collective | None:
    if not stack:
        return None
    call = groups.call_in(stack) if groups.exist() else None
    line = "".join(traceback.StackSummary.extract(iter(stack[:1])).format())
    if call is None and activity_of(stacks.describe(stack), line) not in ("collective", "handle", "backward"):
        return None
    latest = [each for each in (record.history if record else ()) if call is None or each.queue == call.queue][-1:]
    return latest[0] if latest and (call is None or call.name == latest[0].name) else call


def _format(error: BaseException, unwinding: bool) -> str:
    stacks.hide_own_frames(error)
    summary = traceback.TracebackException.from_exception(error)
    if unwinding and error.__traceback__:  # It has yet to pass through its callers.
        callers = stacks.from_frame(error.__traceback__.tb_frame.f_back)
        callers = [each for each in callers if each[0].f_code.co_filename != "<string>"]
        summary.stack[:0] = traceback.StackSummary.extract(reversed(callers))
    return "".join(summary.format())


def _exit_codes(error: Any) -> dict[str, int | None] | None:
    """If this is a launcher's way of saying that ranks have failed: their exit codes, by process id."""
    kind = type(error).__name__
    if kind == "ChildFailedError":
        return {str(failure.pid): failure.exitcode for failure in error.failures.values()}
    if kind in ("ProcessExitedException", "ProcessRaisedException"):
        return {str(getattr(error, "error_pid", None) or error.pid): getattr(error, "exit_code", 1)}
    return {} if kind == "SignalException" else None
