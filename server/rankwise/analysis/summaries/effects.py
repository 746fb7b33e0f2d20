"""The effects that code can have, and which of them a library's name or an attribute stands for."""

from __future__ import annotations

import ast
import builtins
import re
from functools import cache

from rankwise.analysis import heuristics
from rankwise.analysis.summaries.mentions import Chain, mentions_of
from rankwise.libraries import index, services, standard, types
from rankwise.libraries.vocabulary import Call, Meaning, Role, Trait


class Effect:
    """The bits are plain integers. A summary may name an effect that the code does not have, but misses none."""

    RANK = 1
    """It asks where in the job it stands."""
    COLLECTIVE = 2
    SETUP = 4
    """It starts the ranks or their group, or wraps a model."""
    LOADER = 8
    WRITE = 16
    """It writes or uploads, or uses a tracker."""
    READ = 32
    """It reads a file, or waits for one."""
    TRAINING = 64
    """It seeds, freezes, steps, restores, names a device, or does anything else that a rule looks at."""
    MAKES = 128
    """It makes something that the tables describe, such as a model, or reads a global that a function sets."""
    DRAWS = 256
    """It gets a value that each process has for itself: a random number, or the time."""
    DOUBT = 512
    """It uses a name that may stand for a rank."""
    DISTRIBUTED = RANK | COLLECTIVE | SETUP | LOADER
    RECORDED = DISTRIBUTED | WRITE | TRAINING
    """Those that matter whatever becomes of the result."""


is_writing_mode = re.compile(r"[wax][bt+]{0,2}|mode").fullmatch
"""Of a word beside `open`."""
_SETUP = (Role.START, Role.ACCELERATOR, Role.SPAWN, Role.NOTEBOOK_LAUNCH, Role.PROCESS, Role.WRAP, Role.SHARD)
_BY_ROLE: dict[Role | None, int] = {
    **dict.fromkeys((*_SETUP, Role.PREPARE, Role.TRAINER, Role.FITTER), Effect.SETUP),
    **dict.fromkeys((Role.LOADER, Role.SAMPLER), Effect.LOADER),
    **dict.fromkeys((Role.TRACKER, Role.TRACK, Role.SAVE), Effect.WRITE),
    **dict.fromkeys((Role.OPEN, Role.EXISTS), Effect.READ),
    **dict.fromkeys((Role.RANDOM, Role.CLOCK, Role.PER_PROCESS), Effect.DRAWS),
    **dict.fromkeys((Role.MODEL, Role.ADAPT, Role.PARAMETERS, Role.STATE_DICT, Role.LOAD, Role.DEVICE), Effect.MAKES),
    **dict.fromkeys(
        (Role.PARSE_OPTIONS, Role.CONFIGURATION, Role.NAMESPACE, Role.TRANSFORM, Role.NAMED_PARTS, Role.REPLACE),
        Effect.MAKES,
    ),
    **dict.fromkeys((None, Role.MOVE, Role.SET_MODE, Role.RECEIVER, Role.FIRST_ARGUMENT, Role.ITERATE, Role.REGION), 0),
    **dict.fromkeys((Role.PATH, Role.ENVIRONMENT, Role.PARTIAL, Role.DICTIONARY, Role.CONTEXT_MANAGER), 0),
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
    effects = _BY_ROLE.get(spec.role, Effect.TRAINING)
    effects |= Effect.MAKES if spec.gives or spec.traits or (spec.makes and spec.role is not Role.PATH) else 0
    effects |= Effect.TRAINING if spec.needs_bare or Trait.TOUCHES_CUDA in spec.traits else 0
    effects |= Effect.RANK if spec.gives in _WHERE_IN_JOB else 0
    effects |= (Effect.WRITE if spec.writes else 0) | (Effect.READ if spec.reads else 0)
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
    effects = _of_call(found[1]) if found else 0
    return effects | of_word(name) | (Effect.TRAINING if name in ("requires_grad", "step") else 0)


@cache
def of_word(word: str) -> int:
    """For a name or a string, which may come to stand for a value that the analysis cannot see being made."""
    if standard.VARIABLES.get(word) in _WHERE_IN_JOB or heuristics.MEANINGS.get(word) in _WHERE_IN_JOB:
        return Effect.RANK
    if word in standard.VARIABLES or word in heuristics.MEANINGS:
        return Effect.MAKES
    if word.startswith("cuda:") or word in ("CUDA_VISIBLE_DEVICES", "MASTER_ADDR", *services.SWITCHES_OFF):
        return Effect.TRAINING
    if not word.isidentifier():
        return 0
    if heuristics.TYPES.get(word) in (types.ACCELERATOR, types.FABRIC):
        return Effect.RANK | Effect.COLLECTIVE
    effects = Effect.DOUBT if heuristics.may_be_rank(word) else 0
    effects |= Effect.TRAINING if heuristics.may_seed(word) else 0
    return effects | (Effect.COLLECTIVE if heuristics.is_surely_collective(word) else 0)


@cache
def of_unbound(chain: Chain) -> int:
    """For a name that nothing in its file binds: a local, a built-in, or one that pasted code did not import."""
    name = f"builtins.{chain[0]}" if hasattr(builtins, chain[0]) else heuristics.usual_import(chain[0])
    return of_library_name(".".join((name, *chain[1:]))) if name else of_word(chain[0])


def set_by_rank(method: ast.FunctionDef) -> set[str]:
    """The attributes that it sets to a rank or a test of one, or under such a test."""
    found: set[str] | None = method.__dict__.get("_set_by_rank")
    if found is None:
        found = method.__dict__["_set_by_rank"] = set()
        for each in ast.walk(method) if mentions_of(method).assigned else ():
            if isinstance(each, ast.If | ast.Assign):
                asked = mentions_of(each.test if isinstance(each, ast.If) else each.value)
                if any(of_word(chain[-1]) & (Effect.RANK | Effect.DOUBT) for chain in asked.chains):
                    found |= mentions_of(each).assigned
    return found
