"""Compares the sequences of collectives that two sides go through. Pure functions over plain data."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from rankwise.analysis import limits


class Step(NamedTuple):
    operation: str
    loops: int = 0
    """In how many loops of unknown length it stands."""
    choices: frozenset[tuple[Hashable, bool]] = frozenset()
    """The open decisions on which it depends, each with the outcome that leads to it."""


def first_difference(a: Sequence[Step], b: Sequence[Step]) -> int | None:
    """The position at which two sides surely can differ, or None if they agree or may agree."""
    ours, theirs = [step.operation for step in a], [step.operation for step in b]
    if ours == theirs:
        for position, (one, other) in enumerate(zip(a, b, strict=True)):
            if one.loops != other.loops or one.choices < other.choices or one.choices > other.choices:
                return position
        return None
    if set(ours) == set(theirs) and _may_agree(a, b):
        return None
    return next(position for position, pair in enumerate(itertools.zip_longest(ours, theirs)) if pair[0] != pair[1])


def _may_agree(a: Sequence[Step], b: Sequence[Step]) -> bool:
    if any(step.loops for step in a) and any(step.loops for step in b) and len(a) != len(b):
        return True
    ours, theirs = _outcomes(a), _outcomes(b)
    return ours is None or theirs is None or bool((ours & theirs) - {()})


def _outcomes(steps: Sequence[Step]) -> set[tuple[str, ...]] | None:
    """Every sequence that the steps can give, if there are few."""
    decisions = list({decision for step in steps for decision, _ in step.choices})
    if len(decisions) > limits.MATCHING_WINDOW:
        return None
    found = set()
    for outcomes in itertools.product((True, False), repeat=len(decisions)):
        taken = set(zip(decisions, outcomes, strict=True))
        found.add(tuple(step.operation for step in steps if step.choices <= taken))
    return found
