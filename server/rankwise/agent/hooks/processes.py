"""Hears the two kinds of error that `multiprocessing` prints and keeps to itself."""

import functools
from typing import Any

from .. import stacks
from .events import Events
from .imports import Patch
from .patching import Arguments, Proceed, around

_TARGETS_WITH_HOOKS = ("_wrap", "_worker_loop")
"""torch's, for spawned ranks and for DataLoader workers."""


def patches(events: Events) -> dict[str, Patch]:
    return {
        "multiprocessing.process": functools.partial(_patch_process, events),
        "multiprocessing.queues": functools.partial(_patch_queue, events),
    }


def _patch_process(events: Events, module: Any) -> None:
    """A child's exception never reaches `sys.excepthook`, and a forked child runs no exit handlers."""

    def bootstrap(proceed: Proceed, arguments: Arguments) -> Any:
        child = arguments["self"]
        target = child.run

        def run() -> None:
            del child.run  # The object stays picklable.
            if getattr(getattr(child, "_target", None), "__name__", None) not in _TARGETS_WITH_HOOKS:
                events.become_child()
            try:
                target()
            except Exception as error:
                if events.is_rank and events.hand_over(error):
                    raise SystemExit(1) from None
                stacks.hide_own_frames(error)
                raise

        child.run = run
        try:
            return proceed()
        finally:
            events.leave()

    around(module.BaseProcess, "_bootstrap", bootstrap)


def _patch_queue(events: Events, module: Any) -> None:
    """A DataLoader worker that cannot send a batch drops it and carries on, and its rank waits for ever."""
    print_error = module.Queue._on_queue_feeder_error

    def on_error(error: Exception, item: object) -> None:
        print_error(error, item)
        events.report_lost_item(error)

    module.Queue._on_queue_feeder_error = staticmethod(on_error)
