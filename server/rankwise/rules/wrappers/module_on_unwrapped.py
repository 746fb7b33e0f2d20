"""`.module` is read from a model that is not always wrapped."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from rankwise.analysis.facts import Facts, Site
from rankwise.analysis.queries import SOLO, Topic, last_name
from rankwise.fixes.syntax import syntax_of
from rankwise.fixes.unwrap import replace_module
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import call_chain, finding
from rankwise.rules.unwrapping import exact_unwrapper, unwrapped, wrapped_here


def check(facts: Facts) -> Iterator[Finding]:
    for read in facts.module_attributes:
        site, node = read.site, read.site.node
        # A test that was not understood may be the one that tells whether the model is wrapped.
        is_tested = any(
            guard.decision.doubt
            or (guard.decision.undecided and guard.decision.truth.taint.topics & (Topic.PARALLELISM | Topic.STRATEGY))
            for guard in site.guards
        )
        bare = (read.bare & site.path).lanes
        if is_tested or not bare or not isinstance(node, ast.Attribute) or _is_fallback(site):
            continue
        when = (
            "In a run with one process the model is not wrapped"
            if bare == SOLO
            else "The model is not always wrapped here"
        )
        way = replace(exact_unwrapper(facts, site, read.model), always_wrapped=False)
        yield finding(
            "module-on-unwrapped",
            site,
            f"{when}, so `.module` raises AttributeError. Unwrap it in a way that works either way.",
            related=[wrapped_here(read.wrapper), *call_chain(site)],
            fixes=[unwrapped(facts, site, replace_module(site.source, node, way), way)],
        )


def _is_fallback(site: Site) -> bool:
    """Under `except AttributeError`, the program has just learned that it holds a wrapper."""
    around = (parent for _, parent in syntax_of(site.source).lineage(site.node))
    return any(isinstance(each, ast.ExceptHandler) and last_name(each.type) == "AttributeError" for each in around)
