"""A collator keeps the model, and workers pickle it."""

import ast
import re
from collections.abc import Iterator
from functools import partial

from rankwise.analysis.facts import Facts, LibraryCall
from rankwise.analysis.queries import (
    AbstractObject,
    Const,
    Instance,
    Text,
    Wrapper,
    atoms,
    constants,
    contents_of,
    is_surely,
    last_name,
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
from rankwise.rules.safety.batches import are_whole
from rankwise.rules.safety.code import Code, code_of
from rankwise.rules.safety.verdicts import for_every_visit

_CHECK = "that the model is given the labels, which label smoothing or a loss of your own prevents"
_SMOOTHING = "label_smoothing_factor"
_GIVE_BATCHES = (
    *("collator", "data_collator", "collate", "collate_fn"),
    *("get_train_dataloader", "get_eval_dataloader", "get_test_dataloader"),
)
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
    dropped = for_every_visit(
        facts, made, drop_collator_model(source, call, model), partial(_needs_no_model, facts), _CHECK
    )
    return [dropped, use_padding_collator(source, call)]


def _needs_no_model(facts: Facts, made: LibraryCall) -> bool:
    """The collator holds the model to make its decoder's inputs. A model that is given the labels makes them itself."""
    code, models = code_of(made.site, facts), objects(made.value("model"))
    holders = (each.value for each in code.attributes("model"))
    if (
        made.title != "DataCollatorForSeq2Seq"
        or "self" in made.named
        or any("collat" in last_name(one) for one in holders)
    ):
        return False
    classes = [_class_of(each) for each in models]
    if classes and all(each.endswith(("ForCausalLM", "LMHeadModel")) for each in classes):
        return True
    if not all(classes) or code.mentions("decoder_input_ids") or any(map(_ignores_labels, models)):
        return False
    if _makes_batches_by_hand(code, made):
        return False
    trainers = [each for each in facts.calls[Role.TRAINER] if made.result in atoms(each.value("data_collator"))]
    loaders = [each for each in facts.calls[Role.LOADER] if made.result in atoms(each.value("collate_fn"))]
    return (
        made.result not in facts.escaped
        and all(_passes_labels(code, each) for each in trainers)
        and (not loaders or _loop_passes_labels(code, loaders))
    )


def _ignores_labels(model: AbstractObject) -> bool:
    """Without decoder inputs, FSMT makes them from the source text. It is the one model in transformers that does."""
    if type(model) is Wrapper:
        return any(map(_ignores_labels, objects(model.inner)))
    names = constants(model.made.first) if model.made else []
    return _class_of(model).startswith("FSMT") or any(re.search(r"(?i)wmt\d|fsmt", str(each)) for each in names)


def _makes_batches_by_hand(code: Code, made: LibraryCall) -> bool:
    """By calling the collator, or from a trainer's loader. What the program does with those is not followed."""
    holders = [last_name(each) for each in getattr(made.site.statement, "targets", ())]
    calls = (call for name in (*holders, *_GIVE_BATCHES) for call in code.calls_named(name))
    return any(code.callees(each) is None for each in calls)


def _class_of(model: AbstractObject) -> str:
    """The class in transformers that made a model. Empty if that is not known."""
    made = model.made
    if type(model) is Wrapper:
        return next(map(_class_of, objects(model.inner)), "")
    if made is not None and made.spec.role is Role.ADAPT:
        return next((_class_of(each) for each in objects(made.value("self") or made.first) if each is not model), "")
    is_known = made is not None and made.name.startswith("transformers.") and type(model) is not Instance
    return made.name.split(".")[1] if made and is_known and "trust_remote_code" not in made.named else ""


def _passes_labels(code: Code, trainer: LibraryCall) -> bool:
    """`Trainer` takes them out of the batch for label smoothing, or for a loss of the user's own."""
    if "self" in trainer.named or "compute_loss_func" in trainer.named or trainer.arguments.spread is not None:
        return False
    if not trainer.name.startswith("transformers.") or code.calls_named("setattr") or code.calls_named("set_training"):
        return False
    if any(map(code.stores, (_SMOOTHING, "label_smoother", "compute_loss", "compute_loss_func"))):
        return False
    if _names_smoothing(code):
        return False
    given = trainer.value("args")
    made = [each.made for each in objects(given)]
    return all(
        each is not None
        and each.spec.makes == types.TRAINING_ARGUMENTS
        and each.arguments.spread is None
        and "self" not in each.named
        and is_surely(each.value(_SMOOTHING) or Const(0), 0)
        for each in made
    )


def _names_smoothing(code: Code) -> bool:
    """Other than in making the arguments, as `replace(args, ...)` and `vars(args).update(...)` do."""
    calls = (call for name in ("update", "replace") for call in code.calls_named(name))
    return bool(code.strings(_SMOOTHING)) or any(each.arg == _SMOOTHING for call in calls for each in call.keywords)


def _loop_passes_labels(code: Code, loaders: list[LibraryCall]) -> bool:
    """Whether the program hands each batch to a model whole, and has no loss of its own."""
    facts = code.facts
    has_own_loss = any(map(code.mentions, ("cross_entropy", "CrossEntropyLoss", "nll_loss", "NLLLoss")))
    takes_labels = any(
        not isinstance(holder := code.parent(each), ast.Subscript) or not isinstance(holder.ctx, ast.Load)
        for each in code.strings("labels")
        if not isinstance(code.parent(each), ast.Dict)
    )
    passes = [each.site.node for each in facts.forwards]
    is_whole = all(any(one.arg in (None, "labels") for one in getattr(each, "keywords", ())) for each in passes)
    loops = (each.site for each in facts.iterations if each.loop is not None)
    is_whole = is_whole and all(are_whole(code_of(each, facts), each.node) for each in loops)
    is_handed_on = any(each.result in facts.escaped for each in loaders)
    return is_whole and not (has_own_loss or takes_labels or is_handed_on)
