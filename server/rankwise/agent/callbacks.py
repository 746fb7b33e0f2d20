"""Finds the code that a thread of the standard library's is going to call, though its stack shows none of it yet."""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CoroutineType, FunctionType, MethodType
from typing import Any

from . import stacks

Namespace = dict[str, Any]


def _of_event_loop(loop: Any) -> list[object]:
    handles = [*list(loop._scheduled), *list(loop._ready)]
    tasks = sys.modules["asyncio"].all_tasks(loop)
    return [*(each._callback for each in handles), *(each.get_coro() for each in tasks)]


def _of_executor(manager: Any) -> list[object]:
    return [each for item in list(manager.pending_work_items.values()) for each in item.future._done_callbacks]


_WAITING_TO_CALL: dict[tuple[str, str], tuple[str, Callable[[Any], Iterable[object]]]] = {
    ("asyncio.base_events", "run_forever"): ("self", _of_event_loop),
    ("concurrent.futures.process", "run"): ("self", _of_executor),
    ("multiprocessing.pool", "_handle_results"): ("cache", lambda jobs: [job._callback for job in list(jobs.values())]),
    ("sched", "run"): ("self", lambda scheduler: [event.action for event in list(scheduler._queue)]),
    ("socketserver", "serve_forever"): ("self", lambda server: [server.RequestHandlerClass]),
}
"""By module and function: the variable that holds the callbacks, and how to get at them."""


def namespaces(stack: stacks.Stack) -> list[Namespace] | None:
    """The globals of each callback. None if they cannot be read."""
    found: list[Namespace] = []
    for frame, _ in stack:
        if known := _WAITING_TO_CALL.get((stacks.module_of(frame), frame.f_code.co_name)):
            variable, callbacks = known
            try:
                found += [each for callback in callbacks(frame.f_locals[variable]) for each in _globals_of(callback)]
            except (AttributeError, KeyError, RuntimeError):  # These are private, and change as we read them.
                return None
    return found


def _globals_of(callback: Any) -> Iterator[Namespace]:
    if type(callback) is functools.partial:
        yield from _globals_of(callback.func)
    elif type(callback) is MethodType:
        yield from _globals_of(callback.__func__)
    elif type(callback) is FunctionType:
        yield callback.__globals__
    elif type(callback) is CoroutineType:
        while type(callback) is CoroutineType and callback.cr_frame:
            yield callback.cr_frame.f_globals
            callback = callback.cr_await
    else:
        kind = callback if issubclass(type(callback), type) else type(callback)
        if module := sys.modules.get(kind.__module__):
            yield vars(module)
