"""Answers the watcher's looks: has this rank advanced, where are its threads, and what does its recorder hold?"""

import contextlib
import sys
import time
from collections.abc import Iterator

from ..runtime.protocol.messages import TakeLook
from ..runtime.protocol.pace import Glimpse
from ..runtime.protocol.settings import RECORDER_SIZE
from ..runtime.protocol.snapshot import Look, Thread
from . import groups, stacks
from .glimpses import Glimpses
from .recorder import Recorder
from .threads import Threads


class Observer:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._threads = recorder, Threads()
        self._glimpses = Glimpses(recorder)
        self._counters: object = None
        self._modules = self._beat = 0
        self._ignores_imports = False
        self._fingerprint: object = None
        self._advanced_at = time.monotonic()

    @contextlib.contextmanager
    def ignoring_imports(self) -> Iterator[None]:
        """Ours are no sign that the rank advances."""
        self._ignores_imports = True
        try:
            yield
        finally:
            self._modules, self._ignores_imports = len(sys.modules), False

    def look(self, request: TakeLook) -> Look:
        """At the depth `counters` it is cheap enough for a job at full speed."""
        counters = (groups.started(), self._recorder.counters())
        moved, self._counters = counters != self._counters, counters
        glimpse = self._glimpses.take(sum(counters[0]), with_stack=False) if request.with_glimpse else None
        record = None
        if request.depth in ("pending", "history") and (request.even_if_busy or not moved or stacks.held):
            record = self._recorder.read(RECORDER_SIZE if request.depth == "history" else 0)
            before, self._fingerprint = None if moved else self._fingerprint, self._recorder.fingerprint
            moved = moved or before not in (None, self._fingerprint)
        elif moved:
            self._fingerprint = None
        if moved:
            self._beat += 1
            self._threads.forget()
        if moved or (len(sys.modules) != self._modules and not self._ignores_imports):
            self._advanced_at, self._modules = time.monotonic(), len(sys.modules)
        quiet_for = time.monotonic() - self._advanced_at
        if request.depth == "counters":
            return Look(quiet_for, beat=self._beat, glimpse=glimpse)
        global_step = _global_step() if record else None
        return Look(quiet_for, self._threads.describe(), groups.describe(), record, global_step, self._beat, glimpse)

    def glimpse(self) -> Glimpse | None:
        self._recorder.counters()
        return self._glimpses.take(sum(groups.started()), with_stack=True)


def look_at_worker(_: TakeLook) -> Look:
    return Look(threads=(Thread(stacks.describe(stacks.running(stacks.main_thread()))),))


def _global_step() -> int | None:
    # The outermost frame, since reading a frame's variables keeps them alive, and the inner ones hold batches.
    for top in stacks.innermost_frames().values():
        for frame, _ in reversed(stacks.from_frame(top)):
            if stacks.module_of(frame) == "transformers.trainer":
                step = getattr(getattr(frame.f_locals.get("self"), "state", None), "global_step", None)
                if isinstance(step, int):
                    return step
    return None
