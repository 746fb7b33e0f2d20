"""Ranks, strategies, the process group and the environment."""

from __future__ import annotations

import ast
import operator
from functools import reduce

from rankwise.analysis import heuristics
from rankwise.analysis.domain import join
from rankwise.analysis.domain.conditions import NEVER, on_lanes
from rankwise.analysis.domain.lanes import EVERY, RANKS, SOLO
from rankwise.analysis.domain.paths import Frame, guards
from rankwise.analysis.domain.taint import CLEAN, DOUBT, Taint, Topic
from rankwise.analysis.domain.unions import atoms, by_rank, constants, is_surely, items_of, taint_of, where
from rankwise.analysis.domain.values import (
    FALSE,
    NONE,
    TRUE,
    UNBOUND,
    AbstractObject,
    Alternative,
    Const,
    GuardedUnion,
    Value,
    instance,
    ranked,
    unknown,
)
from rankwise.analysis.facts import DistributedEvidence, LibraryCall, OutsideGroup
from rankwise.analysis.interpreter import assignments, attributes
from rankwise.analysis.interpreter.operators import GLOBAL_RANK, LOCAL_RANK
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models.registry import handles, new_object
from rankwise.analysis.project import Strategy
from rankwise.libraries import index, services, standard, types
from rankwise.libraries.vocabulary import Constant, Meaning, Role, Strategies, Trait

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
_TOPICS = {Meaning.SYNCS_GRADIENTS: Topic.GRADIENT_SYNC, Meaning.OWN_PROCESS: Topic.MAIN_MODULE}
_DISTRIBUTED_TYPES = {
    Strategies.DDP: "MULTI_GPU",
    Strategies.FSDP: "FSDP",
    Strategies.DEEPSPEED: "DEEPSPEED",
    Strategies.MEGATRON: "MEGATRON_LM",
    Strategies.XLA: "XLA",
}


def _lanes(several: Value, one: Value) -> Value:
    return join.choice(on_lanes(RANKS), several, one)


def value_of(state: State, meaning: Meaning | Strategies | Constant, node: ast.AST, is_guess: bool = False) -> Value:
    """What a table's entry stands for. `is_guess` says that only its name led to it."""
    if isinstance(meaning, Constant):
        state.facts.considered |= meaning.strategies
        return Const(meaning.value)
    if isinstance(meaning, Strategies):
        state.facts.considered |= meaning
        return join.choice(state.facts.uses(meaning), instance(types.PLUGIN), NONE)
    if meaning is Meaning.STRATEGY:
        named = [Alternative(state.facts.uses(each), Const(name)) for each, name in _DISTRIBUTED_TYPES.items()]
        return join.union([*named, Alternative(on_lanes(SOLO), Const("NO"))])
    if meaning is Meaning.ZERO_STAGE:
        return join.choice(state.facts.uses(Strategies.ZERO_3), Const(3), Const(2))
    if meaning is Meaning.WORLD_SIZE:
        several, one = Const(4), Const(1)
        several.world = one.world = True
        return _lanes(several, one)
    if meaning in _LANES:
        # A shared module may ask for the rank on behalf of a program that never has more than one.
        if state.scope.module.is_entry and not (is_guess and state.unit.is_script):
            state.saw(DistributedEvidence.DISTRIBUTED, in_passing=True)
        return where_in_job(state, meaning, node, is_guess)
    if meaning is Meaning.IS_STARTED:
        return _is_started(state)
    if meaning is Meaning.IS_DISTRIBUTED:
        return _lanes(TRUE, FALSE)
    if meaning is Meaning.TRUE:
        return TRUE
    obj = unknown(Taint(topics=_TOPICS[meaning]) if meaning in _TOPICS else CLEAN)
    obj.name = meaning.name
    return obj


def where_in_job(state: State, meaning: Meaning, node: ast.AST, is_guess: bool) -> Value:
    """A rank, a node's number, or a test of one, as each lane has it."""
    is_one_node = state.launch is not None or state.unit.is_one_node
    values = _LANES[_ON_ONE_NODE.get(meaning, meaning) if is_one_node else meaning]
    if is_guess and meaning is Meaning.LOCAL_RANK:
        values = (*values[:4], -1)
    origin = state.origin(LOCAL_RANK if meaning in _ON_ONE_NODE or is_one_node else GLOBAL_RANK, node)
    return join.union(Alternative(on_lanes(1 << lane), ranked(value, origin)) for lane, value in enumerate(values))


def given_by(state: State, made: LibraryCall, meaning: Meaning | Strategies) -> Value:
    """A rank or a size within a subgroup is not the job's."""
    group = made.value("group") or made.value("mesh_dim")
    if group is not None and not is_world(group):
        return unknown(DOUBT if meaning is Meaning.RANK else CLEAN)
    return state.narrow(value_of(state, meaning, made.site.node))


