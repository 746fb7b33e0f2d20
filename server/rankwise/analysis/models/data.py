"""Datasets, samplers, loaders and collators."""

from __future__ import annotations

import ast

from rankwise.analysis.domain.lanes import RANKS
from rankwise.analysis.domain.taint import Length, Taint, Topic
from rankwise.analysis.domain.values import (
    NONE,
    AbstractObject,
    Bound,
    Function,
    Partial,
    Value,
    alternatives,
    atoms,
    instance,
    is_surely,
    objects,
    sequence,
    taint_of,
    taint_of_all,
    unknown,
)
from rankwise.analysis.facts import LibraryCall, PartialState
from rankwise.analysis.interpreter import containers
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import library_calls, randomness, unknown_calls
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role, Trait


def setting(loader: AbstractObject, name: str) -> Value | None:
    return loader.made.value(name) if loader.made is not None else None


def has_sampler(loader: AbstractObject) -> bool:
    return any(not is_surely(setting(loader, name) or NONE, None) for name in ("sampler", "batch_sampler"))


def _loader(state: State, made: LibraryCall) -> Value:
    loader = library_calls.new(made)
    dataset = made.value("dataset") or AbstractObject()
    state.facts.seeded[made] = randomness.agree(state, "torch")
    taint = taint_of(dataset)
    if taint.uneven and not has_sampler(loader):
        loader.taint = Taint(uneven=taint.uneven)
    if any(obj.is_a(types.ITERABLE_DATASET) for obj in objects(dataset)):
        loader.traits |= Trait.ITERABLE
    _check_shared(state, made, dataset)
    collate = made.value("collate_fn")
    node = made.node("collate_fn")
    for atom in atoms(collate):
        if isinstance(atom, Function | Bound | Partial) and node is not None:
            loader.holds = (unknown_calls.run_unseen(state, atom, node),)
        elif isinstance(atom, AbstractObject) and atom.traits & Trait.RAGGED:
            loader.holds = (atom,)
    return loader


def _check_shared(state: State, made: LibraryCall, dataset: Value) -> None:
    """Finds a dataset that only some ranks have mapped or filtered."""
    options = alternatives(dataset, state.live & RANKS)
    for changed in options:
        atom = changed.atom
        for other in options:
            if (
                isinstance(atom, AbstractObject)
                and atom.parent is other.atom
                and atom.changed
                and not changed.lanes & other.lanes & RANKS
            ):
                state.facts.partial_state.append(
                    PartialState(made.site, "", changed.lanes & RANKS, "changed", atom.changed)
                )


def prepared(atom: Value) -> Value:
    if not isinstance(atom, AbstractObject) or (atom.traits & Trait.PREPARED):
        return atom
    loader = instance(types.LOADER)
    loader.inner, loader.made, loader.holds = atom, atom.made, atom.holds
    loader.traits = atom.traits | Trait.PREPARED
    atom.wrapper = loader
    return loader


def communicates(loader: AbstractObject) -> bool:
    return bool(loader.traits & Trait.ITERABLE) or is_surely(setting(loader, "shuffle"), True)


def batch(state: State, loader: AbstractObject, node: ast.expr) -> Value:
    is_prepared = bool(loader.traits & Trait.PREPARED)
    dataset = taint_of(setting(loader, "dataset") or NONE)
    is_sharded = (
        is_prepared or objects(setting(loader, "sampler"), types.DISTRIBUTED_SAMPLER) or dataset.ranked or dataset.local
    )
    if not is_sharded:
        return AbstractObject()
    taint = Taint(local=state.origin("this rank's batch", node), samples=loader if is_prepared else None)
    collated = objects(loader.holds[0]) if loader.holds and not state.unit.pads_to_one_length else []
    return _shaped_like(state, collated[0], taint) if collated else unknown(taint)


def _shaped_like(state: State, collated: Value, taint: Taint) -> AbstractObject:
    """A batch with the structure that the collator gives it, to know which of its parts are padded."""
    if isinstance(collated, AbstractObject) and collated.items and collated.type == types.TUPLE:
        return sequence(types.TUPLE, tuple(_shaped_like(state, item, taint) for item in collated.items))
    if isinstance(collated, AbstractObject) and collated.type == types.DICT and collated.store is not None:
        entries: dict[object, Value] = {
            key: _shaped_like(state, item, taint) for key, item in collated.store.values.items()
        }
        result = containers.table(state, entries, is_exact=False)
        result.taint = taint
        return result
    result = unknown(taint)
    for obj in objects(collated):
        result.traits = obj.traits & (Trait.RAGGED | Trait.PADS_LABELS)
    return result


def length(state: State, loader: AbstractObject, node: ast.expr) -> Value:
    is_sharded = bool(loader.traits & Trait.PREPARED)
    whole = loader.inner if is_sharded and isinstance(loader.inner, AbstractObject) else loader
    steps = Length(whole, -1 if is_sharded else 0, state.origin("the length is taken here", node))
    return unknown(Taint(length=steps, uneven=loader.taint.uneven))


def _pads_per_batch(made: LibraryCall, default: bool) -> bool:
    padding = made.value("padding")
    return default if padding is None else any(is_surely(atom, True, "longest") for atom in atoms(padding))


def padded(state: State, made: LibraryCall) -> Value:
    result = unknown(taint_of_all([argument.value for argument in made.arguments.every()]))
    if is_surely(made.value("padding"), "max_length"):
        state.unit.pads_to_one_length = True
    if made.spec.traits & Trait.RAGGED or _pads_per_batch(made, default=made.title == "pad"):
        result.traits = Trait.RAGGED
    return result


def _collator(state: State, made: LibraryCall) -> Value:
    collator = library_calls.new(made)
    if made.spec.traits & Trait.PADS_INPUTS and _pads_per_batch(made, default=True):
        collator.traits |= Trait.RAGGED
    return collator


def _transform(state: State, made: LibraryCall) -> Value:
    transform = library_calls.first(made)
    receiver = made.value("self") or AbstractObject()
    if made.is_dropped:
        for dataset in objects(receiver):
            dataset.holds += (transform,)
        return NONE
    result = instance(types.DATASET, taint_of(receiver))
    result.holds, result.name = (transform, receiver), "map"
    result.parent = next(iter(objects(receiver)), None)
    return result


def _partition(state: State, made: LibraryCall) -> Value | None:
    """One share of something for each rank."""
    whole = made.value("inputs") or made.value("ary") or made.value("self") or AbstractObject()
    taint = taint_of_all([whole, *(argument.value for argument in made.arguments.every())])
    is_even = any(map(containers.divides_evenly, objects(whole)))
    here = state.origin("this share", made.site.node)
    if made.title == "split_between_processes":
        is_even = is_even or not is_surely(made.value("apply_padding") or NONE, None, False)
        return unknown(Taint(ranked=here, uneven=None if is_even else here))
    if made.title == "shard":
        return unknown(taint._replace(uneven=here) if taint.ranked and not is_even else taint)
    result = unknown(taint)
    if taint.topics & Topic.PARALLELISM:
        result.traits = Trait.TRIMMED  # The number of pieces is a multiple of the world's size.
    elif not is_even:
        result.name, result.made = "partition", made
    return result


HANDLERS: dict[Role, library_calls.Handler] = {
    Role.LOADER: _loader,
    Role.SAMPLER: lambda state, made: library_calls.new(made),
    Role.COLLATOR: _collator,
    Role.TRANSFORM: _transform,
    Role.PARTITION: _partition,
}
