"""A collective runs where rank 0 goes first."""

from collections.abc import Iterator

from rankwise.analysis.facts import Facts
from rankwise.rules.finding import Finding
from rankwise.rules.hangs.explaining import divergences, hang


def check(facts: Facts) -> Iterator[Finding]:
    for divergence in divergences(facts, "main-first"):
        yield hang(
            "collective-in-main-first",
            divergence,
            f"Rank 0 runs this block alone while the others wait for it to finish, so it waits for ever in "
            f"{divergence.collective.title}. Move the call after the block.",
        )
