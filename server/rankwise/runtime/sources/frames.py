"""Frames whose files lie on the machine where the job ran, which may not be this one."""

import functools
import re

from rankwise.runtime.protocol.frames import Frame

_INSTALLED = re.compile(r".*[/\\](?:site|dist)-packages[/\\](\w+)")
_STDLIB = re.compile(r"<frozen |.*[/\\](lib(64)?[/\\]python3[.\d]*t?|Lib)[/\\]")
_CHECKOUT = re.compile(
    r"(?:.*/)?(?:(torch)/(?:distributed|nn|autograd|cuda|utils|multiprocessing)/|src/(accelerate|transformers)/)"
)


@functools.lru_cache(maxsize=1 << 14)
def frame_at(filename: str, row: int, function: str) -> Frame:
    """Whose code it is has to be told from the path alone."""
    if package := _INSTALLED.match(filename) or _CHECKOUT.match(filename):
        return Frame(filename, row, function, package[1] or package[2])
    return Frame(filename, row, function, "stdlib" if _STDLIB.match(filename) else None)
