"""Calls that start the ranks, limit a function to some of them, or end a process."""

from __future__ import annotations

import ast

from rankwise.analysis import calls, definitions, job, library_calls, parameters
from rankwise.analysis import marks as marking
from rankwise.analysis.facts import LibraryCall, Sign
from rankwise.analysis.lanes import EVERY, RANKS
from rankwise.analysis.run import Run
from rankwise.analysis.values import (
    NONE,
    Argument,
    Arguments,
    External,
    Function,
    Partial,
    Thing,
    Value,
    is_surely,
    things,
    unknown,
)
from rankwise.libraries.vocabulary import Meaning, Role


def _launch(run: Run, made: LibraryCall) -> Value:
    node = made.site.node
    if not isinstance(node, ast.expr) or run.launch is not None:
        return NONE
    run.saw(Sign.DISTRIBUTED)
    run.unit.launches = run.unit.launches or bool(run.live & RANKS)
    live, guard, since = run.live, run.guard, len(run.exits)
    before = run.memory.snapshot()
    run.launch, run.live = made, EVERY
    run.memory.write(run.world, "group", None)
    arguments = Arguments([Argument(job.value_of(run, Meaning.RANK, node))] if made.spec.role is Role.SPAWN else [])
    given = made.value("args")
    packed = things(given, lanes=live)
    if len(packed) == 1 and packed[0].items is not None:
        arguments.positional += [Argument(item) for item in packed[0].items]
    elif given is not None:
        arguments.spread = parameters.UNSEEN
    if (
        made.spec.role is Role.PROCESS
        and (position := _rank_position(made)) is not None
        and position < len(arguments.positional)
    ):
        arguments.positional[position] = Argument(job.value_of(run, Meaning.RANK, node))
    calls.call(run, made.value("target") or library_calls.first(made), arguments, node)
    for departure in reversed(run.take_exits(since, "quit")):
        run.memory.release(departure.path.snapshot)
    # The ranks are other processes: the one that started them sees none of their changes.
    run.memory.restore(before)
    run.memory.release(before)
    run.launch, run.live, run.guard = None, live, guard
    return NONE


def _rank_position(made: LibraryCall) -> int | None:
    target = made.value("target")
    names = [each.arg for each in target.node.args.args] if isinstance(target, Function) else []
    return next((position for position, name in enumerate(names) if name in ("rank", "local_rank")), None)


def _process(run: Run, made: LibraryCall) -> Value:
    """Processes that are started one by one, each with its rank, are run once as all the ranks."""
    is_first = not any(each.site.node is made.site.node for each in run.facts.calls[Role.PROCESS])
    if is_first and made.site.loops and _rank_position(made) is not None:
        region, run.region = run.region, None
        _launch(run, made)
        run.region = region
    return Thing()


def _start_method(run: Run, made: LibraryCall) -> Value:
    run.unit.start_method = made
    return NONE


def _only_on(run: Run, made: LibraryCall) -> Value | None:
    function = made.value("function") or made.value("fn")
    position = made.value("process_index") or made.value("local_process_index")
    if function is None:
        callee = External(made.name, made.value("self"), made.spec)
        return Partial(callee, Arguments([], made.arguments.keywords))
    if not isinstance(function, Function) or made.spec.gives is None:
        return function
    is_known = position is None or is_surely(position, 0)
    return definitions.restricted(
        function, job.value_of(run, made.spec.gives, made.site.node) if is_known else unknown(marking.DOUBT)
    )


def _exit(run: Run, made: LibraryCall) -> Value:
    status = made.value("status") or made.value("code")
    if status is None or is_surely(status, 0, None):
        run.leave("quit", made.site.node)
    run.live = 0  # Any other status makes the launcher end the whole job.
    return Thing()


HANDLERS: dict[Role, library_calls.Handler] = {
    Role.SPAWN: _launch,
    Role.NOTEBOOK_LAUNCH: _launch,
    Role.PROCESS: _process,
    Role.START_METHOD: _start_method,
    Role.ONLY_ON: _only_on,
    Role.EXIT: _exit,
}
