"""Models: how they are made, frozen, changed and saved."""

from __future__ import annotations

import ast
import copy
from functools import partial

from rankwise.analysis.domain import join
from rankwise.analysis.domain.lanes import EVERY, RANKS
from rankwise.analysis.domain.memory import now
from rankwise.analysis.domain.taint import Taint
from rankwise.analysis.domain.unions import atoms, constants, is_surely, objects, sequence, taint_of, taint_of_all
from rankwise.analysis.domain.values import (
    FALSE,
    LIST,
    TRUE,
    TUPLE,
    AbstractObject,
    Arguments,
    Instance,
    Series,
    Value,
    Wrapper,
    instance,
    unknown,
)
from rankwise.analysis.facts import Freezing, LibraryCall
from rankwise.analysis.interpreter import attributes
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import collectives, scores, wrappers
from rankwise.analysis.models.registry import add_traits, handles, new_object
from rankwise.libraries import transformers, types
from rankwise.libraries.vocabulary import Role, Trait


def notice_assignment(state: State, owner: AbstractObject, name: str, value: Value, node: ast.expr) -> None:
    if name == "requires_grad":
        _set_frozen(state, owner, value, node)
    elif owner.is_a(types.MODULE) and any(obj.is_a(types.MODULE) for obj in objects(value)):
        _note_change(state, owner, node)


def is_partial(state: State) -> bool:
    """Whether a rank test keeps some ranks away from here."""
    return state.live & RANKS not in (0, RANKS) and state.guard is not None and state.guard.is_split


def _note_change(state: State, model: AbstractObject, node: ast.AST) -> None:
    is_own = state.frame.function is not None and state.frame.scope.store.values.get("self") is model
    if is_partial(state) and not is_own:
        # Not through the undo log: a change that the other ranks make on their own path cancels this one.
        earlier, site = model.changed, state.site(node)
        covered = earlier.lanes | site.lanes if earlier is not None else 0
        model.changed = None if covered & RANKS == RANKS else earlier or site


def has_layers(model: AbstractObject) -> bool:
    return model.store is not None and any(objects(value, types.MODULE) for value in model.store.values.values())


def is_frozen(model: AbstractObject) -> bool:
    return model.traits & (Trait.FROZEN | Trait.THAWED) == Trait.FROZEN


def _set_frozen(state: State, obj: AbstractObject, requires_grad: Value | None, node: ast.AST) -> None:
    whole = obj.parent if obj.type == types.PARAMETER else obj
    is_conditional = obj.type == types.PARAMETER and state.region is not None and state.guard is not state.region.guard
    thaws = requires_grad is None or is_surely(requires_grad, True)
    freezes = True if is_surely(requires_grad, False) else False if thaws else None
    if not taint_of(obj).local:  # That is an input.
        state.facts.freezings.append(Freezing(state.site(node), whole or obj, freezes, not is_conditional))
    if freezes:
        if whole is not None and not is_conditional:
            whole.update(state.memory, traits=whole.traits & ~Trait.THAWED | Trait.FROZEN)
    else:
        thaw(state, obj)


def thaw(state: State, obj: AbstractObject | None) -> None:
    """Some of a model, and so of the models that it is a part of, may be trained after all."""
    while obj is not None:
        if obj.traits and obj.traits & Trait.FROZEN:
            add_traits(state, obj, Trait.THAWED)
        obj = obj.parent


@handles(Role.FREEZE)
def _freeze(state: State, made: LibraryCall) -> Value | None:
    for obj in objects(made.value("self")):
        _set_frozen(state, obj, made.value("requires_grad"), made.site.node)
    return made.value("self")


@handles(Role.SET_MODE)
def _set_mode(state: State, made: LibraryCall) -> Value | None:
    """Only the latest switch is kept, whichever model it was for."""
    is_training = made.title == "train" and is_surely(made.value("mode") or TRUE, True)
    state.memory.write(state.world, "training", TRUE if is_training else FALSE)
    return made.value("self")


def mode(state: State) -> Value | None:
    """A layer's `training`, where some ranks run a model that may have been switched to evaluation."""
    is_switched = False in constants(state.narrow(state.world.values.get("training", TRUE)))
    return FALSE if is_switched and is_partial(state) else None


