"""Looks names up in all the tables."""

import re
import sys
from functools import cache

from rankwise.libraries import accelerate, adapters, datasets, frameworks, pytorch, services, standard, transformers
from rankwise.libraries.vocabulary import Call, Constant, Meaning, Strategies

LIBRARIES = (
    pytorch.LIBRARY,
    accelerate.LIBRARY,
    transformers.TRANSFORMERS,
    transformers.TRL,
    adapters.PEFT,
    adapters.DIFFUSERS,
    frameworks.DEEPSPEED,
    frameworks.LIGHTNING,
    frameworks.OTHERS,
    services.HUB,
    services.TRACKERS,
    datasets.LIBRARY,
    standard.LIBRARY,
)
PACKAGES = frozenset(package for library in LIBRARIES for package in library.packages) | sys.stdlib_module_names
OTHER_FRAMEWORKS = frozenset({"jax", "flax"})
MOSTLY_UNTABLED = frozenset({"timm"})
"""The source of such a package, where a project holds it, says more than the table."""
OWN_SOURCE = frozenset({"accelerate", "transformers", "peft", "diffusers", "trl", "deepspeed"})
"""A package of such a name is taken for that library itself, or for a fork of it."""
SWITCHES = accelerate.SWITCHES | frameworks.SWITCHES
ON_ONE_RANK, MADE_WITH = frameworks.ON_ONE_RANK, frameworks.MADE_WITH

_CALLS = {name: call for library in LIBRARIES for name, call in library.calls.items()}
_ATTRIBUTES = {name: meaning for library in LIBRARIES for name, meaning in library.attributes.items()}
_BASES = {name: base for library in LIBRARIES for name, base in library.bases.items()}
_ALIASES = {name: alias for library in LIBRARIES for name, alias in library.aliases.items()}
_OVERRIDES = {name: parameter for library in LIBRARIES for name, parameter in library.overrides.items()}
# These export a function under one name from several modules, and never use one name for two things.
_FLAT = frozenset({"accelerate", "transformers", "trl", "peft", "diffusers", "lightning", "huggingface_hub"})


def _shortened(name: str) -> str:
    """The name without the modules between the package and the class or function."""
    parts = name.split(".")
    first_class = next((position for position, part in enumerate(parts) if part[:1].isupper()), None)
    if first_class:
        return ".".join([parts[0], *parts[first_class:]])
    return f"{parts[0]}.{parts[-1]}" if parts[0] in _FLAT and len(parts) > 1 else name


_SPELLINGS = {
    _shortened(name): name
    for name in (*_BASES.values(), *_BASES, *_CALLS, *(each.rpartition(".")[0] for each in _OVERRIDES))
}


@cache
def canonical(name: str) -> str:
    """The tables' own spelling of a qualified name."""
    for spelling, alias in _ALIASES.items():
        if name == spelling or name.startswith(spelling + "."):
            name = alias + name[len(spelling) :]
    short = _shortened(name)
    return _SPELLINGS.get(short, short if short.partition(".")[0] in _FLAT else name)


@cache
def function(name: str) -> tuple[str, Call] | None:
    name = canonical(name)
    if name in _CALLS:
        return name, _CALLS[name]
    package = name.partition(".")[0]
    for library in LIBRARIES:
        if package in library.packages:
            for pattern, call in library.patterns.items():
                if re.fullmatch(pattern, name):
                    return name, call
    return None


@cache
def lineage(type_name: str) -> tuple[str, ...]:
    return (type_name, *lineage(_BASES.get(type_name, ""))) if type_name else ()


@cache
def method(type_name: str, name: str) -> tuple[str, Call] | None:
    candidates = (f"{owner}.{name}" for owner in (*lineage(type_name), "*"))
    return next(((candidate, _CALLS[candidate]) for candidate in candidates if candidate in _CALLS), None)


@cache
def attribute(owner: str, name: str) -> Meaning | Strategies | Constant | str | None:
    candidates = (f"{base}.{name}" for base in lineage(owner))
    return next((_ATTRIBUTES[candidate] for candidate in candidates if candidate in _ATTRIBUTES), None)


@cache
def is_called_back(type_name: str) -> bool:
    """Whether a library calls methods of this type's subclasses, on all ranks."""
    return any(name.rpartition(".")[0] in lineage(type_name) for name in _OVERRIDES)


def override(type_name: str, name: str) -> tuple[str, ...] | None:
    candidates = (f"{owner}.{name}" for owner in lineage(type_name))
    return next((_OVERRIDES[candidate] for candidate in candidates if candidate in _OVERRIDES), None)


@cache
def type_of_class(name: str) -> str:
    """The type of the instances of a library's class, for annotations, base classes and `isinstance`."""
    name = canonical(name)
    if name in _BASES or name in _BASES.values() or is_called_back(name):
        return name
    found = function(name)
    return found[1].makes if found and name.rpartition(".")[2][:1].isupper() else ""
