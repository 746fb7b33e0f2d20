"""`prepare`, `backward`, gathers and `Trainer`."""

from __future__ import annotations

import ast
from functools import partial

from rankwise.analysis import heuristics
from rankwise.analysis.domain import join
from rankwise.analysis.domain.conditions import on_lanes
from rankwise.analysis.domain.lanes import RANKS
from rankwise.analysis.domain.unions import atoms, is_surely, objects, sequence, taint_of
from rankwise.analysis.domain.values import (
    NONE,
    TUPLE,
    AbstractObject,
    Argument,
    Bound,
    Function,
    Instance,
    Value,
    Wrapper,
    unknown,
)
from rankwise.analysis.facts import Backward, DistributedEvidence, LibraryCall, PartialState
from rankwise.analysis.interpreter import attributes, syntax
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import collectives, data, distributed, networks, randomness, unknown_calls, wrappers
from rankwise.analysis.models.registry import add_traits, handles, new_object
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role, Trait

_PREPARED = (types.MODULE, types.OPTIMIZER, types.SCHEDULER, types.LOADER, types.TRAINER)
_LEAVE_WEIGHTS = ("barrier", "forward", "backward")


def kind_of(argument: Argument) -> str:
    """What `prepare` takes an argument for: one of its types, `other`, or nothing if that is not known."""
    found = objects(argument.value)
    for type_name in _PREPARED:
        if any(obj.is_a(type_name) for obj in found):
            return type_name
    if all(obj.type or (type(obj) is Instance and not obj.cls.is_open) for obj in found):
        return "other"
    return heuristics.type_by_name(syntax.last_name(argument.node))


@handles(Role.PREPARE)
def _prepare(state: State, made: LibraryCall) -> Value:
    given = made.arguments.positional if not made.spec.makes else [Argument(made.first)]
    if made.arguments.spread is not None and not made.spec.makes:
        # The names into which the result is unpacked tell what `prepare(*parts)` was given.
        targets = [each for each in made.targets or () if not isinstance(each, ast.Starred)]
        if len(targets) <= max(len(given), 1):
            collectives.record_opaque(state, made.site.node)
            return AbstractObject()
        given = [*given, *(Argument(AbstractObject(), target) for target in targets[len(given) :])]
    if made.spec.makes and given:
        given = [made.named.get(made.spec.parameters.partition(" ")[0], given[0])]
    count = len(state.facts.wrappers)
    results = tuple(_prepared(state, made, argument, made.spec.makes or kind_of(argument)) for argument in given)
    if any(wrapper.certain for wrapper in state.facts.wrappers[count:]):
        collectives.record(state, made.site.node, "`prepare`", "DDP").call = made
    return results[0] if len(results) == 1 else sequence(TUPLE, results)


def _prepared(state: State, made: LibraryCall, argument: Argument, kind: str) -> Value:
    value = argument.value
    if kind == types.LOADER:
        return join.mapped(value, state.live, partial(data.prepared, state))
    if kind not in (types.MODULE, ""):
        for obj in objects(value):
            add_traits(state, obj, Trait.PREPARED)
            if not obj.type and type(obj) is not Instance and kind in (types.OPTIMIZER, types.SCHEDULER):
                obj.type = kind
        return value
    evaluation_mode = made.value("evaluation_mode")
    if evaluation_mode is not None and not is_surely(evaluation_mode, False):
        return value
    shards = state.unit.shards
    is_fsdp = shards is not None and "fsdp_plugin" in shards.named
    traits = (
        made.spec.traits
        | (Trait.FORWARDS_ATTRIBUTES if shards else Trait.NONE)
        | (Trait.SHARDED if is_fsdp else Trait.NONE)
    )

    def wrapped(atom: Value) -> Value:
        # accelerate leaves a model alone if it has nothing to train.
        if not isinstance(atom, AbstractObject) or wrappers.is_wrapper(atom) or atom.traits & Trait.PREPARED:
            return atom
        if networks.is_frozen(atom):
            add_traits(state, atom, Trait.PREPARED)  # And it does not prepare an object twice.
            return atom
        if (
            type(atom) is Instance
            and not atom.is_dynamic
            and not atom.cls.is_open
            and not attributes.find(atom.cls, "forward")
            and not networks.has_layers(atom)
        ):
            return atom
        wrapper = wrappers.wrap(state, made, atom, types.FSDP if is_fsdp else types.DDP, traits)
        wrapper.certain = bool(kind)
        return wrapper

    several = join.mapped(value, state.live & RANKS, wrapped) if state.live & RANKS else value
    return state.narrow(join.choice(on_lanes(RANKS), several, value))


