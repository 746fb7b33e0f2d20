"""Records collectives, and what they make the same on all ranks."""

from __future__ import annotations

import ast
from typing import Literal

from rankwise.analysis import assignments, containers, expressions, iteration, job, wrappers
from rankwise.analysis import marks as marking
from rankwise.analysis.facts import Collective, LibraryCall, Sign
from rankwise.analysis.lanes import RANKS, Lanes
from rankwise.analysis.paths import regions
from rankwise.analysis.run import Run
from rankwise.analysis.values import Argument, Mixed, Thing, Value, atoms, is_surely, marks_of, things, unknown
from rankwise.libraries import index, types
from rankwise.libraries.vocabulary import Trait


def record(
    run: Run, node: ast.AST, title: str, operation: str, kind: Literal["plain", "save", "forward", "opaque"] = "plain"
) -> Collective:
    collective = Collective(run.site(node), title, operation, kind)
    if run.live & RANKS:
        run.facts.collectives.append(collective)
    return collective


def record_call(run: Run, made: LibraryCall) -> None:
    spec = made.spec
    switch, wanted = index.SWITCHES.get(made.name, ("", False))
    setting = made.value(switch)
    if (wanted and not is_surely(setting, True)) or (
        not wanted and setting is not None and not is_surely(setting, False)
    ):
        return
    if spec.if_sharded:
        _record_save(run, made)
        return
    if made.name.startswith((types.TRAINER, "lightning.")):
        run.saw(Sign.TRAINER)
    elif run.scope.module.is_entry:
        run.saw(Sign.DISTRIBUTED)
    members = members_of(made.value("group") or made.value("process_group") or made.value("device_mesh"))
    if members is None:
        record(run, made.site.node, "", "", "opaque")
        return
    collective = record(run, made.site.node, f"`{made.title}`", spec.collective)
    collective.members, collective.call = members, made


def members_of(group: Value | None) -> Lanes | None:
    if group is None or job.is_world(group):
        return RANKS
    found = atoms(group)
    only = found[0] if len(found) == 1 else None
    return only.size if isinstance(only, Thing) and only.type == types.GROUP else None


def _record_save(run: Run, made: LibraryCall) -> None:
    receivers = things(made.value("self"))
    if made.title in ("save_pretrained", "push_to_hub") and not any(each.is_a(types.TRAINER) for each in receivers):
        # These are collectives only through `state_dict`.
        if "state_dict" not in made.named:
            for model in receivers:
                record_state_dict(run, made, model)
        return
    is_certain = bool(made.spec.traits & Trait.SHARDED) or run.unit.shards is not None
    if made.name.startswith("torch.distributed.checkpoint.state_dict"):
        options = [each.made.value("full_state_dict") for each in things(made.value("options")) if each.made]
        is_full = any(is_surely(option, True) for option in options)
        is_fsdp1 = any(model.type == types.FSDP for model in things(made.value("model")))
        if not (is_full or is_fsdp1):
            return
    if made.title == "save_state" and _names_checkpoints(run):
        is_certain = True
    collective = record(run, made.site.node, f"`{made.title}`", made.spec.collective, "save")
    collective.call, collective.is_certain = made, is_certain


def _names_checkpoints(run: Run) -> bool:
    return any(
        config.made is not None and is_surely(config.made.value("automatic_checkpoint_naming"), True)
        for accelerator in run.unit.accelerators
        for config in things(accelerator.value("project_config"))
    )


def record_state_dict(run: Run, made: LibraryCall, model: Thing) -> None:
    """Under FSDP1 `state_dict` gathers the shards, even on the unwrapped model."""
    wrapper = model if wrappers.is_wrapper(model) else model.wrapper
    if wrapper is None:
        return
    is_certain = wrapper.type == types.FSDP
    if is_certain or (wrappers.is_prepared(wrapper) and any(each.name == "fsdp" for each in run.facts.strategies)):
        collective = record(run, made.site.node, f"`{made.title}`", "state_dict", "save")
        collective.call, collective.is_certain, collective.model = made, is_certain, wrapper


def synchronise(run: Run, argument: Argument) -> None:
    """The argument is overwritten, in place, with what all ranks agree on."""
    _agree(argument.value)
    for loop in regions(run.region):
        if loop.iterable is not None and _is_from(argument.value, loop.element):
            for container in iteration.sources(loop.iterable):
                if container.marks.local:
                    _agree(container)
    node = argument.node
    while isinstance(node, ast.Call | ast.Subscript) or (
        isinstance(node, ast.Attribute) and node.attr in ("data", "detach")
    ):
        node = node.func if isinstance(node, ast.Call) else node.value
    if isinstance(node, ast.Name | ast.Attribute):
        value = expressions.peek(run, node)
        if value is not None:
            _agree(value)
        if isinstance(value, Mixed) and not any(thing.type for thing in things(value)):
            assignments.assign(run, node, unknown(marking.agreed(marks_of(value))))
        elif isinstance(value, Mixed) and all(
            isinstance(atom, Thing) and atom.type == types.LIST for atom in atoms(value)
        ):
            assignments.assign(run, node, Thing())
    run.memory.writes += 1


def _is_from(value: Value, element: Value | None) -> bool:
    """Whether it is a loop's element or a part of that, so that the loop does the same to each."""
    whole = things(element)
    parts = {*whole, *(part for thing in whole for item in thing.items or () for part in things(item))}
    return any(thing in parts or thing.parent in parts for thing in things(value))


def _agree(value: Value) -> None:
    for thing in things(value):
        thing.marks, thing.derived = marking.agreed(thing.marks), None
        if thing.type in (types.LIST, types.DICT):
            containers.forget_items(thing)
            thing.holds, thing.store, thing.size = (), None, None
        elif thing.cls is None:
            thing.store = None  # The items that were assigned to a tensor.
