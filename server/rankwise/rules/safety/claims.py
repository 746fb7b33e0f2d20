"""Claims about code, each of which rests on further claims or meets a doubt."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from functools import wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar


class Doubt(NamedTuple):
    check: str
    """What the user has to make sure of, as in `that all ranks get here`."""


class Claim(NamedTuple):
    grounds: Callable[..., Grounds]
    subjects: tuple[Hashable, ...]


Grounds = Iterator[Claim | Doubt]
_Subjects = ParamSpec("_Subjects")
_Context = TypeVar("_Context")


def claim(grounds: Callable[Concatenate[_Context, _Subjects], Grounds]) -> Callable[_Subjects, Claim]:
    """Turns a function that yields the grounds of a claim into one that states the claim."""

    @wraps(grounds)
    def stated(*subjects: _Subjects.args, **_: _Subjects.kwargs) -> Claim:
        return Claim(grounds, subjects)

    return stated


class Prover:
    """A claim holds unless it leads to a doubt, so claims may rest on each other, as they do for `step = step + 1`.

    Each claim is looked at once, however many fixes rest on it.
    """

    def __init__(self, context: Any) -> None:
        self._context = context
        self._verdicts: dict[Claim, Doubt | None] = {}

    def doubt(self, goal: Claim) -> Doubt | None:
        if goal in self._verdicts:
            return self._verdicts[goal]
        resting_on: dict[Claim, list[Claim]] = {goal: []}
        doubted: dict[Claim, Doubt] = {}
        waiting = [goal]
        for current in waiting:
            for ground in current.grounds(self._context, *current.subjects):
                doubt = ground if isinstance(ground, Doubt) else self._verdicts.get(ground) or doubted.get(ground)
                if doubt is not None:
                    doubted[current] = doubt
                    break
                if isinstance(ground, Claim) and ground not in self._verdicts:
                    if ground not in resting_on:
                        waiting.append(ground)
                    resting_on.setdefault(ground, []).append(current)
        fallen = list(doubted)
        for current in fallen:
            for dependant in resting_on[current]:
                if dependant not in doubted:
                    doubted[dependant] = doubted[current]
                    fallen.append(dependant)
        self._verdicts.update({each: doubted.get(each) for each in waiting})
        return self._verdicts[goal]