@handles(Role.BACKWARD)
def _backward(state: State, made: LibraryCall) -> Value:
    loss = made.value("loss") or made.value("tensor") or made.value("self") or AbstractObject()
    forwards = taint_of(loss).forwards
    backward = Backward(made.site, made, forwards, taint_of(loss).gathers)
    state.facts.backwards.append(backward)
    state.facts.seeded[made] = randomness.agree(state, "torch")
    # A loss is easily lost on its way through a project's own code. It then comes from the pass just before.
    latest = [
        each
        for each in state.facts.forwards[-1:]
        if each.site.region is not None and each.site.loops[:1] == made.site.loops[:1]
    ]
    forwards = forwards or tuple(each for each in latest if not each.site.within(Trait.NO_GRAD) and made.site.loops)
    through = [
        obj
        for forward in forwards
        for obj in objects(forward.model)
        if type(obj) is Wrapper or obj.traits & Trait.SHARDED
    ]
    backward.through = tuple(dict.fromkeys(through))
    is_accelerate = (
        made.name.startswith(types.ACCELERATOR)
        and not forwards
        and (bool(state.facts.wrappers) or not state.unit.is_script)
    )
    communicates = is_accelerate or any(obj.type != types.DATA_PARALLEL for obj in through)
    if communicates and not made.spec.collective and not made.site.within(Trait.NO_SYNC):
        groups = [obj.made.value("process_group") for obj in through if obj.made is not None]
        members = collectives.members_of(next((group for group in groups if group is not None), None))
        collective = collectives.record(
            state, made.site.node, "`backward`", "backward", "plain" if members else "opaque"
        )
        collective.call, collective.members = made, members or RANKS
        _check_replicas(state, made, through)
        if not made.name.startswith(types.ACCELERATOR) or forwards:
            distributed.check_ended(state, made)
    return NONE


def _check_replicas(state: State, made: LibraryCall, through: list[AbstractObject]) -> None:
    """DDP copies rank 0's weights once, when it wraps. A checkpoint that only some ranks load later stays with them."""
    for wrapper in through:
        if type(wrapper) is not Wrapper or wrapper.type != types.DDP or wrapper.made is None:
            continue
        replica = {wrapper, *objects(wrapper.inner)}
        loads = [
            load
            for load in state.facts.calls[Role.LOAD_STATE]
            if load.site.order > wrapper.made.site.order and not replica.isdisjoint(objects(load.value("self")))
        ]
        # A second load may put the weights back, or serve the other ranks.
        if len({load.site.node for load in loads}) != 1 or any(load.site.ranks == RANKS for load in loads):
            continue
        site = loads[0].site
        since = (each for each in state.facts.collectives if each.site.order > site.order)
        is_shared = any(each.kind == "opaque" or each.operation not in _LEAVE_WEIGHTS for each in since)
        if site.ranks and not site.loops and not is_shared:
            state.facts.partial_state.append(PartialState(made.site, "", site.ranks, "changed", site))


@handles(Role.STEP)
def _step(state: State, made: LibraryCall) -> None:
    """An optimiser such as L-BFGS calls its closure as often as it likes."""
    for closure in atoms(made.first):
        if isinstance(closure, Function | Bound) and isinstance(made.site.node, ast.expr):
            unknown_calls.run_unseen(state, closure, made.site.node)


@handles(Role.PAD)
def _pad(state: State, made: LibraryCall) -> Value:
    padded = unknown(taint_of(made.first))
    if made.value("dim") is None and len(made.arguments.positional) < 2:
        padded.traits = next((obj.traits for obj in objects(made.first)), Trait.NONE)
    return padded


@handles(Role.TRAINER)
def _trainer(state: State, made: LibraryCall) -> Value:
    state.saw(DistributedEvidence.TRAINER)
    state.unit.may_have_started = True
    trainer = new_object(made)
    model = made.value("model")
    for obj in objects(model):
        wrappers.note_model(obj)
        state.facts.escaped.add(obj)
    trainer.derived = {
        name: value for name in ("model", "args") if (value := made.value(name)) is not None and objects(value)
    }
    if isinstance(trainer.derived.get("model"), AbstractObject) and model is not None:
        trainer.derived["model"] = wrappers.unwrapped(state, model)
    for name in ("train_dataset", "eval_dataset"):
        data.check_shared(state, made, made.value(name) or NONE)
    for settings in objects(made.value("args")):
        if settings.made is not None and any(_is_set(settings.made.value(name)) for name in ("fsdp", "deepspeed")):
            state.unit.shards = settings.made
    randomness.forget(state)  # It seeds every generator.
    return trainer


def _is_set(value: Value | None) -> bool:
    return (
        value is not None
        and all(not isinstance(atom, AbstractObject) or atom.certain for atom in [*objects(value), value])
        and not is_surely(value, None, "", False)
    )
