"""`gather` keeps the samples that pad a prepared loader's last batch."""

import ast
from collections.abc import Iterator

from rankwise.analysis.facts import Facts
from rankwise.analysis.queries import Mentions, heuristics, is_surely, mentions_around, setting, taint_of
from rankwise.fixes.expressions import rename_method
from rankwise.libraries.vocabulary import Role, Trait
from rankwise.rules.finding import Finding, Related
from rankwise.rules.reporting import finding, span_of


def check(facts: Facts) -> Iterator[Finding]:
    training = {loop for backward in facts.backwards for loop in backward.site.loops}
    for gather in facts.calls[Role.GATHER]:
        site, value, node = gather.site, gather.value("tensor"), gather.node("tensor")
        loader = taint_of(value).samples if value is not None and gather.spec.traits & Trait.PER_SAMPLE else None
        loop = next((each for each in site.loops if loader in each.loaders), None)
        if loader is None or loop is None or loop in training or is_surely(setting(loader, "drop_last"), True):
            continue
        # Cutting the result to a length is how the extra samples are dropped by hand.
        if node is None or heuristics.is_loss(ast.unparse(node)) or _trims(mentions_around(site)):
            continue
        yield finding(
            "gather-duplicates-samples",
            site,
            "The prepared loader fills its last batch with repeated samples, and `gather` keeps them, so the metric "
            "counts them twice. Use `gather_for_metrics`, which drops them.",
            related=[Related("the prepared loader", loop.source, span_of(loop.source, loop.node))],
            fixes=[
                rename_method(site.source, site.node, "gather_for_metrics", safe=False)
                if isinstance(site.node, ast.Call)
                else None
            ],
        )


def _trims(mentions: Mentions) -> bool:
    return (
        mentions.cuts
        or "narrow" in mentions.attributes
        or (("len",) in mentions.chains and any("concat" in chain[-1] for chain in mentions.chains))
    )
