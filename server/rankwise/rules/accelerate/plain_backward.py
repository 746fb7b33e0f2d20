"""`loss.backward()` goes around the accelerator."""

import ast
from collections.abc import Iterator

from rankwise.analysis.facts import Facts, LibraryCall, Site
from rankwise.analysis.queries import Const, can_both_run, is_prepared, is_surely, is_wrapper, mentions_in, objects
from rankwise.fixes.expressions import use_accelerator_backward
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role, Trait
from rankwise.rules import idioms
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import finding
from rankwise.rules.unwrapping import wrapped_here


def check(facts: Facts) -> Iterator[Finding]:
    for backward in facts.backwards:
        site = backward.site
        wrappers = [
            obj
            for forward in backward.forwards
            for obj in objects(forward.model)
            if is_wrapper(obj) and is_prepared(obj) and obj.made and can_both_run(obj.made.site, site)
        ]
        if backward.call.name != "*.backward" or not any(
            each.made and each.made.name.startswith(types.ACCELERATOR) for each in wrappers
        ):
            continue
        if any(map(_needs_nothing, site.unit.accelerators)) or _is_scaled_by_hand(site):
            continue
        accelerator = idioms.accelerator(site)
        yield finding(
            "plain-backward",
            site,
            "`loss.backward()` skips the accelerator's scaling, so gradients are wrong under accumulation or mixed "
            "precision, which a launch option can turn on. Call `accelerator.backward(loss)`.",
            severity=None if _may_train(facts, site) else "hint",
            related=[wrapped_here(wrappers[0])],
            fixes=[
                use_accelerator_backward(site.source, site.node, accelerator, safe=False)
                if accelerator and isinstance(site.node, ast.Call)
                else None
            ],
        )


def _may_train(facts: Facts, site: Site) -> bool:
    """Scaling matters only to an optimiser, or to a script that asks for it."""
    asks = any(
        each.named.keys() & {"mixed_precision", "gradient_accumulation_steps"} for each in site.unit.accelerators
    )
    return (
        asks
        or site.within(Trait.ACCUMULATE) is not None
        or bool(facts.calls[Role.STEP])
        or any("step" in each.attributes for each in mentions_in(site.source))
    )


def _needs_nothing(accelerator: LibraryCall) -> bool:
    return is_surely(accelerator.value("mixed_precision"), "no") and is_surely(
        accelerator.value("gradient_accumulation_steps") or Const(1), 1
    )


def _is_scaled_by_hand(site: Site) -> bool:
    return isinstance(site.node, ast.Call) and ".scale(" in ast.unparse(site.node.func)
