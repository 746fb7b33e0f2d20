"""Finds the loops in which every rank goes through a loader, and tells training from evaluation."""

from collections.abc import Iterator
from typing import NamedTuple

from rankwise.analysis.facts import Facts, Iteration
from rankwise.analysis.queries import RANKS, Region, heuristics, last_name
from rankwise.libraries.vocabulary import Trait


class Pass(NamedTuple):
    iteration: Iteration
    epochs: Region | None
    """The loop that repeats it."""
    trains: bool
    """Gradients are synchronised in it."""
    evaluates: bool


def passes(facts: Facts) -> Iterator[Pass]:
    training = {loop for each in facts.collectives if each.operation == "backward" for loop in each.site.loops}
    running = {loop for each in facts.forwards for loop in each.site.loops}
    for iteration in facts.iterations:
        site, loop = iteration.site, iteration.loop
        if iteration.loader.made is not None and site.sure_ranks == RANKS:
            epochs = next((each for each in site.loops if each.count != 1 and not each.over_items), None)
            is_held_out = heuristics.is_held_out(last_name(iteration.loader.made.node("dataset")))
            evaluates = loop not in training and bool(loop in running or is_held_out or site.within(Trait.NO_GRAD))
            yield Pass(iteration, epochs if loop else None, loop is None or loop in training, evaluates)