@handles(Role.PARAMETERS)
def _parameters(state: State, made: LibraryCall) -> Value:
    result = instance(types.PARAMETER)
    result.name, result.made = made.title, made
    for model in objects(made.value("self")):
        wrappers.note_model(model)
        thaw(state, model)  # Asking for a frozen model's parameters is how some of them get trained after all.
        result.parent = model
    return result


@handles(Role.NAMED_PARTS)
def _named_parts(state: State, made: LibraryCall) -> Value:
    """Their names have a wrapper's prefix, as the keys of its `state_dict` do."""
    parts = Series(LIST)
    parts.holds = (sequence(TUPLE, (unknown(Taint(weights=(made,))), AbstractObject())),)
    return parts


@handles(Role.MODEL)
def _model(state: State, made: LibraryCall) -> Value:
    model = new_object(made)
    model.holds = tuple(argument.value for argument in made.arguments.every())
    if any(each in transformers.SPREADING_MAPS for each in constants(made.value("device_map"))):
        model.traits |= Trait.HOOKS
    return model


@handles(Role.ADAPT)
def _adapt(state: State, made: LibraryCall) -> Value | None:
    """A new model built around, or copied from, another."""
    source = made.first
    if not made.spec.makes:
        return join.mapped(source, state.live, partial(_copied, state))
    model = new_object(made)
    model.holds = (source,)
    for base in objects(source):
        model.traits |= base.traits & (Trait.HOOKS | Trait.PER_TOKEN)
    return model


@handles(Role.REPLACE)
def _replace(state: State, made: LibraryCall) -> Value | None:
    if not all(type(atom) is Instance for atom in atoms(made.first)):
        return None
    twin = join.mapped(made.first, state.live, partial(_copied, state))
    attributes.write_all(state, twin, Arguments([], made.arguments.keywords, made.arguments.spread), made.site.node)
    return twin


def _copied(state: State, atom: Value) -> Value:
    if not isinstance(atom, AbstractObject):
        return atom
    twin = copy.copy(atom)
    for name in ("wrapper", "derived", "fields"):
        vars(twin).pop(name, None)
    twin.born = now()
    if atom.store is not None:
        twin.store = state.memory.store(atom.store.keeps_conditions)
        twin.store.values.update(atom.store.values)
    if type(twin) is Wrapper:
        twin.inner = join.mapped(twin.inner, EVERY, partial(_copied, state))
    return twin


@handles(Role.TRAIT, Role.CHECKPOINT)
def _trait(state: State, made: LibraryCall) -> Value:
    model = made.value("module") or made.value("model") or made.value("self") or AbstractObject()
    # A buffer that a layer only may have is most often a fallback for old versions of torch.
    is_optional = (
        made.title == "register_buffer" and state.guard is not None and state.guard.decision.frame is state.frame
    )
    for obj in objects(model):
        wrappers.note_model(obj)
        add_traits(state, obj, Trait.NONE if is_optional else made.spec.traits)
    return model


@handles(Role.RESHAPE)
def _reshape(state: State, made: LibraryCall) -> None:
    for model in objects(made.value("self")):
        wrappers.note_model(model)
        thaw(state, model)
        if made.title != "register_to_config":
            _note_change(state, model, made.site.node)


@handles(Role.MOVE)
def _move(state: State, made: LibraryCall) -> Value | None:
    moved = made.value("self")
    if isinstance(moved, AbstractObject) and join.is_plain(moved) and moved.taint.local:
        return unknown(moved.taint)  # A tensor's copy, which a collective may overwrite without touching the original.
    return moved


@handles(Role.STATE_DICT)
def _state_dict(state: State, made: LibraryCall) -> Value:
    for model in objects(made.value("self")):
        collectives.record_state_dict(state, made, model)
    return unknown(Taint(weights=(made,)))


@handles(Role.GENERATE)
def _generate(state: State, made: LibraryCall) -> Value:
    inputs = [argument.value for argument in made.arguments.every()]
    result = unknown(scores.of_output(state, taint_of_all([*inputs, made.arguments.spread or AbstractObject()])))
    has_fixed_length = "min_new_tokens" in made.named or "min_length" in made.named
    if not has_fixed_length and any(
        obj.is_a(types.PRETRAINED) or obj.is_a(types.PEFT_MODEL) for obj in objects(made.value("self"))
    ):
        result.traits = Trait.RAGGED
    return result