def is_world(group: Value) -> bool:
    return all(
        atom is NONE or (isinstance(atom, AbstractObject) and atom.name == Meaning.WORLD_GROUP.name)
        for atom in atoms(group)
    )


def assume_declared_strategies(state: State) -> None:
    declared = [strategies_of(each) for each in state.facts.strategies if each.declared]
    if declared:
        state.assume(state.facts.uses(reduce(operator.or_, declared)) | on_lanes(SOLO))


def strategies_of(strategy: Strategy) -> Strategies:
    if strategy.name == "deepspeed":
        return (
            Strategies.ZERO_3 if strategy.sharded else Strategies.DEEPSPEED if strategy.declared else Strategies.ZERO_2
        )
    return Strategies.FSDP if strategy.name == "fsdp" else Strategies.DDP


def learn_mode(state: State) -> None:
    """If only some paths start the process group, the others are how the program runs in one process."""
    group = state.world.values.get("group")
    if type(group) is GuardedUnion:
        started, alone = where(group, lambda atom: atom is not UNBOUND), where(group, lambda atom: atom is UNBOUND)
        if started.lanes_with(state.when) & alone.lanes_with(state.when) & RANKS == RANKS:
            # Another branch, which starts the group in its own way, must stay possible.
            starts = (each.site.when for each in state.facts.calls[Role.START] if each.site.unit is state.unit)
            started, alone = started.given(state.when), alone.given(state.when)
            # An `Accelerator` is made in a run with one process too, while torch's group needs a launcher.
            by_torch = state.unit.start is not None and state.unit.start.spec.role is Role.START
            axiom = ~alone.on(RANKS) & ~started.on(alone.lanes & SOLO if by_torch else 0)
            if all(axiom.lanes_with(each) & RANKS for each in starts if each.lanes & RANKS):
                state.assume(axiom)


def _is_started(state: State) -> Value:
    """A job's ranks are taken to have a group unless it has been ended: it may have been started out of sight."""
    state.unit.may_have_started = True
    current = state.world.values.get("group")
    if current is None or UNBOUND in atoms(state.narrow(current), state.live & RANKS):
        return _lanes(TRUE, FALSE)
    known = join.mapped(state.narrow(current), state.live, lambda atom: TRUE if atom is TRUE else FALSE)
    # accelerate starts no group for one process.
    by_torch = state.unit.start is not None and state.unit.start.spec.role is Role.START
    return (
        known
        if by_torch and UNBOUND not in atoms(current, SOLO)
        else _lanes(known if isinstance(known, Const) else TRUE, FALSE)
    )


@handles(Role.START)
def _start(state: State, made: LibraryCall) -> Value | None:
    size = made.value("world_size")
    if (isinstance(size, Const) and size.value == 1 and not size.world) or is_surely(made.value("backend"), "fake"):
        _start_alone(state, made)
        return None
    begin(state, made)
    rank = made.named.get("rank")
    if rank is not None and by_rank(rank.value) == _LANES[Meaning.LOCAL_RANK][:4]:
        state.unit.is_one_node = True  # A second node would give the same ranks again.
    if rank is not None and isinstance(rank.node, ast.Name | ast.Attribute) and by_rank(rank.value) is None:
        known = value_of(state, Meaning.RANK, rank.node)
        assignments.assign(state, rank.node, known)
        if isinstance(rank.value, AbstractObject):
            _rename(state, rank.value, known)
    world = made.named.get("world_size")
    if world is not None and isinstance(world.node, ast.Name | ast.Attribute) and join.is_plain(world.value):
        assignments.assign(state, world.node, value_of(state, Meaning.WORLD_SIZE, world.node))
    if any(
        "localhost" in str(address) or "127.0.0.1" in str(address) for address in constants(made.value("init_method"))
    ):
        state.unit.is_one_node = True
    return None


def _rename(state: State, given: AbstractObject, known: Value) -> None:
    """What a helper has shown of its argument holds for its callers' names for it, and for the option behind it."""
    frame: Frame | None = state.frame
    while frame is not None:
        for name in [name for name, value in frame.scope.store.values.items() if value is given]:
            state.memory.write(frame.scope.store, name, known)
        frame = frame.caller
    if given.parent is not None and given.name.isidentifier() and isinstance(node := state.statement, ast.Expr):
        attributes.write(state, given.parent, given.name, known, node.value)


def _start_alone(state: State, made: LibraryCall) -> None:
    """A group of one is the whole program's, or that of its run with one process."""
    choices = [
        guard.side.given(guard.decision.truth.yes | guard.decision.truth.no)
        for guard in guards(state.guard)
        if guard.decision.is_open
    ]
    if choices and state.live & RANKS:
        state.assume(~choices[0].on(RANKS))
        state.resume(state.when.on(SOLO), state.guard)
    state.unit.has_one_rank = state.unit.has_one_rank or bool(state.live & RANKS)
    begin(state, made)


