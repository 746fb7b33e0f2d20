"""Calls that the tables describe: records each, and does what its entry says."""

from __future__ import annotations

import ast

from rankwise.analysis.domain import join
from rankwise.analysis.domain.taint import CLEAN, Taint, Topic
from rankwise.analysis.domain.unions import taint_of_all
from rankwise.analysis.domain.values import Argument, Arguments, Value, unknown
from rankwise.analysis.facts import DistributedEvidence, LibraryCall
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import (
    callbacks,
    collectives,
    data,
    devices,
    distributed,
    files,
    launching,
    networks,
    options,
    plumbing,
    randomness,
    scores,
    trackers,
    training,
    wrappers,
)
from rankwise.analysis.models.registry import HANDLERS, new_object
from rankwise.libraries import pytorch, types
from rankwise.libraries.vocabulary import Call, Strategies, Trait

_MODULES_WITH_HANDLERS = (callbacks, data, launching, networks, options, plumbing, randomness, trackers, training)


def call(state: State, name: str, spec: Call, receiver: Value | None, arguments: Arguments, node: ast.expr) -> Value:
    named = dict(zip(spec.parameters.split(), arguments.positional, strict=False))
    named.update(arguments.keywords)
    if receiver is not None:
        function = node.func if isinstance(node, ast.Call) else None
        named["self"] = Argument(receiver, function.value if isinstance(function, ast.Attribute) else None)
    made = LibraryCall(state.site(node), name, spec, arguments, named)
    made.is_dropped = isinstance(state.statement, ast.Expr) and state.statement.value is node
    if name.startswith((types.ACCELERATOR, types.STATE, types.FABRIC)) and not distributed.only_asks(state, name):
        state.saw(DistributedEvidence.DISTRIBUTED, in_passing=name == types.STATE)
    if name.startswith("deepspeed."):
        state.facts.considered |= Strategies.DEEPSPEED
    elif spec.strategies and not spec.if_sharded:
        state.facts.considered |= spec.strategies
    if (spec.collective and not spec.if_sharded) or (spec.traits and Trait.NEEDS_GROUP in spec.traits):
        distributed.check_group(state, made)
    if spec.traits and Trait.TOUCHES_CUDA in spec.traits:
        state.facts.cuda_uses.append(made)
    for parameter in spec.devices.split():
        if parameter in named:
            devices.use_device(state, named[parameter], node)
    if spec.needs_bare:
        wrappers.check_arguments(state, made)
    if spec.if_sharded and not spec.writes:
        files.notice_mention(state, made.first, node)
    if spec.collective:
        collectives.record_call(state, made)
    if spec.writes or spec.reads:
        files.record(state, made)
    handler = HANDLERS.get(spec.role) if spec.role else None
    result = (handler(state, made) if handler is not None else None) or _plain_result(state, made)
    drops_gradient = bool(spec.traits) and Trait.DROPS_GRADIENT in spec.traits
    is_differentiable = drops_gradient and bool(taint_of_all(each.value for each in arguments.every()).forwards)
    for parameter in spec.syncs.split():
        if parameter == "return":
            result = unknown(result.taint.agreed())
        elif parameter in named:
            collectives.synchronise(state, named[parameter])
    if is_differentiable:
        collectives.drop_gradient(state, made, made.value(spec.syncs) or result)
    if state.facts.iterations:
        scores.notice_call(state, made.title, None, [each.value for each in arguments.every()], node)
    made.result = result
    state.facts.library_calls.append(made)
    if spec.role is not None:
        state.facts.calls[spec.role].append(made)
    return result


def _plain_result(state: State, made: LibraryCall) -> Value:
    spec = made.spec
    if spec.gives is not None:
        return distributed.given_by(state, made, spec.gives)
    if spec.traits and spec.traits & (Trait.RAGGED | Trait.PADS_INPUTS):
        return data.padded(state, made)
    given = [argument.value for argument in made.arguments.every()]
    taint = taint_of_all(given)
    if not spec.makes:
        return unknown(taint._replace(samples=None, length=None, weights=()) if taint is not CLEAN else taint)
    result = new_object(made)
    if spec.makes == types.INTEGER:
        result.taint = Taint(doubt=made.name == pytorch.CURRENT_DEVICE, topics=Topic.PARALLELISM)
        return state.constants.remembered(made.name, lambda: result)
    if result.is_a(types.DATASET):
        result.taint = taint.of_difference()._replace(uneven=taint.uneven) if taint.may_differ else CLEAN
        result.holds = join.held(given if made.arguments.spread is None else [*given, made.arguments.spread])
    return result
