"""Calls of which nothing is known but the name. The result inherits from the arguments, and no more is assumed."""

from __future__ import annotations

import ast

from rankwise.analysis import heuristics
from rankwise.analysis.domain.lanes import MAIN, RANKS
from rankwise.analysis.domain.paths import Region
from rankwise.analysis.domain.taint import CLEAN, DOUBT, Taint, Topic
from rankwise.analysis.domain.unions import atoms, by_rank, objects, taint_of
from rankwise.analysis.domain.values import (
    NONE,
    AbstractObject,
    Arguments,
    Bound,
    Const,
    External,
    Function,
    Instance,
    Value,
    Wrapper,
    unknown,
)
from rankwise.analysis.interpreter import attributes, branches, calls, decisions, parameters
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import (
    collectives,
    devices,
    distributed,
    files,
    guesses,
    networks,
    randomness,
    scores,
    tensors,
)
from rankwise.analysis.summaries.call_graph import node_of
from rankwise.analysis.summaries.effects import Effect
from rankwise.libraries import datasets, index, pytorch, types
from rankwise.libraries.vocabulary import Trait

_LASTING = Topic.AGREED | Topic.MAIN_MODULE | Topic.STRATEGY | Topic.PARALLELISM


def call(state: State, callee: Value, arguments: Arguments, node: ast.expr) -> Value:
    receiver = None
    name, is_foreign = "", True
    taint = CLEAN
    if isinstance(callee, External):
        package, _, rest = callee.name.partition(".")
        name, is_foreign = (rest or package).rpartition(".")[2], package not in index.PACKAGES
        is_foreign = is_foreign or callee.name.startswith("torch.distributed.")
    elif isinstance(callee, AbstractObject):
        name, receiver = callee.name, callee.parent
        is_foreign = receiver is None or not (receiver.taint.local or receiver.is_a(types.MODULE))
        taint = (
            callee.taint if receiver is None or type(receiver) is Instance else tensors.taint_through(receiver, name)
        )
        taint |= DOUBT if receiver is not None and devices.is_own_gpu(receiver) else CLEAN
    elif isinstance(callee, Const):
        return callee if callee.value is not None else AbstractObject()
    if name == "update" and receiver is not None and receiver.name == "__dict__" and receiver.parent is not None:
        attributes.write_all(state, receiver.parent, arguments, node)
    if name == "enter_context" and (
        entered := [obj for each in arguments.every() for obj in objects(each.value) if obj.traits]
    ):
        # It lasts until the `with` of the stack ends, which takes this region with it.
        state.region = Region(state.region, "with", node, state.frame, state.guard, entered[0].traits)
    if state.facts.files and name not in ("close", "flush"):
        given = [argument.value for argument in arguments.every()]
        files.notice_writing([receiver or NONE, *given], given)
    if state.facts.iterations and arguments.positional:
        scores.notice_call(state, name, receiver, [argument.value for argument in arguments.every()], node)
    if name in pytorch.FACTORIES and state.guard is not None:
        state.facts.fresh_tensors.append(state.site(node))
    if is_foreign and name in heuristics.MEANINGS:
        return distributed.value_of(state, heuristics.MEANINGS[name], node, is_guess=True)
    held: tuple[Value, ...] = ()
    for keyword, argument in (*(("", each) for each in arguments.positional), *arguments.keywords.items()):
        value = argument.value
        files.notice_mention(state, value, node)
        if keyword == "device":
            devices.use_device(state, argument, node)
            continue
        if type(value) is Const and value.taint is CLEAN:
            continue
        taint = taint | taint_of(value)
        if isinstance(value, External | Function) and _may_give_rank(state, value):
            taint = taint | DOUBT
        held += _hand_over(state, value, name, is_foreign, node)
    if arguments.spread is not None:
        taint = taint | taint_of(arguments.spread)
    result = AbstractObject()
    if heuristics.is_question(name) and not arguments.every() and receiver is None:
        answer = unknown(taint | (guesses.taint_by_name(name) if is_foreign else CLEAN))
        return state.constants.remembered(callee.name if isinstance(callee, External) else callee, lambda: answer)
    if name in pytorch.TYPE_TESTS and receiver is None and not _has_own_size(name, arguments):
        taint = taint.of_structure()
    elif is_foreign:
        taint = _foreign_effects(state, name, arguments, taint, node)
        if (
            not heuristics.may_communicate(name)
            and not heuristics.may_unwrap(name)
            and _may_hide_collective(state, receiver, arguments)
        ):
            collectives.record_opaque(state, node)
    if taint is not CLEAN:
        result.taint = _result_taint(taint, name, is_foreign)
    if held and (name[:1].isupper() or name in heuristics.KEEP_CALLABLES):
        result.holds = held + (receiver.holds if receiver else ())
    first = receiver or next(iter(objects(arguments.positional[0].value) if arguments.positional else ()), None)
    if first is not None and (traits := tensors.traits_through(first, name if len(arguments.positional) < 3 else "")):
        result.traits = traits
    if receiver is not None:
        _notice_telling_rank(state, receiver, arguments, node)
        result.parent, result.name = receiver, name
        _derive_dataset(state, receiver, result, arguments, node)
    elif (name in ("zeros", "ones") and arguments.positional) or (name == "arange" and len(arguments.positional) == 1):
        tensors.note_rows(state, result, arguments.positional[0].value, node)
    return result


