"""A collator keeps the model, and workers pickle it."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from rankwise.analysis.facts import Facts, LibraryCall
from rankwise.analysis.queries import (
    AbstractObject,
    Instance,
    Text,
    Wrapper,
    contents_of,
    is_surely,
    mentions_in,
    objects,
    setting_of,
)
from rankwise.fixes.collator import drop_collator_model, use_padding_collator
from rankwise.fixes.fix import Fix
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role, Trait
from rankwise.rules.data.workers import pools
from rankwise.rules.finding import Finding, Severity
from rankwise.rules.reporting import finding, here

_SEVERITIES: tuple[Severity, ...] = ("hint", "warning", "error")


def check(facts: Facts) -> Iterator[Finding]:
    for pool in pools(facts):
        given = pool.given.get("collate_fn") or pool.given.get("data_collator")
        for collator in objects(given.value if given else None):
            models = _models(collator)
            if not models or given is None:
                continue
            has_hooks = any(
                each.traits & Trait.HOOKS
                for model in models
                for each in (model, *objects(model.inner if type(model) is Wrapper else None))
            )
            has_hooks = has_hooks or any(
                is_surely(setting_of(each, "gradient_checkpointing"), True) for each in objects(pool.call.value("args"))
            )
            fault = (
                "which fails, since it has hooks"
                if has_hooks
                else "which copies all its weights, and fails once it has hooks"
            )
            when = (
                "Each spawned loader worker pickles"
                if pool.spawned_by
                else "Where loader workers are spawned (macOS, Windows, Python 3.14), each pickles"
            )
            made = collator.made if type(collator) is not Instance else None
            site = made.site if made else pool.call.site
            yield finding(
                "collator-holds-model",
                site,
                f"{when} this collator and the model with it, {fault}. Use a collator that does not hold the model.",
                node=None if made else given.node,
                severity=_SEVERITIES[has_hooks + bool(pool.spawned_by)],
                related=[here("the workers get it here", pool.call.site, given.node), pool.spawned_by],
                fixes=_fixes(facts, made) if made else [],
            )


def _models(collator: AbstractObject) -> list[AbstractObject]:
    if type(collator) is Instance:
        if collator.cls.defines("__getstate__"):
            return []
        kept = [model for value in contents_of(collator) for model in objects(value, types.MODULE)]
        return kept or (objects(collator.made.value("model"), types.MODULE) if collator.made else [])
    # Whatever is passed as a library collator's `model` is one, unless it is a name.
    given = objects(collator.made.value("model")) if collator.made and collator.type == types.COLLATOR else []
    return [
        model
        for model in given
        if type(model) is not Text and not model.name.endswith(("name", "path", "checkpoint", "_id"))
    ]


def _fixes(facts: Facts, made: LibraryCall) -> list[Fix | None]:
    source, call, model = made.site.source, made.site.node, made.node("model")
    if not isinstance(call, ast.Call) or model is None:
        return []
    dropped = drop_collator_model(source, call, model)
    if dropped is not None and _hides_labels(facts):
        dropped = replace(
            dropped, title=f"{dropped.title} (breaks an encoder-decoder model that is not given its labels)", safe=False
        )
    return [dropped, use_padding_collator(source, call)]


def _hides_labels(facts: Facts) -> bool:
    """The model then cannot make its decoder's inputs, which is what the collator holds it for."""
    if not facts.calls[Role.TRAINER]:
        return any(
            {"decoder_input_ids", "cross_entropy", "CrossEntropyLoss"}
            & {*each.words, *each.attributes, *(chain[0] for chain in each.chains)}
            or ("labels" in each.words and ("pop" in each.attributes or "[]" in each.assigned))
            for each in mentions_in(facts.entry)
        )
    for trainer in facts.calls[Role.TRAINER]:
        smoothing = [setting_of(each, "label_smoothing_factor") for each in objects(trainer.value("args"))]
        is_subclass = "self" in trainer.named
        if (
            is_subclass
            or "compute_loss_func" in trainer.named
            or any(each is not None and not is_surely(each, 0) for each in smoothing)
        ):
            return True
    return False
