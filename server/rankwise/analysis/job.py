"""Ranks, the process group, the environment and devices."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence

from rankwise.analysis import assignments, containers, library_calls, mixing, texts
from rankwise.analysis import marks as marking
from rankwise.analysis.facts import DeviceUse, LibraryCall, OutsideGroup, Sign
from rankwise.analysis.lanes import EVERY, RANKS, SOLO
from rankwise.analysis.marks import Marks
from rankwise.analysis.run import Run
from rankwise.analysis.values import (
    FALSE,
    NONE,
    TRUE,
    UNCONDITIONAL,
    Alternative,
    Argument,
    Arguments,
    Const,
    External,
    Thing,
    Value,
    atoms,
    by_rank,
    constants,
    instance,
    is_surely,
    marks_of,
    ranked,
    things,
    unknown,
)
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
_TOPICS = {Meaning.STRATEGY: marking.STRATEGY, Meaning.SYNCS_GRADIENTS: marking.GRADIENT_SYNC}
_GPU = re.compile(r"cuda:(\d+)")


def _lanes(several: Value, one: Value) -> Value:
    return mixing.mix([Alternative(RANKS, UNCONDITIONAL, several), Alternative(SOLO, UNCONDITIONAL, one)], EVERY)


def value_of(run: Run, meaning: Meaning, node: ast.AST, is_guess: bool = False) -> Value:
    if meaning is Meaning.WORLD_SIZE:
        several, one = Const(4), Const(1)
        several.world = one.world = True
        return _lanes(several, one)
    if meaning in _LANES:
        # A shared module may ask for the rank on behalf of a program that never has more than one.
        if run.scope.module.is_entry and not (is_guess and run.unit.is_script):
            run.saw(Sign.DISTRIBUTED)
        is_one_node = run.launch is not None or run.unit.is_one_node
        is_local = meaning in _ON_ONE_NODE or is_one_node
        values = _LANES[_ON_ONE_NODE.get(meaning, meaning) if is_one_node else meaning]
        if is_guess and meaning is Meaning.LOCAL_RANK:
            values = (*values[:4], -1)
        return _per_lane(run, values, LOCAL_RANK if is_local else GLOBAL_RANK, node)
    if meaning is Meaning.IS_STARTED:
        return _is_started(run)
    if meaning is Meaning.IS_DISTRIBUTED:
        return _lanes(TRUE, FALSE)
    if meaning is Meaning.TRUE:
        return TRUE
    thing = unknown(Marks(topics=_TOPICS[meaning])) if meaning in _TOPICS else Thing()
    thing.name = meaning.name
    return thing


def _per_lane(run: Run, values: Sequence[object], what: str, node: ast.AST) -> Value:
    origin = run.origin(what, node)
    return mixing.mix(
        [Alternative(1 << lane, UNCONDITIONAL, ranked(value, origin)) for lane, value in enumerate(values)], EVERY
    )


def given_by(run: Run, made: LibraryCall, meaning: Meaning) -> Value:
    """A rank or a size within a subgroup is not the job's."""
    group = made.value("group")
    if group is not None and not is_world(group):
        return unknown(marking.DOUBT if meaning is Meaning.RANK else marking.NONE)
    return run.narrow(value_of(run, meaning, made.site.node))


def is_world(group: Value) -> bool:
    return all(
        atom is NONE or (isinstance(atom, Thing) and atom.name == Meaning.WORLD_GROUP.name) for atom in atoms(group)
    )


def may_be_world_size(thing: Thing) -> bool:
    return bool(
        thing.type == types.INTEGER
        or thing.marks.topics & marking.PARALLELISM
        or conventions.WORLD_LIKE.search(thing.name)
    )


def strategy_test(run: Run, left: Value, right: External) -> Value | None:
    is_strategy = isinstance(left, Thing) and left.name == Meaning.STRATEGY.name
    return _lanes(FALSE, TRUE) if is_strategy and right.name.endswith(".NO") else None


def _is_started(run: Run) -> Value:
    """A job's ranks are taken to have a group unless it has been ended: it may have been started out of sight."""
    run.unit.may_have_started = True
    state = run.world.values.get("group")
    if state is None:
        return _lanes(TRUE, FALSE)
    known = mixing.mapped(run.narrow(state), run.live, lambda atom: TRUE if atom is TRUE else FALSE)
    # accelerate starts no group for one process.
    by_torch = run.unit.start is not None and run.unit.start.spec.role is Role.START
    return known if by_torch and atoms(state, SOLO) else _lanes(known if isinstance(known, Const) else TRUE, FALSE)


def _start(run: Run, made: LibraryCall) -> Value | None:
    size = made.value("world_size")
    if (isinstance(size, Const) and size.value == 1 and not size.world) or is_surely(made.value("backend"), "fake"):
        run.unit.has_one_rank = True
    begin(run, made)
    rank = made.named.get("rank")
    if rank is not None and isinstance(rank.node, ast.Name | ast.Attribute) and by_rank(rank.value) is None:
        assignments.assign(run, rank.node, value_of(run, Meaning.RANK, rank.node))
    if any(
        "localhost" in str(address) or "127.0.0.1" in str(address) for address in constants(made.value("init_method"))
    ):
        run.unit.is_one_node = True
    return None


def begin(run: Run, made: LibraryCall) -> None:
    run.saw(Sign.DISTRIBUTED)
    run.unit.start = run.unit.start or made
    run.memory.write(run.world, "group", TRUE)
    run.memory.writes += 1


