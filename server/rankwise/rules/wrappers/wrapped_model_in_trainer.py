"""`Trainer` is given a model that is wrapped already."""

import ast
from collections.abc import Iterator

from rankwise.analysis.facts import Facts, LibraryCall
from rankwise.analysis.queries import Value, is_surely, is_wrapper, latent, objects, setting_of, where
from rankwise.fixes.fix import Fix
from rankwise.fixes.unwrap import unwrap
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role, Trait
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import call_chain, finding
from rankwise.rules.safety.verdicts import for_every_visit
from rankwise.rules.unwrapping import unwrapped, unwrapper, wrapped_here


def check(facts: Facts) -> Iterator[Finding]:
    for trainer in facts.calls[Role.TRAINER]:
        site, model, node = trainer.site, trainer.value("model"), trainer.node("model")
        wrapper = next(
            (
                each
                for each in objects(model, types.DDP)
                if is_wrapper(each) and not each.traits & Trait.FORWARDS_ATTRIBUTES
            ),
            None,
        )
        if wrapper is not None and model is not None:
            yield finding(
                "wrapped-model-in-trainer",
                site,
                "`Trainer` wraps the model itself. Given a DDP wrapper, it matches the dataset's columns against the "
                "wrapper's `forward`, so by default it drops them all and fails on an empty batch. Pass the model "
                "inside.",
                node=node,
                severity="hint" if _keeps_columns(trainer) else None,
                related=[wrapped_here(wrapper), *call_chain(site)],
                fixes=[_fix(facts, trainer, model, node) if node else None],
                only_if=latent(site, where(model, is_wrapper), wrapper.made.site if wrapper.made else None),
            )


def _fix(facts: Facts, trainer: LibraryCall, model: Value, node: ast.expr) -> Fix | None:
    site = trainer.site
    way = unwrapper(facts, site, model)

    def is_plain(visit: LibraryCall) -> bool:
        wrappers = [each for each in objects(visit.value("model")) if is_wrapper(each)]
        return "self" not in visit.named and all(
            each.type == types.DDP and not each.traits & Trait.SHARDED for each in wrappers
        )

    fix = unwrapped(facts, site, unwrap(site.source, node, way), way)
    return for_every_visit(facts, trainer, fix, is_plain, "that the trainer does not need the wrapper")


def _keeps_columns(trainer: LibraryCall) -> bool:
    return any(is_surely(setting_of(each, "remove_unused_columns"), False) for each in objects(trainer.value("args")))
