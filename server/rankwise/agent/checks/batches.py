"""Takes apart what a model is given, to tell whether two ranks give it the same."""

import collections
import contextlib
import itertools
import sys
import zlib
from collections.abc import Iterator
from types import FunctionType, MappingProxyType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from ...runtime.protocol.frames import Frame
from ..tensors import is_tensor
from . import digests
from .slices import Slices

_MOST_ITEMS, _MOST_TENSORS = 1024, 256
_GLANCE = 64

HIDDEN = object()
"""Stands for a part of the arguments that is not read, and may be the data."""


def leaves(args: Any, kwargs: Any, closely: bool) -> Iterator[Any]:
    """A bare number, such as the index of the batch, is no part of it. Another model's output is `HIDDEN`."""
    given = (*args, *(kwargs[key] for key in sorted(kwargs)))
    waiting = collections.deque(value for value in given if not issubclass(type(value), int | float))
    for _ in range(_MOST_ITEMS if closely else _GLANCE):  # An argument may lead to the whole program.
        if not waiting:
            return
        value = waiting.popleft()
        if is_tensor(value):
            yield value if value.grad_fn is None else HIDDEN
        elif value is HIDDEN or type(value) in (str, bytes, int, float) or type(value).__module__ == "numpy":
            yield value
        elif len(waiting) < _MOST_ITEMS:
            waiting += _items(value)
    yield from [HIDDEN] if waiting else []


def _items(value: Any) -> list[Any]:
    kind = type(value)
    if issubclass(kind, dict):
        return [item for _, item in sorted(itertools.islice(dict.items(value), _MOST_ITEMS), key=_key_as_text)]
    if issubclass(kind, list | tuple):
        return list(itertools.islice((list if issubclass(kind, list) else tuple).__iter__(value), _MOST_ITEMS))
    if kind in (collections.deque, MappingProxyType, set, frozenset):
        return [HIDDEN]
    if issubclass(kind, collections.UserDict):
        return _items(value.data)
    if issubclass(kind, sys.modules["torch"].nn.Module | type | ModuleType | FunctionType | MethodType):
        return []
    fields = []
    for base in kind.__mro__:
        for slot in vars(base).values() if "__slots__" in vars(base) else ():
            with contextlib.suppress(AttributeError):
                fields += [slot.__get__(value)] if type(slot) is MemberDescriptorType else []
    with contextlib.suppress(AttributeError):
        fields += _items(object.__getattribute__(value, "__dict__"))
    return fields


def _key_as_text(pair: tuple[Any, Any]) -> str:
    return pair[0] if type(pair[0]) is str else ""


class Batch:
    """All that the models are given between two steps."""

    def __init__(self, slices: Slices | None = None) -> None:
        self.slices = slices
        self.digests: list[Any] = []
        self.place: Frame | None = None
        self.is_partial = False
        self._others = self._in_first = 0

    def add(self, values: list[Any], place: Frame | None) -> None:
        self.place = self.place or place
        for value in values:
            if value is HIDDEN:
                self.is_partial = True
            elif not is_tensor(value):
                is_array = type(value).__module__ == "numpy" and hasattr(value, "tobytes")
                self._others = zlib.crc32(value.tobytes() if is_array else ascii(value).encode(), self._others)
            elif len(self.digests) < _MOST_TENSORS and (tensor := digests.plain(value)) is not None:
                self.digests.append(digests.digest(tensor))
                if self.slices:
                    self.slices.note_batch(tensor)
            else:
                self.is_partial = True
        self._in_first = self._in_first or len(self.digests)

    def first_digest(self, numbers: list[list[Any]]) -> int | None:
        """Of the first forward pass alone."""
        return zlib.crc32(repr(numbers[: self._in_first]).encode()) if numbers and not self.is_partial else None

    def digest(self, numbers: list[list[Any]]) -> int | None:
        """Given the values of `digests`."""
        return zlib.crc32(repr(numbers).encode(), self._others) if numbers else None
