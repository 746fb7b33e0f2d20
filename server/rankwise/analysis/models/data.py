"""Datasets, samplers, loaders and collators."""

from __future__ import annotations

import ast

from rankwise.analysis.domain import join
from rankwise.analysis.domain.lanes import RANKS
from rankwise.analysis.domain.paths import Region
from rankwise.analysis.domain.taint import CLEAN, Length, Taint, Topic
from rankwise.analysis.domain.unions import (
    alternatives,
    atoms,
    by_rank,
    is_surely,
    objects,
    sequence,
    taint_of,
    taint_of_all,
)
from rankwise.analysis.domain.values import (
    NONE,
    TUPLE,
    AbstractObject,
    Bound,
    Dictionary,
    Function,
    Instance,
    Partial,
    Series,
    Value,
    Wrapper,
    instance,
    unknown,
)
from rankwise.analysis.facts import Iteration, LibraryCall, PartialState
from rankwise.analysis.interpreter import attributes, containers
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import collectives, layers, randomness, tensors, unknown_calls, wrappers
from rankwise.analysis.models.registry import handles, new_object
from rankwise.analysis.summaries.call_graph import node_of
from rankwise.analysis.summaries.effects import Effect
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role, Trait


def setting(loader: AbstractObject, name: str) -> Value | None:
    return loader.made.value(name) if loader.made is not None else None


def has_sampler(loader: AbstractObject) -> bool:
    return any(not is_surely(setting(loader, name) or NONE, None) for name in ("sampler", "batch_sampler"))


@handles(Role.LOADER)
def _loader(state: State, made: LibraryCall) -> Value:
    loader = new_object(made)
    dataset = made.value("dataset") or AbstractObject()
    state.facts.seeded[made] = randomness.agree(state, "torch")
    taint = taint_of(dataset)
    if taint.uneven and not has_sampler(loader):
        loader.taint = Taint(uneven=taint.uneven)
    for stream in objects(dataset, types.ITERABLE_DATASET):
        loader.traits |= Trait.ITERABLE
        if type(stream) is Instance and isinstance(attributes.find(stream.cls, "__iter__"), Function):
            _look_into_stream(state, loader, stream, made)
    check_shared(state, made, dataset)
    collate = made.value("collate_fn")
    node = made.node("collate_fn")
    for atom in atoms(collate):
        if isinstance(atom, Function | Bound | Partial) and node is not None:
            loader.holds = (unknown_calls.run_unseen(state, atom, node),)
        elif isinstance(atom, AbstractObject) and atom.traits & Trait.RAGGED:
            loader.holds = (atom,)
    return loader


def _look_into_stream(state: State, loader: AbstractObject, stream: Instance, made: LibraryCall) -> None:
    """An iterable dataset decides by itself how many batches each rank gets."""
    node = made.site.node
    if isinstance(node, ast.expr) and (
        stream.taint.ranked or state.facts.graph.reaches(node_of(stream.cls), Effect.RANK | Effect.DOUBT)
    ):
        produced = unknown_calls.run_unseen(state, attributes.read(state, stream, "__iter__", node), node)
        if uneven := next((atom.taint.uneven for atom in atoms(produced) if atom.taint.uneven), None):
            loader.taint = Taint(uneven=uneven)


def check_shared(state: State, made: LibraryCall, dataset: Value) -> None:
    """Finds a dataset that only some ranks have mapped or filtered."""
    options = alternatives(dataset, state.live & RANKS)
    for when, atom in options:
        origin = atom
        while isinstance(origin, AbstractObject) and origin.changed is not None and origin.parent is not None:
            cause, origin = origin.changed, origin.parent
            others = (other for other in options if not other.when.lanes & when.lanes & RANKS)
            if any(
                other.atom is origin or getattr(other.atom, "parent", None) is origin is not atom
                for other in others
                if not getattr(other.atom, "changed", None)
            ):
                state.facts.partial_state.append(PartialState(made.site, "", when.lanes & RANKS, "changed", cause))


def prepared(state: State, atom: Value) -> Value:
    if not isinstance(atom, AbstractObject) or (atom.traits & Trait.PREPARED):
        return atom
    loader = Wrapper(types.LOADER, atom)
    loader.made, loader.holds, loader.traits = atom.made, atom.holds, atom.traits | Trait.PREPARED
    atom.update(state.memory, wrapper=loader)
    return loader


def train_on(state: State, loader: Value, node: ast.AST) -> None:
    """A library goes through this loader on every rank, and trains on it."""
    state.facts.iterations += [Iteration(state.site(node), each, None) for each in objects(loader, types.LOADER)]


