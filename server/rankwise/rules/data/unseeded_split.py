"""Each rank draws its own train/test split."""

import ast
from collections.abc import Iterator

from rankwise.analysis.facts import Facts
from rankwise.analysis.queries import NONE, RANKS, is_surely, taint_of
from rankwise.fixes.arguments import set_keyword
from rankwise.fixes.imports import qualified
from rankwise.libraries.vocabulary import Role
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import call_chain, finding, weight

_SEEDS = ("generator", "random_state", "seed")


def check(facts: Facts) -> Iterator[Finding]:
    for split in facts.calls[Role.SPLIT]:
        site, severity = split.site, weight(split.site)
        if (
            severity is None
            or site.sure_ranks != RANKS
            or split.arguments.spread
            or is_surely(split.value("shuffle"), False)
        ):
            continue
        if (
            any(not is_surely(split.value(name) or NONE, None) for name in _SEEDS)
            or facts.seeded.get(split) is not False
        ):
            continue
        if taint_of(split.result or NONE).ranked:
            continue  # Each rank splits its own share.
        name, text = {
            "torch": ("generator", f"{qualified('torch.Generator')}().manual_seed(0)"),
            "sklearn": ("random_state", "0"),
        }.get(split.name.partition(".")[0], ("seed", "0"))
        yield finding(
            "unseeded-split",
            site,
            f"Each rank draws a different split, so one rank trains on what another tests on. Pass `{name}=` with a "
            "fixed seed.",
            severity=severity,
            related=call_chain(site),
            fixes=[
                set_keyword(site.source, site.node, name, text, title="Seed the split", safe=False)
                if isinstance(site.node, ast.Call)
                else None
            ],
        )
