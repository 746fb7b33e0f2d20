"""Tells a thread that goes round in a polling loop from one that gets on with its work. Both keep moving."""

import functools
import itertools
import linecache
import re

from ..runtime.protocol import frames
from . import stacks

_COMPUTING = ("nn/", "autograd/", "optim/", "_dynamo/", "_inductor/", "serialization.py")
_POOLS = ("concurrent.futures.thread", "multiprocessing.pool")
"""Their threads go from task to task in a `while` loop."""
_OPENS_A_BLOCK = re.compile(r"(while|for|if|elif|else|try|except|finally|with|match|case|async|def|class)\b")
_ENDLESS = re.compile(r"while\b|for .* in (\w+\.)?(count\(\d*\)|repeat\([^,]*\)):")
_COUNTED = re.compile(r"for .* in range\(")
_SIGNS_OF_RETRYING = (r"\bsleep\(", r"\b(break|return)\b")


def is_polling(running: stacks.Stack, described: frames.Stack) -> bool:
    """Whether it is in a loop that may never end, and is not running a model from there, as a training loop does."""
    for (frame, row), description in zip(running, described, strict=True):
        if description.in_torch.startswith(_COMPUTING) or description.filename.startswith("<frozen importlib"):
            return False
        code = frame.f_code
        if stacks.module_of(frame) not in _POOLS and _is_in_such_a_loop(code.co_filename, code.co_firstlineno, row):
            return True
    return False


@functools.lru_cache(maxsize=1024)
def _is_in_such_a_loop(filename: str, first_row: int, row: int) -> bool:
    """By indentation, since parsing a long file would hold the GIL."""
    depth = _indentation(linecache.getline(filename, row)) + 1
    for above in range(row, first_row - 1, -1):
        line = linecache.getline(filename, above)
        statement = line.strip()
        if _indentation(line) < depth and (above == row or _OPENS_A_BLOCK.match(statement)):
            depth = _indentation(line)
            if _ENDLESS.match(statement) or (_COUNTED.match(statement) and _retries(filename, above)):
                return True
    return False


def _retries(filename: str, row: int) -> bool:
    header, *below = linecache.getlines(filename)[row - 1 :]
    inside = itertools.takewhile(lambda line: not line.strip() or _indentation(line) > _indentation(header), below)
    body = "".join(inside)
    return all(re.search(sign, body) for sign in _SIGNS_OF_RETRYING)


def _indentation(line: str) -> int:
    return len(line) - len(line.lstrip())
