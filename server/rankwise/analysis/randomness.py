"""Whether the ranks' random generators agree, and the other values that each process has for itself."""

from __future__ import annotations

from rankwise.analysis import containers, library_calls
from rankwise.analysis import marks as marking
from rankwise.analysis.facts import LibraryCall
from rankwise.analysis.marks import Marks
from rankwise.analysis.run import Run
from rankwise.analysis.values import (
    FALSE,
    NONE,
    TRUE,
    Thing,
    Value,
    instance,
    is_surely,
    marks_of,
    marks_of_all,
    things,
    unknown,
)
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role

_GENERATORS = ("torch", "numpy", "random")


def agree(run: Run, generator: str) -> bool | None:
    state = run.world.values.get(generator)
    if state is None:
        # Whoever calls a function may have seeded first.
        return False if run.unit.is_script else None
    return True if state is TRUE else False if is_surely(run.narrow(state), False) else None


def forget(run: Run) -> None:
    for generator in _GENERATORS:
        run.memory.write(run.world, generator, Thing())


def _seed(run: Run, made: LibraryCall) -> Value | None:
    marks = marks_of(library_calls.first(made))
    per_device = made.value("device_specific")
    state: Value = FALSE if marks.ranked or marks.local or is_surely(per_device, True) else TRUE
    if state is TRUE and (marks.doubt or not is_surely(per_device or NONE, None, False)):
        state = Thing()
    for generator in made.spec.generators.split():
        run.memory.write(run.world, generator, state)
    run.memory.writes += 1
    if made.spec.generators:
        return NONE
    for own in things(made.value("self")):
        own.marks = marks
    return made.value("self")


def _draw(run: Run, made: LibraryCall) -> Value:
    own = made.value("generator")
    marks = marks_of_all([argument.value for argument in made.arguments.positional])
    differs = marks_of(own).may_differ if own is not None else agree(run, made.spec.generators) is False
    result = unknown(
        marking.combined(marks, Marks(local=run.origin("a random number that differs by rank", made.site.node)))
        if differs
        else marks
    )
    if made.title in ("rand", "randn"):
        containers.with_rows(run, result, library_calls.first(made), made.site.node)
    return result


def _split(run: Run, made: LibraryCall) -> Value:
    run.facts.seeded[made] = agree(run, made.spec.generators)
    result = instance(types.DATASET, marks_of_all([argument.value for argument in made.arguments.positional]))
    result.made, result.certain = made, False
    return result


def _own(what: str) -> library_calls.Handler:
    return lambda run, made: unknown(Marks(local=run.origin(what, made.site.node)))


HANDLERS: dict[Role, library_calls.Handler] = {
    Role.SEED: _seed,
    Role.RANDOM: _draw,
    Role.SPLIT: _split,
    Role.CLOCK: _own("this rank's clock"),
    Role.PER_PROCESS: _own("this process's own value"),
}
