"""Collectives that some ranks run less often than others: in uneven loops, and after a caught error."""

from __future__ import annotations

import ast
import operator
from collections.abc import Iterable, Iterator
from functools import reduce

from rankwise.analysis.domain.lanes import RANKS
from rankwise.analysis.domain.paths import Decision, Region, guards
from rankwise.analysis.domain.taint import Topic
from rankwise.analysis.facts import Collective, Site
from rankwise.analysis.matching.causes import Divergence, Kind, parts
from rankwise.analysis.summaries.mentions import mentions_of
from rankwise.libraries.vocabulary import Trait


def without_done(collectives: Iterable[Collective]) -> list[Collective]:
    """Leaves out what happens on first use only, if all ranks may have been there before some come alone."""
    shared: set[object] = set()
    kept = []
    for collective in collectives:
        site = collective.site
        if site.ranks == RANKS:
            shared.add((site.root, site.node))
        elif (site.root, site.node) in shared and _is_for_first_use(site):
            continue
        kept.append(collective)
    return kept


def _is_for_first_use(site: Site) -> bool:
    """Whether it is behind a test of what its own branch sets, as in `if self.ddp is None: self.ddp = DDP(...)`."""
    for decision in (guard.decision for guard in site.guards):
        if decision.frame is site.frame and decision.is_open and isinstance(decision.statement, ast.If):
            tested = {chain[-1] for chain in mentions_of(decision.test).chains}
            if tested & mentions_of(decision.statement).assigned:
                return True
    return False


def loop_faults(collective: Collective, last: Collective) -> Iterator[tuple[object, Divergence]]:
    """Each with its cause. `last` is the program's last collective."""
    site = collective.site
    lanes = site.ranks & collective.members
    if site.within(Trait.JOIN):
        return
    attempt = None
    for region in site.regions:
        if region.swallows is not None and collective.operation != "barrier":
            attempt = attempt or region
        if region.kind != "loop":
            continue
        attempt = attempt or next((each for order, each in region.skipping if order < site.order), None)
        if attempt is not None and region.count != 1 and collective.operation not in ("train", "fit"):
            yield attempt, Divergence("swallowed", collective, region=attempt)
        if region.uneven is not None and not region.ends_together and not _is_bounded(site, region):
            yield region, Divergence("uneven", collective, region=region)
        if collective.operation == "backward" and (dealing := _dealing(site, region)) is not None:
            yield dealing, Divergence("uneven", collective, dealing)
        leaving = region.left_by
        covered = 0
        for departure in leaving:
            tests = (guard for guard in guards(departure.path.guard, region.guard) if guard.decision.is_ranked)
            covered |= reduce(operator.and_, (guard.favoured for guard in tests), departure.path.lanes)
        for departure in leaving:
            decision = next(
                (
                    guard.decision
                    for guard in reversed(list(guards(departure.path.guard, region.guard)))
                    if parts(guard.decision, lanes)
                ),
                None,
            )
            if decision is not None and (decision.local or lanes & ~covered):
                is_diverged = decision.local or (decision.undecided and not decision.truth.taint.ranked)
                kind: Kind = "local" if is_diverged else "guarded"
                yield decision, Divergence(kind, collective, decision, region, departure, leaves_loop=True)
    if attempt is not None and not site.loops and _leaves_others_behind(collective, attempt, last):
        yield attempt, Divergence("swallowed", collective, region=attempt)


def _is_bounded(site: Site, loop: Region) -> bool:
    """Whether a test such as `index < total // world_size` may keep it to the passes that all ranks make."""
    tests = (guard.decision for guard in guards(site.guard, loop.guard) if guard.decision.is_open)
    return any(each.truth.taint.topics & (Topic.AGREED | Topic.PARALLELISM) for each in tests)


def _dealing(site: Site, loop: Region) -> Decision | None:
    """The test by which a loop deals its items out, as in `if index % world_size != rank: continue`."""
    for guard in guards(site.guard, loop.guard):
        decision, taint = guard.decision, guard.decision.truth.taint
        match decision.statement:
            case ast.If(test=ast.Compare(left=ast.BinOp(op=ast.Mod())), body=body, orelse=[]):
                is_alone = guard.outcome or isinstance(body[0], ast.Continue)
                is_by_rank = taint.ranked and taint.topics & Topic.PARALLELISM
                if is_alone and is_by_rank and decision.undecided == RANKS and decision.frame is loop.frame:
                    return decision
    return None


def _leaves_others_behind(collective: Collective, attempt: Region, last: Collective) -> bool:
    """Outside a loop: something can fail before the collective, and the rank then goes on to another."""
    site = collective.site
    is_preceded = (
        isinstance(attempt.node, ast.Try) and site.frame is attempt.frame and site.statement in attempt.node.body[1:]
    )
    goes_on = last.kind == "plain" and last.site.root is site.root and attempt not in last.site.regions
    return is_preceded and goes_on and collective.operation not in ("train", "fit", "DDP")
