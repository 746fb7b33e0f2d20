"""Reads a pickle that may come from anywhere. It can give only plain data, and runs no code."""

import contextlib
import pickle
import sys
from collections.abc import Iterator
from typing import BinaryIO, NoReturn

import psutil

_BYTES_PER_BYTE, _SPARE_BYTES = 64, 1 << 28


class Unusable(Exception):
    """A file cannot serve as evidence. The message says why, as in "it is cut short"."""


class _PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise Unusable(f"it is a pickle that asks for {f'{module}.{name}'[:80]}, and a dump holds only plain data")


def load_plain(file: BinaryIO, size: int) -> object:
    try:
        with _memory_limited(size * _BYTES_PER_BYTE + _SPARE_BYTES):
            return _PlainData(file).load()
    except (Unusable, OSError):
        raise
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise Unusable("it is cut short or damaged") from error


@contextlib.contextmanager
def _memory_limited(more: int) -> Iterator[None]:
    """Five damaged bytes can make the unpickler fill a table of 64 GB."""
    if sys.platform != "linux":
        yield
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    wanted = psutil.Process().memory_info().vms + more
    resource.setrlimit(resource.RLIMIT_AS, (wanted if soft == resource.RLIM_INFINITY else min(wanted, soft), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))