def only_asks(state: State, name: str) -> bool:
    """A shared module, such as a logger, makes a `PartialState` for any program that imports it."""
    return name == types.STATE and not state.scope.module.is_entry


def begin(state: State, made: LibraryCall) -> None:
    if not only_asks(state, made.name):
        state.saw(DistributedEvidence.DISTRIBUTED, in_passing=made.name == types.STATE)
    state.unit.start = state.unit.start or made
    # Helpers ask for the shared state in passing, so where they do says nothing of how the program is run.
    if made.name != types.STATE or state.guard is None or state.frame.depth < 2:
        state.memory.write(state.world, "group", TRUE)
    else:
        state.unit.may_have_started = True


@handles(Role.ACCELERATOR)
def _accelerator(state: State, made: LibraryCall) -> Value:
    state.unit.has_one_rank = state.unit.has_one_rank or is_surely(made.value("devices"), 1)
    begin(state, made)
    result = new_object(made)
    if result.type != types.STATE:
        state.unit.accelerators.append(made)
    for name, strategies in (("fsdp_plugin", Strategies.FSDP), ("deepspeed_plugin", Strategies.DEEPSPEED)):
        given = where(made.value(name) or NONE, lambda atom: isinstance(atom, AbstractObject) and atom.certain)
        if given is not NEVER:
            state.assume(~given.on(RANKS) | state.facts.uses(strategies))
        if state.when.on(RANKS).implies(given):
            state.unit.shards = made
    return result


@handles(Role.STOP)
def _stop(state: State, made: LibraryCall) -> Value:
    group = made.value("group")
    if group is None or is_world(group):
        ended = instance(types.GROUP)
        ended.made = made
        state.memory.write(state.world, "group", ended)
    return NONE


def check_group(state: State, made: LibraryCall) -> None:
    needs_group = made.spec.traits & Trait.NEEDS_GROUP
    if state.narrow(state.world.values.get("group", UNBOUND)) is UNBOUND:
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


@handles(Role.NEW_GROUP)
def _new_group(state: State, made: LibraryCall) -> Value:
    group = new_object(made)
    members = made.value("ranks")
    if members is None or members is NONE:
        group.size = RANKS
    elif items := items_of(members):
        numbers = [by_rank(item) for item in items]
        if all(number is not None and len(set(number)) == 1 and number[0] in (0, 1, 2, 3) for number in numbers):
            group.size = sum({1 << int(str(number[0])) for number in numbers if number})
    return group


def variable(state: State, key: Value, default: Value | None, node: ast.AST) -> Value:
    name = key.value if isinstance(key, Const) else None
    meaning = standard.VARIABLES.get(name) if isinstance(name, str) else None
    if meaning is None:
        return _own_variable(state, name) if isinstance(name, str) else AbstractObject()

    def as_text(atom: Value) -> Value:
        text = Const(str(atom.value) if isinstance(atom, Const) else "")
        text.taint, text.world = atom.taint, meaning is Meaning.WORLD_SIZE
        return text

    value = join.mapped(value_of(state, meaning, node), EVERY, as_text)
    return state.narrow(value if default is None else _lanes(value, default))


def _own_variable(state: State, name: str) -> AbstractObject:
    """An environment variable that no launcher sets."""
    taint = DOUBT if heuristics.may_be_rank(name) else CLEAN
    return state.constants.remembered(("environment", name), lambda: unknown(taint))


def has_variable(state: State, key: Value) -> Value:
    if is_surely(key, "RANK", "LOCAL_RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID"):
        return state.narrow(_lanes(_about_ranks(state, True), _about_ranks(state, False)))
    return AbstractObject()


def _about_ranks(state: State, value: bool) -> Const:
    return ranked(value, state.origin(GLOBAL_RANK, state.statement))


def set_variable(state: State, key: Value, value: Value) -> None:
    name = key.value if isinstance(key, Const) else None
    if name == "CUDA_VISIBLE_DEVICES" and taint_of(value).may_differ:
        state.unit.picks_devices = True
    is_by_rank = state.live & RANKS != RANKS or taint_of(value).may_differ
    if isinstance(name, str) and (is_by_rank or len(set(by_rank(value) or ())) > 1):
        _own_variable(state, name).update(state.memory, taint=DOUBT)
    if name in services.SWITCHES_OFF and (is_by_rank or not is_surely(value, "offline", "online", "dryrun", "false")):
        state.facts.switches_trackers_off = True
    if name == "MASTER_ADDR" and is_surely(value, "localhost", "127.0.0.1"):
        state.unit.is_one_node = True


@handles(Role.ENVIRONMENT)
def _environment(state: State, made: LibraryCall) -> Value:
    key = made.first
    if made.title == "setdefault":
        if is_surely(key, *services.SWITCHES_OFF):
            set_variable(state, key, NONE)
        return AbstractObject()
    return join.mapped(
        key, state.live, lambda name: variable(state, name, made.value("default") or NONE, made.site.node)
    )
