"""Ranks, the process group, the environment and devices."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence

from rankwise.analysis.domain import join
from rankwise.analysis.domain.lanes import EVERY, RANKS, SOLO
from rankwise.analysis.domain.taint import CLEAN, DOUBT, Taint, Topic
from rankwise.analysis.domain.values import (
    FALSE,
    NONE,
    TRUE,
    UNCONDITIONAL,
    AbstractObject,
    Alternative,
    Argument,
    Arguments,
    Const,
    External,
    Value,
    atoms,
    by_rank,
    constants,
    instance,
    is_surely,
    objects,
    ranked,
    taint_of,
    unknown,
)
from rankwise.analysis.facts import DeviceUse, DistributedEvidence, LibraryCall, OutsideGroup
from rankwise.analysis.interpreter import assignments, containers, texts
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import library_calls
from rankwise.libraries import conventions, index, standard, types
from rankwise.libraries.vocabulary import Call, Meaning, Role, Trait

GLOBAL_RANK, LOCAL_RANK = "the rank", "the local rank"
# On ranks 0 to 3 of two nodes, and in a run with one process.
_LANES: dict[Meaning, tuple[object, ...]] = {
    Meaning.RANK: (0, 1, 2, 3, 0),
    Meaning.LOCAL_RANK: (0, 1, 0, 1, 0),
    Meaning.NODE: (0, 0, 1, 1, 0),
    Meaning.IS_MAIN: (True, False, False, False, True),
    Meaning.IS_LOCAL_MAIN: (True, False, True, False, True),
    Meaning.IS_LAST: (False, False, False, True, True),
}
_ON_ONE_NODE = {Meaning.LOCAL_RANK: Meaning.RANK, Meaning.IS_LOCAL_MAIN: Meaning.IS_MAIN}
_TOPICS = {Meaning.STRATEGY: Topic.STRATEGY, Meaning.SYNCS_GRADIENTS: Topic.GRADIENT_SYNC}
_GPU = re.compile(r"cuda:(\d+)")


def _lanes(several: Value, one: Value) -> Value:
    return join.union([Alternative(RANKS, UNCONDITIONAL, several), Alternative(SOLO, UNCONDITIONAL, one)], EVERY)


def value_of(state: State, meaning: Meaning, node: ast.AST, is_guess: bool = False) -> Value:
    if meaning is Meaning.WORLD_SIZE:
        several, one = Const(4), Const(1)
        several.world = one.world = True
        return _lanes(several, one)
    if meaning in _LANES:
        # A shared module may ask for the rank on behalf of a program that never has more than one.
        if state.scope.module.is_entry and not (is_guess and state.unit.is_script):
            state.saw(DistributedEvidence.DISTRIBUTED)
        is_one_node = state.launch is not None or state.unit.is_one_node
        is_local = meaning in _ON_ONE_NODE or is_one_node
        values = _LANES[_ON_ONE_NODE.get(meaning, meaning) if is_one_node else meaning]
        if is_guess and meaning is Meaning.LOCAL_RANK:
            values = (*values[:4], -1)
        return _per_lane(state, values, LOCAL_RANK if is_local else GLOBAL_RANK, node)
    if meaning is Meaning.IS_STARTED:
        return _is_started(state)
    if meaning is Meaning.IS_DISTRIBUTED:
        return _lanes(TRUE, FALSE)
    if meaning is Meaning.TRUE:
        return TRUE
    obj = unknown(Taint(topics=_TOPICS[meaning])) if meaning in _TOPICS else AbstractObject()
    obj.name = meaning.name
    return obj


def _per_lane(state: State, values: Sequence[object], what: str, node: ast.AST) -> Value:
    origin = state.origin(what, node)
    return join.union(
        [Alternative(1 << lane, UNCONDITIONAL, ranked(value, origin)) for lane, value in enumerate(values)], EVERY
    )


def given_by(state: State, made: LibraryCall, meaning: Meaning) -> Value:
    """A rank or a size within a subgroup is not the job's."""
    group = made.value("group")
    if group is not None and not is_world(group):
        return unknown(DOUBT if meaning is Meaning.RANK else CLEAN)
    return state.narrow(value_of(state, meaning, made.site.node))


