"""Whether the ranks' random generators agree, and the other values that each process has for itself."""

from __future__ import annotations

from rankwise.analysis.domain.taint import Taint
from rankwise.analysis.domain.values import (
    FALSE,
    NONE,
    TRUE,
    AbstractObject,
    Value,
    instance,
    is_surely,
    objects,
    taint_of,
    taint_of_all,
    unknown,
)
from rankwise.analysis.facts import LibraryCall
from rankwise.analysis.interpreter import containers
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import library_calls
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role

_GENERATORS = ("torch", "numpy", "random")


def agree(state: State, generator: str) -> bool | None:
    current = state.world.values.get(generator)
    if current is None:
        # Whoever calls a function may have seeded first.
        return False if state.unit.is_script else None
    return True if current is TRUE else False if is_surely(state.narrow(current), False) else None


def forget(state: State) -> None:
    for generator in _GENERATORS:
        state.memory.write(state.world, generator, AbstractObject())


def _seed(state: State, made: LibraryCall) -> Value | None:
    taint = taint_of(library_calls.first(made))
    per_device = made.value("device_specific")
    current: Value = FALSE if taint.ranked or taint.local or is_surely(per_device, True) else TRUE
    if current is TRUE and (taint.doubt or not is_surely(per_device or NONE, None, False)):
        current = AbstractObject()
    for generator in made.spec.generators.split():
        state.memory.write(state.world, generator, current)
    state.memory.writes += 1
    if made.spec.generators:
        return NONE
    for own in objects(made.value("self")):
        own.taint = taint
    return made.value("self")


def _draw(state: State, made: LibraryCall) -> Value:
    own = made.value("generator")
    taint = taint_of_all([argument.value for argument in made.arguments.positional])
    differs = taint_of(own).may_differ if own is not None else agree(state, made.spec.generators) is False
    result = unknown(
        taint | Taint(local=state.origin("a random number that differs by rank", made.site.node)) if differs else taint
    )
    if made.title in ("rand", "randn"):
        containers.with_rows(state, result, library_calls.first(made), made.site.node)
    return result


def _split(state: State, made: LibraryCall) -> Value:
    state.facts.seeded[made] = agree(state, made.spec.generators)
    result = instance(types.DATASET, taint_of_all([argument.value for argument in made.arguments.positional]))
    result.made, result.certain = made, False
    return result


def _own(what: str) -> library_calls.Handler:
    return lambda state, made: unknown(Taint(local=state.origin(what, made.site.node)))


HANDLERS: dict[Role, library_calls.Handler] = {
    Role.SEED: _seed,
    Role.RANDOM: _draw,
    Role.SPLIT: _split,
    Role.CLOCK: _own("this rank's clock"),
    Role.PER_PROCESS: _own("this process's own value"),
}
