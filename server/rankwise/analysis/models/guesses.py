"""Values of which only the name is known."""

from __future__ import annotations

import ast
from functools import cache

from rankwise.analysis import heuristics
from rankwise.analysis.domain.taint import CLEAN, DOUBT, Taint, Topic
from rankwise.analysis.domain.values import AbstractObject, Function, Parameter, Value
from rankwise.analysis.facts import DistributedEvidence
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


def argument(state: State, function: Function, parameter: ast.arg) -> Value:
    name = parameter.arg
    if name == "rank" and _uses_group(state, function):
        # Most likely it is the target of a spawn, whose index is both the rank and the device.
        state.unit.is_one_node = True
        return distributed.value_of(state, Meaning.RANK, parameter, is_guess=True)
    value = named(state, name, parameter)
    if isinstance(value, AbstractObject) and value.type == types.ACCELERATOR and state.frame.call is None:
        state.saw(DistributedEvidence.DISTRIBUTED)
    if not isinstance(value, AbstractObject) or value.type:
        return value
    passed = Parameter()
    passed.name, passed.taint = name, value.taint | (DOUBT if heuristics.may_be_for_main_only(name) else CLEAN)
    return passed


def _uses_group(state: State, function: Function) -> bool:
    effects = Effect.COLLECTIVE | Effect.SETUP
    return "world_size" in mentions_of(function.node).words or state.facts.graph.reaches(node_of(function), effects)
