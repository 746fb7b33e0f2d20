"""Why some ranks may miss a collective that others reach."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from functools import reduce
from typing import Literal

from rankwise.analysis import limits
from rankwise.analysis.domain.lanes import Lanes, each
from rankwise.analysis.domain.paths import Decision, Exit, Guard, Region, are_exclusive
from rankwise.analysis.facts import Collective

Kind = Literal["main-first", "save", "forward", "swallowed", "uneven", "local", "order", "guarded"]


@dataclass(eq=False)
class Divergence:
    kind: Kind
    collective: Collective
    decision: Decision | None = None
    region: Region | None = None
    exit: Exit | None = None
    """The `return`, `break` or `continue` by which the others skip it."""
    other: Collective | None = None
    """What the other ranks call in its place."""
    leaves_loop: bool = False
    others_may_join: bool = False
    """The others do reach it under some further condition."""


def parts(decision: Decision, members: Lanes) -> bool:
    if not decision.parts_ranks:
        return False
    yes, no = decision.truth.yes.lanes & members, decision.truth.no.lanes & members
    return len(each(yes | no)) > 1 and (decision.local is not None or bool(yes and no and yes != no))


def _splitting(guard: Guard | None, members: Lanes) -> list[Guard]:
    """The guards at which the members part, outermost first."""
    found = []
    while guard is not None and guard.is_split:
        if parts(guard.decision, members):
            found.append(guard)
        guard = guard.parent
    return found[::-1]


def causes_of(collective: Collective) -> list[Decision]:
    """First the outermost decision that surely keeps some rank away, if any; then those that may."""
    site, members = collective.site, collective.members
    causes = _causes(collective)
    if causes and len({site.path.of_job(lane) for lane in each(members)}) == 1:
        # Whatever tests of the rank lie on the way, all members come under the same conditions.
        return [cause for cause in causes if cause.truth.taint.local and site.path.taint.may_differ]
    return causes


def _causes(collective: Collective) -> list[Decision]:
    site, members = collective.site, collective.members

    sure: list[Decision] = []
    possible: list[Decision] = []
    for guard in _splitting(site.guard, members):
        keeps_away = guard.decision.lanes & members & ~guard.side.lanes
        if keeps_away or not sure:
            (sure if keeps_away else possible).append(guard.decision)
    for departure in skipping(collective):
        for guard in _splitting(departure.path.guard, members)[:1]:
            # Ranks that come to a later test have not all left.
            later = (each.lanes for each in sure if each.serial > guard.decision.serial)
            staying = reduce(operator.or_, later, site.lanes)
            (possible if departure.path.lanes & staying & members else sure).append(guard.decision)
    first = sorted(sure, key=lambda decision: decision.serial)[:1]
    earlier = [decision for decision in dict.fromkeys(possible) if not first or decision.serial < first[0].serial]
    return first + earlier[-limits.MATCHING_WINDOW :]


def skipping(collective: Collective) -> list[Exit]:
    """The exits by which some ranks may have left before it."""
    site = collective.site
    return [
        departure
        for departure in site.pending[-limits.ALTERNATIVES :]
        if not are_exclusive(departure.path.when, site.when)
    ]
