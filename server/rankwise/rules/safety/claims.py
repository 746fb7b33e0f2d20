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

    The grounds of each claim are worked out once, however many fixes rest on it. A search ends at its first doubt.
    """

    def __init__(self, context: Any) -> None:
        self._context = context
        self._verdicts: dict[Claim, Doubt | None] = {}
        self._grounds: dict[Claim, list[Claim]] = {}

    def doubt(self, goal: Claim) -> Doubt | None:
        if goal in self._verdicts:
            return self._verdicts[goal]
        resting_on: dict[Claim, list[Claim]] = {goal: []}
        waiting = [goal]
        for current in waiting:
            grounds = self._open_grounds(current)
            if isinstance(grounds, Doubt):
                self._topple(current, resting_on, grounds)
                return self._verdicts[goal]
            for ground in grounds:
                if ground not in resting_on:
                    waiting.append(ground)
                resting_on.setdefault(ground, []).append(current)
        self._verdicts.update(dict.fromkeys(waiting))
        return None

    def _open_grounds(self, stated: Claim) -> list[Claim] | Doubt:
        """Those without a verdict, or else the first doubt."""
        known = self._grounds.get(stated)
        found = []
        for ground in stated.grounds(self._context, *stated.subjects) if known is None else known:
            if isinstance(ground, Doubt):
                return ground
            if ground not in self._verdicts:
                found.append(ground)
            elif (doubt := self._verdicts[ground]) is not None:
                return doubt
        self._grounds[stated] = found
        return found

    def _topple(self, first: Claim, resting_on: dict[Claim, list[Claim]], doubt: Doubt) -> None:
        fallen, seen = [first], {first}
        for current in fallen:
            self._verdicts[current] = doubt
            fallen += [each for each in dict.fromkeys(resting_on[current]) if each not in seen]
            seen.update(resting_on[current])
