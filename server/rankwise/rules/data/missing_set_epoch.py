"""A shuffling `DistributedSampler` gives the same order in every epoch."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from rankwise.analysis.facts import Facts, Iteration, LibraryCall, Site
from rankwise.analysis.queries import (
    RANKS,
    SOLO,
    AbstractObject,
    Const,
    Instance,
    Region,
    Value,
    atoms,
    heuristics,
    is_surely,
    last_name,
    mentions_in,
    objects,
    setting,
    taint_of,
)
from rankwise.fixes.fix import Fix
from rankwise.fixes.loaders import add_set_epoch
from rankwise.fixes.syntax import called_name
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role, Trait
from rankwise.rules import idioms
from rankwise.rules.data.training_loops import passes
from rankwise.rules.finding import Finding, Related
from rankwise.rules.reporting import finding, here, span_of
from rankwise.rules.safety.claims import Doubt
from rankwise.rules.safety.code import code_of
from rankwise.rules.safety.orders import counts_on_order
from rankwise.rules.safety.spelling import proven
from rankwise.rules.safety.verdicts import judged

_MESSAGE = (
    "The `DistributedSampler` is never told the epoch, so every epoch has the same order and each rank the same "
    "samples. Call `set_epoch(epoch)` before each pass."
)


def check(facts: Facts) -> Iterator[Finding]:
    told = [obj for call in facts.calls[Role.SET_EPOCH] for obj in objects(call.value("self"))]
    # A call on something unknown may be the one that is looked for.
    if any(not obj.type and type(obj) is not Instance for obj in told):
        return
    yield from _read_by_hand(facts)
    for iteration, epochs, trains, evaluates in passes(facts):
        loader = iteration.loader
        if epochs is None or evaluates or loader.traits & Trait.PREPARED or loader in facts.escaped:
            continue
        for sampler in objects(setting(loader, "sampler"), types.DISTRIBUTED_SAMPLER):
            made = sampler.made
            if made is None or sampler in told or sampler in facts.escaped or type(sampler) is Instance:
                continue
            if sampler.store is not None and not {"epoch", "seed"}.isdisjoint(sampler.store.values):
                continue
            is_remade = epochs in made.site.regions
            shuffle = made.value("shuffle") or Const(True)
            if (is_surely(shuffle, True) or (trains and not is_surely(shuffle, False))) and not (
                is_remade and ("seed" in made.named or not trains)
            ):
                yield finding(
                    "missing-set-epoch",
                    iteration.site,
                    _MESSAGE,
                    severity="hint" if _shuffles_by_hand(facts, epochs) or _has_new_data(made, epochs) else None,
                    related=[
                        here("the sampler is made here", made.site),
                        Related("the epochs", epochs.source, span_of(epochs.source, epochs.node)),
                    ],
                    fixes=[None if is_remade else _fix(facts, iteration, epochs, sampler)],
                )


def _shuffles_by_hand(facts: Facts, epochs: Region) -> bool:
    """Whether each epoch may put the data itself in a new order."""
    called = {each.function.node for each in facts.invocations if epochs in each.site.regions}
    return any(called_name(each) == "shuffle" for code in (epochs.node, *called) for each in ast.walk(code))


def _has_new_data(sampler: LibraryCall, epochs: Region) -> bool:
    """Whether its dataset is made from the loop's variable, as for each fold or each file."""
    dataset, loop = sampler.node("dataset"), epochs.node
    if dataset is None or sampler.site.frame is not epochs.frame or not isinstance(loop, ast.For):
        return False
    changing = _names(loop.target)
    for each in ast.walk(loop):
        if isinstance(each, ast.Assign) and changing & _names(each.value):
            changing.update(target.id for target in each.targets if isinstance(target, ast.Name))
    return bool(changing & _names(dataset))


def _names(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def _read_by_hand(facts: Facts) -> Iterator[Finding]:
    """No `for` goes over the loader, as with `next(batches)`, but the program trains in epochs and never tells any."""
    looped = {each.loader for each in facts.iterations}
    for call in facts.calls[Role.LOADER]:
        loader = call.result
        if not isinstance(loader, AbstractObject) or loader in looped or loader in facts.escaped or loader.wrapper:
            continue
        steps = (each.site for each in facts.backwards if each.site.root is call.site.root)
        epochs = next((each.loops[-1] for each in steps if len(each.loops) > 1), None)
        used = (each.attributes for module in facts.modules.values() for each in mentions_in(module.source))
        if (
            epochs is None
            or heuristics.is_held_out(last_name(call.node("dataset")))
            or any("set_epoch" in each for each in used)
        ):
            continue
        for sampler in objects(call.value("sampler"), types.DISTRIBUTED_SAMPLER):
            made = sampler.made
            is_plain = made and type(sampler) is not Instance and sampler not in facts.escaped and not made.site.loops
            if (
                made
                and is_plain
                and made.site.sure_ranks == RANKS
                and is_surely(made.value("shuffle") or Const(True), True)
            ):
                related = Related("the epochs", epochs.source, span_of(epochs.source, epochs.node))
                yield finding("missing-set-epoch", made.site, _MESSAGE, related=[related])


def _fix(facts: Facts, iteration: Iteration, epochs: Region, sampler: AbstractObject) -> Fix | None:
    loop = epochs.node
    if not isinstance(loop, ast.For):
        return None
    place = replace(iteration.site, source=epochs.source, node=loop.iter, statement=loop, frame=epochs.frame)
    name = idioms.name_for(place, lambda value: value is sampler)
    if name is None and setting(iteration.loader, "sampler") is sampler:
        loader = idioms.name_for(place, lambda value: value is iteration.loader)
        name = f"{loader}.sampler" if loader else None
    fix = add_set_epoch(epochs.source, loop, name) if name else None
    if fix is None:
        return None
    is_proven = proven(facts, place, lambda site: (each for each in _samplers(site) if each == name))
    doubt = None if is_proven else Doubt(f"that `{name}` is a DistributedSampler in every run")
    if called_name(loop.iter) != "enumerate" and epochs.element is not None and taint_of(epochs.element).ranked:
        doubt = doubt or Doubt("that all ranks count the epochs alike, or else their shares overlap")
    return judged(facts, place, fix, doubt, counts_on_order(code_of(place, facts), iteration, epochs, str(name)))


def _samplers(site: Site) -> Iterator[str]:
    """What is a `DistributedSampler` on every path, that of one process too."""

    def is_sampler(value: Value | None) -> bool:
        found = atoms(value, RANKS | SOLO)
        return bool(found) and len(objects(value, types.DISTRIBUTED_SAMPLER, RANKS | SOLO)) == len(found)

    def has_one(value: Value) -> bool:
        found = atoms(value, RANKS | SOLO)
        return bool(found) and all(
            type(each) is AbstractObject and is_sampler(setting(each, "sampler")) for each in found
        )

    yield from idioms.names_for(site, is_sampler)
    yield from (f"{loader}.sampler" for loader in idioms.names_for(site, has_one))
