"""What the rules about diverging ranks share: where to report, what to show, and moving a call out."""

import ast
from collections.abc import Iterator

from rankwise.analysis.facts import Facts
from rankwise.analysis.queries import RANKS, Divergence, Kind, Topic, matching, only
from rankwise.fixes.fix import Fix
from rankwise.fixes.unguarding import move_out_of_guard
from rankwise.rules.finding import Finding, Related, Severity
from rankwise.rules.reporting import finding, here, seen_from, span_of


def divergences(facts: Facts, kind: Kind) -> Iterator[Divergence]:
    return (each for each in matching(facts).divergences if each.kind == kind)


def who(divergence: Divergence) -> str:
    """The subject of "... reaches it"."""
    site = divergence.collective.site
    if site.topics & Topic.HIGHER_RANK:
        return "Not every rank"
    return (
        only(site.sure_ranks or site.ranks)
        if site.ranks != RANKS or site.sure_ranks not in (0, RANKS)
        else "Not every rank"
    )


def hang(
    rule: str,
    divergence: Divergence,
    message: str,
    severity: Severity | None = None,
    fixes: list[Fix | None] | None = None,
) -> Finding:
    """Reports in the function where the ranks part, since that is where it has to be mended."""
    site, decision, region, departure = (
        divergence.collective.site,
        divergence.decision,
        divergence.region,
        divergence.exit,
    )
    frame = decision.frame if decision else region.frame if region else site.frame
    source, node, way = seen_from(site, frame)
    related: list[Related | None] = []
    if decision is not None:
        related.append(Related("the ranks part here", decision.source, span_of(decision.source, decision.test)))
        if decision.local is not None:
            related.append(here(f"it depends on {decision.local.what}", decision.local))
    elif region is not None:
        cause = region.swallows or region.node
        label = "a rank that fails goes on from here" if region.swallows else "inside this"
        related.append(Related(label, region.source, span_of(region.source, cause)))
        related.append(
            here(f"{region.uneven.what} differs in length between ranks", region.uneven) if region.uneven else None
        )
    if departure is not None and divergence.leaves_loop:
        related.append(here("the others wait here in the next pass", site))
        source, node, way = departure.source, departure.node, []
    elif departure is not None:
        related.append(Related("some ranks leave here", departure.source, span_of(departure.source, departure.node)))
    if divergence.other is not None:
        related.append(here(f"the others call {divergence.other.title} here", divergence.other.site))
    return finding(
        rule, site, message, source=source, node=node, severity=severity, related=[*related, *way], fixes=fixes or []
    )


def move_out(facts: Facts, divergence: Divergence) -> Fix | None:
    decision, site = divergence.decision, divergence.collective.site
    if (
        decision is None
        or not isinstance(decision.statement, ast.If)
        or divergence.leaves_loop
        or decision.truth.taint.local
    ):
        return None
    guarded = [
        each.site
        for each in facts.collectives
        if (each.is_certain or each.kind == "save" or each.site is site)
        and each.kind != "opaque"
        and any(guard.decision is decision and guard in site.guards for guard in each.site.guards)
    ]
    # What a helper does besides the collective would move with it.
    if site not in guarded or any(each.frame is not decision.frame for each in guarded):
        return None
    tests = {each.test for each, _ in facts.decisions}
    nodes = list(dict.fromkeys(each.node for each in guarded))
    return move_out_of_guard(decision.source, decision.statement, nodes, is_rank_test=tests.__contains__, safe=False)
