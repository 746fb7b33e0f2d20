"""Whether the ranks' random generators agree, and the other values that each process has for itself."""

from __future__ import annotations

from rankwise.analysis.domain.taint import Taint
from rankwise.analysis.domain.unions import atoms, is_surely, objects, taint_of, taint_of_all
from rankwise.analysis.domain.values import FALSE, NONE, TRUE, UNBOUND, AbstractObject, Value, instance, unknown
from rankwise.analysis.facts import LibraryCall
from rankwise.analysis.interpreter.state import State
from rankwise.analysis.models import tensors
from rankwise.analysis.models.registry import handles
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role

_GENERATORS = ("torch", "numpy", "random")


def agree(state: State, generator: str) -> bool | None:
    # A seed that an option may leave out is taken to be given.
    found = [atom for atom in atoms(state.narrow(state.world.values.get(generator, UNBOUND))) if atom is not UNBOUND]
    if not found:
        # Whoever calls a function may have seeded first.
        return False if state.unit.is_script else None
    return True if found == [TRUE] else False if found == [FALSE] else None


def forget(state: State) -> None:
    for generator in _GENERATORS:
        state.memory.write(state.world, generator, AbstractObject())


@handles(Role.SEED)
def _seed(state: State, made: LibraryCall) -> Value | None:
    taint = taint_of(made.first)
    per_device = made.value("device_specific")
    current: Value = FALSE if taint.ranked or taint.local or is_surely(per_device, True) else TRUE
    if current is TRUE and (taint.doubt or not is_surely(per_device or NONE, None, False)):
        current = AbstractObject()
    for generator in made.spec.generators.split():
        state.memory.write(state.world, generator, current)
    if made.spec.generators:
        return NONE
    for own in objects(made.value("self")):
        own.update(state.memory, taint=taint)
    return made.value("self")


@handles(Role.RANDOM)
def _draw(state: State, made: LibraryCall) -> Value:
    own = made.value("generator")
    taint = taint_of_all([argument.value for argument in made.arguments.positional])
    differs = taint_of(own).may_differ if own is not None else agree(state, made.spec.generators) is False
    result = unknown(
        taint | Taint(local=state.origin("a random number that differs by rank", made.site.node)) if differs else taint
    )
    if made.title in ("rand", "randn"):
        tensors.note_rows(state, result, made.first, made.site.node)
    return result


@handles(Role.SPLIT)
def _split(state: State, made: LibraryCall) -> Value:
    state.facts.seeded[made] = agree(state, made.spec.generators)
    result = instance(types.DATASET, taint_of_all([argument.value for argument in made.arguments.positional]))
    result.made, result.certain = made, False
    return result


@handles(Role.CLOCK, Role.PER_PROCESS)
def _own(state: State, made: LibraryCall) -> Value:
    what = "this rank's clock" if made.spec.role is Role.CLOCK else "this process's own value"
    return unknown(Taint(local=state.origin(what, made.site.node)))
