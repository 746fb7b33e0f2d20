"""Wraps a library's function so that it keeps its name and signature."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from .. import stacks

Proceed = Callable[[], Any]
Arguments = dict[str, Any]


def around(owner: Any, name: str, wrapper: Callable[[Proceed, Arguments], Any]) -> None:
    """`wrapper` gets a function that goes on with the call, and the arguments by name, which it may change."""
    original = getattr(owner, name)
    signature = inspect.signature(original)

    @functools.wraps(original)  # torch's `_wrap` is pickled by name.
    def replacement(*args: Any, **kwargs: Any) -> Any:
        try:
            call = signature.bind(*args, **kwargs)
        except TypeError:
            call = None
        try:
            if call is None:
                return original(*args, **kwargs)
            return wrapper(lambda: original(*call.args, **call.kwargs), call.arguments)
        except BaseException as error:
            stacks.hide_own_frames(error)
            raise

    setattr(owner, name, replacement)