def is_world(group: Value) -> bool:
    return all(
        atom is NONE or (isinstance(atom, AbstractObject) and atom.name == Meaning.WORLD_GROUP.name)
        for atom in atoms(group)
    )


def may_be_world_size(obj: AbstractObject) -> bool:
    return bool(
        obj.type == types.INTEGER or obj.taint.topics & Topic.PARALLELISM or conventions.WORLD_LIKE.search(obj.name)
    )


def strategy_test(state: State, left: Value, right: External) -> Value | None:
    is_strategy = isinstance(left, AbstractObject) and left.name == Meaning.STRATEGY.name
    return _lanes(FALSE, TRUE) if is_strategy and right.name.endswith(".NO") else None


def _is_started(state: State) -> Value:
    """A job's ranks are taken to have a group unless it has been ended: it may have been started out of sight."""
    state.unit.may_have_started = True
    current = state.world.values.get("group")
    if current is None:
        return _lanes(TRUE, FALSE)
    known = join.mapped(state.narrow(current), state.live, lambda atom: TRUE if atom is TRUE else FALSE)
    # accelerate starts no group for one process.
    by_torch = state.unit.start is not None and state.unit.start.spec.role is Role.START
    return known if by_torch and atoms(current, SOLO) else _lanes(known if isinstance(known, Const) else TRUE, FALSE)


def _start(state: State, made: LibraryCall) -> Value | None:
    size = made.value("world_size")
    if (isinstance(size, Const) and size.value == 1 and not size.world) or is_surely(made.value("backend"), "fake"):
        state.unit.has_one_rank = True
    begin(state, made)
    rank = made.named.get("rank")
    if rank is not None and isinstance(rank.node, ast.Name | ast.Attribute) and by_rank(rank.value) is None:
        assignments.assign(state, rank.node, value_of(state, Meaning.RANK, rank.node))
    if any(
        "localhost" in str(address) or "127.0.0.1" in str(address) for address in constants(made.value("init_method"))
    ):
        state.unit.is_one_node = True
    return None


def begin(state: State, made: LibraryCall) -> None:
    state.saw(DistributedEvidence.DISTRIBUTED)
    state.unit.start = state.unit.start or made
    state.memory.write(state.world, "group", TRUE)
    state.memory.writes += 1


def _accelerator(state: State, made: LibraryCall) -> Value:
    state.unit.has_one_rank = state.unit.has_one_rank or is_surely(made.value("devices"), 1)
    begin(state, made)
    result = library_calls.new(made)
    if result.type != types.STATE:
        state.unit.accelerators.append(made)
    plugins = [made.value("fsdp_plugin"), made.value("deepspeed_plugin")]
    if any(
        plugin is not None and all(isinstance(atom, AbstractObject) and atom.certain for atom in atoms(plugin))
        for plugin in plugins
    ):
        state.unit.shards = made
    return result


def _stop(state: State, made: LibraryCall) -> Value:
    group = made.value("group")
    if group is None or is_world(group):
        ended = instance(types.GROUP)
        ended.made = made
        state.memory.write(state.world, "group", ended)
        state.memory.writes += 1
    return NONE


def check_group(state: State, made: LibraryCall) -> None:
    needs_group = made.spec.traits & Trait.NEEDS_GROUP
    if "group" not in state.world.values:
        if needs_group and not state.unit.may_have_started:
            state.facts.outside_group.append(OutsideGroup(state.site(made.site.node), made.title, None))
    elif needs_group or (made.name.startswith("accelerate.") and made.name not in index.SWITCHES):
        check_ended(state, made)


def check_ended(state: State, made: LibraryCall) -> None:
    current = state.world.values.get("group", TRUE)
    possible = atoms(state.narrow(current), state.live & RANKS) if current is not TRUE else []
    for ended in possible:
        if isinstance(ended, AbstractObject) and ended.made is not None:
            state.facts.outside_group.append(OutsideGroup(made.site, made.title, ended.made.site, TRUE not in possible))


def _pipeline(state: State, made: LibraryCall) -> None:
    state.unit.picks_devices = True  # Its first stage, and so its input, belongs on GPU 0.


def _new_group(state: State, made: LibraryCall) -> Value:
    group = library_calls.new(made)
    members = made.value("ranks")
    if members is None or members is NONE:
        group.size = RANKS
    elif len(found := objects(members)) == 1 and found[0].items:
        numbers = [by_rank(item) for item in found[0].items]
        if all(number is not None and len(set(number)) == 1 and number[0] in (0, 1, 2, 3) for number in numbers):
            group.size = sum({1 << int(str(number[0])) for number in numbers if number})
    return group


