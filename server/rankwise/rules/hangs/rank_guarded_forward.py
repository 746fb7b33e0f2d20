"""Only some ranks run a forward pass through the wrapper."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from rankwise.analysis.facts import Collective, Facts
from rankwise.fixes.fix import Fix
from rankwise.fixes.unwrap import unwrap
from rankwise.libraries.vocabulary import Trait
from rankwise.rules.finding import Finding
from rankwise.rules.hangs.explaining import divergences, hang, who
from rankwise.rules.unwrapping import unwrapper


def check(facts: Facts) -> Iterator[Finding]:
    for divergence in divergences(facts, "forward"):
        forward, wrapper = divergence.collective, divergence.collective.model
        if wrapper is not None and wrapper.traits & Trait.SHARDED:
            fault = "A sharded model gathers its weights in every pass, so it waits for ever. Run it on every rank."
        elif forward.is_certain:
            fault = (
                "DDP broadcasts the model's buffers first, even under `no_grad`, so it waits for ever. Use the "
                "unwrapped model."
            )
        else:
            fault = "If the model has buffers, DDP broadcasts them first and waits for ever. Use the unwrapped model."
        found = hang(
            "rank-guarded-forward", divergence, f"{who(divergence)} runs this forward pass through the wrapper. {fault}"
        )
        fix = _fix(facts, forward) if wrapper is not None and not wrapper.traits & Trait.SHARDED else None
        yield replace(found, fixes=(fix,)) if fix is not None and fix.source is found.source else found


def _fix(facts: Facts, collective: Collective) -> Fix | None:
    site, call = collective.site, collective.site.node
    passes = [each for each in facts.forwards if each.site.node is call]
    trained = {forward for backward in facts.backwards for forward in backward.forwards}
    if not isinstance(call, ast.Call) or not passes or trained.intersection(passes):
        return None
    model = call.func.value if isinstance(call.func, ast.Attribute) and call.func.attr == "forward" else call.func
    return unwrap(site.source, model, unwrapper(facts, site, passes[0].model))
