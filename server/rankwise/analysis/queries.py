"""What rules may ask about the facts. With `facts`, this is all that they see of the analysis."""

from __future__ import annotations

import ast
import operator
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

from rankwise.analysis import heuristics
from rankwise.analysis.domain.conditions import ALWAYS, Condition
from rankwise.analysis.domain.lanes import LOCAL_MAIN, MAIN, RANKS, SOLO, Lanes, describe, only
from rankwise.analysis.domain.paths import Decision, Frame, Guard, Region, are_exclusive
from rankwise.analysis.domain.taint import LEFT_BEHIND, Origin, Topic
from rankwise.analysis.domain.unions import (
    atoms,
    by_rank,
    class_of,
    constants,
    contents_of,
    is_surely,
    items_of,
    objects,
    taint_of,
    where,
)
from rankwise.analysis.domain.values import (
    FALSE,
    NONE,
    TRUE,
    AbstractObject,
    Argument,
    Bound,
    Class,
    Const,
    Dictionary,
    Function,
    Instance,
    Options,
    Parameter,
    Partial,
    Scope,
    Series,
    Text,
    Value,
    Wrapper,
    instance,
)
from rankwise.analysis.facts import Facts, Site
from rankwise.analysis.interpreter.operators import GLOBAL_RANK
from rankwise.analysis.interpreter.syntax import last_name
from rankwise.analysis.interpreter.texts import is_inside, overlap, pieces
from rankwise.analysis.matching.causes import Divergence, Kind
from rankwise.analysis.matching.divergences import matching
from rankwise.analysis.models.callbacks import is_driven_by_trainer
from rankwise.analysis.models.data import has_sampler, setting
from rankwise.analysis.models.devices import is_own_gpu
from rankwise.analysis.models.distributed import strategies_of
from rankwise.analysis.models.layers import has_weights, layers_of
from rankwise.analysis.models.training import kind_of
from rankwise.analysis.models.wrappers import is_prepared, is_wrapper, may_be_ruled_out
from rankwise.analysis.summaries.call_graph import node_of
from rankwise.analysis.summaries.effects import Effect
from rankwise.analysis.summaries.mentions import Mentions, bindings_of, definitions_in, mentions_of
from rankwise.libraries import index, types
from rankwise.libraries.vocabulary import Strategies
from rankwise.source.source import Source

__all__ = [
    "ALWAYS",
    "FALSE",
    "GLOBAL_RANK",
    "LEFT_BEHIND",
    "LOCAL_MAIN",
    "MAIN",
    "NONE",
    "RANKS",
    "SOLO",
    "TRUE",
    "AbstractObject",
    "Argument",
    "Bound",
    "Class",
    "Const",
    "Decision",
    "Dictionary",
    "Divergence",
    "Frame",
    "Function",
    "Guard",
    "Instance",
    "Kind",
    "Lanes",
    "Mentions",
    "Options",
    "Origin",
    "Parameter",
    "Partial",
    "Region",
    "Series",
    "Text",
    "Topic",
    "Value",
    "Wrapper",
    "atoms",
    "bindings_of",
    "by_rank",
    "class_of",
    "constants",
    "contents_of",
    "describe",
    "has_sampler",
    "has_weights",
    "heuristics",
    "is_driven_by_trainer",
    "is_inside",
    "is_own_gpu",
    "is_prepared",
    "is_surely",
    "is_wrapper",
    "items_of",
    "kind_of",
    "last_name",
    "layers_of",
    "matching",
    "may_be_ruled_out",
    "mentions_of",
    "objects",
    "only",
    "overlap",
    "pieces",
    "setting",
    "strategies_of",
    "taint_of",
    "where",
]


class Latent(NamedTuple):
    """A fault that needs more than reaching its place."""

    causes: list[Guard]
    """The tests on which the fault itself depends, as far as they are known."""
    uses: list[Guard]
    """The other tests, independent of those, that lead to the place."""


def latent(site: Site, fault: Condition, cause: Site | None = None, assuming: Condition = ALWAYS) -> Latent | None:
    """None if the fault is there whenever a job of several ranks reaches the site. `cause` is where it was set up."""
    path = site.path.on(RANKS) & assuming
    if path.implies(fault):
        return None
    causes = [each for each in (cause.guards if cause else ()) if each.decision.is_open and not path.implies(each.side)]
    shared = {each.decision for each in (cause.guards if cause else ())}
    uses = [each for each in site.guards if each.decision.is_open and each.decision not in shared]
    return Latent(causes[::-1], uses[::-1])


