"""Calling a model: what that communicates, and what its result inherits."""

from __future__ import annotations

import ast

from rankwise.analysis import (
    attributes,
    calls,
    collectives,
    models,
    relevance,
    training,
    wrappers,
)
from rankwise.analysis import marks as marking
from rankwise.analysis.facts import Forward
from rankwise.analysis.lanes import RANKS
from rankwise.analysis.marks import Marks
from rankwise.analysis.run import Run
from rankwise.analysis.values import (
    Arguments,
    Function,
    Thing,
    Value,
    is_surely,
    marks_of,
    marks_of_all,
    things,
    unknown,
)
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Trait


def has_buffers(value: Value, seen: set[Thing] | None = None) -> bool | None:
    """Whether a model has buffers, if that is known."""
    answers: list[bool | None] = []
    is_whole, seen = seen is None, set() if seen is None else seen
    for thing in things(value):
        if thing in seen:
            continue
        seen.add(thing)
        if thing.traits & Trait.BUFFERS:
            return True
        if thing.traits & Trait.NO_BUFFERS:
            continue
        is_transparent = thing.type in (types.MODULE, types.LIST, types.TUPLE, types.DICT) and thing.certain
        if thing.cls is not None:
            is_transparent = not thing.cls.is_open and not thing.is_dynamic
        elif thing.type == types.MODULE:
            is_transparent = thing.made is not None and thing.made.name.startswith("torch.nn.")
        if not is_transparent:
            may_be_layer = thing.is_a(types.MODULE) or training.type_by_name(thing.name) == types.MODULE
            answers.append(None if is_whole or may_be_layer else False)
            continue
        parts = [*(thing.items or thing.holds), *(thing.store.values.values() if thing.store else ())]
        answers += [has_buffers(part, seen) for part in parts]
    return True if True in answers else None if None in answers else False


def forward(run: Run, model: Value, arguments: Arguments, node: ast.expr) -> Value:
    inputs = [argument.value for argument in arguments.every()]
    if arguments.spread is not None:
        inputs.append(arguments.spread)
    marks = marks_of_all(inputs)
    present = things(model, lanes=run.live & RANKS or run.live)
    for thing in present:
        models.is_model(thing)
    bare = things(wrappers.unwrapped(run, model), lanes=run.live & RANKS or run.live)
    tracked = _record_forward(run, model, present, node) if run.wrappers else None
    method = attributes.find(bare[0].cls, "forward") if len(bare) == 1 and bare[0].cls else None
    if isinstance(method, Function) and _has_ranks(method):
        live = run.live
        inside = marks_of(calls.follow(run, method, calls.with_receiver(bare[0], arguments), node))
        run.live = live
        marks = (
            inside
            if inside.local or any(each.site.frame.call is node for each in run.facts.collectives[-1:])
            else marks
        )
    if tracked is not None:
        marks = marking.combined(marks, Marks(forwards=(tracked,)))
    result = unknown(marks._replace(length=None, uneven=None) if marks.length or marks.uneven else marks)
    is_ragged = any(thing.traits & Trait.RAGGED for value in inputs for thing in things(value))
    if is_ragged and any(thing.traits & Trait.PER_TOKEN for thing in bare):
        result.traits = Trait.RAGGED | Trait.PER_TOKEN
    return result


def _has_ranks(method: Function) -> bool:
    return isinstance(method.node, ast.FunctionDef) and relevance.has_ranks(method.scope.module.source, method.node)


def _record_forward(run: Run, model: Value, present: list[Thing], node: ast.expr) -> Forward | None:
    around = [thing for thing in present if wrappers.is_wrapper(thing) or thing.traits & Trait.SHARDED]
    bypassed = next(
        (thing.wrapper for thing in present if thing.wrapper is not None and thing.wrapper not in around), None
    )
    if not around and bypassed is None:
        return None
    for wrapper in around[:1]:
        _record_communication(run, wrapper, node)
    # Where it may be either, the bare model counts only if a name for the wrapper was given it.
    if around and not any(each.wrapper in around and each.holds_in(run.frame) for each in run.facts.rebindings):
        bypassed = None
    elif around:
        bypassed = next((thing.wrapper for thing in present if thing.wrapper in around), None)
    record = Forward(run.site(node), model, bypassed)
    run.facts.forwards.append(record)
    return None if record.site.within(Trait.NO_GRAD) else record


def _record_communication(run: Run, wrapper: Thing, node: ast.expr) -> None:
    if wrapper.traits & Trait.SHARDED:
        is_certain: bool | None = True
    elif wrapper.type != types.DDP or wrapper.inner is None or _keeps_buffers_local(run, wrapper):
        return
    else:
        is_certain = has_buffers(wrapper.inner)
    if is_certain is not False and not (wrapper.made and "process_group" in wrapper.made.named):
        collective = collectives.record(run, node, "the forward pass", "forward", "forward")
        collective.is_certain, collective.model = bool(is_certain), wrapper


def _keeps_buffers_local(run: Run, wrapper: Thing) -> bool:
    settings = [wrapper.made]
    for accelerator in run.unit.accelerators if wrappers.is_prepared(wrapper) else ():
        for handlers in things(accelerator.value("kwargs_handlers")):
            settings += [thing.made for handler in handlers.items or handlers.holds for thing in things(handler)]
    given = [
        made.value(name)
        for made in settings
        if made is not None
        for name in ("broadcast_buffers", "forward_sync_buffers")
    ]
    return any(value is not None and not is_surely(value, True) for value in given)
