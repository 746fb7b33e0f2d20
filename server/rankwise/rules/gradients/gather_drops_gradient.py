"""A loss is computed from gathered outputs alone."""

import ast
from collections.abc import Iterator

from rankwise.analysis.facts import Facts
from rankwise.fixes.gathers import keep_gradients
from rankwise.libraries.vocabulary import Trait
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import call_chain, finding, here


def check(facts: Facts) -> Iterator[Finding]:
    for backward in facts.backwards:
        gathers = sorted(backward.gathers, key=lambda each: each.site.order)
        if not gathers or backward.forwards or not gathers[0].site.ranks:
            continue
        site = gathers[0].site
        # All are mended at once: with one left, a part of the model would still get no gradient.
        calls = dict.fromkeys(each.site.node for each in gathers)
        can_fix = all(
            each.site.source is site.source and "group" not in each.named and not each.site.within(Trait.NO_GRAD)
            for each in gathers
        )
        yield finding(
            "gather-drops-gradient",
            site,
            f"No gradient goes back through `{gathers[0].title}`, and the loss is computed from nothing else of the "
            "model's output, so `backward` fails or the model does not learn. Use `torch.distributed.nn.all_gather`.",
            related=[
                here("the loss is used here", backward.site),
                *call_chain(site),
            ],
            fixes=[
                keep_gradients(site.source, [each for each in calls if isinstance(each, ast.Call)]) if can_fix else None
            ],
        )
