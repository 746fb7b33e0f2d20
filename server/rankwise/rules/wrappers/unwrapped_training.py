"""Training goes around the wrapper."""

import ast
from collections.abc import Iterator

from rankwise.analysis.facts import Backward, Facts, Forward, Site
from rankwise.analysis.queries import can_both_run, latent, mentions_around, objects
from rankwise.fixes.fix import Fix
from rankwise.fixes.unwrap import unwrap_at_uses
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Trait
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import call_chain, finding, here
from rankwise.rules.unwrapping import wrapped_here


def check(facts: Facts) -> Iterator[Finding]:
    for backward in facts.backwards:
        around = [forward for forward in backward.forwards if _bypassed(forward)]
        for forward in around[:1]:
            wrapper = forward.bypasses
            # A model that is trained in another step may serve as a fixed judge in this one, as in a GAN.
            steps = facts.backwards if len(around) < len(backward.forwards) else [backward]
            others = (each for step in steps for each in step.forwards if not _bypassed(each))
            if (
                wrapper is None
                or any(wrapper in objects(each.model) for each in others)
                or _reduces_by_hand(facts, backward)
            ):
                continue
            consequence = "so gradients are never synchronised and each rank trains its own copy"
            rebinding = next(
                (
                    each.site
                    for each in facts.rebindings
                    if each.wrapper is wrapper
                    and each.site.order < backward.site.order
                    and each.holds_in(forward.site.frame)
                ),
                None,
            )
            if rebinding is not None:
                yield finding(
                    "unwrapped-training",
                    rebinding,
                    f"Training goes on with the unwrapped model, {consequence}. Keep the wrapper under this name, and "
                    "unwrap it only where that is needed.",
                    related=[wrapped_here(wrapper), here("the training step uses it here", forward.site)],
                    fixes=[_keep_wrapper(facts, rebinding)],
                    only_if=latent(forward.site, rebinding.when.of_job(), rebinding),
                )
            else:
                yield finding(
                    "unwrapped-training",
                    forward.site,
                    f"This forward pass goes around the DDP wrapper, {consequence}. Call the wrapper.",
                    related=[
                        wrapped_here(wrapper),
                        here("gradients are computed here", backward.site),
                        *call_chain(forward.site),
                    ],
                )


def _bypassed(forward: Forward) -> bool:
    wrapper = forward.bypasses
    if (
        wrapper is None
        or wrapper.made is None
        or wrapper.type != types.DDP
        or wrapper.traits & Trait.FORWARDS_ATTRIBUTES
    ):
        return False
    made = wrapper.made.site
    is_same_run = made.unit is forward.site.unit and can_both_run(made, forward.site)
    return is_same_run and not wrapper.made.is_dropped and bool(forward.site.sure_ranks)


def _reduces_by_hand(facts: Facts, backward: Backward) -> bool:
    return any(
        each.operation == "all_reduce"
        and each.site.order > backward.site.order
        and "grad" in mentions_around(each.site).attributes
        for each in facts.collectives
    )


def _keep_wrapper(facts: Facts, rebinding: Site) -> Fix | None:
    if not isinstance(rebinding.node, ast.Assign):
        return None
    uses = [use for use in facts.bare_uses if use.order > rebinding.order]
    target = ast.unparse(rebinding.node.targets[0])
    nodes = [
        use.node
        for use in uses
        if isinstance(use.node, ast.expr) and use.frame is rebinding.frame and ast.unparse(use.node) == target
    ]
    # Where the model has gone on under another name, its uses cannot all be unwrapped.
    return (
        unwrap_at_uses(rebinding.source, rebinding.node, list(dict.fromkeys(nodes)), safe=False)
        if len(nodes) == len(uses)
        else None
    )
