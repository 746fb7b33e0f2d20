"""Gradients are clipped on steps that only accumulate."""

import ast
from collections.abc import Iterator

from rankwise.analysis.facts import DistributedEvidence, Facts, LibraryCall, Site
from rankwise.analysis.queries import Const, Guard, Topic, is_surely
from rankwise.fixes.guard import guard
from rankwise.fixes.moving import move_under_condition
from rankwise.fixes.syntax import called_name
from rankwise.libraries.vocabulary import Role, Trait
from rankwise.rules import idioms
from rankwise.rules.finding import Finding, Related
from rankwise.rules.reporting import finding, here, span_of
from rankwise.rules.safety.claims import Doubt
from rankwise.rules.safety.verdicts import judged

_LISTS = ("parameters", "chain", "list", "unwrap_model")


def check(facts: Facts) -> Iterator[Finding]:
    for clip in facts.calls[Role.CLIP]:
        site = clip.site
        if (
            not site.loops
            or site.evidence is DistributedEvidence.NONE
            or _periodic(site)
            or site.topics & Topic.GRADIENT_SYNC
        ):
            continue
        steps = [
            each.site
            for each in facts.calls[Role.STEP]
            if each.site.order > site.order and each.site.loops[:1] == site.loops[:1]
        ]
        conditions = [_periodic(step) for step in steps]
        if steps and all(conditions) and conditions[0] is not None:
            branch = conditions[0].decision.statement
            is_near = (
                conditions[0].outcome and isinstance(branch, ast.If) and conditions[0].decision.frame is site.frame
            )
            fix = (
                move_under_condition(site.source, site.node, branch) if is_near and isinstance(branch, ast.If) else None
            )
            related = here("the optimiser steps only here", steps[0])
        elif (region := site.within(Trait.ACCUMULATE)) and any(map(_accumulates, site.unit.accelerators)):
            accelerator = idioms.sure_accelerator(facts, site)
            fix = guard(site.source, site.node, f"{accelerator}.sync_gradients") if accelerator else None
            related = Related("gradients are accumulated here", region.source, span_of(region.source, region.node))
        else:
            continue
        yield finding(
            "clip-during-accumulation",
            site,
            "This clips the half-summed gradients of every micro-step, which changes the update, and raises under "
            "fp16. "
            "Clip only on the steps at which the optimiser steps.",
            related=[related],
            fixes=[judged(facts, site, fix, _doubt(clip))],
        )


def _doubt(clip: LibraryCall) -> Doubt | None:
    statement = clip.site.statement
    calls = [each for each in ast.walk(statement) if isinstance(each, ast.Call) and each is not clip.site.node]
    if getattr(statement, "value", None) is clip.site.node and all(called_name(each) in _LISTS for each in calls):
        return None
    return Doubt("that the rest of the statement is not needed at every step")


def _periodic(site: Site) -> Guard | None:
    """The test inside the innermost loop that holds only every so many steps."""
    floor = site.loops[0].guard.depth if site.loops and site.loops[0].guard else 0
    topics = Topic.PERIOD | Topic.GRADIENT_SYNC
    return next(
        (each for each in site.guards if each.depth > floor and each.decision.truth.taint.topics & topics), None
    )


def _accumulates(accelerator: LibraryCall) -> bool:
    return not is_surely(accelerator.value("gradient_accumulation_steps") or Const(1), 1)
