"""Decides when a job that advances is worth a profile of its ranks, from the glimpse that comes with a look."""

import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from rankwise.runtime.protocol.pace import Glimpse

_SPELLS, _SPELLS_FOR_ALL_NODES, _LOOKS = 3, 5, 7
"""Nearly in a row. With short steps each look is a toss of a coin, so it takes more of them."""
_LOOKS_TO_HURRY = 2
_BETWEEN_GLIMPSES = 2.5
_FIRST_GLIMPSES = 30
"""So many come with every look, or a short job would be over before it is suspected."""
_SHORTEST_PROFILE, _LONGEST_PROFILE, _PAUSES_IN_A_PROFILE = 4.0, 240.0, 4
_FIRST_REST, _LONGEST_REST, _REST_GROWS = 5.0, 1800.0, 3
_REST_IF_SLOWER = 30.0
_DELAY_FOR_EACH_RANK = 0.05
"""So that of many nodes that see the same, only the first few call the others."""


@dataclass
class _Spell:
    """The looks between two collectives. However long one checkpoint takes, it is one spell."""

    began_at: float
    started: int
    looks: list[frozenset[int] | None] = field(default_factory=list)
    """For each, the ranks that seem to be waited for: none if those are on other nodes. None if nothing is amiss."""

    @property
    def suspects(self) -> frozenset[int] | None:
        return max(self.looks, key=self.looks.count)


class Suspicion:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._spells: deque[_Spell] = deque(maxlen=_LOOKS + 1)
        self._since: float | None = None
        self._rest, self._profiled_at = 0.0, clock()
        self._glimpsed_at, self._glimpses = -math.inf, 0
        self._rate = 0.0
        """Collectives a second, before the last profile."""

    @property
    def wants_glimpse(self) -> bool:
        """With the next look. One costs a rank as much as the look itself, so while nothing is amiss they are few."""
        is_new = self._glimpses < _FIRST_GLIMPSES
        return is_new or bool(self._run()) or self._clock() - self._glimpsed_at >= _BETWEEN_GLIMPSES

    @property
    def is_growing(self) -> bool:
        """Whether the next look is worth taking early."""
        is_rested = self._clock() - self._profiled_at >= self._rest
        is_young = bool(self._spells) and self._clock() - self._spells[-1].began_at < 1
        return is_rested and is_young and sum(len(each.looks) for each in self._run()) >= _LOOKS_TO_HURRY

    def forget(self) -> None:
        self._spells.clear()
        self._since = None

    def note_profile(self) -> None:
        """One is being taken. If the suspicion lasts and is wrong, the next ones become rare."""
        self._rate, self._profiled_at = self._current_rate(), self._clock()
        self._rest = min(max(_FIRST_REST, self._rest * _REST_GROWS), _LONGEST_REST)
        self.forget()

    def see(self, glimpses: Mapping[int, Glimpse], has_other_nodes: bool) -> float | None:
        """Takes a glimpse of each rank of this node. Returns for how many seconds to take a profile, if one is due."""
        now, started = self._clock(), min(each.started for each in glimpses.values())
        self._glimpsed_at, self._glimpses = now, self._glimpses + 1
        if not self._spells or self._spells[-1].started != started:
            self._spells.append(_Spell(now, started))
        looks = self._spells[-1].looks
        looks[:] = [*looks[-8:], _suspects(glimpses, has_other_nodes)]
        run = self._run()
        needed = _SPELLS_FOR_ALL_NODES if has_other_nodes else _SPELLS
        if len(run) < needed or sum(len(each.looks) for each in run) < _LOOKS:
            self._since = None
            return None
        self._since = now if self._since is None else self._since
        rest = min(self._rest, _REST_IF_SLOWER) if self._current_rate() < self._rate / 2 else self._rest
        delay = _DELAY_FOR_EACH_RANK * min(glimpses) if has_other_nodes else 0.0
        if now - self._profiled_at < rest or now - self._since < delay:
            return None
        pause = (run[0].began_at - run[-1].began_at) / (len(run) - 1)
        return min(max(_SHORTEST_PROFILE, _PAUSES_IN_A_PROFILE * pause), _LONGEST_PROFILE)

    def _run(self) -> list[_Spell]:
        """The last spells that have the same suspects, the latest first. One between or after them may differ."""
        run: list[_Spell] = []
        for count, spell in enumerate(reversed(self._spells)):
            if count - len(run) > 1:
                break
            if spell.suspects is not None and (not run or spell.suspects == run[0].suspects):
                run.append(spell)
        return run

    def _current_rate(self) -> float:
        if len(self._spells) < _SPELLS:
            return self._rate
        first, last = self._spells[-_SPELLS], self._spells[-1]
        return (last.started - first.started) / max(last.began_at - first.began_at, 1e-3)


def _suspects(glimpses: Mapping[int, Glimpse], has_other_nodes: bool) -> frozenset[int] | None:
    working = frozenset(rank for rank, each in glimpses.items() if each.doing == "works")
    waiting = sum(each.doing == "waits" for each in glimpses.values())
    if working and waiting >= (1 if has_other_nodes else len(working)):
        return working
    # A slow rank elsewhere shows on some node as what is unusual for the backend. On NCCL, waiting is usual.
    if any(each.queues for each in glimpses.values()):
        is_unusual = len(working) == len(glimpses)
    else:
        is_unusual = waiting == len(glimpses)
    return working if has_other_nodes and is_unusual else None
