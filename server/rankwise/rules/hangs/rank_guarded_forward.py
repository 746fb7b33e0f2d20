"""Only some ranks run a forward pass through the wrapper."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from rankwise.analysis.facts import Collective, Facts, Forward
from rankwise.analysis.queries import RANKS, last_name
from rankwise.fixes.fix import Fix
from rankwise.fixes.unwrap import unwrap
from rankwise.libraries.vocabulary import Role, Trait
from rankwise.rules.finding import Finding
from rankwise.rules.hangs.explaining import divergences, hang, who
from rankwise.rules.safety.claims import Doubt
from rankwise.rules.safety.code import code_of
from rankwise.rules.safety.verdicts import judged
from rankwise.rules.unwrapping import exact_unwrapper, unwrapped

_HOOKS = ("register_forward_hook", "register_forward_pre_hook")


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
    way = exact_unwrapper(facts, site, passes[0].model)
    fix = unwrapped(facts, site, unwrap(site.source, model, way), way)
    hooks = (each for name in _HOOKS for each in code_of(site, facts).attributes(name))
    is_hooked = any(last_name(each.value) == last_name(model) for each in hooks)
    unhooked = Doubt("that the wrapper's hooks are not needed here") if is_hooked else None
    return judged(facts, site, fix, _doubt(facts, collective, passes), unhooked)


def _doubt(facts: Facts, collective: Collective, passes: list[Forward]) -> Doubt | None:
    """The wrapper also synchronises gradients and buffers for its other callers, and moves inputs to its device."""
    if any(each.site.ranks == RANKS or each in facts.trained for each in passes):
        return Doubt("that no other call gets here that needs the wrapper")
    if not all(each.site.within(Trait.NO_GRAD) for each in passes):
        return Doubt("that the result does not feed `backward`")
    made = collective.model.made if collective.model else None
    if not collective.is_certain and (made is None or made.spec.role is not Role.WRAP or "device_ids" in made.named):
        return Doubt("that the inputs are on the model's device already")
    return None
