"""Gives recursive work room: the interpreter follows calls through trees that are deep themselves."""

import sys
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
_RECURSION_LIMIT = 20_000
# Only the pages that are touched count as memory. Windows takes less than 256 MiB.
_STACK_BYTES = 255 * 1024 * 1024
_NAME = "rankwise-analysis"


def on_deep_stack(work: Callable[[], T]) -> T:
    if threading.current_thread().name == _NAME:
        return work()
    results: list[T] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)

    limit, size = sys.getrecursionlimit(), threading.stack_size(_STACK_BYTES)
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    thread = threading.Thread(target=run, name=_NAME, daemon=True)
    try:
        thread.start()
    finally:
        threading.stack_size(size)
    # Not restored on Ctrl+C: lowering the limit under a deep thread aborts the process.
    thread.join()
    sys.setrecursionlimit(limit)
    if errors:
        raise errors.pop()
    return results[0]
