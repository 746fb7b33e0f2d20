"""The handlers of library calls, by the role that the tables give a call."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from rankwise.analysis.domain.values import AbstractObject, Instance, Value, instance
from rankwise.analysis.facts import LibraryCall
from rankwise.analysis.interpreter.state import State
from rankwise.libraries.vocabulary import Role, Trait

Handler = Callable[[State, LibraryCall], Value | None]
"""Gives the call's result, or None for the plain result that its table entry describes."""
HANDLERS: dict[Role, Handler] = {}
_Handler = TypeVar("_Handler", bound=Handler)


def handles(*roles: Role) -> Callable[[_Handler], _Handler]:
    def register(handler: _Handler) -> _Handler:
        HANDLERS.update(dict.fromkeys(roles, handler))
        return handler

    return register


def new_object(made: LibraryCall) -> AbstractObject:
    """The object that a call makes. In `super().__init__(...)` it exists already."""
    receiver = made.value("self")
    if type(receiver) is Instance and receiver.is_a(made.spec.makes):
        receiver.made = made
        return receiver
    result = instance(made.spec.makes)
    result.made, result.traits = made, made.spec.traits
    return result


def add_traits(state: State, obj: AbstractObject, traits: Trait) -> None:
    if obj.traits & traits != traits:
        obj.update(state.memory, traits=obj.traits | traits)
