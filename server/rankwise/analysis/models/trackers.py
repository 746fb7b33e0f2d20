"""Trackers that a library starts, which it does on the main process only."""

from __future__ import annotations

import ast

from rankwise.analysis.domain.values import AbstractObject, Arguments, Value
from rankwise.analysis.facts import LibraryCall
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models.registry import handles, new_object
from rankwise.libraries import accelerate
from rankwise.libraries.vocabulary import Call, Role


@handles(Role.GET_TRACKER)
def _get_tracker(state: State, made: LibraryCall) -> Value:
    tracker = new_object(made)
    tracker.certain = False
    return tracker


def notice_use(state: State, tracker: AbstractObject, name: str, node: ast.expr) -> None:
    """The other ranks get a blank tracker, which has a few methods that do nothing, and no more."""
    if name not in accelerate.BLANK_TRACKER and tracker.made is not None:
        use = LibraryCall(state.site(node), f"{tracker.type}.{name}", Call(role=Role.TRACK), Arguments(), {})
        state.facts.calls[Role.TRACK].append(use)
