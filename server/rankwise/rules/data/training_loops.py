"""Finds the loops over a loader that train a wrapped model."""

from collections.abc import Iterator

from rankwise.analysis.facts import Facts, Iteration
from rankwise.analysis.lanes import RANKS
from rankwise.analysis.paths import Region


def training_loops(facts: Facts) -> Iterator[tuple[Iteration, Region | None]]:
    """Each with the loop over epochs around it, if there is one."""
    training = {loop for each in facts.collectives if each.operation == "backward" for loop in each.site.loops}
    for iteration in facts.iterations:
        if iteration.loop in training and iteration.loader.made is not None and iteration.site.sure_ranks == RANKS:
            repeated = (loop for loop in iteration.site.loops if loop.count != 1 and not loop.over_items)
            yield iteration, next(repeated, None)
