"""Whether a call can matter. That depends on the callee and on its arguments, never on what was followed before."""

from __future__ import annotations

from rankwise.analysis.domain.lanes import RANKS
from rankwise.analysis.domain.unions import atoms, contents_of
from rankwise.analysis.domain.values import (
    AbstractObject,
    Arguments,
    Bound,
    Class,
    Const,
    Dictionary,
    External,
    Function,
    GuardedUnion,
    Instance,
    Options,
    Partial,
    Series,
    Value,
    Wrapper,
)
from rankwise.analysis.summaries import effects
from rankwise.analysis.summaries.call_graph import CallGraph, node_of
from rankwise.analysis.summaries.effects import Effect
from rankwise.analysis.summaries.mentions import mentions_of
from rankwise.libraries import types

_IN_RESULT = Effect.MAKES | Effect.DRAWS
_CHANGING = ("append", "extend", "update", "insert", "add", "pop", "setdefault")
_MADE = (
    types.MODULE,
    types.PRETRAINED,
    types.PEFT_MODEL,
    types.DIFFUSION_MODEL,
    types.DATASET,
    types.OPTIMIZER,
    types.SCHEDULER,
    types.TOKENIZER,
    types.DEVICE,
    types.FILE,
)
_TELLING = (types.ACCELERATOR, types.STATE, types.FABRIC, types.LOADER, types.DISTRIBUTED_SAMPLER, types.TRAINER)


def may_matter(graph: CallGraph, function: Function, arguments: Arguments, wanted: int, is_used: bool) -> bool:
    """`wanted` has the effects that can show at this call. `is_used` says whether its result is looked at."""
    mentions = mentions_of(function.node)
    gives = is_used and mentions.returns
    changes = bool(mentions.assigned) or not mentions.attributes.isdisjoint(_CHANGING)
    leaves_trace = bool(wanted & _IN_RESULT) and (gives or changes)
    if function.scope.parent is not None or mentions.rebinds:
        return True
    given = [argument.value for argument in arguments.every()] + ([arguments.spread] if arguments.spread else [])
    if function.scope.module.is_entry:
        known = function.scope.store.values
        given += [
            known[chain[0]]
            for chain in mentions.chains
            if isinstance(known.get(chain[0]), AbstractObject | GuardedUnion)
        ]
    if any(map(is_telling, given)) or (leaves_trace and any(map(_is_known, given))):
        return True
    if graph.reaches(node_of(function), wanted if leaves_trace else wanted & ~_IN_RESULT):
        return True
    return any(_may_act(graph, value, wanted & ~_IN_RESULT, set()) for value in given)


def _is_known(value: Value) -> bool:
    """Whether something is known of it that a result, or a changed object, should keep."""
    if type(value) is GuardedUnion:
        return any(_is_known(atom) for _, atom in value.alternatives)
    taint = value.taint
    if taint.local or taint.ranked or taint.uneven or taint.forwards or taint.weights or taint.length:
        return True
    if type(value) is Const:
        return value.value is None or value.world
    if type(value) in (Series, Dictionary, Instance) and isinstance(value, AbstractObject):
        return value.is_a(types.MODULE) or any(
            type(each) is not Const and each.taint.may_differ for each in contents_of(value)
        )
    return isinstance(value, AbstractObject) and (bool(value.traits) or type(value) is Options or value.type in _MADE)


def _may_act(graph: CallGraph, value: Value, wanted: int, seen: set[Value]) -> bool:
    """Whether using it may have an effect: the call graph does not know what a function's parameters are."""
    if type(value) is Const or value in seen or (type(value) is AbstractObject and not (value.store or value.holds)):
        return False
    seen.add(value)
    if isinstance(value, Bound | Partial):
        parts = (
            (value.function, value.receiver)
            if isinstance(value, Bound)
            else (value.callee, *(each.value for each in value.arguments.every()))
        )
    elif isinstance(value, Function | Class):
        return value.scope.parent is not None or graph.reaches(node_of(value), wanted)
    elif isinstance(value, AbstractObject):
        parts = (*([value.cls] if type(value) is Instance else ()), *contents_of(value))
    else:
        return (
            isinstance(value, External) and bool(effects.of_library_name(value.name) & wanted)
            if type(value) is not GuardedUnion
            else any(_may_act(graph, atom, wanted, seen) for atom in atoms(value))
        )
    return any(is_telling(part) or _may_act(graph, part, wanted, seen) for part in parts)


def is_telling(value: Value) -> bool:
    """Whether it is a wrapper, a loader or an accelerator, holds one as an item, or differs between ranks."""
    if type(value) is GuardedUnion:
        return any(when.lanes & RANKS not in (0, RANKS) or is_telling(atom) for when, atom in value.alternatives)
    if type(value) in (Series, Dictionary) and isinstance(value, AbstractObject):
        return any(type(atom) is Wrapper for each in contents_of(value) for atom in atoms(each))
    return type(value) is Wrapper or (isinstance(value, AbstractObject) and value.type in _TELLING)
