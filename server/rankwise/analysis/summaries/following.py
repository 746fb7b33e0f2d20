"""Whether a call can matter. That depends on the callee and on its arguments, never on what was followed before."""

from __future__ import annotations

from rankwise.analysis.domain import join
from rankwise.analysis.domain.lanes import RANKS
from rankwise.analysis.domain.taint import CLEAN
from rankwise.analysis.domain.unions import atoms, contents_of
from rankwise.analysis.domain.values import (
    AbstractObject,
    Arguments,
    Const,
    Dictionary,
    Function,
    GuardedUnion,
    Series,
    Value,
    Wrapper,
)
from rankwise.analysis.summaries.call_graph import CallGraph, node_of
from rankwise.analysis.summaries.effects import Effect
from rankwise.analysis.summaries.mentions import mentions_of
from rankwise.libraries import types

_TELLING = (types.ACCELERATOR, types.STATE, types.FABRIC, types.LOADER, types.DISTRIBUTED_SAMPLER, types.TRAINER)


def may_matter(graph: CallGraph, function: Function, arguments: Arguments, is_used: bool) -> bool:
    """`is_used` says whether the caller does anything with the result."""
    mentions = mentions_of(function.node)
    if mentions.assigned or (is_used and mentions.returns) or function.scope.parent is not None:
        return True
    if any(not _is_inert(argument.value) for argument in arguments.every()):
        return True
    return graph.reaches(node_of(function), Effect.ANY) or not mentions.attributes.isdisjoint(("append", "update"))


def _is_inert(value: Value) -> bool:
    """Whether nothing that a function without effects does with it can show."""
    return value.taint is CLEAN and (type(value) is Const or join.is_plain(value))


def is_telling(value: Value) -> bool:
    """Whether it is a wrapper, a loader or an accelerator, holds one as an item, or differs between ranks."""
    if type(value) is GuardedUnion:
        return any(when.lanes & RANKS not in (0, RANKS) or is_telling(atom) for when, atom in value.alternatives)
    if type(value) in (Series, Dictionary) and isinstance(value, AbstractObject):
        return any(type(atom) is Wrapper for each in contents_of(value) for atom in atoms(each))
    return type(value) is Wrapper or (isinstance(value, AbstractObject) and value.type in _TELLING)
