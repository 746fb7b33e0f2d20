"""Short names for sets of ranks and for collectives."""

import itertools
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from rankwise.agent.recorder import SETUP
from rankwise.job.status import Collective

T = TypeVar("T")


def numbers(ranks: Iterable[int]) -> str:
    """`0,2-3`"""
    runs = itertools.groupby(enumerate(sorted(set(ranks))), lambda pair: pair[1] - pair[0])
    spans = [[rank for _, rank in run] for _, run in runs]
    return ",".join(str(span[0]) if len(span) == 1 else f"{span[0]}-{span[-1]}" for span in spans)


def ranks_label(ranks: Iterable[int]) -> str:
    distinct = set(ranks)
    return f"{'rank' if len(distinct) == 1 else 'ranks'} {numbers(distinct)}"


def collective_label(collective: Collective, world_size: int) -> str:
    """`all_reduce #14 float32[1]`"""
    words = [collective.name]
    if collective.peer is not None:
        words.append(f"{'to' if collective.name == 'send' else 'from'} rank {collective.peer}")
    if collective.number is not None and collective.group != SETUP:
        words.append(f"#{collective.number}")
    if collective.shape is not None:
        words.append(f"{collective.dtype}{list(collective.shape)}")
    if collective.peer is None and 0 < len(collective.members) < world_size:
        words.append(f"among {numbers(collective.members)}")
    return " ".join(words)


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """In the order of each group's first item."""
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())
