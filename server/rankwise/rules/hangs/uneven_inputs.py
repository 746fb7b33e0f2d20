"""Ranks loop a different number of times over a collective."""

from collections.abc import Iterator

from rankwise.analysis.facts import Facts
from rankwise.rules.finding import Finding
from rankwise.rules.hangs.explaining import divergences, hang


def check(facts: Facts) -> Iterator[Finding]:
    for divergence in divergences(facts, "uneven"):
        yield hang(
            "uneven-inputs",
            divergence,
            f"The ranks may run this loop a different number of times, and those with more to do wait for ever in "
            f"{divergence.collective.title}. Give them equal shares, or use `Join`.",
        )
