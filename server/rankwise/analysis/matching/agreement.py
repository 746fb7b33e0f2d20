"""Compares the ranks' whole sequences of collectives, for all values of the unknowns at once.

Two ranks are walked side by side. The state is what one of them has called and the other has not yet, and each state
has the condition under which a job is in it.
"""

from __future__ import annotations

from collections.abc import Sequence

from rankwise.analysis import limits
from rankwise.analysis.domain.conditions import ALWAYS, NEVER, Condition
from rankwise.analysis.domain.lanes import Lanes, each
from rankwise.analysis.facts import Collective

_Lead = tuple[bool, tuple[object, ...]]
"""Whether it is the first rank that is ahead, and by which operations."""
_LEVEL: _Lead = (True, ())


def always_agree(collectives: Sequence[Collective], members: Lanes) -> bool:
    """Whether it is proved that all members call the same operations in the same order."""
    if any(one.site.path.taint.may_differ for one in collectives if _is_split(one)):
        return False
    first, *others = each(members)
    return all(_agree(collectives, first, other) for other in others)


def _is_split(collective: Collective) -> bool:
    site = collective.site
    return bool(site.pending or (site.guard and site.guard.is_split))


def _agree(collectives: Sequence[Collective], first: Lanes, second: Lanes) -> bool:
    states: dict[_Lead, Condition] = {_LEVEL: ALWAYS}
    for collective in collectives:
        site = collective.site
        if list(states) == [_LEVEL] and not _is_split(collective):
            continue
        # In a loop of unknown length, only a call in the same loop keeps the count equal.
        step = collective.operation, *(loop.node for loop in site.loops if not loop.is_unrolled)
        for is_first, lane in ((True, first), (False, second)):
            calls = site.path.of_job(lane)
            following: dict[_Lead, Condition] = {}
            for (leads, ahead), when in states.items():
                if ahead and leads is not is_first and ahead[0] != step and when & calls is not NEVER:
                    return False
                lead = (is_first, (*ahead, step)) if leads is is_first or not ahead else (leads, ahead[1:])
                for key, part in ((lead if lead[1] else _LEVEL, when & calls), ((leads, ahead), when & ~calls)):
                    if part is not NEVER:
                        following[key] = following.get(key, NEVER) | part
            states = following
            if len(states) > limits.ALTERNATIVES or any(one.bounded() is not one for one in states.values()):
                return False
    return list(states) == [_LEVEL]
