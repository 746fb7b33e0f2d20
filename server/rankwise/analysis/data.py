"""Datasets, samplers, loaders and collators."""

from __future__ import annotations

import ast

from rankwise.analysis import containers, library_calls, randomness, unknown_calls
from rankwise.analysis import marks as marking
from rankwise.analysis.facts import LibraryCall, PartialState
from rankwise.analysis.lanes import RANKS
from rankwise.analysis.marks import Length, Marks
from rankwise.analysis.run import Run
from rankwise.analysis.values import (
    NONE,
    Bound,
    Function,
    Partial,
    Thing,
    Value,
    alternatives,
    atoms,
    instance,
    is_surely,
    marks_of,
    marks_of_all,
    sequence,
    things,
    unknown,
)
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role, Trait


def setting(loader: Thing, name: str) -> Value | None:
    return loader.made.value(name) if loader.made is not None else None


def has_sampler(loader: Thing) -> bool:
    return any(not is_surely(setting(loader, name) or NONE, None) for name in ("sampler", "batch_sampler"))


def _loader(run: Run, made: LibraryCall) -> Value:
    loader = library_calls.new(made)
    dataset = made.value("dataset") or Thing()
    run.facts.seeded[made] = randomness.agree(run, "torch")
    marks = marks_of(dataset)
    if marks.uneven and not has_sampler(loader):
        loader.marks = Marks(uneven=marks.uneven)
    if any(thing.is_a(types.ITERABLE_DATASET) for thing in things(dataset)):
        loader.traits |= Trait.ITERABLE
    _check_shared(run, made, dataset)
    collate = made.value("collate_fn")
    node = made.node("collate_fn")
    for atom in atoms(collate):
        if isinstance(atom, Function | Bound | Partial) and node is not None:
            loader.holds = (unknown_calls.run_unseen(run, atom, node),)
        elif isinstance(atom, Thing) and atom.traits & Trait.RAGGED:
            loader.holds = (atom,)
    return loader


def _check_shared(run: Run, made: LibraryCall, dataset: Value) -> None:
    """Finds a dataset that only some ranks have mapped or filtered."""
    options = alternatives(dataset, run.live & RANKS)
    for changed in options:
        atom = changed.atom
        for other in options:
            if (
                isinstance(atom, Thing)
                and atom.parent is other.atom
                and atom.changed
                and not changed.lanes & other.lanes & RANKS
            ):
                run.facts.partial_state.append(
                    PartialState(made.site, "", changed.lanes & RANKS, "changed", atom.changed)
                )


def prepared(atom: Value) -> Value:
    if not isinstance(atom, Thing) or (atom.traits & Trait.PREPARED):
        return atom
    loader = instance(types.LOADER)
    loader.inner, loader.made, loader.holds = atom, atom.made, atom.holds
    loader.traits = atom.traits | Trait.PREPARED
    atom.wrapper = loader
    return loader


def communicates(loader: Thing) -> bool:
    return bool(loader.traits & Trait.ITERABLE) or is_surely(setting(loader, "shuffle"), True)


def batch(run: Run, loader: Thing, node: ast.expr) -> Value:
    is_prepared = bool(loader.traits & Trait.PREPARED)
    dataset = marks_of(setting(loader, "dataset") or NONE)
    is_sharded = (
        is_prepared or things(setting(loader, "sampler"), types.DISTRIBUTED_SAMPLER) or dataset.ranked or dataset.local
    )
    if not is_sharded:
        return Thing()
    marks = Marks(local=run.origin("this rank's batch", node), samples=loader if is_prepared else None)
    collated = things(loader.holds[0]) if loader.holds and not run.unit.pads_to_one_length else []
    return _shaped_like(run, collated[0], marks) if collated else unknown(marks)


def _shaped_like(run: Run, collated: Value, marks: Marks) -> Thing:
    """A batch with the structure that the collator gives it, to know which of its parts are padded."""
    if isinstance(collated, Thing) and collated.items and collated.type == types.TUPLE:
        return sequence(types.TUPLE, tuple(_shaped_like(run, item, marks) for item in collated.items))
    if isinstance(collated, Thing) and collated.type == types.DICT and collated.store is not None:
        entries: dict[object, Value] = {
            key: _shaped_like(run, item, marks) for key, item in collated.store.values.items()
        }
        result = containers.table(run, entries, is_exact=False)
        result.marks = marks
        return result
    result = unknown(marks)
    for thing in things(collated):
        result.traits = thing.traits & (Trait.RAGGED | Trait.PADS_LABELS)
    return result


def length(run: Run, loader: Thing, node: ast.expr) -> Value:
    is_sharded = bool(loader.traits & Trait.PREPARED)
    whole = loader.inner if is_sharded and isinstance(loader.inner, Thing) else loader
    steps = Length(whole, -1 if is_sharded else 0, run.origin("the length is taken here", node))
    return unknown(Marks(length=steps, uneven=loader.marks.uneven))


def _pads_per_batch(made: LibraryCall, default: bool) -> bool:
    padding = made.value("padding")
    return default if padding is None else any(is_surely(atom, True, "longest") for atom in atoms(padding))


def padded(run: Run, made: LibraryCall) -> Value:
    result = unknown(marks_of_all([argument.value for argument in made.arguments.every()]))
    if is_surely(made.value("padding"), "max_length"):
        run.unit.pads_to_one_length = True
    if made.spec.traits & Trait.RAGGED or _pads_per_batch(made, default=made.title == "pad"):
        result.traits = Trait.RAGGED
    return result


def _collator(run: Run, made: LibraryCall) -> Value:
    collator = library_calls.new(made)
    if made.spec.traits & Trait.PADS_INPUTS and _pads_per_batch(made, default=True):
        collator.traits |= Trait.RAGGED
    return collator


def _transform(run: Run, made: LibraryCall) -> Value:
    transform = library_calls.first(made)
    receiver = made.value("self") or Thing()
    if made.is_dropped:
        for dataset in things(receiver):
            dataset.holds += (transform,)
        return NONE
    result = instance(types.DATASET, marks_of(receiver))
    result.holds, result.name = (transform, receiver), "map"
    result.parent = next(iter(things(receiver)), None)
    return result


def _partition(run: Run, made: LibraryCall) -> Value | None:
    """One share of something for each rank."""
    whole = made.value("inputs") or made.value("ary") or made.value("self") or Thing()
    marks = marks_of_all([whole, *(argument.value for argument in made.arguments.every())])
    is_even = any(map(containers.divides_evenly, things(whole)))
    here = run.origin("this share", made.site.node)
    if made.title == "split_between_processes":
        is_even = is_even or not is_surely(made.value("apply_padding") or NONE, None, False)
        return unknown(Marks(ranked=here, uneven=None if is_even else here))
    if made.title == "shard":
        return unknown(marks._replace(uneven=here) if marks.ranked and not is_even else marks)
    result = unknown(marks)
    if marks.topics & marking.PARALLELISM:
        result.traits = Trait.TRIMMED  # The number of pieces is a multiple of the world's size.
    elif not is_even:
        result.name, result.made = "partition", made
    return result


HANDLERS: dict[Role, library_calls.Handler] = {
    Role.LOADER: _loader,
    Role.SAMPLER: lambda run, made: library_calls.new(made),
    Role.COLLATOR: _collator,
    Role.TRANSFORM: _transform,
    Role.PARTITION: _partition,
}