def _accelerator(run: Run, made: LibraryCall) -> Value:
    run.unit.has_one_rank = run.unit.has_one_rank or is_surely(made.value("devices"), 1)
    begin(run, made)
    result = library_calls.new(made)
    if result.type != types.STATE:
        run.unit.accelerators.append(made)
    plugins = [made.value("fsdp_plugin"), made.value("deepspeed_plugin")]
    if any(
        plugin is not None and all(isinstance(atom, Thing) and atom.certain for atom in atoms(plugin))
        for plugin in plugins
    ):
        run.unit.shards = made
    return result


def _stop(run: Run, made: LibraryCall) -> Value:
    group = made.value("group")
    if group is None or is_world(group):
        ended = instance(types.GROUP)
        ended.made = made
        run.memory.write(run.world, "group", ended)
        run.memory.writes += 1
    return NONE


def check_group(run: Run, made: LibraryCall) -> None:
    needs_group = made.spec.traits & Trait.NEEDS_GROUP
    if "group" not in run.world.values:
        if needs_group and not run.unit.may_have_started:
            run.facts.outside_group.append(OutsideGroup(run.site(made.site.node), made.title, None))
    elif needs_group or (made.name.startswith("accelerate.") and made.name not in index.SWITCHES):
        check_ended(run, made)


def check_ended(run: Run, made: LibraryCall) -> None:
    state = run.world.values.get("group", TRUE)
    possible = atoms(run.narrow(state), run.live & RANKS) if state is not TRUE else []
    for ended in possible:
        if isinstance(ended, Thing) and ended.made is not None:
            run.facts.outside_group.append(OutsideGroup(made.site, made.title, ended.made.site, TRUE not in possible))


def _pipeline(run: Run, made: LibraryCall) -> None:
    run.unit.picks_devices = True  # Its first stage, and so its input, belongs on GPU 0.


def _new_group(run: Run, made: LibraryCall) -> Value:
    group = library_calls.new(made)
    members = made.value("ranks")
    if members is None or members is NONE:
        group.size = RANKS
    elif len(found := things(members)) == 1 and found[0].items:
        numbers = [by_rank(item) for item in found[0].items]
        if all(number is not None and len(set(number)) == 1 and number[0] in (0, 1, 2, 3) for number in numbers):
            group.size = sum({1 << int(str(number[0])) for number in numbers if number})
    return group


def variable(run: Run, key: Value, default: Value | None, node: ast.AST) -> Value:
    name = key.value if isinstance(key, Const) else None
    meaning = standard.VARIABLES.get(name) if isinstance(name, str) else None
    if meaning is None:
        return unknown(marking.DOUBT if isinstance(name, str) and conventions.RANK_LIKE.search(name) else marking.NONE)

    def as_text(atom: Value) -> Value:
        text = Const(str(atom.value) if isinstance(atom, Const) else "")
        text.marks, text.world = atom.marks, meaning is Meaning.WORLD_SIZE
        return text

    value = mixing.mapped(value_of(run, meaning, node), EVERY, as_text)
    if default is None:
        return run.narrow(value)
    return run.narrow(
        mixing.mix([*mixing.under(value, RANKS, UNCONDITIONAL), *mixing.under(default, SOLO, UNCONDITIONAL)], EVERY)
    )


def has_variable(run: Run, name: object) -> Value:
    if name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID"):
        return run.narrow(_lanes(_about_ranks(run, True), _about_ranks(run, False)))
    return Thing()


def _about_ranks(run: Run, value: bool) -> Const:
    return ranked(value, run.origin(GLOBAL_RANK, run.statement))


def set_variable(run: Run, key: Value, value: Value) -> None:
    name = key.value if isinstance(key, Const) else None
    if name == "CUDA_VISIBLE_DEVICES" and marks_of(value).may_differ:
        run.unit.picks_devices = True
    if name == "MASTER_ADDR" and is_surely(value, "localhost", "127.0.0.1"):
        run.unit.is_one_node = True


def _environment(run: Run, made: LibraryCall) -> Value:
    key = library_calls.first(made)
    if made.title == "setdefault":
        return Thing()
    return mixing.mapped(key, run.live, lambda name: variable(run, name, made.value("default") or NONE, made.site.node))


def gpu_index(run: Run, device: Value) -> Value:
    """The number of the GPU that a device, a text or a list of devices names. None is the CPU."""

    def of_atom(atom: Value) -> Value:
        if isinstance(atom, Const) and isinstance(atom.value, str):
            match = _GPU.fullmatch(atom.value)
            if match is None:
                return NONE if atom.value in ("cpu", "mps") else Thing()
            number = Const(int(match[1]))
            number.literal, number.source = atom.literal, atom.source
            return number
        if not isinstance(atom, Thing):
            return atom
        pieces = texts.pieces(atom)
        inner = atom.inner if atom.type == types.DEVICE else None
        if len(pieces) > 1 and pieces[0] == "cuda:" and isinstance(pieces[1], Value):
            inner = pieces[1]
        elif atom.items is not None and len(atom.items) == 1:
            inner = atom.items[0]
        elif atom.type == types.DICT and atom.store is not None and "" in atom.store.values:
            inner = containers.item(run, atom, Const(""), run.statement)
        return gpu_index(run, run.narrow(inner)) if inner is not None else Thing()

    return mixing.mapped(device, run.live, of_atom)


def use_device(run: Run, device: Argument, call: ast.expr) -> None:
    number = gpu_index(run, device.value)
    if run.launch is None and any(str(each).startswith("cuda") for each in constants(device.value)):
        run.facts.cuda_uses.append(LibraryCall(run.site(call), "torch.cuda", Call(), Arguments(), {}))
    if any(type(each) is int for each in constants(number)):
        run.facts.devices.append(DeviceUse(run.site(device.node or call), number))


def _device(run: Run, made: LibraryCall) -> Value:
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
