"""`.module` is read from a model that is not always wrapped."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from rankwise.analysis.domain.lanes import SOLO
from rankwise.analysis.domain.taint import Topic
from rankwise.analysis.domain.values import objects
from rankwise.analysis.facts import Facts
from rankwise.fixes.unwrap import replace_module
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import call_chain, finding
from rankwise.rules.unwrapping import unwrapper, wrapped_here


def check(facts: Facts) -> Iterator[Finding]:
    for read in facts.module_attributes:
        site, node = read.site, read.site.node
        # A test that was not understood may be the one that tells whether the model is wrapped.
        is_tested = any(
            guard.decision.doubt
            or (guard.decision.undecided and guard.decision.truth.taint.topics & (Topic.PARALLELISM | Topic.STRATEGY))
            for guard in site.guards
        )
        if is_tested or not isinstance(node, ast.Attribute):
            continue
        wrapper = next(obj.wrapper for obj in objects(read.model, lanes=read.bare) if obj.wrapper)
        when = (
            "In a run with one process the model is not wrapped"
            if read.bare == SOLO
            else "The model is not always wrapped here"
        )
        yield finding(
            "module-on-unwrapped",
            site,
            f"{when}, so `.module` raises AttributeError. Unwrap it in a way that works either way.",
            related=[wrapped_here(wrapper), *call_chain(site)],
            fixes=[
                replace_module(site.source, node, replace(unwrapper(facts, site, read.model), always_wrapped=False))
            ],
        )
