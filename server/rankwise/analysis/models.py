"""Models: how they are made, frozen, changed and saved."""

from __future__ import annotations

import ast
import copy

from rankwise.analysis import (
    collectives,
    library_calls,
    mixing,
    wrappers,
)
from rankwise.analysis.facts import LibraryCall
from rankwise.analysis.lanes import RANKS
from rankwise.analysis.marks import Marks
from rankwise.analysis.run import Run
from rankwise.analysis.values import (
    Thing,
    Value,
    constants,
    instance,
    is_surely,
    marks_of_all,
    things,
    unknown,
)
from rankwise.libraries import conventions, types
from rankwise.libraries.vocabulary import Role, Trait


def is_model(thing: Thing) -> None:
    """Notes that something was used as only a model is."""
    if wrappers.is_wrapper(thing):
        thing.certain = True
    elif not thing.type and thing.cls is None:
        thing.type = types.MODULE


def notice_assignment(run: Run, owner: Thing, name: str, value: Value, node: ast.expr) -> None:
    if name == "requires_grad":
        _set_frozen(run, owner, value)
    elif owner.is_a(types.MODULE) and any(thing.is_a(types.MODULE) for thing in things(value)):
        _note_change(run, owner, node)


def _note_change(run: Run, model: Thing, node: ast.AST) -> None:
    is_own = run.frame.function is not None and run.frame.scope.store.values.get("self") is model
    if run.live & RANKS not in (0, RANKS) and not is_own:
        earlier = model.changed
        site = run.site(node)
        covered = earlier.lanes | site.lanes if earlier is not None else 0
        model.changed = None if covered & RANKS == RANKS else earlier or site


def notice_escape(thing: Thing) -> None:
    """Unseen code may thaw a model."""
    if thing.traits & Trait.FROZEN:
        thing.traits &= ~Trait.FROZEN


def _set_frozen(run: Run, thing: Thing, requires_grad: Value | None) -> None:
    if is_surely(requires_grad, False):
        whole = thing.parent if thing.type == types.PARAMETER else thing
        is_conditional = thing.type == types.PARAMETER and run.region is not None and run.guard is not run.region.guard
        if whole is not None and not is_conditional:
            whole.traits |= Trait.FROZEN
    else:
        _thaw(thing)


def _thaw(thing: Thing | None) -> None:
    while thing is not None:
        notice_escape(thing)
        thing = thing.parent


def _freeze(run: Run, made: LibraryCall) -> Value | None:
    for thing in things(made.value("self")):
        _set_frozen(run, thing, made.value("requires_grad"))
    return made.value("self")


def _parameters(run: Run, made: LibraryCall) -> Value:
    result = instance(types.PARAMETER)
    result.name = made.title
    for model in things(made.value("self")):
        is_model(model)
        _thaw(model)  # Asking for a frozen model's parameters is how some of them get trained after all.
        result.parent = model
    return result


def _model(run: Run, made: LibraryCall) -> Value:
    model = library_calls.new(made)
    model.holds = tuple(argument.value for argument in made.arguments.every())
    if any(each in conventions.SPREADING_MAPS for each in constants(made.value("device_map"))):
        model.traits |= Trait.HOOKS
    return model


def _adapt(run: Run, made: LibraryCall) -> Value | None:
    """A new model built around, or copied from, another."""
    source = library_calls.first(made)
    if not made.spec.makes:
        return mixing.mapped(source, run.live, _copied)
    model = library_calls.new(made)
    model.holds = (source,)
    for base in things(source):
        model.traits |= base.traits & (Trait.HOOKS | Trait.PER_TOKEN)
    return model


def _copied(atom: Value) -> Value:
    if not isinstance(atom, Thing):
        return atom
    twin = copy.copy(atom)
    twin.wrapper, twin.derived = None, None
    if atom.store is not None:
        twin.store = copy.copy(atom.store)
        twin.store.values = dict(atom.store.values)
    return twin


def _trait(run: Run, made: LibraryCall) -> Value:
    model = made.value("module") or made.value("model") or made.value("self") or Thing()
    # A buffer that a layer only may have is most often a fallback for old versions of torch.
    is_optional = made.title == "register_buffer" and run.guard is not None and run.guard.decision.frame is run.frame
    for thing in things(model):
        is_model(thing)
        thing.traits |= Trait.NONE if is_optional else made.spec.traits
    return model


def _reshape(run: Run, made: LibraryCall) -> None:
    for model in things(made.value("self")):
        is_model(model)
        _thaw(model)
        if made.title != "register_to_config":
            _note_change(run, model, made.site.node)


def _move(run: Run, made: LibraryCall) -> Value | None:
    moved = made.value("self")
    if isinstance(moved, Thing) and mixing.is_plain(moved) and moved.marks.local:
        return unknown(moved.marks)  # A tensor's copy, which a collective may overwrite without touching the original.
    return moved


def _state_dict(run: Run, made: LibraryCall) -> Value:
    for model in things(made.value("self")):
        collectives.record_state_dict(run, made, model)
    return unknown(Marks(weights=(made,)))


def _generate(run: Run, made: LibraryCall) -> Value:
    inputs = [argument.value for argument in made.arguments.every()]
    result = unknown(marks_of_all([*inputs, made.arguments.spread or Thing()]))
    has_fixed_length = "min_new_tokens" in made.named or "min_length" in made.named
    if not has_fixed_length and any(
        thing.is_a(types.PRETRAINED) or thing.is_a(types.PEFT_MODEL) for thing in things(made.value("self"))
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