def is_possible(site: Site, fault: Condition) -> bool:
    """Whether the fault can be there when some rank reaches the site."""
    return bool((site.path & fault).lanes & RANKS)


def can_both_run(a: Site, b: Site) -> bool:
    """Whether one job can reach both sites, on whatever ranks."""
    return not are_exclusive(a.path, b.path)


def strategies_at(facts: Facts, site: Site) -> Strategies:
    """The strategies with which a job can reach the site."""
    possible = (each for each in Strategies if each.bit_count() == 1 and is_possible(site, facts.uses(each)))
    return reduce(operator.or_, possible, Strategies.NONE)


def setting_of(obj: AbstractObject, name: str) -> Value | None:
    """What a library's object was made with, or what the program has set on it since."""
    stored: Value | None = obj.store.values.get(name) if obj.store else None
    return stored or (obj.made.value(name) if obj.made else None)


def mentions_around(site: Site) -> Mentions:
    """What the function of a site mentions, or the top level if it stands there."""
    return mentions_of(site.frame.function.node if site.frame.function else site.source.tree)


def mentions_in(source: Source) -> Iterator[Mentions]:
    """What each definition of a file mentions, and its top level."""
    return map(mentions_of, definitions_in(source.tree))


def may_sample_by_rank(facts: Facts, dataset: AbstractObject) -> bool:
    """Whether a dataset's own code may give each rank other samples: it asks for the rank, or draws random numbers."""
    cls = class_of(dataset)
    return cls is not None and facts.graph.reaches(
        node_of(cls), Effect.RANK | Effect.DOUBT | Effect.DRAWS | Effect.COLLECTIVE
    )


def visible_names(site: Site) -> Iterator[tuple[str, Value]]:
    """The variables in scope at a site, innermost first, and then their attributes."""
    names: dict[str, Value] = {}
    scope: Scope | None = site.frame.scope
    while scope is not None:
        for name, value in scope.store.values.items():
            names.setdefault(str(name), value)
        scope = scope.parent
    for name in _may_be_left_out(site):
        names.pop(name, None)
    yield from names.items()
    # Pasted code uses the name without ever binding it.
    yield from (pair for pair in site.frame.scope.module.guessed.items() if pair[0] == "accelerator")
    for name, value in names.items():
        if isinstance(value, AbstractObject) and type(value) is not Dictionary:
            known = {**(value.derived or {}), **(value.store.values if value.store else {})}
            yield from ((f"{name}.{key}", each) for key, each in known.items() if isinstance(key, str))
            if index.attribute(value.type, "accelerator") == types.ACCELERATOR:
                yield f"{name}.accelerator", instance(types.ACCELERATOR)


def _may_be_left_out(site: Site) -> list[str]:
    """The parameters that another caller may leave None, unless the function has used them without a test by now."""
    function = site.frame.function
    if function is None:
        return []
    signature = function.node.args
    given = [
        *zip(signature.args[::-1], signature.defaults[::-1], strict=False),
        *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
    ]
    optional = [each.arg for each, default in given if isinstance(default, ast.Constant) and default.value is None]
    line = getattr(site.node, "lineno", 0)
    before = [each for each in ast.walk(function.node) if getattr(each, "lineno", line) < line] if optional else []
    owners = {each.value for each in before if isinstance(each, ast.Attribute)}
    tests = [each.test for each in before if isinstance(each, ast.If | ast.IfExp)]
    tested = {name.id for test in tests for name in ast.walk(test) if isinstance(name, ast.Name) and name not in owners}
    used = {each.id for each in owners if isinstance(each, ast.Name)}
    return [name for name in optional if name in tested or name not in used]


def is_main_block_only(site: Site, atom: Value) -> bool:
    """A global of the main block is missing when another file imports the function, unless that needs it already."""
    function, made = site.frame.function, atom.made if isinstance(atom, AbstractObject) else None
    if function is None or made is None or made.site.frame.function or not made.site.topics & Topic.MAIN_MODULE:
        return False
    if function.owner is not None or atom in site.frame.scope.store.values.values():
        return False
    names = {name for name, value in made.site.frame.scope.store.values.items() if value is atom}
    return not any(chain[0] in names for chain in mentions_of(function.node).chains)