def _notice_telling_rank(state: State, receiver: AbstractObject, arguments: Arguments, node: ast.expr) -> None:
    """After `dataset.set_shard(rank, world_size)`, each rank's object is its own."""
    is_for_effect = isinstance(state.statement, ast.Expr) and state.statement.value is node
    if is_for_effect and receiver.type in ("", types.DATASET) and type(receiver) is AbstractObject:
        given = {by_rank(each.value) for each in arguments.every()}
        if {(0, 1, 2, 3), (4, 4, 4, 4)} <= given:
            receiver.update(state.memory, taint=receiver.taint | DOUBT)


def _may_give_rank(state: State, callback: External | Function) -> bool:
    if isinstance(callback, Function):
        return state.facts.graph.reaches(node_of(callback), Effect.RANK | Effect.DOUBT)
    return heuristics.may_be_rank(callback.name.rpartition(".")[2])


def _has_own_size(name: str, arguments: Arguments) -> bool:
    return name in pytorch.SIZES and any(
        obj.traits & Trait.UNEVEN_ROWS for each in arguments.every() for obj in objects(each.value)
    )


def _derive_dataset(
    state: State, receiver: AbstractObject, result: AbstractObject, arguments: Arguments, node: ast.expr
) -> None:
    """What is mapped or filtered with a function is a dataset, even if it is not known where it came from."""
    takes_function = result.name in ("map", "filter") and any(
        type(each.value) is Function for each in arguments.every()
    )
    if result.name in datasets.KEEP_DATASET and (
        receiver.type == types.DATASET or (takes_function and not receiver.type)
    ):
        result.type = types.DATASET
        result.changed = receiver.changed
        if networks.is_partial(state) and result.name != "shuffle":
            result.changed = state.site(node)


def _result_taint(taint: Taint, name: str, is_foreign: bool) -> Taint:
    if taint.samples and (name in pytorch.REDUCTIONS or is_foreign or heuristics.is_loss(name)):
        taint = taint._replace(samples=None)
    if taint.length and name not in ("ceil", "floor"):
        taint = taint._replace(length=None)
    if taint.uneven and not name.endswith(("Dataset", "Subset", "tensor", "stack")):
        taint = taint._replace(uneven=None, doubt=taint.doubt or not taint.local)
    return taint._replace(weights=(), topics=taint.topics & _LASTING) if taint.weights or taint.topics else taint


def _foreign_effects(state: State, name: str, arguments: Arguments, taint: Taint, node: ast.expr) -> Taint:
    if taint.forwards:
        for argument in arguments.every():
            state.facts.trained.update(
                {each: state.facts.trained.get(each, False) for each in taint_of(argument.value).forwards}
            )
    if heuristics.may_start_group(name):
        state.unit.may_have_started = True
        state.unit.is_started_by_name |= heuristics.may_tell_parallelism(name)
    if heuristics.may_seed(name):
        randomness.forget(state)
    if heuristics.may_communicate(name) and (
        state.root.evidence or taint.may_differ or (state.guard and state.guard.is_split)
    ):
        collectives.record_opaque(state, node)
        for argument in arguments.every():
            collectives.synchronise(state, argument)
        return taint.agreed()
    return taint | guesses.taint_by_name(name)


def _may_hide_collective(state: State, receiver: AbstractObject | None, arguments: Arguments) -> bool:
    """Unseen code that is given the means to communicate, or that is what the other ranks run."""
    if receiver is None and state.live & RANKS and not state.live & MAIN:
        return True
    if not state.root.evidence:
        return False
    given = (obj for argument in arguments.every() for obj in objects(argument.value))
    return any(obj.type == types.ACCELERATOR or (type(obj) is Wrapper and obj.type != types.DEVICE) for obj in given)


def _hand_over(state: State, value: Value, name: str, is_foreign: bool, node: ast.expr) -> tuple[Value, ...]:
    """Notes that unseen code has the value, and gives what of it the result might keep."""
    held: tuple[Value, ...] = ()
    for atom in atoms(value):
        if isinstance(atom, Function | Bound):
            held += (atom,)
            function = atom.function if isinstance(atom, Bound) else atom
            if "hook" not in name and function.scope.module.is_entry and function.node not in state.followed:
                run_unseen(state, atom, node)
        elif isinstance(atom, AbstractObject):
            if atom.holds or atom.type or atom.parent:
                held += (atom,)
            if is_foreign and atom.type:
                state.facts.escaped.add(atom)
                networks.thaw(state, atom)
    return held


def run_unseen(state: State, callback: Value, node: ast.expr) -> Value:
    """Runs a function that was given to unseen code: now, since later the names that it uses may mean other things."""
    made = decisions.decide_on(state, unknown(DOUBT), node, node)
    since, recorded, group = len(state.exits), len(state.facts.collectives), state.world.values.get("group")
    result = branches.choose(
        state, made, lambda: calls.call(state, callback, Arguments(spread=parameters.UNSEEN), node), lambda: NONE
    )
    for collective in state.facts.collectives[recorded:]:
        collective.kind = "opaque"  # When and where it runs is up to the unseen code.
    state.drop_exits(since, "quit")
    if group is not None:
        state.memory.write(state.world, "group", group)  # What ends the group, as at exit, has not run yet.
    return result
