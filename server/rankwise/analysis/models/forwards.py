"""Calling a model: what that communicates, and what its result inherits."""

from __future__ import annotations

import ast
from functools import partial

from rankwise.analysis import heuristics
from rankwise.analysis.domain.lanes import RANKS
from rankwise.analysis.domain.taint import Taint
from rankwise.analysis.domain.unions import atoms, class_of, contents_of, is_surely, objects, taint_of, taint_of_all
from rankwise.analysis.domain.values import (
    DICT,
    LIST,
    TUPLE,
    AbstractObject,
    Arguments,
    Function,
    Instance,
    Value,
    Wrapper,
    unknown,
)
from rankwise.analysis.facts import Forward, LayerCall
from rankwise.analysis.interpreter import attributes, calls
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import collectives, layers, networks, scores, wrappers
from rankwise.analysis.summaries.call_graph import node_of
from rankwise.analysis.summaries.effects import Effect
from rankwise.analysis.summaries.mentions import mentions_of
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Trait


def has_buffers(value: Value, seen: set[AbstractObject] | None = None) -> bool | None:
    """Whether a model has buffers, if that is known."""
    answers: list[bool | None] = []
    is_whole, seen = seen is None, set() if seen is None else seen
    for obj in objects(value):
        if obj in seen:
            continue
        seen.add(obj)
        if obj.traits & Trait.BUFFERS:
            return True
        if obj.traits & Trait.NO_BUFFERS:
            continue
        is_transparent = obj.type in (types.MODULE, LIST, TUPLE, DICT) and obj.certain
        if type(obj) is Instance:
            # Where its layers were seen being made, what else was set on it by name is among its contents.
            is_transparent = not obj.cls.is_open and (not obj.is_dynamic or networks.has_layers(obj))
        elif obj.type == types.MODULE:
            is_transparent = obj.made is not None and obj.made.name.startswith("torch.nn.")
        if not is_transparent:
            may_be_layer = obj.is_a(types.MODULE) or heuristics.type_by_name(obj.name) == types.MODULE
            answers.append(None if is_whole or may_be_layer else False)
            continue
        answers += [has_buffers(part, seen) for part in contents_of(obj)]
    return True if True in answers else None if None in answers else False


def forward(state: State, model: Value, arguments: Arguments, node: ast.expr) -> Value:
    inputs = [argument.value for argument in arguments.every()]
    if arguments.spread is not None:
        inputs.append(arguments.spread)
    taint = taint_of_all(inputs)
    present = objects(model, lanes=state.live & RANKS or state.live)
    for obj in present:
        wrappers.note_model(obj)
    bare = objects(wrappers.unwrapped(state, model), lanes=state.live & RANKS or state.live)
    tracked = _record_forward(state, model, present, node) if state.facts.wrappers else None
    method = attributes.find(cls, "forward") if len(bare) == 1 and (cls := class_of(bare[0])) else None
    outer = state.forward
    if outer is not None:
        state.facts.layer_calls += [LayerCall(state.site(node), each, outer) for each in bare]
    taint = scores.of_output(state, taint)
    if isinstance(method, Function) and (
        _may_matter(state, method, bare[0], inputs) or _may_be_uneven(method, bare[0], tracked, outer)
    ):
        when, recorded = state.when, len(state.facts.collectives)
        state.forward = tracked or outer
        inside = taint_of(calls.follow(state, method, calls.with_receiver(bare[0], arguments), node))
        state.forward = outer
        state.resume(when, state.guard)
        if inside.local or len(state.facts.collectives) > recorded:
            taint = scores.of_output(state, inside)
        if inside.gathers and not inside.forwards:
            return unknown(taint)
    elif isinstance(method, Function) and taint.forwards and tracked is None and layers.may_make_zero(method):
        when = state.when  # It may be the loss function.
        calls.follow(state, method, calls.with_receiver(bare[0], arguments), node)
        state.resume(when, state.guard)
    if tracked is None and outer is not None and not state.site(node).within(Trait.NO_GRAD):
        taint = taint | Taint(forwards=(outer,))
    if tracked is not None:
        taint = taint | Taint(forwards=(tracked,))
        if not taint.may_differ and _is_training_pass(state, tracked):
            taint = taint._replace(local=state.origin("this rank's batch", node))
    result = unknown(taint._replace(length=None, uneven=None) if taint.length or taint.uneven else taint)
    is_ragged = any(obj.traits & Trait.RAGGED for value in inputs for obj in objects(value))
    if is_ragged and any(obj.traits & Trait.PER_TOKEN for obj in bare):
        result.traits = Trait.RAGGED | Trait.PER_TOKEN
    return result


