"""Sharded weights are saved without being gathered."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from rankwise.analysis.facts import Facts, FileAccess, LibraryCall, Site
from rankwise.analysis.queries import (
    NONE,
    RANKS,
    AbstractObject,
    Dictionary,
    Topic,
    Value,
    atoms,
    can_both_run,
    is_prepared,
    is_surely,
    is_wrapper,
    last_name,
    objects,
    setting_of,
    strategies_at,
    strategies_of,
    taint_of,
)
from rankwise.fixes.arguments import set_keyword
from rankwise.fixes.expressions import replace_expression
from rankwise.fixes.fix import Fix
from rankwise.fixes.imports import qualified
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role, Strategies, Trait
from rankwise.rules import idioms
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import call_chain, finding, here
from rankwise.rules.safety.code import code_of
from rankwise.rules.tracing import headers_around
from rankwise.rules.wrappers.prefixes import saved_weights

_STATE = "torch.distributed.checkpoint.state_dict"
_GATHERING = {"GatheredParameters", "summon_full_params", "unwrap_model_for_generation", "FULL_STATE_DICT"}
_BY_SHARD = {"SHARDED_STATE_DICT", "LOCAL_STATE_DICT"}
_PLACEHOLDERS, _ONE_SHARD = "empty placeholders", "one rank's shards"


class _Sharding(NamedTuple):
    strategy: str
    """As a message names it."""
    loss: str
    """What the file holds in place of the weights."""
    remedy: str
    site: Site


def check(facts: Facts) -> Iterator[Finding]:
    by_library = (each for each in facts.files if each.call.title == "save_pretrained" and not _is_given_weights(each))
    for call, access in (*saved_weights(facts), *((each.call, each) for each in by_library)):
        site = call.site
        if call.title not in ("state_dict", "save_pretrained"):
            continue
        sharding = next(filter(None, (_sharding(facts, call, each) for each in objects(call.value("self")))), None)
        if sharding is None or _may_be_gathered(facts, call, access):
            continue
        if site.ranks and not any(taint_of(path).may_differ for path in access.paths):
            yield finding(
                "sharded-state-dict",
                site,
                f"Under {sharding.strategy} the weights are split over the ranks, so the file holds {sharding.loss}. "
                f"{sharding.remedy}",
                related=[here("sharded here", sharding.site), here("saved here", access.site), *call_chain(site)],
                fixes=[_gather(facts, call)],
            )


def _is_given_weights(access: FileAccess) -> bool:
    return "state_dict" in access.call.named or access.call.arguments.spread is not None


def _may_be_gathered(facts: Facts, call: LibraryCall, access: FileAccess) -> bool:
    site = call.site
    if _GATHERING & headers_around(code_of(site, facts), site):
        return True
    between = (each for each in facts.library_calls if site.order < each.site.order < access.site.order)
    return bool(site.topics & Topic.STRATEGY) or any(
        each.spec.collective not in ("", "barrier", "state_dict") for each in between
    )


def _sharding(facts: Facts, call: LibraryCall, model: AbstractObject) -> _Sharding | None:
    site = call.site
    wrapper = model if is_wrapper(model) else model.wrapper
    for shard in facts.calls[Role.SHARD]:
        if model in objects(shard.first) and shard.site.order < site.order and can_both_run(shard.site, site):
            remedy = "Gather them on every rank with `get_model_state_dict`."
            return _Sharding("`fully_shard`", _ONE_SHARD, remedy, shard.site)
    if wrapper is not None and wrapper.made is not None and wrapper.made.site.order < site.order:
        made = wrapper.made
        if wrapper.type == types.ENGINE and _is_stage_3(made.value("config") or made.value("config_params")):
            return _Sharding("ZeRO-3", _PLACEHOLDERS, "Use the engine's `save_16bit_model`.", made.site)
        if wrapper.type == types.FSDP and _BY_SHARD & headers_around(code_of(site, facts), site):
            return _Sharding("this `state_dict_type`", _ONE_SHARD, "Ask for `FULL_STATE_DICT`.", made.site)
        if is_prepared(wrapper) and made.name.startswith(types.ACCELERATOR):
            plugins = [setting_of(each, "deepspeed_plugin") for each in objects(made.value("self"))]
            stages = [setting_of(plugin, "zero_stage") for each in plugins for plugin in objects(each)]
            remedy = "Gather them on every rank with `accelerator.get_state_dict`."
            if stages and all(is_surely(each, 3) for each in stages):
                return _Sharding("ZeRO-3", _PLACEHOLDERS, remedy, made.site)
            return None if any(plugins) else _configured(facts, site, remedy, made.site)
    for trainer in facts.calls[Role.TRAINER]:
        trains = (each.site for each in facts.collectives if each.operation == "train")
        if model in objects(trainer.value("model")) and any(each.order < site.order for each in trains):
            remedy = "Use `trainer.save_model`, on every rank."
            if any(_is_stage_3(setting_of(each, "deepspeed")) for each in objects(trainer.value("args"))):
                return _Sharding("ZeRO-3", _PLACEHOLDERS, remedy, trainer.site)
            return _configured(facts, site, remedy, trainer.site)
    return None


def _configured(facts: Facts, site: Site, remedy: str, cause: Site) -> _Sharding | None:
    """FSDP's `state_dict` gathers or not by its version and settings, so only ZeRO-3 is sure to lose the weights."""
    for strategy in facts.strategies:
        if strategy.sharded and strategies_of(strategy) & Strategies.ZERO_3 & strategies_at(facts, site):
            return _Sharding(f"ZeRO-3 ({strategy.origin})", _PLACEHOLDERS, remedy, cause)
    return None


def _is_stage_3(config: Value | None) -> bool:
    section = config.store.values.get("zero_optimization") if type(config) is Dictionary else None
    return type(section) is Dictionary and is_surely(section.store.values.get("stage"), 3)


def _gather(facts: Facts, call: LibraryCall) -> Fix | None:
    site, node, model = call.site, call.site.node, call.named["self"]
    if site.sure_ranks != RANKS or not isinstance(node, ast.Call) or model.node is None:
        return None
    wrappers = {each if is_wrapper(each) else each.wrapper for each in objects(model.value)}
    accelerator = idioms.accelerator(site)
    if isinstance(model.node, ast.Call) and last_name(model.node.func) == "unwrap_model" and model.node.args:
        wrapped: str | None = site.source.segment(model.node.args[0])
    else:
        wrapped = idioms.name_for(site, lambda value: any(each in wrappers for each in atoms(value or NONE)))
    if accelerator and wrapped and all(each is not None and is_prepared(each) for each in wrappers):
        text, title = f"{accelerator}.get_state_dict({wrapped})", f"Gather with {accelerator}.get_state_dict"
    elif all(each.traits & Trait.SHARDED and not is_wrapper(each) for each in objects(model.value)):
        options = f"{qualified(f'{_STATE}.StateDictOptions')}(full_state_dict=True)"
        text = f"{qualified(f'{_STATE}.get_model_state_dict')}({site.source.segment(model.node)}, options={options})"
        title = "Gather with get_model_state_dict"
    else:
        return None
    if call.title == "save_pretrained":
        return set_keyword(site.source, node, "state_dict", text, title=title, safe=False)
    return None if call.arguments.every() else replace_expression(site.source, node, text, title=title, safe=False)
