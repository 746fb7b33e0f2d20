"""Records collectives, and what they make the same on all ranks."""

from __future__ import annotations

import ast
from typing import Literal

from rankwise.analysis.domain.lanes import RANKS, Lanes
from rankwise.analysis.domain.paths import regions
from rankwise.analysis.domain.taint import CLEAN
from rankwise.analysis.domain.unions import atoms, is_surely, items_of, objects, taint_of
from rankwise.analysis.domain.values import (
    FALSE,
    NONE,
    AbstractObject,
    Argument,
    Dictionary,
    GuardedUnion,
    Instance,
    Predicate,
    Series,
    Value,
    unknown,
)
from rankwise.analysis.facts import Collective, DistributedEvidence, LibraryCall
from rankwise.analysis.interpreter import assignments, expressions, iteration, syntax
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import distributed, wrappers
from rankwise.libraries import index, types
from rankwise.libraries.vocabulary import Strategies, Trait


def record(
    state: State,
    node: ast.AST,
    title: str,
    operation: str,
    kind: Literal["plain", "save", "forward", "opaque"] = "plain",
) -> Collective:
    collective = Collective(state.site(node), title, operation, kind)
    if state.live & RANKS:
        state.facts.collectives.append(collective)
    return collective


def record_opaque(state: State, node: ast.AST) -> None:
    """Code that is not followed may communicate here."""
    record(state, node, "", "", "opaque")


def record_call(state: State, made: LibraryCall) -> None:
    spec = made.spec
    switch, wanted = index.SWITCHES.get(made.name, ("", False))
    setting = made.value(switch)
    if (wanted and not is_surely(setting, True)) or (
        not wanted and setting is not None and not is_surely(setting, False)
    ):
        return
    if made.name in index.ON_ONE_RANK and not is_surely(made.value(index.ON_ONE_RANK[made.name]) or FALSE, False):
        return
    if made.name in index.MADE_WITH:
        switch, wanted = index.MADE_WITH[made.name]
        makers = [obj.made for obj in objects(made.value("self"))]
        if not all(maker and not maker.arguments.spread and (switch in maker.named) is wanted for maker in makers):
            return
    if spec.if_sharded:
        _record_save(state, made)
        return
    if made.name.startswith((types.TRAINER, "lightning.", "torchmetrics.", "evaluate.")):
        state.saw(DistributedEvidence.TRAINER)
    elif state.scope.module.is_entry:
        state.saw(DistributedEvidence.DISTRIBUTED)
    members = members_of(made.value("group") or made.value("process_group") or made.value("device_mesh"))
    if members is None:
        record_opaque(state, made.site.node)
        return
    collective = record(state, made.site.node, f"`{made.title}`", spec.collective)
    collective.members, collective.call = members, made


def members_of(group: Value | None) -> Lanes | None:
    if group is None or distributed.is_world(group):
        return RANKS
    found = atoms(group)
    only = found[0] if len(found) == 1 else None
    return only.size if isinstance(only, AbstractObject) and only.type == types.GROUP else None


def _record_save(state: State, made: LibraryCall) -> None:
    receivers = objects(made.value("self"))
    if made.title in ("save_pretrained", "push_to_hub") and not any(each.is_a(types.TRAINER) for each in receivers):
        # These are collectives only through `state_dict`.
        if "state_dict" not in made.named:
            for model in receivers:
                record_state_dict(state, made, model)
        return
    is_certain = bool(made.spec.traits & Trait.SHARDED) or state.unit.shards is not None
    if made.name.startswith("torch.distributed.checkpoint.state_dict"):
        wanted = "broadcast_from_rank0" if made.title.startswith("set_") else "full_state_dict"
        is_full = any(each.made and is_surely(each.made.value(wanted), True) for each in objects(made.value("options")))
        is_certain = is_certain or (is_full and made.title.startswith("set_"))
        is_fsdp1 = any(model.type == types.FSDP for model in objects(made.value("model")))
        if not (is_full or is_fsdp1):
            return
    if made.title == "save_state" and _names_checkpoints(state):
        is_certain = True
    collective = record(state, made.site.node, f"`{made.title}`", made.spec.collective, "save")
    collective.call, collective.is_certain = made, is_certain
    collective.strategies = made.spec.strategies or Strategies.SHARDED


