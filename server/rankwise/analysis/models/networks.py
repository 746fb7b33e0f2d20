"""Models: how they are made, frozen, changed and saved."""

from __future__ import annotations

import ast
import copy

from rankwise.analysis.domain import join
from rankwise.analysis.domain.lanes import RANKS
from rankwise.analysis.domain.taint import Taint
from rankwise.analysis.domain.values import (
    AbstractObject,
    Value,
    constants,
    instance,
    is_surely,
    objects,
    taint_of_all,
    unknown,
)
from rankwise.analysis.facts import LibraryCall
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import collectives, library_calls, wrappers
from rankwise.libraries import conventions, types
from rankwise.libraries.vocabulary import Role, Trait


def is_model(obj: AbstractObject) -> None:
    """Notes that something was used as only a model is."""
    if wrappers.is_wrapper(obj):
        obj.certain = True
    elif not obj.type and obj.cls is None:
        obj.type = types.MODULE


def notice_assignment(state: State, owner: AbstractObject, name: str, value: Value, node: ast.expr) -> None:
    if name == "requires_grad":
        _set_frozen(state, owner, value)
    elif owner.is_a(types.MODULE) and any(obj.is_a(types.MODULE) for obj in objects(value)):
        _note_change(state, owner, node)


def _note_change(state: State, model: AbstractObject, node: ast.AST) -> None:
    is_own = state.frame.function is not None and state.frame.scope.store.values.get("self") is model
    if state.live & RANKS not in (0, RANKS) and not is_own:
        earlier = model.changed
        site = state.site(node)
        covered = earlier.lanes | site.lanes if earlier is not None else 0
        model.changed = None if covered & RANKS == RANKS else earlier or site


def notice_escape(obj: AbstractObject) -> None:
    """Unseen code may thaw a model."""
    if obj.traits & Trait.FROZEN:
        obj.traits &= ~Trait.FROZEN


def _set_frozen(state: State, obj: AbstractObject, requires_grad: Value | None) -> None:
    if is_surely(requires_grad, False):
        whole = obj.parent if obj.type == types.PARAMETER else obj
        is_conditional = (
            obj.type == types.PARAMETER and state.region is not None and state.guard is not state.region.guard
        )
        if whole is not None and not is_conditional:
            whole.traits |= Trait.FROZEN
    else:
        _thaw(obj)


def _thaw(obj: AbstractObject | None) -> None:
    while obj is not None:
        notice_escape(obj)
        obj = obj.parent


def _freeze(state: State, made: LibraryCall) -> Value | None:
    for obj in objects(made.value("self")):
        _set_frozen(state, obj, made.value("requires_grad"))
    return made.value("self")


def _parameters(state: State, made: LibraryCall) -> Value:
    result = instance(types.PARAMETER)
    result.name = made.title
    for model in objects(made.value("self")):
        is_model(model)
        _thaw(model)  # Asking for a frozen model's parameters is how some of them get trained after all.
        result.parent = model
    return result


def _model(state: State, made: LibraryCall) -> Value:
    model = library_calls.new(made)
    model.holds = tuple(argument.value for argument in made.arguments.every())
    if any(each in conventions.SPREADING_MAPS for each in constants(made.value("device_map"))):
        model.traits |= Trait.HOOKS
    return model


def _adapt(state: State, made: LibraryCall) -> Value | None:
    """A new model built around, or copied from, another."""
    source = library_calls.first(made)
    if not made.spec.makes:
        return join.mapped(source, state.live, _copied)
    model = library_calls.new(made)
    model.holds = (source,)
    for base in objects(source):
        model.traits |= base.traits & (Trait.HOOKS | Trait.PER_TOKEN)
    return model


def _copied(atom: Value) -> Value:
    if not isinstance(atom, AbstractObject):
        return atom
    twin = copy.copy(atom)
    twin.wrapper, twin.derived = None, None
    if atom.store is not None:
        twin.store = copy.copy(atom.store)
        twin.store.values = dict(atom.store.values)
    return twin


def _trait(state: State, made: LibraryCall) -> Value:
    model = made.value("module") or made.value("model") or made.value("self") or AbstractObject()
    # A buffer that a layer only may have is most often a fallback for old versions of torch.
    is_optional = (
        made.title == "register_buffer" and state.guard is not None and state.guard.decision.frame is state.frame
    )
    for obj in objects(model):
        is_model(obj)
        obj.traits |= Trait.NONE if is_optional else made.spec.traits
    return model


def _reshape(state: State, made: LibraryCall) -> None:
    for model in objects(made.value("self")):
        is_model(model)
        _thaw(model)
        if made.title != "register_to_config":
            _note_change(state, model, made.site.node)


def _move(state: State, made: LibraryCall) -> Value | None:
    moved = made.value("self")
    if isinstance(moved, AbstractObject) and join.is_plain(moved) and moved.taint.local:
        return unknown(moved.taint)  # A tensor's copy, which a collective may overwrite without touching the original.
    return moved


def _state_dict(state: State, made: LibraryCall) -> Value:
    for model in objects(made.value("self")):
        collectives.record_state_dict(state, made, model)
    return unknown(Taint(weights=(made,)))


def _generate(state: State, made: LibraryCall) -> Value:
    inputs = [argument.value for argument in made.arguments.every()]
    result = unknown(taint_of_all([*inputs, made.arguments.spread or AbstractObject()]))
    has_fixed_length = "min_new_tokens" in made.named or "min_length" in made.named
    if not has_fixed_length and any(
        obj.is_a(types.PRETRAINED) or obj.is_a(types.PEFT_MODEL) for obj in objects(made.value("self"))
    ):
        result.traits = Trait.RAGGED
    return result


HANDLERS: dict[Role, library_calls.Handler] = {
    Role.MODEL: _model,
    Role.ADAPT: _adapt,
    Role.TRAIT: _trait,
    Role.FREEZE: _freeze,
    Role.PARAMETERS: _parameters,
    Role.RESHAPE: _reshape,
    Role.MOVE: _move,
    Role.STATE_DICT: _state_dict,
    Role.GENERATE: _generate,
}
