"""An optimiser holds the parameters that sharding then replaces."""

from collections.abc import Iterator

from rankwise.analysis.facts import Facts, LibraryCall, Site
from rankwise.analysis.queries import (
    FALSE,
    AbstractObject,
    Value,
    atoms,
    can_both_run,
    contents_of,
    is_surely,
    latent,
    layers_of,
    objects,
)
from rankwise.fixes.fix import Fix
from rankwise.fixes.moving import move_after
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import call_chain, finding, here, seen_from


def check(facts: Facts) -> Iterator[Finding]:
    # With `use_orig_params`, the first FSDP keeps the objects and changes only their data.
    flattening = (
        each
        for each in facts.calls[Role.WRAP]
        if each.spec.makes == types.FSDP
        and not each.arguments.spread
        and is_surely(each.value("use_orig_params") or FALSE, False)
    )
    shardings = [*facts.calls[Role.SHARD], *flattening]
    optimizers = [each for each in facts.library_calls if each.spec.makes == types.OPTIMIZER] if shardings else []
    for optimizer in optimizers:
        site, owners = optimizer.site, _owners(optimizer.first)
        later = [
            each
            for each in shardings
            if each.site.order > site.order and can_both_run(each.site, site) and _shares_layers(each.first, owners)
        ]
        if not later:
            continue
        sharding = later[-1].site
        # Who builds it either before or after the sharding has a test for that, however hard it is to follow.
        is_built_again = any(
            each.site.node is site.node
            and each.site.order > sharding.order
            and _shares_layers(later[-1].first, _owners(each.first))
            for each in optimizers
        )
        if not (is_built_again or _is_replaced(facts, optimizer, sharding)):
            yield finding(
                "optimizer-before-sharding",
                site,
                f"`{later[-1].title}` replaces the model's parameters after this, so the optimiser steps the old ones, "
                "and the model does not learn. Build it after sharding.",
                related=[here("sharded here", sharding), *call_chain(site)],
                fixes=[_move(site, sharding)],
                only_if=latent(site, sharding.path, sharding),
            )


def _owners(given: Value) -> set[AbstractObject]:
    """The models whose parameters are somewhere in a value, and those that they are parts of."""
    parts, owners = objects(given), set()
    for part in parts:
        if part.type != types.PARAMETER:
            inside = (
                each
                for value in (*contents_of(part), part.parent, *getattr(part, "over", ()))
                for each in objects(value)
            )
            parts += [each for each in inside if each not in parts and not each.is_a(types.MODULE)]
            continue
        owner = part.parent
        owners.update(layers_of(owner))
        while owner is not None and (owner := owner.parent) is not None:
            owners.add(owner)
    return owners


def _shares_layers(sharded: Value, owners: set[AbstractObject]) -> bool:
    return not owners.isdisjoint(layers_of(sharded))


def _is_replaced(facts: Facts, optimizer: LibraryCall, sharding: Site) -> bool:
    """Whether it is never stepped after the sharding, while another is, or is given the new parameters."""
    steps = [each for each in facts.calls[Role.STEP] if each.site.order > sharding.order]
    stepped = {atom for each in steps for name in ("self", "optimizer") for atom in atoms(each.value(name))}
    result = optimizer.result
    is_refilled = isinstance(result, AbstractObject) and "add_param_group" in (result.derived or ())
    return is_refilled or (bool(steps) and result not in stepped)


def _move(optimizer: Site, sharding: Site) -> Fix | None:
    source, node, _ = seen_from(optimizer, sharding.frame)
    other, goal, _ = seen_from(sharding, optimizer.frame)
    return move_after(source, node, goal, title="Build the optimiser after sharding") if source is other else None
