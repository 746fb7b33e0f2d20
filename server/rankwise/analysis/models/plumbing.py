"""Library calls that only pass values on, or say how a function is run."""

from __future__ import annotations

import ast

from rankwise.analysis.domain.values import AbstractObject, Arguments, Function, Options, Partial, Value
from rankwise.analysis.facts import LibraryCall
from rankwise.analysis.interpreter import calls, containers, iteration, parameters
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models.registry import handles, new_object
from rankwise.libraries.vocabulary import Role


@handles(Role.FIRST_ARGUMENT)
def _first_argument(state: State, made: LibraryCall) -> Value:
    return made.value("val") or made.first


@handles(Role.RECEIVER)
def _receiver(state: State, made: LibraryCall) -> Value | None:
    return made.value("self")


@handles(Role.ITERATE)
def _iterate(state: State, made: LibraryCall) -> Value:
    result = iteration.view(made.title, [made.first] if made.arguments.positional else [])
    if made.name.startswith("itertools") and result.taint.uneven:
        result.taint = result.taint._replace(uneven=None)
    return result


@handles(Role.DICTIONARY)
def _dictionary(state: State, made: LibraryCall) -> Value:
    result = containers.table(state, {}, is_exact=made.title != "defaultdict")
    if made.title != "defaultdict":
        containers.update(state, result, made.arguments)
    return result


@handles(Role.INVOKE)
def _invoke(state: State, made: LibraryCall) -> Value:
    if isinstance(made.first, Function) and isinstance(made.site.node, ast.expr):
        given = [made.named["self"]] if "self" in made.named else []
        calls.call(
            state, made.first, Arguments(given, spread=parameters.UNSEEN if given else Options()), made.site.node
        )
    return AbstractObject()


@handles(Role.PARTIAL)
def _partial(state: State, made: LibraryCall) -> Value | None:
    given = made.arguments
    if not given.positional:
        return None
    return Partial(given.positional[0].value, Arguments(given.positional[1:], given.keywords, given.spread))


@handles(Role.CONTEXT_MANAGER)
def _context_manager(state: State, made: LibraryCall) -> Value:
    if isinstance(made.first, Function):
        made.first.is_context_manager = True
    return made.first


@handles(Role.REGION)
def _region(state: State, made: LibraryCall) -> Value:
    decorated = made.arguments.positional[0].value if made.arguments.positional else None
    if isinstance(decorated, Function):
        decorated.region = made.spec.traits
        return decorated
    return new_object(made)
