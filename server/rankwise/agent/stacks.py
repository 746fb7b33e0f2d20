"""The program's stacks, without our frames or the debugger's."""

import contextlib
import gc
import os
import sys
import threading
from collections.abc import Iterable
from types import FrameType, ModuleType, TracebackType

from ..runtime.protocol import frames
from ..runtime.protocol.frames import OWN_FOLDER, Frame, library_of

Stack = list[tuple[FrameType, int]]
"""Frames with their rows, innermost first."""

hidden_folders = [OWN_FOLDER]
held: dict[int, Stack] = {}
"""Where each thread that the debugger has suspended stands."""


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def library_of_frame(frame: FrameType) -> str | None:
    # By module too, as torch may be built in place.
    return "torch" if module_of(frame).startswith("torch.") else library_of(frame.f_code.co_filename)


def starts_child(frame: FrameType) -> bool:
    """Whether a child of `multiprocessing` begins here. If it was forked, the frames below are its parent's."""
    return frame.f_code.co_name == "_bootstrap" and module_of(frame) == "multiprocessing.process"


def from_frame(frame: FrameType | None, most: int | None = None) -> Stack:
    stack: Stack = []
    while frame is not None and len(stack) != most:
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
    generated = innermost.f_code.co_filename.startswith("<")
    return bool(_visible([(innermost, 0)])) and not generated and library_of_frame(innermost) != "stdlib"


def _visible(stack: Stack) -> Stack:
    hidden = tuple(hidden_folders)
    return [(frame, row) for frame, row in stack if not frame.f_code.co_filename.startswith(hidden)]


def hide_own_frames(error: BaseException) -> None:
    """Takes our frames out of the traceback of an exception, and of those that it is chained to."""
    hidden, seen, chain = tuple(hidden_folders), set(), [error]
    while chain:
        error = chain.pop()
        seen.add(id(error))
        chain += [each for each in (error.__cause__, error.__context__) if each is not None and id(each) not in seen]
        links, link = [], error.__traceback__
        while link is not None:
            links += [] if link.tb_frame.f_code.co_filename.startswith(hidden) else [link]
            link = link.tb_next
        if links:
            # Python 3.10 re-raises with the first link that it knew, so that one has to lead on too.
            assert error.__traceback__
            path = links if links[0] is error.__traceback__ else [error.__traceback__, *links]
            for link, following in zip(path, [*path[1:], None], strict=True):
                link.tb_next = following
            with contextlib.suppress(AttributeError):  # A frozen dataclass can be an exception.
                error.__traceback__ = links[0]


def main_thread() -> int:
    return threading.main_thread().ident or 0


def innermost_frames() -> dict[int, FrameType]:
    """By thread."""
    # In Python 3.11 a collection that starts inside `_current_frames` can deadlock (CPython issue 106883).
    pause_collector = sys.version_info[:2] == (3, 11) and gc.isenabled()
    if pause_collector:
        gc.disable()
    try:
        # Not the caller's own thread: its frame would hold this dictionary, and that cycle every other frame.
        return {thread: frame for thread, frame in sys._current_frames().items() if thread != threading.get_ident()}
    finally:
        if pause_collector:
            gc.enable()


def running(thread: int) -> Stack:
    """What a thread executes now. For a held thread that is the debugger's loop, or an expression typed into it."""
    return from_frame(sys._getframe() if thread == threading.get_ident() else innermost_frames().get(thread))


def standing() -> Stack:
    """Where the rank stands: in a held thread if it has one, else in its main thread."""
    stacks = held.copy()
    return stacks.get(main_thread()) or next(iter(stacks.values()), None) or running(main_thread())


def describe(stack: Stack) -> frames.Stack:
    return tuple(Frame(filename_of(frame), row, frame.f_code.co_name, library_of_frame(frame)) for frame, row in stack)


def filename_of(frame: FrameType) -> str:
    filename = frame.f_code.co_filename
    return filename if filename.startswith("<") else os.path.abspath(filename)


def files_of(names: Iterable[str]) -> dict[str, str]:
    """Without links, for those of the modules that the program has imported."""
    modules = {name: module for name in names if issubclass(type(module := sys.modules.get(name)), ModuleType)}
    files = {name: object.__getattribute__(module, "__dict__").get("__file__") for name, module in modules.items()}
    return {name: os.path.realpath(file) for name, file in files.items() if isinstance(file, str)}


def sources() -> tuple[str, ...]:
    """The user's own files that the program has imported. The cause of a hang may lie in a call that has returned."""
    # Not `getattr`: it would make a lazy module load.
    modules = [module for module in list(sys.modules.values()) if issubclass(type(module), ModuleType)]
    files = {object.__getattribute__(module, "__dict__").get("__file__") for module in modules}
    own = (file for file in files if isinstance(file, str) and file.endswith(".py") and library_of(file) is None)
    return tuple(sorted(file for file in own if not file.startswith(tuple(hidden_folders)) and os.path.isfile(file)))
