"""The global rank is used as the number of a GPU."""

import ast
from collections.abc import Iterator

from rankwise.analysis.facts import DeviceUse, Facts
from rankwise.analysis.queries import GLOBAL_RANK, by_rank, taint_of
from rankwise.fixes.expressions import replace_expression
from rankwise.fixes.fix import Fix
from rankwise.rules import idioms
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import call_chain, finding, here
from rankwise.rules.safety.claims import Doubt
from rankwise.rules.safety.spelling import proven
from rankwise.rules.safety.verdicts import judged, unless


def check(facts: Facts) -> Iterator[Finding]:
    reported: set[object] = set()
    for use in facts.devices:
        site, origin = use.site, taint_of(use.device).ranked
        if (
            origin is None
            or origin.what != GLOBAL_RANK
            or by_rank(use.device) != (0, 1, 2, 3)
            or site.unit.is_one_node
            or not site.ranks
        ):
            continue
        # Later uses of the same number follow from the first.
        if (site.unit, origin.node) not in reported:
            reported.add((site.unit, origin.node))
            yield finding(
                "global-rank-as-device",
                site,
                "This is the global rank, which on a second node is larger than the number of GPUs there, so it "
                "raises. Use the local rank.",
                related=[here("the global rank comes from here", origin), *call_chain(site)],
                fixes=[_fix(facts, use)],
            )


def _fix(facts: Facts, use: DeviceUse) -> Fix | None:
    """Only where this is the one use: with some uses mended and others not, a rank would be on two GPUs."""
    site = use.site
    others = {each.site.node for each in facts.devices if by_rank(each.device) == (0, 1, 2, 3)} - {site.node}
    origin = taint_of(use.device).ranked
    names = set(idioms.names_for(site, lambda value: by_rank(value) == (0, 1, 2, 3)))
    inside = (each for each in ast.walk(site.node) if isinstance(each, ast.expr))
    rank = next((each for each in inside if (origin and each is origin.node) or ast.unparse(each) in names), None)
    if others or rank is None or not isinstance(rank, ast.Name | ast.Attribute | ast.Call):
        return None
    text = idioms.local_rank(site)
    fix = replace_expression(site.source, rank, text, title="Use the local rank")
    # Not every launcher sets the variable.
    if "LOCAL_RANK" in text:
        return unless(fix, Doubt("that your launcher sets `LOCAL_RANK`"))
    is_proven = proven(facts, site, lambda at: [each for each in [idioms.local_rank(at)] if each == text])
    return judged(facts, site, fix, None if is_proven else Doubt(f"that `{text}` is the local rank in every run"))