def variable(state: State, key: Value, default: Value | None, node: ast.AST) -> Value:
    name = key.value if isinstance(key, Const) else None
    meaning = standard.VARIABLES.get(name) if isinstance(name, str) else None
    if meaning is None:
        return unknown(DOUBT if isinstance(name, str) and conventions.RANK_LIKE.search(name) else CLEAN)

    def as_text(atom: Value) -> Value:
        text = Const(str(atom.value) if isinstance(atom, Const) else "")
        text.taint, text.world = atom.taint, meaning is Meaning.WORLD_SIZE
        return text

    value = join.mapped(value_of(state, meaning, node), EVERY, as_text)
    if default is None:
        return state.narrow(value)
    return state.narrow(
        join.union([*join.under(value, RANKS, UNCONDITIONAL), *join.under(default, SOLO, UNCONDITIONAL)], EVERY)
    )


def has_variable(state: State, name: object) -> Value:
    if name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID"):
        return state.narrow(_lanes(_about_ranks(state, True), _about_ranks(state, False)))
    return AbstractObject()


def _about_ranks(state: State, value: bool) -> Const:
    return ranked(value, state.origin(GLOBAL_RANK, state.statement))


def set_variable(state: State, key: Value, value: Value) -> None:
    name = key.value if isinstance(key, Const) else None
    if name == "CUDA_VISIBLE_DEVICES" and taint_of(value).may_differ:
        state.unit.picks_devices = True
    if name == "MASTER_ADDR" and is_surely(value, "localhost", "127.0.0.1"):
        state.unit.is_one_node = True


def _environment(state: State, made: LibraryCall) -> Value:
    key = library_calls.first(made)
    if made.title == "setdefault":
        return AbstractObject()
    return join.mapped(
        key, state.live, lambda name: variable(state, name, made.value("default") or NONE, made.site.node)
    )


def gpu_index(state: State, device: Value) -> Value:
    """The number of the GPU that a device, a text or a list of devices names. None is the CPU."""

    def of_atom(atom: Value) -> Value:
        if isinstance(atom, Const) and isinstance(atom.value, str):
            match = _GPU.fullmatch(atom.value)
            if match is None:
                return NONE if atom.value in ("cpu", "mps") else AbstractObject()
            number = Const(int(match[1]))
            number.literal, number.source = atom.literal, atom.source
            return number
        if not isinstance(atom, AbstractObject):
            return atom
        pieces = texts.pieces(atom)
        inner = atom.inner if atom.type == types.DEVICE else None
        if len(pieces) > 1 and pieces[0] == "cuda:" and isinstance(pieces[1], Value):
            inner = pieces[1]
        elif atom.items is not None and len(atom.items) == 1:
            inner = atom.items[0]
        elif atom.type == types.DICT and atom.store is not None and "" in atom.store.values:
            inner = containers.item(state, atom, Const(""), state.statement)
        return gpu_index(state, state.narrow(inner)) if inner is not None else AbstractObject()

    return join.mapped(device, state.live, of_atom)


def use_device(state: State, device: Argument, call: ast.expr) -> None:
    number = gpu_index(state, device.value)
    if state.launch is None and any(str(each).startswith("cuda") for each in constants(device.value)):
        state.facts.cuda_uses.append(LibraryCall(state.site(call), "torch.cuda", Call(), Arguments(), {}))
    if any(type(each) is int for each in constants(number)):
        state.facts.devices.append(DeviceUse(state.site(device.node or call), number))


def _device(state: State, made: LibraryCall) -> Value:
    device = library_calls.new(made)
    kind, number = library_calls.first(made), made.value("index")
    device.inner = kind if number is None or "cuda" not in constants(kind) else number
    return device


HANDLERS: dict[Role, library_calls.Handler] = {
    Role.START: _start,
    Role.STOP: _stop,
    Role.ACCELERATOR: _accelerator,
    Role.PIPELINE: _pipeline,
    Role.NEW_GROUP: _new_group,
    Role.ENVIRONMENT: _environment,
    Role.DEVICE: _device,
}
