"""The models that DDP trains, whoever wraps them, and whether it looks for parameters that got no gradient."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from rankwise.analysis.facts import Facts, LibraryCall, Site
from rankwise.analysis.queries import (
    NONE,
    AbstractObject,
    Class,
    Series,
    Value,
    Wrapper,
    atoms,
    class_of,
    constants,
    contents_of,
    is_prepared,
    is_surely,
    layers_of,
    objects,
    setting_of,
    strategies_at,
)
from rankwise.fixes.arguments import set_keyword
from rankwise.fixes.fix import Fix
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role, Strategies

_FLAG = "find_unused_parameters"
_OPTIONS = "accelerate.utils.DistributedDataParallelKwargs"


class Replication(NamedTuple):
    site: Site
    model: Value
    searches: bool | None
    """Whether `find_unused_parameters` is on. None if that is not known, or if the graph is declared static."""
    options: LibraryCall | None
    """The call that takes that flag."""
    wrapper: Wrapper | None = None
    """None if a trainer makes it."""

    def turn_search_on(self) -> Fix | None:
        made = self.options
        if made is None or not isinstance(made.site.node, ast.Call):
            return None
        name = _FLAG if self.wrapper else f"ddp_{_FLAG}"
        return set_keyword(made.site.source, made.site.node, name, "True", title=f"Set {name}=True", safe=False)


def replications(facts: Facts) -> list[Replication]:
    found = [*_wrapped(facts), *_by_trainer(facts), *_by_lightning(facts)]
    return [each for each in found if each.site.ranks]


def classes_in(model: Value) -> list[Class]:
    """The project's classes of a model and of its layers, with their bases."""
    classes = filter(None, map(class_of, layers_of(model)))
    return list(dict.fromkeys(base for cls in classes for base in cls.lineage))


def switch(value: Value | None, default: bool | None) -> bool | None:
    if is_surely(value or NONE, None):
        return default
    return True if is_surely(value, True) else False if is_surely(value, False) else None


def _searches(made: LibraryCall) -> bool | None:
    is_plain = not made.arguments.spread and switch(made.value("static_graph"), False) is False
    return switch(made.value(_FLAG), False) if is_plain else None


def _may_be_ddp(facts: Facts, site: Site) -> bool:
    """Where a library picks the strategy."""
    is_configured = not facts.strategies or any(each.name == "ddp" for each in facts.strategies)
    return is_configured and site.unit.shards is None and bool(strategies_at(facts, site) & Strategies.DDP)


def _wrapped(facts: Facts) -> Iterator[Replication]:
    for wrapper in facts.wrappers:
        made = wrapper.made
        if type(wrapper) is not Wrapper or wrapper.type != types.DDP or made is None:
            continue
        if not is_prepared(wrapper):
            yield Replication(made.site, wrapper.inner, _searches(made), made, wrapper)
        elif made.name.startswith(types.ACCELERATOR) and _may_be_ddp(facts, made.site):
            yield Replication(made.site, wrapper.inner, *_of_accelerator(made.value("self")), wrapper)


def _of_accelerator(accelerator: Value | None) -> tuple[bool | None, LibraryCall | None]:
    found = objects(accelerator)
    made = found[0].made if len(found) == 1 else None
    if made is None or made.arguments.spread or setting_of(found[0], "ddp_handler") is not None:
        return None, None
    lists = [each for each in atoms(made.value("kwargs_handlers")) if each is not NONE]
    if not all(type(each) is Series and each.items is not None for each in lists):
        return None, None
    handlers = [obj for each in lists if type(each) is Series for item in contents_of(each) for obj in objects(item)]
    if any(each.made is None or each.store is not None for each in handlers):
        return None, None
    options = [each.made for each in handlers if each.type == _OPTIONS and each.made]
    if not options:
        return False, None
    return (_searches(options[0]), options[0]) if len(options) == 1 else (None, None)


def training_arguments(trainer: LibraryCall) -> AbstractObject | None:
    """A trainer's settings, if all of them are in sight."""
    found = objects(trainer.value("args"))
    return found[0] if len(found) == 1 and found[0].made and not found[0].made.arguments.spread else None


def _by_trainer(facts: Facts) -> Iterator[Replication]:
    for trainer in facts.calls[Role.TRAINER]:
        model, settings = trainer.value("model"), training_arguments(trainer)
        if model is None or settings is None or not _may_be_ddp(facts, trainer.site):
            continue
        if any(setting_of(settings, name) is not None for name in ("fsdp", "deepspeed", "ddp_static_graph")):
            continue
        # Left to itself, it searches, unless the model is one of transformers' own and checkpoints.
        is_adapted = "peft_config" in trainer.named
        is_foreign = all(each.certain and not each.is_a(types.PRETRAINED) for each in objects(model))
        default = True if is_adapted or is_foreign else None
        yield Replication(trainer.site, model, switch(setting_of(settings, f"ddp_{_FLAG}"), default), settings.made)


def _by_lightning(facts: Facts) -> Iterator[Replication]:
    """Its strategy `ddp` searched before release 2."""
    releases = (facts.project.version(name, facts.entry) for name in ("lightning", "pytorch-lightning"))
    for fit in facts.calls[Role.FIT]:
        names = [name for each in objects(fit.value("self")) for name in constants(setting_of(each, "strategy"))]
        if names in (["ddp"], ["ddp_spawn"]) and all(each is None or each >= (2,) for each in releases):
            yield Replication(fit.site, fit.first, False, None)
        elif names == [f"ddp_{_FLAG}_true"]:
            yield Replication(fit.site, fit.first, True, None)
