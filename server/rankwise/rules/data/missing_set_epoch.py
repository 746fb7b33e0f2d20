"""A shuffling `DistributedSampler` gives the same order in every epoch."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from rankwise.analysis.facts import Facts, Iteration
from rankwise.analysis.queries import AbstractObject, Const, Instance, Region, is_surely, objects, setting
from rankwise.fixes.fix import Fix
from rankwise.fixes.loaders import add_set_epoch
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role, Trait
from rankwise.rules import idioms
from rankwise.rules.data.training_loops import passes
from rankwise.rules.finding import Finding, Related
from rankwise.rules.reporting import finding, here, span_of


def check(facts: Facts) -> Iterator[Finding]:
    told = [obj for call in facts.calls[Role.SET_EPOCH] for obj in objects(call.value("self"))]
    # A call on something unknown may be the one that is looked for.
    if any(not obj.type and type(obj) is not Instance for obj in told):
        return
    for iteration, epochs, _, evaluates in passes(facts):
        loader = iteration.loader
        if epochs is None or evaluates or loader.traits & Trait.PREPARED or loader in facts.escaped:
            continue
        for sampler in objects(setting(loader, "sampler"), types.DISTRIBUTED_SAMPLER):
            made = sampler.made
            if made is None or sampler in told or sampler in facts.escaped or type(sampler) is Instance:
                continue
            if sampler.store is not None and "epoch" in sampler.store.values:
                continue
            is_remade = epochs in made.site.regions
            if is_surely(made.value("shuffle") or Const(True), True) and not (is_remade and "seed" in made.named):
                yield finding(
                    "missing-set-epoch",
                    iteration.site,
                    "The `DistributedSampler` is never told the epoch, so every epoch has the same order and each rank "
                    "the same samples. Call `set_epoch(epoch)` before each pass.",
                    related=[
                        here("the sampler is made here", made.site),
                        Related("the epochs", epochs.source, span_of(epochs.source, epochs.node)),
                    ],
                    fixes=[None if is_remade else _fix(iteration, epochs, sampler)],
                )


def _fix(iteration: Iteration, epochs: Region, sampler: AbstractObject) -> Fix | None:
    loop = epochs.node
    if not isinstance(loop, ast.For):
        return None
    place = replace(iteration.site, source=epochs.source, node=loop.iter, frame=epochs.frame)
    name = idioms.name_for(place, lambda value: value is sampler)
    if name is None and setting(iteration.loader, "sampler") is sampler:
        loader = idioms.name_for(place, lambda value: value is iteration.loader)
        name = f"{loader}.sampler" if loader else None
    return add_set_epoch(epochs.source, loop, name) if name else None