def _is_training_pass(state: State, forward: Forward) -> bool:
    """Wherever its input came from, each rank trains on its own. A validation set may be the same on all."""
    is_parallel = any(obj.type != types.DATA_PARALLEL and wrappers.is_wrapper(obj) for obj in objects(forward.model))
    functions = (state.frame.function, *(function for _, _, function in forward.site.callers()))
    used = [mentions_of(each.node).attributes for each in functions if each]
    is_evaluating = any("eval" in each and "backward" not in each for each in used)
    return (
        is_parallel
        and not state.unit.is_script
        and not is_evaluating
        and any("backward" in each or "accumulate" in each for each in used)
    )


def _may_be_uneven(method: Function, model: AbstractObject, tracked: Forward | None, outer: Forward | None) -> bool:
    """Whether it is part of a training pass, in which the batch may decide which layers run."""
    if tracked is None and outer is None:
        return False
    return layers.may_skip_layer(method, is_outermost=outer is None) or layers.any_may_skip_layer(model)


def _may_matter(state: State, forward: Function, model: AbstractObject, inputs: list[Value]) -> bool:
    """A forward pass is arithmetic, unless it or a layer of the model has to do with ranks, or is given a wrapper."""
    layers = [cls for value in contents_of(model) for each in objects(value) if (cls := class_of(each))]
    members = [forward, *(found for cls in layers if isinstance(found := attributes.find(cls, "forward"), Function))]
    reaches = partial(state.facts.graph.reaches, effects=Effect.RANK | Effect.COLLECTIVE)
    return any(map(reaches, map(node_of, members))) or any(
        wrappers.is_wrapper(atom) for each in inputs for atom in atoms(each)
    )


def _record_forward(state: State, model: Value, present: list[AbstractObject], node: ast.expr) -> Forward | None:
    around = [obj for obj in present if wrappers.is_wrapper(obj) or obj.traits & Trait.SHARDED]
    bypassed = next((obj.wrapper for obj in present if obj.wrapper is not None and obj.wrapper not in around), None)
    if not around and bypassed is None:
        return None
    for wrapper in around[:1]:
        _record_communication(state, wrapper, node)
    # Where it may be either, the bare model counts only if a name for the wrapper was given it.
    if around and not any(each.wrapper in around and each.holds_in(state.frame) for each in state.facts.rebindings):
        bypassed = None
    elif around:
        bypassed = next((obj.wrapper for obj in present if obj.wrapper in around), None)
    record = Forward(state.site(node), model, bypassed)
    state.facts.forwards.append(record)
    return None if record.site.within(Trait.NO_GRAD) else record


def _record_communication(state: State, wrapper: AbstractObject, node: ast.expr) -> None:
    if wrapper.traits & Trait.SHARDED:
        is_certain: bool | None = True
    elif type(wrapper) is not Wrapper or wrapper.type != types.DDP or _keeps_buffers_local(state, wrapper):
        return
    else:
        is_certain = has_buffers(wrapper.inner)
    if is_certain is not False and not (wrapper.made and "process_group" in wrapper.made.named):
        collective = collectives.record(state, node, "the forward pass", "forward", "forward")
        collective.is_certain, collective.model = bool(is_certain), wrapper


def _keeps_buffers_local(state: State, wrapper: AbstractObject) -> bool:
    settings = [wrapper.made]
    for accelerator in state.unit.accelerators if wrappers.is_prepared(wrapper) else ():
        for handlers in objects(accelerator.value("kwargs_handlers")):
            settings += [obj.made for handler in contents_of(handlers) for obj in objects(handler)]
    given = [
        made.value(name)
        for made in settings
        if made is not None
        for name in ("broadcast_buffers", "forward_sync_buffers")
    ]
    return any(value is not None and not is_surely(value, True) for value in given)
