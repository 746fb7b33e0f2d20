"""A result of evaluating one rank's part of the data is taken for the whole."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from rankwise.analysis.facts import Facts, Site
from rankwise.analysis.queries import (
    LOCAL_MAIN,
    NONE,
    AbstractObject,
    Region,
    by_rank,
    heuristics,
    is_surely,
    matching,
    mentions_of,
    objects,
    setting,
    taint_of,
)
from rankwise.fixes.scopes import bound_in, used_in
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Trait
from rankwise.rules.data.training_loops import passes
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import finding, here, weight
from rankwise.rules.safety.code import Code, code_of

_MOVE_NO_SCORES = ("barrier", "forward", "backward", "DDP", "state_dict")
_LOGGED_PER_RANK = ("validation_step", "test_step")


class _Use(NamedTuple):
    site: Site
    effect: str


def check(facts: Facts) -> Iterator[Finding]:
    uses = [(evaluations, use) for evaluations, use in _uses(facts) if use.site.ranks]
    # Where it decides about a collective, the hang is what counts.
    hanging = {
        loop for each in matching(facts).divergences if each.decision for loop in each.decision.truth.taint.evaluations
    }
    # Of an outer loop that was run again, only the last pass has its collectives.
    latest = {
        (each.iteration.site.node, *(call for _, call, _ in each.iteration.site.callers())): each
        for each in (passes(facts) if uses else ())
    }
    for iteration, _, trains, _ in latest.values():
        loop, severity = iteration.loop, weight(iteration.site)
        if loop is None or trains or severity is None or loop in hanging or not _is_sharded(iteration.loader):
            continue
        own = [
            use
            for evaluations, use in uses
            if loop in evaluations and not _may_be_combined(facts, iteration.site, use.site)
        ]
        if own:
            use = own[0]
            yield finding(
                "unreduced-metric",
                iteration.site,
                f"Each rank computes this from its own part of the data, and it {use.effect} without being combined. "
                "Sum it over the ranks first, or gather the predictions.",
                node=_result(code_of(iteration.site, facts), loop, use.site),
                source=loop.source,
                severity=severity,
                related=[
                    here("each rank reads its own part here", iteration.site),
                    here(f"it {use.effect} here", use.site),
                ],
            )
    yield from _logged_by_lightning(facts)


def _is_sharded(loader: AbstractObject) -> bool:
    samplers = [each.made for each in objects(setting(loader, "sampler"), types.DISTRIBUTED_SAMPLER) if each.made]
    counts = (each.value("num_replicas") or NONE for each in samplers)
    return (
        bool(loader.traits & Trait.PREPARED)
        or taint_of(setting(loader, "dataset") or NONE).share is not None
        or any(is_surely(each, None) or by_rank(each) != (1, 1, 1, 1) for each in counts)
    )


def _uses(facts: Facts) -> Iterator[tuple[tuple[Region, ...], _Use]]:
    """The gravest first."""
    yield from ((each.evaluations, _Use(each.site, "steers the scheduler")) for each in facts.score_uses if each.steers)
    saves = [each.site for each in facts.files if each.action == "write"]
    for site in (*saves, *(each.site for each in facts.collectives if each.kind == "save")):
        for guard in site.guards:
            over = tuple(each for each in guard.decision.truth.taint.evaluations if each not in site.regions)
            yield from [(over, _Use(site, "picks the checkpoint"))] if over else ()
    for each in facts.score_uses:
        if not each.steers and _names_metric(each.site.node):
            yield each.evaluations, _Use(each.site, "is reported")


def _names_metric(node: ast.AST) -> bool:
    """A sample of a rank's predictions is no result."""
    words = (
        getattr(each, "id", None) or getattr(each, "attr", None) or getattr(each, "value", None)
        for each in ast.walk(node)
    )
    return any(heuristics.is_metric(each) for each in words if isinstance(each, str))


def _may_be_combined(facts: Facts, loop: Site, use: Site) -> bool:
    """Meters and tables of sums are combined in more ways than can be followed, so any exchange counts."""
    between = (
        each for each in facts.collectives if loop.order < each.site.order < use.order and each.site.ranks & ~LOCAL_MAIN
    )
    return any(each.operation not in _MOVE_NO_SCORES and each.site.node is not loop.node for each in between)


def _result(code: Code, loop: Region, use: Site) -> ast.AST:
    """Where the ranks should have combined it: at the first statement after the loop that works with its results."""
    syntax = code.index(loop.source)
    statement = syntax.statement(loop.node)
    results = bound_in(syntax, [statement])
    filled = {chain[0] for chain in mentions_of(statement).chains if chain[-1] in ("append", "extend", "update")}
    for child, parent in syntax.lineage(statement):
        if isinstance(child, ast.stmt):
            block, index = syntax.place(child)
            for later in block[index + 1 :]:
                if any(each in results or each.name in filled for each in used_in(syntax, [later])):
                    return later
        if isinstance(parent, ast.FunctionDef | ast.For | ast.While):
            break
    return loop.node


def _logged_by_lightning(facts: Facts) -> Iterator[Finding]:
    for call in facts.library_calls:
        site, function = call.site, call.site.frame.function
        if call.name not in (f"{types.LIGHTNING_MODULE}.log", f"{types.LIGHTNING_MODULE}.log_dict"):
            continue
        severity = weight(site)
        if severity is None or function is None or function.name not in _LOGGED_PER_RANK or call.arguments.spread:
            continue
        is_own = any(taint_of(each.value).local for each in call.arguments.positional)
        if is_own and {"sync_dist", "rank_zero_only"}.isdisjoint(call.named):
            yield finding(
                "unreduced-metric",
                site,
                "Each rank logs this for its own part of the data, and only rank 0's number is kept. Pass "
                "`sync_dist=True`.",
                severity=severity,
            )
