"""Whether a program counts on a sampler giving the same order in every epoch, which `set_epoch` would end."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from rankwise.analysis.facts import Iteration
from rankwise.analysis.queries import Region, last_name, objects, setting
from rankwise.fixes.scopes import Variable, bound_in, used_in
from rankwise.fixes.syntax import called_name, walk
from rankwise.rules.safety.callers import passed
from rankwise.rules.safety.claims import Doubt
from rankwise.rules.safety.code import Code, arguments_of, method_of

_TAKE_ITEMS = ("list", "tuple", "iter", "zip", "enumerate", "tqdm", "islice", "fromiter")
_COUNT = ("range", "count", "trange")


def counts_on_order(code: Code, iteration: Iteration, epochs: Region, sampler: str) -> Doubt | None:
    """`sampler` is how the program spells it."""
    if any(last_name(each.value) == sampler.rpartition(".")[2] for each in code.stores("seed")):
        return Doubt(f"that the epoch does not cancel what is stored in `{sampler}.seed`")
    uses = (
        *_own_passes(code, sampler),
        *_earlier_collections(code, iteration, epochs),
        *_pairings(code, iteration, epochs),
    )
    return Doubt(f"that {code.quoted(uses[0])} does not count on one order") if uses else None


def _own_passes(code: Code, sampler: str) -> Iterator[ast.AST]:
    """Where the program goes through the sampler itself."""
    name = sampler.rpartition(".")[2]
    for each in (*code.names(name), *code.attributes(name), *code.attributes("sampler")):
        user = code.parent(each)
        if getattr(user, "iter", None) is each or isinstance(user, ast.Starred) or called_name(user) in _TAKE_ITEMS:
            yield user


def _earlier_collections(code: Code, iteration: Iteration, epochs: Region) -> Iterator[ast.AST]:
    """Passes over the loader before the epochs that keep something for each batch, such as a teacher's outputs."""
    for each in code.facts.iterations:
        site = each.site
        if _has_same_order(each, iteration) and site.order < iteration.site.order and epochs not in site.loops:
            statement = code.index(site.source).statement(site.node)
            if any(map(_collects, ast.walk(statement))):
                yield site.node


def _has_same_order(one: Iteration, other: Iteration) -> bool:
    """Two samplers of one dataset agree until they are told the epoch."""
    datasets = [setting(each.loader, "dataset") for each in (one, other)]
    is_sampled = bool(objects(setting(one.loader, "sampler")))
    return one.loader is other.loader or (is_sampled and datasets[0] is not None and datasets[0] is datasets[1])


def _collects(node: ast.AST) -> bool:
    return (
        isinstance(node, ast.ListComp | ast.DictComp | ast.Yield)
        or (isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store))
        or (isinstance(node, ast.Call) and called_name(node) in ("append", "extend", "list", "save"))
    )


def _pairings(code: Code, iteration: Iteration, epochs: Region) -> Iterator[ast.AST]:
    """Where a batch is matched with something else by its position in the epoch."""
    syntax = code.index(iteration.site.source)
    loop = syntax.statement(iteration.site.node)
    if not isinstance(loop, ast.For):
        return
    calls = [each for each in ast.walk(loop.iter) if isinstance(each, ast.Call)]
    for call in calls:
        if called_name(call) == "zip" and sum(called_name(each) not in _COUNT for each in call.args) > 1:
            yield call
    is_counted = any(called_name(each) in ("enumerate", *_COUNT) for each in calls)
    counters = loop.target.elts[:1] if is_counted and isinstance(loop.target, ast.Tuple) else []
    positions = _positions(code, loop, epochs, {code.variable(each) for each in counters if isinstance(each, ast.Name)})
    yield from (each for each in walk(loop.body) if called_name(each) == "next")
    yield from _lookups(code, loop.body, positions)


def _lookups(code: Code, block: list[ast.stmt], positions: set[Variable]) -> Iterator[ast.AST]:
    """By one of these variables, also in the functions that are given one."""
    syntax = code.syntax(block[0])
    for node in walk(block):
        is_lookup = isinstance(node, ast.Call) and method_of(node) in ("get", "setdefault")
        keys = [node.slice] if isinstance(node, ast.Subscript) else getattr(node, "args", [])[:1] if is_lookup else []
        if keys and not _is_overwritten(code, node) and not positions.isdisjoint(used_in(syntax, keys)):
            yield node
        if not isinstance(node, ast.Call) or positions.isdisjoint(used_in(syntax, arguments_of(node))):
            continue
        for callee in (each for each in code.callees(node) or () if not isinstance(each, ast.ClassDef)):
            given = (passed(code, node, callee) or {}).items()
            new = {code.variable(name) for name, value in given if not positions.isdisjoint(used_in(syntax, [value]))}
            if not new <= positions:
                yield from _lookups(code, callee.body, positions | new)


def _is_overwritten(code: Code, item: ast.AST) -> bool:
    return isinstance(getattr(item, "ctx", None), ast.Store) and isinstance(code.parent(item), ast.Assign)


def _positions(code: Code, loop: ast.For, epochs: Region, counters: set[Variable]) -> set[Variable]:
    """The variables that tell how far an epoch has come. One that also counts the epochs is none."""
    syntax, found = code.syntax(loop), set(counters)
    is_here = epochs.source is syntax.source and syntax.within(loop, [epochs.node])
    epoch = epochs.node if is_here else code.frame(loop)
    of_epochs = set(bound_in(syntax, [epoch.target])) if isinstance(epoch, ast.For) else set()
    for node in sorted(walk(loop.body), key=lambda each: getattr(each, "lineno", 0)):
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            counter = code.variable(node.target)
            if any(not syntax.within(each, [loop]) and syntax.within(each, [epoch]) for each in counter.bindings):
                found.add(counter)
        elif isinstance(node, ast.Assign):
            read = used_in(syntax, [node.value])
            if not found.isdisjoint(read) and of_epochs.isdisjoint(read):
                found.update(bound_in(syntax, [node]))
    return found