def element(state: State, obj: AbstractObject, node: ast.expr, loop: Region | None) -> Value | None:
    if wrappers.is_wrapper(obj) and wrappers.is_prepared(obj) and not obj.certain:
        # Only now does it show what `prepare` was given.
        return join.mapped(obj.inner, state.live, lambda atom: _start(state, prepared(state, atom), node, loop))
    if obj.type == types.PARAMETER:
        name = unknown(Taint(weights=(obj.made,)) if obj.made else CLEAN)
        return sequence(TUPLE, (name, obj)) if obj.name == "named_parameters" else obj
    if obj.name == "items" and obj.parent is not None and obj.parent.taint.weights:
        return sequence(TUPLE, (unknown(obj.parent.taint), unknown(obj.taint)))  # The prefix is in the keys.
    if obj.type == types.DISTRIBUTED_SAMPLER:
        return unknown(Taint(local=state.origin("an index of this rank's batch", node)))
    return _start(state, obj, node, loop) if obj.is_a(types.LOADER) else layers.any_layer(state, obj)


def _start(state: State, loader: Value, node: ast.expr, loop: Region | None) -> Value:
    if not isinstance(loader, AbstractObject):
        return AbstractObject()
    if loop is not None:
        loop.loaders += (loader,)
        state.facts.iterations.append(Iteration(state.site(node), loader, loop))
    # A prepared loader agrees on its shuffling with a broadcast, and an iterable one hands out each batch with one.
    is_fresh = loop is not None or any(isinstance(inner, ast.Call) for inner in ast.walk(node))
    if is_fresh and loader.traits & Trait.PREPARED and _communicates(loader):
        collectives.record(state, node, "the loop over the prepared loader", "broadcast")
    return _batch(state, loader, node)


def _communicates(loader: AbstractObject) -> bool:
    return bool(loader.traits & Trait.ITERABLE) or is_surely(setting(loader, "shuffle"), True)


def _batch(state: State, loader: AbstractObject, node: ast.expr) -> Value:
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
    if type(collated) is Series and collated.items and collated.type == TUPLE:
        return sequence(TUPLE, tuple(_shaped_like(state, item, taint) for item in collated.items))
    if type(collated) is Dictionary:
        entries: dict[object, Value] = {
            key: _shaped_like(state, item, taint) for key, item in collated.store.values.items()
        }
        table = containers.table(state, entries, is_exact=False)
        table.taint = taint
        return table
    result = unknown(taint)
    for obj in objects(collated):
        result.traits = obj.traits & (Trait.RAGGED | Trait.PADS_LABELS)
    return result


def length(state: State, loader: AbstractObject, node: ast.expr) -> Value:
    is_sharded = bool(loader.traits & Trait.PREPARED)
    whole = loader.inner if type(loader) is Wrapper and isinstance(loader.inner, AbstractObject) else loader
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


@handles(Role.COLLATOR)
def _collator(state: State, made: LibraryCall) -> Value:
    collator = new_object(made)
    if made.spec.traits & Trait.PADS_INPUTS and _pads_per_batch(made, default=True):
        collator.traits |= Trait.RAGGED
    return collator


@handles(Role.TRANSFORM)
def _transform(state: State, made: LibraryCall) -> Value:
    transform = made.first
    receiver = made.value("self") or AbstractObject()
    if made.is_dropped:
        for dataset in objects(receiver):
            dataset.update(state.memory, holds=(*dataset.holds, transform))
        return NONE
    result = instance(types.DATASET, taint_of(receiver))
    result.holds, result.name = (transform, receiver), "map"
    result.parent = next(iter(objects(receiver)), None)
    return result


@handles(Role.PARTITION)
def _partition(state: State, made: LibraryCall) -> Value | None:
    """One share of something for each rank."""
    whole = made.value("inputs") or made.value("ary") or made.value("self") or AbstractObject()
    taint = taint_of_all([whole, *(argument.value for argument in made.arguments.every())])
    is_even = any(map(tensors.divides_evenly, objects(whole)))
    here = state.origin("this share", made.site.node)
    if made.title == "split_between_processes":
        is_even = is_even or not is_surely(made.value("apply_padding") or NONE, None, False)
        return unknown(Taint(ranked=here, uneven=None if is_even else here, share=made.site))
    if made.title in ("shard", "split_dataset_by_node") and by_rank(
        made.value("index") or made.value("rank") or NONE
    ) == (0, 1, 2, 3):
        taint = taint._replace(share=made.site)
    if made.title == "split_dataset_by_node":
        return unknown(taint)
    if made.title == "shard":
        return unknown(taint._replace(uneven=here) if taint.ranked and not is_even else taint)
    result = unknown(taint)
    if taint.topics & Topic.PARALLELISM:
        result.traits = Trait.TRIMMED  # The number of pieces is a multiple of the world's size.
    elif not is_even:
        result.name, result.made = "partition", made
    return result
