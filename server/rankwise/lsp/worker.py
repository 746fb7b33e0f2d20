"""The process that runs a `Survey` for the language server, which starts it in `background.py`.

The two exchange pickles over this process's own pipes. The server sends a method's name with its arguments and its
count of changes, and gets news with the last count that this side had seen.
"""

import gc
import logging
import os
import pickle
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from rankwise.checker.cache import user_cache
from rankwise.checker.checker import Checker
from rankwise.checker.deep_stack import on_deep_stack
from rankwise.checker.survey import Interrupted, News, Survey


class _Worker:
    def __init__(self) -> None:
        self._output = sys.stdout.buffer
        self._orders: SimpleQueue[tuple[int, str, tuple[Any, ...]]] = SimpleQueue()
        self._changes = 0
        self._is_paused = False
        self._survey: Survey

    def listen(self) -> None:
        try:
            while True:
                self._orders.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)  # The server is gone.

    def serve(self) -> None:
        while True:
            self._changes, name, arguments = self._orders.get()
            try:
                getattr(self if name in ("start", "pause") else self._survey, name)(*arguments)
            except Exception:
                logging.exception("Internal error in taking note of a change")
            if self._orders.empty() and not self._is_paused:
                with suppress(Interrupted):
                    self._survey.work()

    def start(self, folders: Sequence[Path], python: Path | None, whole: bool) -> None:
        checker = Checker(folders, python, cache=user_cache())
        checker.store.interrupt = self._interrupt
        self._survey = Survey(checker, folders if whole else [], self._send)

    def pause(self, is_paused: bool) -> None:
        self._is_paused = is_paused

    def _interrupt(self) -> None:
        if not self._orders.empty():
            raise Interrupted

    def _send(self, news: News) -> None:
        self._output.write(pickle.dumps((self._changes, news)))
        self._output.flush()


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    logging.basicConfig(format="%(message)s")
    if hasattr(os, "nice"):
        os.nice(5)
    # By default the collector would spend as long on searching the syntax trees as the checker on reading them.
    gc.set_threshold(100_000, 10, 10)
    worker = _Worker()
    sys.stdout = sys.stderr  # A stray print would corrupt the stream.
    threading.Thread(target=worker.listen, daemon=True).start()
    on_deep_stack(worker.serve)
