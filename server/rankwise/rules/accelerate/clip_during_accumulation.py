"""Gradients are clipped on steps that only accumulate."""

import ast
import math
from collections.abc import Iterable, Iterator
from typing import TypeGuard

from rankwise.analysis.facts import DistributedEvidence, Facts, LibraryCall, Site
from rankwise.analysis.queries import Const, Guard, Topic, is_surely, objects
from rankwise.fixes.guard import guard
from rankwise.fixes.moving import move_under_condition
from rankwise.fixes.syntax import called_name, root_of, walk
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role, Trait
from rankwise.rules import idioms
from rankwise.rules.finding import Finding, Related
from rankwise.rules.reporting import finding, here, span_of
from rankwise.rules.safety.claims import Doubt
from rankwise.rules.safety.code import arguments_of, code_of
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
            doubt = _other_reader(facts, clip, branch) or _other_step(facts, site, conditions[0])
        elif (region := site.within(Trait.ACCUMULATE)) and any(map(_accumulates, site.unit.accelerators)):
            accelerator = idioms.sure_accelerator(facts, site)
            fix = guard(site.source, site.node, f"{accelerator}.sync_gradients") if accelerator else None
            related = Related("gradients are accumulated here", region.source, span_of(region.source, region.node))
            doubt = _other_reader(facts, clip, None) or _unprepared(facts, site)
        else:
            continue
        yield finding(
            "clip-during-accumulation",
            site,
            "This clips the half-summed gradients of every micro-step, which changes the update, and raises under "
            "fp16. "
            "Clip only on the steps at which the optimiser steps.",
            related=[related],
            fixes=[judged(facts, site, fix, _doubt(clip), doubt, _later_backward(facts, site))],
        )


def _doubt(clip: LibraryCall) -> Doubt | None:
    statement = clip.site.statement
    calls = [each for each in ast.walk(statement) if isinstance(each, ast.Call) and each is not clip.site.node]
    if getattr(statement, "value", None) is clip.site.node and all(called_name(each) in _LISTS for each in calls):
        return None
    return Doubt("that the rest of the statement is not needed at every step")


def _other_reader(facts: Facts, clip: LibraryCall, branch: ast.AST | None) -> Doubt | None:
    """Code that reads the gradients at every step would get them unclipped."""
    site = clip.site
    code, loop = code_of(site, facts), site.loops[0].node
    syntax = code.index(site.source)
    exempt = [site.statement, *filter(None, [branch])]
    models = {ast.unparse(root_of(each.func)) for each in ast.walk(site.node) if _lists_parameters(each)}
    later = (each for each in walk([loop]) if isinstance(each, ast.Call) and each.lineno > _line(site))
    given = [one for each in later for one in arguments_of(each) if ast.unparse(one) in models - {"self"}]
    for node in (*code.attributes("grad"), *(given if site.loops[0].frame is site.frame else ())):
        is_exempt = code.syntax(node) is syntax and syntax.within(node, exempt)
        if not is_exempt and not code.qualified(node) and not _is_stepping(code.syntax(node).lineage(node)):
            return Doubt(f"that {code.quoted(code.parent(node))} does not need clipped gradients at every step")
    return None


def _other_step(facts: Facts, clip: Site, condition: Guard) -> Doubt | None:
    """A step under another test, or one for the last batches after the loop, would get unclipped gradients."""
    loop = clip.loops[0]
    renewals = (each.site for each in facts.backwards if each.site.order > clip.order and loop not in each.site.loops)
    end = min((each.order for each in renewals), default=math.inf)
    for step in (each.site for each in facts.calls[Role.STEP]):
        follows = clip.order < step.order < end or (loop in step.loops and _periodic(step))
        if follows and not any(each.decision.test is condition.decision.test and each.outcome for each in step.guards):
            return Doubt(f"that the step at {_place(step)} does not need clipped gradients")
    return None


def _later_backward(facts: Facts, clip: Site) -> Doubt | None:
    """Gradients that are added between the clipping and the step are meant to stay as they are."""
    end = min((each.site.order for each in facts.calls[Role.STEP] if each.site.order > clip.order), default=clip.order)
    later = next((each.site for each in facts.backwards if clip.order < each.site.order < end), None)
    return Doubt(f"that the gradients from {_place(later)} may be clipped too") if later else None


def _place(site: Site) -> str:
    return f"{site.source.path.name}:{site.source.label(getattr(site.node, 'lineno', 1))}"


def _lists_parameters(node: ast.AST) -> TypeGuard[ast.Call]:
    return called_name(node) == "parameters"


def _line(site: Site) -> int:
    return getattr(site.statement, "end_lineno", 0)


def _is_stepping(lineage: Iterable[tuple[ast.AST, ast.AST]]) -> bool:
    tests = (parent.test for child, parent in lineage if isinstance(parent, ast.If) and child in parent.body)
    return any(isinstance(each, ast.Attribute) and each.attr == "sync_gradients" for each in tests)


def _unprepared(facts: Facts, site: Site) -> Doubt | None:
    """Only a prepared optimiser skips the steps that accumulate."""
    steps = (each for each in facts.calls[Role.STEP] if each.site.loops[:1] == site.loops[:1])
    optimisers = (one for each in steps for one in objects(each.value("self"), types.OPTIMIZER))
    if all(each.traits & Trait.PREPARED for each in optimisers):
        return None
    return Doubt("that the optimiser is prepared, or else it steps with unclipped gradients")


def _periodic(site: Site) -> Guard | None:
    """The test inside the innermost loop that holds only every so many steps."""
    floor = site.loops[0].guard.depth if site.loops and site.loops[0].guard else 0
    topics = Topic.PERIOD | Topic.GRADIENT_SYNC
    return next(
        (each for each in site.guards if each.depth > floor and each.decision.truth.taint.topics & topics), None
    )


def _accumulates(accelerator: LibraryCall) -> bool:
    return not is_surely(accelerator.value("gradient_accumulation_steps") or Const(1), 1)
