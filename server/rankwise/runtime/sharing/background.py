"""Waiting that a file system which hangs cannot turn into a hang of ours."""

import asyncio
import concurrent.futures
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


async def in_background(work: Callable[[], T]) -> T:
    """On a daemon thread. Python waits at exit for those of `asyncio.to_thread`."""
    result: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(work())
            except Exception as error:
                result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(result)


async def until(condition: Callable[[], object], within: float) -> bool:
    """Counts its own turns, so that time in which we were suspended does not use up the patience."""
    for _ in range(round(within / 0.05)):
        if condition():
            return True
        await asyncio.sleep(0.05)
    return bool(condition())


async def nap(seconds: float, alarm: asyncio.Event) -> None:
    """Not with `asyncio.wait_for`: before Python 3.12 it loses a cancellation that comes together with its result."""
    timer = asyncio.get_running_loop().call_later(seconds, alarm.set)
    try:
        await alarm.wait()
    finally:
        timer.cancel()
    alarm.clear()