def _names_checkpoints(state: State) -> bool:
    return any(
        config.made is not None and is_surely(config.made.value("automatic_checkpoint_naming"), True)
        for accelerator in state.unit.accelerators
        for config in objects(accelerator.value("project_config"))
    )


def record_state_dict(state: State, made: LibraryCall, model: AbstractObject) -> None:
    """Under FSDP1 `state_dict` gathers the shards, even on the unwrapped model."""
    wrapper = model if wrappers.is_wrapper(model) else model.wrapper
    if wrapper is None:
        return
    is_certain = wrapper.type == types.FSDP
    may_be_fsdp = (
        any(each.name == "fsdp" for each in state.facts.strategies) or Strategies.FSDP & state.facts.considered
    )
    if is_certain and not wrappers.is_prepared(wrapper) and wrappers.may_be_ruled_out(wrapper, made.site):
        return
    if is_certain or (wrappers.is_prepared(wrapper) and may_be_fsdp):
        collective = record(state, made.site.node, f"`{made.title}`", "state_dict", "save")
        collective.call, collective.is_certain, collective.model = made, is_certain, wrapper
        collective.strategies = Strategies.FSDP


def synchronise(state: State, argument: Argument) -> None:
    """The argument is overwritten, in place, with what all ranks agree on."""
    _agree(state, argument.value)
    for loop in regions(state.region):
        if loop.iterable is not None and _is_from(argument.value, loop.element):
            for container in iteration.sources(loop.iterable):
                if container.taint.local:
                    _agree(state, container)
    node = argument.node
    if isinstance(node, ast.Call) and syntax.last_name(node.func) in ("tensor", "as_tensor") and node.args:
        # The sender of `broadcast(torch.tensor(stop))` has what the others receive.
        for name in (each for each in ast.walk(node.args[0]) if isinstance(each, ast.Name)):
            if state.live & RANKS != RANKS and taint_of(expressions.peek(state, name) or NONE).local:
                assignments.assign(state, name, unknown(CLEAN.agreed()))
    while isinstance(node, ast.Call | ast.Subscript) or (
        isinstance(node, ast.Attribute) and node.attr in ("data", "detach")
    ):
        node = node.func if isinstance(node, ast.Call) else node.value
    if isinstance(node, ast.Name | ast.Attribute):
        value = expressions.peek(state, node)
        if value is not None:
            _agree(state, value)
        if isinstance(value, GuardedUnion) and not any(obj.type for obj in objects(value)):
            assignments.assign(state, node, unknown(taint_of(value).agreed()))
        elif isinstance(value, GuardedUnion) and all(type(atom) is Series for atom in atoms(value)):
            assignments.assign(state, node, unknown(CLEAN.agreed()))


def drop_gradient(state: State, gather: LibraryCall, gathered: Value) -> None:
    for obj in objects(gathered):
        obj.update(state.memory, taint=obj.taint._replace(forwards=(), gathers=(gather,)))


def _is_from(value: Value, element: Value | None) -> bool:
    """Whether it is a loop's element or a part of that, so that the loop does the same to each."""
    whole = objects(element)
    parts = {*whole, *(part for obj in whole for item in items_of(obj) or () for part in objects(item))}
    return any(obj in parts or obj.parent in parts for obj in objects(value))


def _agree(state: State, value: Value) -> None:
    for obj in objects(value):
        obj.update(state.memory, taint=obj.taint.agreed(), derived=None)
        if type(obj) is Predicate:
            obj.when = state.facts.diagrams.either_way()
        if type(obj) in (Series, Dictionary):
            obj.update(state.memory, items=None, holds=None, size=None, is_exact=None)
        if type(obj) is not Instance and obj.store is not None:
            for key in list(obj.store.values):
                state.memory.write(obj.store, key, unknown(obj.taint))


def notice_replacement(state: State, container: AbstractObject) -> None:
    """A loop over a container may replace each entry in turn, by its mean over the ranks."""
    if any(container in iteration.sources(loop.iterable) for loop in regions(state.region) if loop.iterable):
        container.update(state.memory, taint=container.taint._replace(local=None, doubt=True), derived=None)
