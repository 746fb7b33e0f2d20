"""Ranks reach different collectives at the same position."""

from collections.abc import Iterator

from rankwise.analysis.facts import Facts
from rankwise.analysis.queries import RANKS, describe
from rankwise.rules.finding import Finding
from rankwise.rules.hangs.explaining import divergences, hang


def check(facts: Facts) -> Iterator[Finding]:
    for divergence in divergences(facts, "order"):
        ours, theirs = divergence.collective, divergence.other
        if theirs is not None:
            subject = describe(ours.site.ranks).capitalize() if ours.site.ranks != RANKS else "One rank"
            yield hang(
                "collective-order-mismatch",
                divergence,
                f"{subject} calls {ours.title} here while others call {theirs.title}, so they hang or mix up their "
                "data. "
                "Make the same calls in the same order on every rank.",
            )
