"""Converts dataclasses to JSON values and back, checking every field against its annotation.

A field that has its default is left out, and an unknown key is ignored, so a field can be added without a new version.
"""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

VERSION = 1
"""Of everything in this package. It changes when a field is removed or changes its meaning."""

T = TypeVar("T")
_Reader = Callable[[Any], Any]


class ProtocolError(ValueError):
    """Data does not have the form that its type promises."""


def encode(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    if isinstance(value, Mapping):
        return {key: encode(item) for key, item in value.items()}
    fields = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
    return {field.name: encode(item) for field, item in fields if item != field.default}


def decode(kind: type[T], data: Any) -> T:
    value: T = _reader(kind)(data)  # type: ignore[arg-type]
    return value


def check_version(version: object) -> None:
    if version != VERSION:
        raise ProtocolError(f"it speaks version {version} of Rankwise's protocol, and this is version {VERSION}")


def _expect(data: Any, *kinds: type) -> Any:
    if type(data) not in kinds:
        raise ProtocolError(f"expected {kinds[0].__name__}, not {repr(data)[:60]}")
    return data


@functools.cache
def _reader(kind: Any) -> _Reader:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any:
        return lambda data: data
    if kind is float:
        return lambda data: _expect(data, float, int)
    if kind in (str, int, bool):
        return lambda data: _expect(data, kind)
    if origin is Literal:
        return functools.partial(_read_literal, arguments)
    if origin in (types.UnionType, typing.Union):
        return _union_reader(arguments)
    if origin is Mapping:
        read_value = _reader(arguments[1])
        return lambda data: {key: read_value(item) for key, item in _expect(data, dict).items()}
    if origin is tuple:
        read_item = _reader(arguments[0])
        return lambda data: tuple(map(read_item, _expect(data, list)))
    return functools.partial(_read_dataclass, kind)


def _read_literal(allowed: tuple[Any, ...], data: Any) -> Any:
    if data not in allowed:
        raise ProtocolError(f"expected one of {allowed}, not {repr(data)[:60]}")
    return data


def _union_reader(kinds: tuple[Any, ...]) -> _Reader:
    """Either something optional, or a choice among JSON's own types."""
    others = [kind for kind in kinds if kind is not types.NoneType]
    if len(others) > 1:
        return lambda data: _expect(data, *kinds)
    read = _reader(others[0])
    return lambda data: None if data is None else read(data)


@functools.cache
def _field_readers(kind: Any) -> dict[str, _Reader]:
    return {name: _reader(hint) for name, hint in typing.get_type_hints(kind).items()}


def _read_dataclass(kind: Any, data: Any) -> Any:
    readers, values = _field_readers(kind), {}
    for name, item in _expect(data, dict).items():
        if read := readers.get(name):
            try:
                values[name] = read(item)
            except ProtocolError as error:
                raise ProtocolError(f"{kind.__name__}.{name}: {error}") from None
    try:
        return kind(**values)
    except TypeError as error:
        raise ProtocolError(str(error)) from None
