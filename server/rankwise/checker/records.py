"""Turns dataclasses into JSON's values and back, going by their annotations, so that a new field needs no code here."""

import collections.abc
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from rankwise.source.source import Source

T = TypeVar("T")
Sources = Callable[[Path], Source]
"""A source is recorded by its path alone. This gives it back."""
_Decoder = Callable[[Any, Sources], Any]


def encoded(value: object) -> Any:
    """A function becomes None, and stays None when it is decoded."""
    if isinstance(value, Enum):
        return value.value
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple | set | frozenset):
        return [encoded(item) for item in value]
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, Source):
        return str(value.path)
    if isinstance(value, dict):
        return [encoded(item) for item in value.items()]
    if is_dataclass(value):
        return [encoded(getattr(value, field.name)) for field in fields(value)]
    if callable(value):
        return None
    raise TypeError(f"a {type(value).__name__} cannot be recorded")


def decoded(kind: type[T], record: Any, sources: Sources) -> T:
    return cast(T, _decoder(cast(Any, kind))(record, sources))


_path = cache(Path)


@cache
def _decoder(kind: Any) -> _Decoder:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind in (str, int, float, bool, NoneType) or origin in (Literal, collections.abc.Callable):
        return lambda record, _: record
    if kind is Path:
        return lambda record, _: _path(record)
    if kind is Source:
        return lambda record, sources: sources(_path(record))
    if origin in (Union, UnionType) and len(arguments) == 2 and arguments[1] is NoneType:
        present = _decoder(arguments[0])
        return lambda record, sources: None if record is None else present(record, sources)
    if origin is dict:
        key, value = map(_decoder, arguments)
        return lambda record, sources: {key(name, sources): value(each, sources) for name, each in record}
    if origin in (list, set, frozenset) or (origin is tuple and arguments[-1] is ...):
        item = _decoder(arguments[0])
        return lambda record, sources: origin([item(each, sources) for each in record])
    if origin is tuple:
        return _row(lambda *items: items, arguments)
    if isinstance(kind, type) and issubclass(kind, Enum):
        return lambda record, _: kind(record)
    if isinstance(kind, type) and (is_dataclass(kind) or issubclass(kind, tuple)):
        hints = get_type_hints(kind)
        names = [field.name for field in fields(kind)] if is_dataclass(kind) else list(hints)
        return _row(lambda *items: kind(**dict(zip(names, items, strict=True))), [hints[name] for name in names])
    raise TypeError(f"{kind} cannot be recorded")


def _row(make: Callable[..., object], kinds: collections.abc.Sequence[Any]) -> _Decoder:
    items = [_decoder(kind) for kind in kinds]
    return lambda record, sources: make(*[item(each, sources) for item, each in zip(items, record, strict=True)])
