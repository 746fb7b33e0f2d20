"""Runs our code inside the program's calls so that neither the program nor `torch.compile` can tell."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

from ...runtime.protocol.frames import OWN_FOLDER, Frame
from .. import stacks

Hook = Callable[..., None]

_is_compiling: Callable[[], bool] = bool
_without_autocast: Callable[[], Any] = contextlib.nullcontext


def meet_torch(torch: Any) -> None:
    global _is_compiling, _without_autocast
    _is_compiling, _without_autocast = torch.compiler.is_compiling, torch._C._DisableAutocast


class Hooks:
    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        self.is_on = False
        self.is_over = False
        """After a fault of ours, or in a forked child."""
        self._on_error = on_error
        self._lock = threading.RLock()
        self._set_compiler: Callable[[Any], Any] | None = None

    def guard(self, function: Hook, always: bool = False) -> Hook:
        """It does nothing while the compiler traces it, and never raises. With `always`, it runs even while off."""

        def guarded(*args: Any, **kwargs: Any) -> None:
            if _is_compiling() or self.is_over or not (always or self.is_on):
                return
            set_compiler = self._set_compiler
            compiler = set_compiler(None) if set_compiler else None
            try:
                with self._lock, _without_autocast():
                    function(*args, **kwargs)
            except Exception as error:
                if _is_from_signal_handler(error):
                    raise
                self.is_over = True
                self._on_error(error)
            finally:
                if set_compiler:
                    set_compiler(compiler)

        return guarded

    def wrap(
        self, owner: Any, name: str, before: Hook | None = None, after: Hook | None = None, always: bool = False
    ) -> None:
        """`before` gets the call's arguments, and `after` its result and then its arguments."""
        first, last = (self.guard(each, always) if each else None for each in (before, after))
        setattr(owner, name, _wrapped(getattr(owner, name), first, last))

    def hide_from_compiler(self, eval_frame: Any) -> None:
        """Between two graphs, the compiler takes up every function that is called."""
        for function in (self.guard(print), _wrapped(print, None, None)):
            eval_frame.skip_code(function.__code__)
        self._set_compiler = sys.modules["torch"]._C._dynamo.eval_frame.set_eval_frame


def _wrapped(original: Callable[..., Any], before: Hook | None, after: Hook | None) -> Callable[..., Any]:
    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if _is_compiling():
            return original(*args, **kwargs)
        if before:
            before(*args, **kwargs)
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            stacks.hide_own_frames(error)
            raise
        if after:
            after(result, *args, **kwargs)
        return result

    return wrapper


def _is_from_signal_handler(error: Exception) -> bool:
    """Python calls a handler with the frame that it has interrupted."""
    link = error.__traceback__
    while link is not None:
        frame, link = link.tb_frame, link.tb_next
        is_ours = frame.f_code.co_filename.startswith(OWN_FOLDER)
        for value in () if is_ours or frame.f_back is None else frame.f_locals.values():
            if any(each is frame.f_back for each in (value if type(value) is tuple else (value,))):
                return True
    return False


def callers_place() -> Frame | None:
    """The innermost line of the user's own."""
    frame: Any = sys._getframe(1)
    while frame is not None:
        filename = frame.f_code.co_filename
        if not filename.startswith(tuple(stacks.hidden_folders)) and stacks.library_of_frame(frame) is None:
            return Frame(stacks.filename_of(frame), frame.f_lineno or 0, frame.f_code.co_name)
        frame = frame.f_back
    return None


def depth_in(module: str, function: str) -> int:
    """How many calls of that function are running in this thread."""
    depth = 0
    frame: Any = sys._getframe(1)
    while frame is not None:
        depth += frame.f_code.co_name == function and stacks.module_of(frame) == module
        frame = frame.f_back
    return depth
