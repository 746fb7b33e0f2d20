"""The program's stacks, without our frames or the debugger's."""

import gc
import os
import re
import sys
import threading
from types import FrameType, ModuleType, TracebackType
from typing import Any

Stack = list[tuple[FrameType, int]]
"""Frames with their rows, innermost first."""

STDLIB = os.path.dirname(os.__file__) + os.sep
PLUMBING = ("stdlib", "torch", "accelerate")
"""Libraries in which a rank may stand, but which are never the place that a user asks about."""

hidden_folders = [os.path.dirname(os.path.abspath(__file__)) + os.sep]
held: dict[int, Stack] = {}
"""Where each thread that the debugger has suspended stands."""

_INSTALLED = re.compile(r".*[/\\](?:site|dist)-packages[/\\](\w+)")


def library_of(filename: str, stdlib: str = STDLIB) -> str | None:
    """The installed package that a file belongs to, or `stdlib`; None for the user's own code."""
    if installed := _INSTALLED.match(filename):
        return installed[1]
    return "stdlib" if filename.startswith((stdlib, "<frozen ")) else None


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def library_of_frame(frame: FrameType) -> str | None:
    # By module too, as torch may be built in place.
    return "torch" if module_of(frame).startswith("torch.") else library_of(frame.f_code.co_filename)


def from_frame(frame: FrameType | None) -> Stack:
    stack = []
    while frame is not None:
        stack.append((frame, frame.f_lineno or 0))
        frame = frame.f_back
    return _visible(stack)


def from_traceback(traceback: TracebackType | None) -> Stack:
    callers = from_frame(traceback.tb_frame.f_back) if traceback else []
    unwound = []
    while traceback is not None:
        unwound.append((traceback.tb_frame, traceback.tb_lineno or 0))
        traceback = traceback.tb_next
    return _visible(unwound[::-1]) + callers


def is_raised_by_program(error: BaseException) -> bool:
    """For an exception that has come through our code."""
    from traceback import walk_tb

    *_, (innermost, _) = walk_tb(error.__traceback__)
    return bool(_visible([(innermost, 0)])) and library_of_frame(innermost) != "stdlib"


def _visible(stack: Stack) -> Stack:
    hidden = tuple(hidden_folders)
    return [(frame, row) for frame, row in stack if not frame.f_code.co_filename.startswith(hidden)]


def main_thread() -> int:
    return threading.main_thread().ident or 0


def running(thread: int) -> Stack:
    """What a thread executes now. For a held thread that is the debugger's loop, or an expression typed into it."""
    # In Python 3.11 a collection that starts inside `_current_frames` can deadlock (CPython issue 106883).
    pause_collector = sys.version_info[:2] == (3, 11) and gc.isenabled()
    if pause_collector:
        gc.disable()
    try:
        return from_frame(sys._current_frames().get(thread))
    finally:
        if pause_collector:
            gc.enable()


def standing() -> Stack:
    """Where the rank stands: in a held thread if it has one, else in its main thread."""
    stacks = held.copy()
    return stacks.get(main_thread()) or next(iter(stacks.values()), None) or running(main_thread())


def describe(stack: Stack) -> list[dict[str, Any]]:
    return [
        {"filename": filename_of(frame), "row": row, "function": frame.f_code.co_name}
        | {"library": library_of_frame(frame)}
        for frame, row in stack
    ]


def filename_of(frame: FrameType) -> str:
    filename = frame.f_code.co_filename
    return filename if filename.startswith("<") else os.path.abspath(filename)


def sources() -> list[str]:
    """The user's own files that the program has imported. The cause of a hang may lie in a call that has returned."""
    # Not `getattr`: it would make a lazy module load.
    modules = [module for module in list(sys.modules.values()) if issubclass(type(module), ModuleType)]
    files = {object.__getattribute__(module, "__dict__").get("__file__") for module in modules}
    own = (file for file in files if isinstance(file, str) and file.endswith(".py") and library_of(file) is None)
    return sorted(file for file in own if not file.startswith(tuple(hidden_folders)) and os.path.isfile(file))
