"""Lets the debugger into DataLoader workers, and keeps a rank from giving up on one that stands at a breakpoint."""

import functools
import inspect
import os
import sys
import weakref
from types import CodeType
from typing import Any

from .. import stacks
from .events import Events
from .imports import Patch
from .patching import Arguments, Proceed, around

_LOOP_FUNCTIONS, _SHOWN = "rankwise_loop_functions", "rankwise_shown"

_iterators: weakref.WeakKeyDictionary[Any, set[tuple[CodeType, int]]] = weakref.WeakKeyDictionary()
"""The living iterators of DataLoaders, each with the lines that were running when it was made."""


def patches(events: Events) -> dict[str, Patch]:
    """These are for the processes that a rank starts, too."""
    hooks = {"torch.utils.data._utils.worker": _patch_worker}
    if events.settings.debugging:
        hooks |= {"torch.utils.data.dataloader": _patch_iterator, "torch._utils": _patch_exception_wrapper}
    return {name: functools.partial(hook, events) for name, hook in hooks.items()}


def held_marker(folder: str, pid: int) -> str:
    """A file that exists while the debugger holds, or steps, that worker."""
    return os.path.join(folder, f"held-{pid}")


def awaited_workers() -> list[int]:
    """The process ids of the workers that the main thread is waiting for."""
    stack = [frame for frame, _ in stacks.running(stacks.main_thread()) if stacks.library_of_frame(frame) != "stdlib"]
    inside = {frame.f_code.co_name: frame for frame in stack[:4] if stacks.module_of(frame).endswith("data.dataloader")}
    if not stack or stack[0].f_code.co_name not in inside.keys() & {"_try_get_data", "_shutdown_workers"}:
        return []
    iterator = stack[0].f_locals["self"]
    workers = iterator._workers
    if "_next_data" in inside and getattr(iterator, "_in_order", True):
        workers = [workers[index] for index in iterator._task_info.get(iterator._rcvd_idx, ())[:1]]
    return [worker.pid for worker in workers]


def batches_fetched(code: CodeType, rows: range) -> int | None:
    """By the one DataLoader that the `for` on those rows goes through."""
    lines = {(code, row) for row in rows}
    counts = [getattr(each, "_num_yielded", 0) for each, made_at in list(_iterators.items()) if made_at & lines]
    return counts[0] if len(counts) == 1 and counts[0] else None


def _inherited() -> dict[str, Any]:
    """`multiprocessing` gives each child a copy of this, whatever the start method."""
    config: dict[str, Any] = sys.modules["multiprocessing"].current_process()._config
    return config


def _loop_functions() -> list[tuple[str, str]]:
    """The files and names of the functions that are starting a DataLoader, which its workers therefore do not run."""
    codes = (frame.f_code for frame, _ in stacks.from_frame(sys._getframe()) if not stacks.library_of_frame(frame))
    # Decorators' wrappers, and generators such as `cycle`, serve data sets as well.
    shared = inspect.CO_GENERATOR | inspect.CO_VARARGS
    return [(code.co_filename, code.co_name) for code in codes if not code.co_flags & shared]


def _patch_worker(events: Events, module: Any) -> None:
    def loop(proceed: Proceed, arguments: Arguments) -> Any:
        events.become_worker(arguments.get("worker_id", 0), _inherited().get(_LOOP_FUNCTIONS, ()))
        return proceed()

    around(module, "_worker_loop", loop)


def _patch_iterator(events: Events, module: Any) -> None:
    def start(proceed: Proceed, arguments: Arguments) -> None:
        _inherited()[_LOOP_FUNCTIONS] = _loop_functions()
        proceed()
        arguments["self"]._timeout = 0

    def note(proceed: Proceed, arguments: Arguments) -> None:
        proceed()
        _iterators[arguments["self"]] = {(frame.f_code, row) for frame, row in stacks.from_frame(sys._getframe())}

    def join(proceed: Proceed, arguments: Arguments) -> None:
        """A loader that shuts down gives its workers five seconds, and then kills them."""
        proceed()
        child = arguments["self"]
        while arguments.get("timeout") and os.path.exists(held_marker(folder, child.pid)) and child.is_alive():
            proceed()
            if not os.path.exists(held_marker(folder, child.pid)):
                proceed()  # It has only just been let go.

    folder = events.settings.folder
    around(module._BaseDataLoaderIter, "__init__", note)
    around(module._MultiProcessingDataLoaderIter, "__init__", start)
    around(sys.modules["multiprocessing.process"].BaseProcess, "join", join)


def _patch_exception_wrapper(events: Events, module: Any) -> None:
    """A worker catches every exception, and sends its text to the rank, which raises it anew."""

    def wrap(proceed: Proceed, arguments: Arguments) -> None:
        proceed()
        if (error := sys.exc_info()[1]) and events.stop_in_worker(error):
            setattr(arguments["self"], _SHOWN, True)

    def reraise(proceed: Proceed, arguments: Arguments) -> None:
        try:
            proceed()
        except Exception as error:
            if getattr(arguments["self"], _SHOWN, False):
                events.pass_over(error)
            raise

    around(module.ExceptionWrapper, "__init__", wrap)
    around(module.ExceptionWrapper, "reraise", reraise)
