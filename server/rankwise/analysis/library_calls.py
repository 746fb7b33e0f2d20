"""Calls that the tables describe: records each, and does what its entry says."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import cache

from rankwise.analysis import (
    calls,
    collectives,
    data,
    files,
    iteration,
    job,
    launching,
    models,
    parameters,
    randomness,
    training,
    wrappers,
)
from rankwise.analysis import marks as marking
from rankwise.analysis.facts import LibraryCall, Sign
from rankwise.analysis.run import Run
from rankwise.analysis.values import (
    Argument,
    Arguments,
    Const,
    Function,
    Partial,
    Thing,
    Value,
    instance,
    marks_of_all,
    unknown,
)
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Call, Role, Trait

Handler = Callable[[Run, LibraryCall], Value | None]


def call(run: Run, name: str, spec: Call, receiver: Value | None, arguments: Arguments, node: ast.expr) -> Value:
    named = dict(zip(spec.parameters.split(), arguments.positional, strict=False))
    named.update(arguments.keywords)
    if receiver is not None:
        function = node.func if isinstance(node, ast.Call) else None
        named["self"] = Argument(receiver, function.value if isinstance(function, ast.Attribute) else None)
    order = run.order
    made = LibraryCall(run.site(node), name, spec, arguments, named)
    made.is_dropped = isinstance(run.statement, ast.Expr) and run.statement.value is node
    if name.startswith((types.ACCELERATOR, types.STATE, types.FABRIC)):
        run.saw(Sign.DISTRIBUTED)
    if (spec.collective and not spec.if_sharded) or (spec.traits and spec.traits & Trait.NEEDS_GROUP):
        job.check_group(run, made)
    if spec.traits and spec.traits & Trait.TOUCHES_CUDA:
        run.facts.cuda_uses.append(made)
    for parameter in spec.devices.split():
        if parameter in named:
            job.use_device(run, named[parameter], node)
    if spec.needs_bare:
        wrappers.check_arguments(run, made)
    if spec.if_sharded and not spec.writes and run.facts.files:
        files.notice_mention(run, first(made), node)
    if spec.collective:
        collectives.record_call(run, made)
    if spec.writes or spec.reads:
        files.record(run, made)
    handler = _handlers().get(spec.role) if spec.role else None
    result = (handler(run, made) if handler is not None else None) or _plain_result(run, made)
    for parameter in spec.syncs.split():
        if parameter == "return":
            result = unknown(marking.agreed(result.marks))
        elif parameter in named:
            collectives.synchronise(run, named[parameter])
    made.result = result
    is_recorded = spec.writes or spec.reads or (run.facts.cuda_uses and run.facts.cuda_uses[-1] is made)
    if spec.role in _UNRECORDED and run.order == order + 1 and not is_recorded:
        run.order = order  # Nothing was recorded, so a function that made this call can be skipped next time.
    elif spec.role is not None:
        run.facts.calls[spec.role].append(made)
    return result


def _plain_result(run: Run, made: LibraryCall) -> Value:
    spec = made.spec
    if spec.gives is not None:
        return job.given_by(run, made, spec.gives)
    if spec.traits and spec.traits & (Trait.RAGGED | Trait.PADS_INPUTS):
        return data.padded(run, made)
    marks = marks_of_all([argument.value for argument in made.arguments.every()])
    if not spec.makes:
        return unknown(marks._replace(samples=None, length=None, weights=()) if marks is not marking.NONE else marks)
    result = new(made)
    if spec.makes == types.INTEGER:
        return run.answers.setdefault(made.name, result)
    if result.is_a(types.DATASET):
        result.marks = marking.Marks(local=marks.local, ranked=marks.ranked, doubt=marks.doubt, uneven=marks.uneven)
        given = (*(argument.value for argument in made.arguments.every()), made.arguments.spread)
        result.holds = tuple(value for value in given if value is not None)
    return result


def new(made: LibraryCall) -> Thing:
    """The object that a call makes. In `super().__init__(...)` it exists already."""
    receiver = made.value("self")
    is_initialiser = isinstance(receiver, Thing) and receiver.cls is not None and receiver.is_a(made.spec.makes)
    result = receiver if is_initialiser and isinstance(receiver, Thing) else instance(made.spec.makes)
    result.made = made
    if made.spec.traits and not is_initialiser:
        result.traits = made.spec.traits
    return result


def first(made: LibraryCall) -> Value:
    """The first argument, however it was passed."""
    given = made.arguments.every()
    return made.value(made.spec.parameters.partition(" ")[0]) or (given[0].value if given else Thing())


def _first_argument(run: Run, made: LibraryCall) -> Value:
    return made.value("val") or first(made)


def _iterate(run: Run, made: LibraryCall) -> Value:
    result = iteration.iterator(made.title, [first(made)] if made.arguments.positional else [])
    if made.name.startswith("itertools") and result.marks.uneven:
        result.marks = result.marks._replace(uneven=None)
    return result


def _invoke(run: Run, made: LibraryCall) -> Value:
    main = first(made)
    if isinstance(main, Function):
        given = [made.named["self"]] if "self" in made.named else []
        calls.call(run, main, Arguments(given, spread=parameters.UNSEEN), made.site.node)  # type: ignore[arg-type]
    return Thing()


def _partial(run: Run, made: LibraryCall) -> Value | None:
    given = made.arguments
    if not given.positional:
        return None
    return Partial(given.positional[0].value, Arguments(given.positional[1:], given.keywords, given.spread))


def _namespace(run: Run, made: LibraryCall) -> Value:
    """Its constants are settings, and what they are today must not rule code out."""
    result = Thing()
    result.store = run.memory.store()
    given = made.arguments.keywords.items()
    result.store.values.update({name: each.value for name, each in given if not isinstance(each.value, Const)})
    return result


def _context_manager(run: Run, made: LibraryCall) -> Value:
    function = first(made)
    if isinstance(function, Function):
        function.is_context_manager = True
    return function


def _region(run: Run, made: LibraryCall) -> Value:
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
        Role.RECEIVER: lambda run, made: made.value("self"),
        Role.ITERATE: _iterate,
        Role.INVOKE: _invoke,
        Role.PARTIAL: _partial,
        Role.NAMESPACE: _namespace,
        Role.CONTEXT_MANAGER: _context_manager,
        Role.REGION: _region,
        **job.HANDLERS,
        **launching.HANDLERS,
        **models.HANDLERS,
        **wrappers.HANDLERS,
        **training.HANDLERS,
        **data.HANDLERS,
        **randomness.HANDLERS,
        **files.HANDLERS,
    }
