"""A value that differs between ranks decides whether a collective runs."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from rankwise.analysis.facts import Facts
from rankwise.analysis.queries import LEFT_BEHIND, RANKS, Divergence
from rankwise.fixes.fix import Fix
from rankwise.fixes.triggers import use_trigger
from rankwise.rules import idioms
from rankwise.rules.finding import Finding
from rankwise.rules.hangs.explaining import divergences, hang


def check(facts: Facts) -> Iterator[Finding]:
    for divergence in divergences(facts, "local"):
        decision, title = divergence.decision, divergence.collective.title
        cause = decision.local.what if decision and decision.local else LEFT_BEHIND
        effect = (
            f"may leave the loop while the others wait for ever in {title}"
            if divergence.leaves_loop
            else f"may skip {title} while the others wait in it for ever"
        )
        yield hang(
            "rank-local-branch",
            divergence,
            f"The decision depends on {cause}, so one rank {effect}. Make the ranks agree on it first.",
            fixes=[_trigger(divergence)],
        )


def _trigger(divergence: Divergence) -> Fix | None:
    decision = divergence.decision
    if decision is None or not isinstance(decision.statement, ast.If) or decision.lanes != RANKS:
        return None
    place = replace(divergence.collective.site, source=decision.source, node=decision.test, frame=decision.frame)
    accelerator = idioms.accelerator(place)
    return use_trigger(decision.source, decision.statement, accelerator, safe=False) if accelerator else None
