"""The kinds of JSON value that requests and launch configurations hold."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Kind(NamedTuple):
    expected: str
    """Completes "must be ..." in an error."""
    fits: Callable[[Any], bool]


def is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


def is_text(value: Any) -> bool:
    return isinstance(value, str) and "\0" not in value


def list_of(is_item: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and all(map(is_item, value))


TEXT = Kind("a string", is_text)
FLAG = Kind("true or false", lambda value: isinstance(value, bool))
COUNT = Kind("a whole number, 0 or more", is_count)
POSITIVE = Kind("a whole number, 1 or more", lambda value: is_count(value) and value > 0)
STEPPING = Kind("all or one", lambda value: value in ("all", "one"))
