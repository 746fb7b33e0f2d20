"""The effects that code can have, and which of them a library's name or an attribute stands for."""

from __future__ import annotations

import builtins
from functools import cache

from rankwise.analysis import heuristics
from rankwise.analysis.summaries.mentions import Chain
from rankwise.libraries import index, standard, types
from rankwise.libraries.vocabulary import Call, Meaning, Role


class Effect:
    """The bits are plain integers. A summary may name an effect that the code does not have, but misses none."""

    RANK = 1
    """It asks where in the job it stands."""
    COLLECTIVE = 2
    SETUP = 4
    """It starts the ranks or their group, or wraps a model."""
    LOADER = 8
    FILE = 16
    """It reads, writes or uploads, or uses a tracker."""
    RANDOM = 32
    OTHER = 64
    """Anything else that the tables describe, such as making a model, freezing it or naming a device."""

    DISTRIBUTED = RANK | COLLECTIVE | SETUP | LOADER
    ANY = DISTRIBUTED | FILE | RANDOM | OTHER


_SETUP = (Role.START, Role.ACCELERATOR, Role.SPAWN, Role.NOTEBOOK_LAUNCH, Role.PROCESS, Role.WRAP, Role.SHARD)
_BY_ROLE: dict[Role | None, int] = {
    **dict.fromkeys((*_SETUP, Role.PREPARE, Role.TRAINER, Role.FITTER), Effect.SETUP),
    **dict.fromkeys((Role.LOADER, Role.SAMPLER), Effect.LOADER),
    **dict.fromkeys((Role.OPEN, Role.LOAD, Role.TRACKER, Role.TRACK), Effect.FILE),
    **dict.fromkeys((Role.SEED, Role.RANDOM, Role.SPLIT), Effect.RANDOM),
    **dict.fromkeys((None, Role.MOVE, Role.RECEIVER, Role.FIRST_ARGUMENT, Role.ITERATE, Role.REGION), 0),
}
_WHERE_IN_JOB = (
    Meaning.RANK,
    Meaning.LOCAL_RANK,
    Meaning.NODE,
    Meaning.IS_MAIN,
    Meaning.IS_LOCAL_MAIN,
    Meaning.IS_LAST,
)


def _of_call(spec: Call) -> int:
    effects = _BY_ROLE.get(spec.role, Effect.OTHER) | (Effect.OTHER if spec.makes or spec.devices else 0)
    effects |= Effect.RANK if spec.gives in _WHERE_IN_JOB else 0
    effects |= Effect.FILE if spec.writes or spec.reads else 0
    # A method that is a collective only on a sharded model has no effect unless the model is handed in.
    return effects | (Effect.COLLECTIVE if spec.collective and not (spec.if_sharded and spec.writes) else 0)


@cache
def of_library_name(name: str) -> int:
    """For a qualified name, such as `torch.distributed.barrier`."""
    if index.is_called_back(index.type_of_class(name)):
        return Effect.SETUP
    found = index.function(name)
    if found is not None:
        return _of_call(found[1])
    owner = name.rpartition(".")[0]
    return of_library_name(owner) if owner else 0


@cache
def of_attribute(name: str) -> int:
    """For an attribute of an object that may be anything."""
    found = index.method("", name)
    effects = _of_call(found[1]) if found and found[1].role is not Role.MOVE else 0
    return effects | of_word(name) | (Effect.OTHER if name in ("requires_grad", "set_epoch", "step") else 0)


@cache
def of_word(word: str) -> int:
    """For a name or a string, which may come to stand for a value that the analysis cannot see being made."""
    if standard.VARIABLES.get(word) in _WHERE_IN_JOB or heuristics.MEANINGS.get(word) in _WHERE_IN_JOB:
        return Effect.RANK
    if not word.isidentifier():
        return Effect.OTHER if word.startswith("cuda:") else 0
    if heuristics.TYPES.get(word) in (types.ACCELERATOR, types.FABRIC):
        return Effect.RANK | Effect.COLLECTIVE
    effects = Effect.RANK if heuristics.may_be_rank(word) else 0
    return effects | (Effect.COLLECTIVE if heuristics.is_surely_collective(word) else 0)


@cache
def of_unbound(chain: Chain) -> int:
    """For a name that nothing in its file binds: a local, a built-in, or one that pasted code did not import."""
    name = f"builtins.{chain[0]}" if hasattr(builtins, chain[0]) else heuristics.usual_import(chain[0])
    return of_library_name(".".join((name, *chain[1:]))) if name else of_word(chain[0])
