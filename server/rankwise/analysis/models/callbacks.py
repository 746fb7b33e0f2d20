"""The project's code that a library calls: overridden methods, callbacks, and hooks."""

from __future__ import annotations

import ast

from rankwise.analysis.domain import join
from rankwise.analysis.domain.conditions import on_lanes
from rankwise.analysis.domain.lanes import RANKS
from rankwise.analysis.domain.taint import Origin, Taint
from rankwise.analysis.domain.unions import (
    alternatives,
    atoms,
    class_of,
    constants,
    contents_of,
    items_of,
    objects,
    sequence,
    taint_of,
)
from rankwise.analysis.domain.values import (
    NONE,
    TUPLE,
    UNBOUND,
    AbstractObject,
    Argument,
    Arguments,
    Class,
    Function,
    Value,
    unknown,
)
from rankwise.analysis.facts import DistributedEvidence, Facts, LibraryCall, Unit
from rankwise.analysis.interpreter import calls, parameters
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import data, randomness, wrappers
from rankwise.analysis.models.registry import handles
from rankwise.libraries import index, types
from rankwise.libraries.vocabulary import OWN_BATCH, WRAPPED_MODEL, Call, Role, Trait


def is_driven_by_trainer(type_name: str) -> bool:
    return not {types.TRAINER, types.CALLBACK}.isdisjoint(index.lineage(type_name))


def evidence_for(facts: Facts, cls: Class, script: Unit) -> DistributedEvidence:
    """How sure it is that a library calls the methods of this class on several ranks."""
    is_used = cls.instance is not None and script.evidence is DistributedEvidence.DISTRIBUTED
    is_declared = any(each.declared for each in facts.strategies)
    return DistributedEvidence.DISTRIBUTED if is_used or is_declared else DistributedEvidence.TRAINER


def imported_extensions(state: State) -> list[Class]:
    """The classes from other files that the program has handed to a library, or made, and that it calls back."""
    trainers = (*state.facts.calls[Role.TRAINER], *state.facts.calls[Role.FITTER])
    lists = [obj for made in trainers for obj in objects(made.value("callbacks"))]
    given = [*(each for obj in lists for each in contents_of(obj)), *(made.value("self") for made in trainers)]
    classes = (atom if type(atom) is Class else class_of(atom) for value in given for atom in atoms(value))
    return [
        cls
        for cls in dict.fromkeys(classes)
        if cls and not cls.scope.module.is_entry and index.is_called_back(cls.type)
    ]


def call_as_library(state: State, function: Function, arguments: Arguments) -> None:
    """Runs a function that nothing in sight calls. If a library does, it is given what the library passes."""
    receiver = arguments.positional[0].value if arguments.positional else None
    kinds = index.override(function.owner.type, function.name) if function.owner else None
    for parameter, kind in zip(function.node.args.args[1:], kinds or (), strict=False):
        if kind:
            arguments.keywords[parameter.arg] = Argument(_passed(state, function, kind, receiver))
    result = calls.follow(
        state, function, arguments, None, (lambda value: None) if function.is_context_manager else None
    )
    state.facts.trained.update(dict.fromkeys(taint_of(result).forwards, WRAPPED_MODEL in (kinds or ())))
    if kinds is not None and function.name == "train_dataloader":
        state.when = state.unit.axioms
        data.train_on(state, result, function.node)


def _passed(state: State, function: Function, kind: str, receiver: Value | None) -> Value:
    if kind == OWN_BATCH:
        return _batch(state, function, receiver)
    obj = AbstractObject()
    obj.type = types.MODULE if kind == WRAPPED_MODEL else kind
    if kind != WRAPPED_MODEL:
        return obj
    made = LibraryCall(state.site(function.node), types.TRAINER, Call(role=Role.PREPARE), Arguments(), {})
    return join.choice(on_lanes(RANKS), wrappers.wrap(state, made, obj, types.DDP, Trait.NONE), obj)


def _batch(state: State, function: Function, trainer: Value | None) -> Value:
    batch = unknown(Taint(local=Origin("this rank's batch", function.scope.module.source, function.node)))
    made = trainer.made if isinstance(trainer, AbstractObject) else None
    for collator in objects(made.value("data_collator") if made else None):
        batch.traits |= collator.traits & (Trait.RAGGED | Trait.PADS_LABELS)
    return batch


@handles(Role.REGISTER_HOOK)
def _register(state: State, made: LibraryCall) -> None:
    """`register_save_state_pre_hook` is for `save_state`."""
    key = ("hooks", made.title.removeprefix("register_").removesuffix("_pre_hook"))
    for accelerator in objects(made.value("self")):
        store = accelerator.own_store()
        store.keeps_conditions = True
        earlier = state.narrow(store.values.get(key, UNBOUND))
        hooks = join.mapped(earlier, state.live, lambda each: sequence(TUPLE, (*(items_of(each) or ()), made.first)))
        state.memory.write(store, key, hooks)


@handles(Role.RUN_HOOKS)
def _run_hooks(state: State, made: LibraryCall) -> None:
    node, when, guard = made.site.node, state.when, state.guard
    for accelerator in objects(made.value("self"))[:1]:
        for own, hooks in alternatives(accelerator.own_store().values.get(("hooks", made.title), UNBOUND)):
            for hook in items_of(hooks) or ():
                state.resume(when & own, guard)
                if state.live and isinstance(node, ast.expr):
                    calls.call(state, hook, Arguments(spread=parameters.UNSEEN), node)
    state.resume(when, guard)


@handles(Role.FITTER)
def _fitter(state: State, made: LibraryCall) -> None:
    """Lightning's `Trainer`, which starts the script again for each device."""
    strategies = (str(each) for each in constants(made.value("strategy")))
    counts = (each for name in ("devices", "gpus", "num_nodes") for each in constants(made.value(name)))
    is_several = any(each.startswith(("ddp", "fsdp", "deepspeed")) for each in strategies) or any(
        type(each) is int and (each > 1 or each == -1) for each in counts
    )
    state.saw(DistributedEvidence.DISTRIBUTED if is_several else DistributedEvidence.TRAINER)
    state.unit.may_have_started = True


@handles(Role.FIT)
def _fit(state: State, made: LibraryCall) -> None:
    state.facts.seeded[made] = randomness.agree(state, "torch")
    data.train_on(state, made.value("train_dataloaders") or NONE, made.site.node)
