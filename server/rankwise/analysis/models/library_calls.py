"""Calls that the tables describe: records each, and does what its entry says."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import cache

from rankwise.analysis.domain.taint import CLEAN, Taint, agreed
from rankwise.analysis.domain.values import (
    AbstractObject,
    Argument,
    Arguments,
    Const,
    Function,
    Partial,
    Value,
    instance,
    taint_of_all,
    unknown,
)
from rankwise.analysis.facts import DistributedEvidence, LibraryCall
from rankwise.analysis.interpreter import calls, iteration, parameters
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import (
    collectives,
    data,
    distributed,
    files,
    launching,
    networks,
    randomness,
    training,
    wrappers,
)
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Call, Role, Trait

Handler = Callable[[State, LibraryCall], Value | None]


def call(state: State, name: str, spec: Call, receiver: Value | None, arguments: Arguments, node: ast.expr) -> Value:
    named = dict(zip(spec.parameters.split(), arguments.positional, strict=False))
    named.update(arguments.keywords)
    if receiver is not None:
        function = node.func if isinstance(node, ast.Call) else None
        named["self"] = Argument(receiver, function.value if isinstance(function, ast.Attribute) else None)
    order = state.order
    made = LibraryCall(state.site(node), name, spec, arguments, named)
    made.is_dropped = isinstance(state.statement, ast.Expr) and state.statement.value is node
    if name.startswith((types.ACCELERATOR, types.STATE, types.FABRIC)):
        state.saw(DistributedEvidence.DISTRIBUTED)
    if (spec.collective and not spec.if_sharded) or (spec.traits and spec.traits & Trait.NEEDS_GROUP):
        distributed.check_group(state, made)
    if spec.traits and spec.traits & Trait.TOUCHES_CUDA:
        state.facts.cuda_uses.append(made)
    for parameter in spec.devices.split():
        if parameter in named:
            distributed.use_device(state, named[parameter], node)
    if spec.needs_bare:
        wrappers.check_arguments(state, made)
    if spec.if_sharded and not spec.writes and state.facts.files:
        files.notice_mention(state, first(made), node)
    if spec.collective:
        collectives.record_call(state, made)
    if spec.writes or spec.reads:
        files.record(state, made)
    handler = _handlers().get(spec.role) if spec.role else None
    result = (handler(state, made) if handler is not None else None) or _plain_result(state, made)
    for parameter in spec.syncs.split():
        if parameter == "return":
            result = unknown(agreed(result.taint))
        elif parameter in named:
            collectives.synchronise(state, named[parameter])
    made.result = result
    is_recorded = spec.writes or spec.reads or (state.facts.cuda_uses and state.facts.cuda_uses[-1] is made)
    if spec.role in _UNRECORDED and state.order == order + 1 and not is_recorded:
        state.order = order  # Nothing was recorded, so a function that made this call can be skipped next time.
    elif spec.role is not None:
        state.facts.calls[spec.role].append(made)
    return result


def _plain_result(state: State, made: LibraryCall) -> Value:
    spec = made.spec
    if spec.gives is not None:
        return distributed.given_by(state, made, spec.gives)
    if spec.traits and spec.traits & (Trait.RAGGED | Trait.PADS_INPUTS):
        return data.padded(state, made)
    taint = taint_of_all([argument.value for argument in made.arguments.every()])
    if not spec.makes:
        return unknown(taint._replace(samples=None, length=None, weights=()) if taint is not CLEAN else taint)
    result = new(made)
    if spec.makes == types.INTEGER:
        return state.answers.setdefault(made.name, result)
    if result.is_a(types.DATASET):
        result.taint = Taint(local=taint.local, ranked=taint.ranked, doubt=taint.doubt, uneven=taint.uneven)
        given = (*(argument.value for argument in made.arguments.every()), made.arguments.spread)
        result.holds = tuple(value for value in given if value is not None)
    return result


def new(made: LibraryCall) -> AbstractObject:
    """The object that a call makes. In `super().__init__(...)` it exists already."""
    receiver = made.value("self")
    is_initialiser = (
        isinstance(receiver, AbstractObject) and receiver.cls is not None and receiver.is_a(made.spec.makes)
    )
    result = receiver if is_initialiser and isinstance(receiver, AbstractObject) else instance(made.spec.makes)
    result.made = made
    if made.spec.traits and not is_initialiser:
        result.traits = made.spec.traits
    return result


def first(made: LibraryCall) -> Value:
    """The first argument, however it was passed."""
    given = made.arguments.every()
    return made.value(made.spec.parameters.partition(" ")[0]) or (given[0].value if given else AbstractObject())


def _first_argument(state: State, made: LibraryCall) -> Value:
    return made.value("val") or first(made)


def _iterate(state: State, made: LibraryCall) -> Value:
    result = iteration.iterator(made.title, [first(made)] if made.arguments.positional else [])
    if made.name.startswith("itertools") and result.taint.uneven:
        result.taint = result.taint._replace(uneven=None)
    return result


def _invoke(state: State, made: LibraryCall) -> Value:
    main = first(made)
    if isinstance(main, Function):
        given = [made.named["self"]] if "self" in made.named else []
        calls.call(state, main, Arguments(given, spread=parameters.UNSEEN), made.site.node)  # type: ignore[arg-type]
    return AbstractObject()


def _partial(state: State, made: LibraryCall) -> Value | None:
    given = made.arguments
    if not given.positional:
        return None
    return Partial(given.positional[0].value, Arguments(given.positional[1:], given.keywords, given.spread))


def _namespace(state: State, made: LibraryCall) -> Value:
    """Its constants are settings, and what they are today must not rule code out."""
    result = AbstractObject()
    result.store = state.memory.store()
    given = made.arguments.keywords.items()
    result.store.values.update({name: each.value for name, each in given if not isinstance(each.value, Const)})
    return result


def _context_manager(state: State, made: LibraryCall) -> Value:
    function = first(made)
    if isinstance(function, Function):
        function.is_context_manager = True
    return function


def _region(state: State, made: LibraryCall) -> Value:
    decorated = made.arguments.positional[0].value if made.arguments.positional else None
    if isinstance(decorated, Function):
        decorated.region = made.spec.traits
        return decorated
    result = instance(made.spec.makes)
    result.traits = made.spec.traits
    return result


_UNRECORDED = frozenset(
    {None, Role.FIRST_ARGUMENT, Role.RECEIVER, Role.ITERATE, Role.PARTIAL, Role.PATH, Role.EXISTS, Role.ENVIRONMENT}
    | {Role.MOVE, Role.CONTEXT_MANAGER, Role.CLOCK, Role.NAMESPACE}
)


@cache
def _handlers() -> dict[Role, Handler]:
    return {
        Role.FIRST_ARGUMENT: _first_argument,
        Role.RECEIVER: lambda state, made: made.value("self"),
        Role.ITERATE: _iterate,
        Role.INVOKE: _invoke,
        Role.PARTIAL: _partial,
        Role.NAMESPACE: _namespace,
        Role.CONTEXT_MANAGER: _context_manager,
        Role.REGION: _region,
        **distributed.HANDLERS,
        **launching.HANDLERS,
        **networks.HANDLERS,
        **wrappers.HANDLERS,
        **training.HANDLERS,
        **data.HANDLERS,
        **randomness.HANDLERS,
        **files.HANDLERS,
    }
