"""Values of which only the name is known."""

from __future__ import annotations

import ast
from functools import cache

from rankwise.analysis import heuristics
from rankwise.analysis.domain import join
from rankwise.analysis.domain.taint import CLEAN, DOUBT, Taint, Topic
from rankwise.analysis.domain.unions import sequence
from rankwise.analysis.domain.values import TUPLE, AbstractObject, Function, Parameter, Value, unknown
from rankwise.analysis.facts import DistributedEvidence
from rankwise.analysis.interpreter import syntax
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import distributed
from rankwise.analysis.summaries.call_graph import node_of
from rankwise.analysis.summaries.effects import Effect
from rankwise.analysis.summaries.mentions import mentions_of
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Meaning


def named(state: State, name: str, node: ast.AST) -> Value:
    meaning = heuristics.MEANINGS.get(name)
    if meaning is not None:
        return distributed.value_of(state, meaning, node, is_guess=True)
    obj = AbstractObject()
    obj.name = name
    if name in heuristics.TYPES:
        obj.type = heuristics.TYPES[name]
    elif (taint := taint_by_name(name)) is not CLEAN:
        obj.taint = taint
    return obj


@cache
def taint_by_name(name: str) -> Taint:
    topics = Topic.STRATEGY if heuristics.may_tell_strategy(name) else 0
    topics |= Topic.PARALLELISM if heuristics.may_tell_parallelism(name) else 0
    doubt = heuristics.may_be_rank(name)
    return Taint(doubt=doubt, topics=topics) if doubt or topics else CLEAN


def result(state: State, target: ast.expr, value: Value) -> Value:
    """What unseen code returns goes by the names that take it, as in `rank, world_size = get_dist_info()`."""
    if not isinstance(target, ast.Tuple) or not join.is_plain(value) or value.taint.local or value.taint.ranked:
        return value
    names = [syntax.last_name(each).lower() for each in target.elts]
    meanings = [heuristics.MEANINGS.get(name) for name in names]
    if Meaning.WORLD_SIZE in meanings and "rank" in names:
        meanings[names.index("rank")] = Meaning.RANK
    if not {Meaning.RANK, Meaning.LOCAL_RANK} & set(meanings) or "" in names:
        return value
    return sequence(
        TUPLE,
        tuple(
            distributed.value_of(state, each, target, is_guess=True) if each else unknown(value.taint)
            for each in meanings
        ),
    )


def argument(state: State, function: Function, parameter: ast.arg) -> Value:
    name = parameter.arg
    if name == "rank" and _uses_group(state, function):
        # Most likely it is the target of a spawn, whose index is both the rank and the device.
        state.unit.is_one_node = True
        return distributed.value_of(state, Meaning.RANK, parameter, is_guess=True)
    meaning = heuristics.MEANINGS.get(name)
    if meaning is Meaning.IS_MAIN and _has_default(function, parameter):
        # It is written for one process and for several alike, and most of its callers guard it.
        state.saw(DistributedEvidence.TRAINER, in_passing=True)
        return distributed.where_in_job(state, meaning, parameter, is_guess=True)
    value = named(state, name, parameter)
    if isinstance(value, AbstractObject) and value.type == types.ACCELERATOR and state.frame.call is None:
        state.saw(DistributedEvidence.DISTRIBUTED)
    if not isinstance(value, AbstractObject) or value.type:
        return value
    passed = Parameter()
    passed.name, passed.taint = name, value.taint | (DOUBT if heuristics.may_be_for_main_only(name) else CLEAN)
    return passed


def _has_default(function: Function, parameter: ast.arg) -> bool:
    signature = function.node.args
    ordered = signature.posonlyargs + signature.args
    by_keyword = (each for each, default in zip(signature.kwonlyargs, signature.kw_defaults, strict=True) if default)
    return parameter in (*ordered[len(ordered) - len(signature.defaults) :], *by_keyword)


def _uses_group(state: State, function: Function) -> bool:
    effects = Effect.COLLECTIVE | Effect.SETUP
    return "world_size" in mentions_of(function.node).words or state.facts.graph.reaches(node_of(function), effects)
