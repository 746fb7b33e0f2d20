"""Data that is split by rank is split again."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from rankwise.analysis.facts import Facts, LibraryCall, Site
from rankwise.analysis.queries import (
    NONE,
    RANKS,
    AbstractObject,
    Value,
    by_rank,
    can_both_run,
    class_of,
    contents_of,
    heuristics,
    is_driven_by_trainer,
    is_surely,
    last_name,
    latent,
    objects,
    setting,
    taint_of,
)
from rankwise.fixes.expressions import replace_expression
from rankwise.fixes.fix import Fix
from rankwise.fixes.loaders import remove_sampler
from rankwise.fixes.statements import remove_statement
from rankwise.libraries import transformers, types
from rankwise.libraries.vocabulary import Role
from rankwise.rules.finding import Finding, Severity
from rankwise.rules.reporting import call_chain, finding, here
from rankwise.rules.safety.code import code_of
from rankwise.source.source import Source

_OWN_LOADER = ("get_train_dataloader", "_get_dataloader")


class _Split(NamedTuple):
    site: Site
    fix: Fix | None = None
    node: ast.AST | None = None
    source: Source | None = None


def check(facts: Facts) -> Iterator[Finding]:
    for call in facts.calls[Role.PREPARE]:
        if call.name.startswith(types.ACCELERATOR) and not call.is_dropped:
            loaders = [each for given in call.arguments.every() for each in objects(given.value, types.LOADER)]
            for loader in loaders:
                splits = [*_by_sampler(facts, loader), *_by_dataset(setting(loader, "dataset"), call.site)]
                yield from _report(splits, call.site, "`prepare`")
    for call in facts.calls[Role.TRAINER]:
        own = class_of(call.value("self"))
        if not (own and own.defines(*_OWN_LOADER, "_get_train_sampler")):
            yield from _report(list(_by_dataset(call.value("train_dataset"), call.site)), call.site, "`Trainer`")
    for call in filter(_is_over_all_ranks, facts.calls[Role.SAMPLER]):
        yield from _report(list(_shares(call.value("dataset"))), call.site, "the `DistributedSampler`")
        if _is_for_trainer(call.site):
            release = facts.project.version("transformers", facts.entry)
            if release is None or release >= transformers.PREPARES_LOADERS_SINCE:
                yield from _report([_Split(call.site)], call.site, "`Trainer`", "warning" if release else "hint")


def _is_for_trainer(site: Site) -> bool:
    """Whether it is in the method from which `Trainer` takes the sampler of a loader that it prepares."""
    method = site.frame.function
    if method is None or method.name != "_get_train_sampler" or method.owner is None:
        return False
    return is_driven_by_trainer(method.owner.type) and not method.owner.defines(*_OWN_LOADER)


def _report(splits: list[_Split], second: Site, name: str, severity: Severity | None = None) -> Iterator[Finding]:
    for site, fix, node, source in splits:
        if second.ranks == RANKS and can_both_run(site, second):
            yield finding(
                "sharded-twice",
                site,
                f"This gives each rank its part of the data, and {name} splits that part again. With 4 ranks, three "
                "quarters of the samples are never seen. Split only once.",
                node=node,
                source=source,
                severity=severity,
                related=[here("split again here", second), *call_chain(site)],
                fixes=[fix],
                only_if=latent(site, second.path, second),
            )


def _is_over_all_ranks(sampler: LibraryCall) -> bool:
    count = sampler.value("num_replicas") or NONE
    return not sampler.arguments.spread and (is_surely(count, None) or by_rank(count) == (4, 4, 4, 4))


def _by_sampler(facts: Facts, loader: AbstractObject) -> Iterator[_Split]:
    batched = (each for batches in objects(setting(loader, "batch_sampler")) for each in contents_of(batches))
    given = (setting(loader, "sampler"), *batched)
    for sampler in (each for value in given for each in objects(value, types.DISTRIBUTED_SAMPLER)):
        made = sampler.made
        if made is None or loader.made is None or not _is_over_all_ranks(made) or class_of(sampler):
            continue
        site, node = made.site, loader.made.site.node
        # Without it, `loader.sampler.set_epoch` would fail.
        can_fix = loader.made.site.source is site.source and not code_of(site, facts).calls_named("set_epoch")
        yield _Split(site, remove_sampler(site.source, node, site.node) if can_fix else None)


def _by_dataset(dataset: Value | None, use: Site) -> Iterator[_Split]:
    yield from _shares(dataset)
    for stream in objects(dataset, types.ITERABLE_DATASET):
        for base in cls.lineage if (cls := class_of(stream)) else ():
            for method in (each for each in base.node.body if getattr(each, "name", "") == "__iter__"):
                cuts = (each for each in ast.walk(method) if _picks_by_rank(each, stream))
                yield from (_Split(use, None, each, base.scope.module.source) for each in cuts)


def _picks_by_rank(node: ast.AST, stream: AbstractObject) -> bool:
    match node:
        case (
            ast.Compare(left=ast.BinOp(op=ast.Mod(), right=count), comparators=[index])
            | ast.Subscript(slice=ast.Slice(lower=index, upper=None, step=count))
            | ast.Call(func=ast.Name(id="islice") | ast.Attribute(attr="islice"), args=[_, index, _, count])
        ):
            index, count = (each.func if isinstance(each, ast.Call) else each for each in (index, count))
            is_rank = last_name(index) in ("rank", "_rank", "global_rank", "process_index", "get_rank")
            held = stream.own_store().values.get(index.attr) if isinstance(index, ast.Attribute) else None
            is_fixed = held is not None and len(set(by_rank(held) or ())) == 1
            return is_rank and not is_fixed and heuristics.may_be_world_size(last_name(count))
    return False


def _shares(dataset: Value | None) -> Iterator[_Split]:
    parts = [part for obj in objects(dataset) for part in (obj, *(contents_of(obj) if class_of(obj) else ()))]
    for site in dict.fromkeys(filter(None, (taint_of(each).share for each in parts))):
        yield _Split(site, _drop(site))


def _drop(share: Site) -> Fix | None:
    source, node, whole, title = share.source, share.node, _whole(share.node), "Drop this split"
    if whole is None or whole.lineno != whole.end_lineno or not isinstance(node, ast.expr):
        return None
    match share.statement:
        case ast.Assign(targets=[target], value=value) if value is node and ast.unparse(target) == ast.unparse(whole):
            return remove_statement(source, share.statement, title=title, safe=False)
    return replace_expression(source, node, source.segment(whole), title=title, safe=False)


def _whole(share: ast.AST) -> ast.expr | None:
    match share:
        case ast.Subscript(value=whole, slice=ast.Slice()) | ast.Call(func=ast.Attribute(attr="shard", value=whole)):
            return whole
        case ast.Call(func=function, args=[whole, *_]) if last_name(function) == "split_dataset_by_node":
            return whole
    return None
