"""Calls that start the ranks, limit a function to some of them, or end a process."""

from __future__ import annotations

import ast

from rankwise.analysis.domain.conditions import NEVER
from rankwise.analysis.domain.lanes import EVERY, RANKS
from rankwise.analysis.domain.taint import DOUBT
from rankwise.analysis.domain.unions import atoms, is_surely, items_of
from rankwise.analysis.domain.values import (
    NONE,
    AbstractObject,
    Argument,
    Arguments,
    Bound,
    External,
    Function,
    Partial,
    Value,
    unknown,
)
from rankwise.analysis.facts import DistributedEvidence, LibraryCall
from rankwise.analysis.interpreter import calls, definitions, parameters
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import distributed
from rankwise.analysis.models.registry import handles
from rankwise.libraries.vocabulary import Meaning, Role


@handles(Role.SPAWN, Role.NOTEBOOK_LAUNCH)
def _launch(state: State, made: LibraryCall) -> Value:
    node = made.site.node
    if not isinstance(node, ast.expr) or state.launch is not None:
        return NONE
    state.saw(DistributedEvidence.DISTRIBUTED)
    state.unit.launches = state.unit.launches or bool(state.live & RANKS)
    when, guard, since = state.when, state.guard, len(state.exits)
    before = state.memory.snapshot()
    state.launch = made
    # What the options are in the parent, they are in every rank.
    state.resume(when.of_job(EVERY), guard)
    state.memory.write(state.world, "group", None)
    arguments = Arguments(
        [Argument(distributed.value_of(state, Meaning.RANK, node))] if made.spec.role is Role.SPAWN else []
    )
    given = made.value("args")
    packed = atoms(given, when.lanes)
    if len(packed) == 1 and (items := items_of(packed[0])) is not None:
        arguments.positional += [Argument(item) for item in items]
    elif given is not None:
        arguments.spread = parameters.UNSEEN
    if (
        made.spec.role is Role.PROCESS
        and (position := _rank_position(made)) is not None
        and position < len(arguments.positional)
    ):
        arguments.positional[position] = Argument(distributed.value_of(state, Meaning.RANK, node))
    calls.call(state, made.value("target") or made.first, arguments, node)
    state.drop_exits(since, "quit")
    # The ranks are other processes: the one that started them sees none of their changes.
    state.memory.restore(before)
    state.memory.release(before)
    state.launch = None
    state.resume(when, guard)
    return NONE


def _rank_position(made: LibraryCall) -> int | None:
    target = made.value("target")
    names = [each.arg for each in target.node.args.args] if isinstance(target, Function) else []
    return next((position for position, name in enumerate(names) if name in ("rank", "local_rank")), None)


@handles(Role.PROCESS)
def _process(state: State, made: LibraryCall) -> Value:
    """Processes that are started one by one, each with its rank, are run once as all the ranks."""
    is_first = not any(each.site.node is made.site.node for each in state.facts.calls[Role.PROCESS])
    if is_first and made.site.loops and _rank_position(made) is not None:
        region, state.region = state.region, None
        _launch(state, made)
        state.region = region
    return AbstractObject()


@handles(Role.START_METHOD)
def _start_method(state: State, made: LibraryCall) -> Value:
    state.unit.start_method = made
    return NONE


@handles(Role.ONLY_ON)
def _only_on(state: State, made: LibraryCall) -> Value | None:
    function = made.value("function") or made.value("fn")
    position = made.value("process_index") or made.value("local_process_index")
    if function is None:
        callee = External(made.name, made.value("self"), made.spec)
        return Partial(callee, Arguments([], made.arguments.keywords))
    if not isinstance(function, Function | Bound) or made.spec.gives is None:
        return unknown(DOUBT) if isinstance(function, External) else function
    is_known = position is None or is_surely(position, 0)
    only_on = distributed.value_of(state, made.spec.gives, made.site.node) if is_known else unknown(DOUBT)
    if isinstance(function, Bound):
        return Bound(definitions.restricted(function.function, only_on), function.receiver)
    return definitions.restricted(function, only_on)


@handles(Role.EXIT)
def _exit(state: State, made: LibraryCall) -> Value:
    status = made.value("status") or made.value("code")
    if made.title != "abort" and (status is None or is_surely(status, 0, None)):
        state.leave("quit", made.site.node)
    state.when = NEVER  # Any other status makes the launcher end the whole job.
    return AbstractObject()
