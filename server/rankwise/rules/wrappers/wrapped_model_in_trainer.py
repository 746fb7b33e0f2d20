"""`Trainer` is given a model that is wrapped already."""

from collections.abc import Iterator

from rankwise.analysis.facts import Facts, LibraryCall
from rankwise.analysis.queries import is_surely, is_wrapper, latent, objects, setting_of, where
from rankwise.fixes.unwrap import unwrap
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role, Trait
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import call_chain, finding
from rankwise.rules.unwrapping import unwrapper, wrapped_here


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
                fixes=[unwrap(site.source, node, unwrapper(facts, site, model)) if node else None],
                only_if=latent(site, where(model, is_wrapper), wrapper.made.site if wrapper.made else None),
            )


def _keeps_columns(trainer: LibraryCall) -> bool:
    return any(is_surely(setting_of(each, "remove_unused_columns"), False) for each in objects(trainer.value("args")))
