"""Notices when a process that has no debugger is about to run a function with a breakpoint.

From Python 3.12 on, `sys.monitoring` asks about each function once. Before that it takes a trace function, which slows
Python code down, so that is set only while some breakpoint may be reached.
"""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Collection, Sequence
from types import CodeType, FrameType
from typing import Any

from ...runtime.protocol.messages import Site
from .. import stacks

Function = tuple[str, str]
"""Its file and its name."""

_monitoring: Any = getattr(sys, "monitoring", None)
_TOOL = 4  # Python reserves 0 to 2, and 5.
_real_path = functools.lru_cache(maxsize=None)(os.path.realpath)


class Tripwire:
    def __init__(self, on_trip: Callable[[FrameType | None], Any]) -> None:
        """`on_trip` gets the frame that is starting, if any, and returns the trace function for it."""
        self._on_trip = on_trip
        self._sites: list[Site] = []
        self._always = False
        self._verdicts: dict[CodeType, bool] = {}
        self._retired = False
        self._pending: Any = None
        self._tripping = threading.Lock()

    def aim(self, sites: Sequence[Site], always: bool, never_run: Collection[Function]) -> None:
        """From any thread. `arm` or `arm_soon` puts it into effect."""
        excluded = {(_real_path(filename), name) for filename, name in never_run}
        self._sites = [
            site for site in sites if not site.functions or {(site.path, name) for name in site.functions} - excluded
        ]
        self._always, self._verdicts = always, {}

    def arm(self) -> None:
        """On the main thread."""
        if self._retired:
            return
        if self._always or any(self._has_site(frame.f_code) for frame in _own_frames()):
            self._trip(None)
        elif not self._sites:
            self._disarm()
        elif _monitoring:
            if _monitoring.get_tool(_TOOL) is None:
                _monitoring.use_tool_id(_TOOL, "rankwise")
            for event in (_monitoring.events.PY_START, _monitoring.events.PY_RESUME):
                _monitoring.register_callback(_TOOL, event, self._on_start)
            _monitoring.set_events(_TOOL, _monitoring.events.PY_START | _monitoring.events.PY_RESUME)
            _monitoring.restart_events()
        else:
            threading.settrace(self._on_call)
            sys.settrace(self._on_call)

    def arm_soon(self) -> None:
        """From another thread: the main thread arms it before its next line."""
        import ctypes

        def arm(_: object) -> int:
            with contextlib.suppress(Exception):  # A failed pending call would raise in the program.
                self.arm()
            return 0

        self._pending = self._pending or ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(arm)
        ctypes.pythonapi.Py_AddPendingCall(self._pending, None)

    def retire(self) -> None:
        """For good: a call of `arm` that is still on its way would take the debugger's trace function away."""
        self._retired = True
        self._disarm()

    def _disarm(self) -> None:
        if _monitoring and _monitoring.get_tool(_TOOL) == "rankwise":
            _monitoring.set_events(_TOOL, 0)
        if threading.gettrace() == self._on_call:
            threading.settrace(None)
        if sys.gettrace() == self._on_call:
            sys.settrace(None)

    def _has_site(self, code: CodeType) -> bool:
        verdict = self._verdicts[code] = any(_is_in(site, code) for site in self._sites)
        return verdict

    def _on_start(self, code: CodeType, offset: int) -> Any:
        if self._has_site(code):
            self._trip(sys._getframe(1))
        return _monitoring.DISABLE

    def _on_call(self, frame: FrameType, event: str, arg: Any) -> Any:
        verdict = self._verdicts.get(frame.f_code)
        if verdict or (verdict is None and self._has_site(frame.f_code)):
            return self._trip(frame)
        return None

    def _trip(self, frame: FrameType | None) -> Any:
        with self._tripping:  # Other threads wait here until the debugger is ready.
            self.retire()
            return self._on_trip(frame)


def _own_frames() -> list[FrameType]:
    """A forked child has its parent's frames below its own, and never returns to them."""
    frames = [frame for frame, _ in stacks.from_frame(sys._getframe())]
    return frames[: next((index for index, frame in enumerate(frames) if stacks.starts_child(frame)), None)]


def _is_in(site: Site, code: CodeType) -> bool:
    if site.functions and code.co_name not in site.functions:
        return False
    if site.path is None:
        return True
    if _real_path(code.co_filename) != site.path:
        return False
    last = max((row for _, _, row in code.co_lines() if row), default=0)
    return code.co_name == "<module>" or code.co_firstlineno <= site.row <= last
