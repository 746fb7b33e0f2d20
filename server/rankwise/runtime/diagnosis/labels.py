"""Short names for sets of ranks and for collectives."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from rankwise.runtime.protocol.collectives import UNKNOWN, Collective

T = TypeVar("T")


def numbers(ranks: Iterable[int]) -> str:
    """`0,2-3`"""
    runs = itertools.groupby(enumerate(sorted(set(ranks))), lambda pair: pair[1] - pair[0])
    spans = [[rank for _, rank in run] for _, run in runs]
    return ",".join(str(span[0]) if len(span) == 1 else f"{span[0]}-{span[-1]}" for span in spans)


def ranks_label(ranks: Iterable[int]) -> str:
    distinct = set(ranks)
    return f"{'rank' if len(distinct) == 1 else 'ranks'} {numbers(distinct)}"


def tensor_label(collective: Collective) -> str:
    """`float32[4, 2]`, or nothing. A log gives only the number of elements."""
    if collective.shape is not None and collective.dtype is None:
        return f"of {(count := math.prod(collective.shape))} element{'s' * (count != 1)}"
    return "" if collective.shape is None else f"{collective.dtype}{list(collective.shape)}"


def collective_label(
    collective: Collective, members: Sequence[int] = (), world_size: int = 0, named: bool = False
) -> str:
    """`all_reduce #14 float32[1] among 0-1`. With `named`, the group's name is added."""
    unknown = "perhaps a collective" if collective.number is None else "collective"
    words = [unknown if collective.name == UNKNOWN else collective.name]
    if collective.peer is not None:
        words.append(f"{'to' if collective.name == 'send' else 'from'} rank {collective.peer}")
    if collective.tag:
        words.append(f"with tag {collective.tag}")
    if collective.parts:
        words.append(f"with {ranks_label(part.peer for part in collective.parts if part.peer is not None)}")
    if collective.number is not None and not collective.is_p2p:
        words.append(f"#{collective.number}")
    words.append(tensor_label(collective))
    if not collective.is_p2p and 0 < len(members) < world_size:
        words.append(f"among {numbers(members)}")
    if named:
        words.append(f"in group {collective.group}")
    if collective.connecting:
        words.append("(connecting)")
    return " ".join(filter(None, words))


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """In the order of each group's first item."""
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())
