"""Spawned workers are sent a lambda or a local function."""

import ast
from collections.abc import Iterator

from rankwise.analysis.facts import Facts
from rankwise.analysis.queries import AbstractObject, Function, Instance, Partial, Value, atoms, contents_of
from rankwise.fixes.lifting import lift_callable
from rankwise.rules.data.workers import pools
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import finding, here


def check(facts: Facts) -> Iterator[Finding]:
    for pool in pools(facts):
        site = pool.call.site
        for parameter, argument in pool.given.items():
            for function in _local_functions(argument.value, set()):
                is_direct = function in atoms(argument.value) and argument.node is not None
                what = "a lambda" if isinstance(function.node, ast.Lambda) else f"the local function `{function.name}`"
                when = (
                    "The loader's workers are spawned, and"
                    if pool.spawned_by
                    else "Where loader workers are spawned (macOS, Windows, Python 3.14), they"
                )
                source = site.source if is_direct else function.scope.module.source
                node = argument.node if is_direct else function.node
                name = {"worker_init_fn": "init_worker", "collate_fn": "collate", "data_collator": "collate"}.get(
                    parameter, "transform"
                )
                yield finding(
                    "unpicklable-worker-callable",
                    site,
                    f"{when} fail to start, since {what} cannot be pickled. Define it at module level.",
                    source=source,
                    node=node,
                    severity="warning" if pool.spawned_by else "hint",
                    related=[here(f"the workers get it in `{parameter}`", site, argument.node), pool.spawned_by],
                    fixes=[lift_callable(source, node, name) if isinstance(node, ast.expr) else None],
                )


def _local_functions(value: Value, seen: set[Value]) -> Iterator[Function]:
    for atom in atoms(value):
        if atom in seen:
            continue
        seen.add(atom)
        if isinstance(atom, Function) and not atom.is_picklable:
            yield atom
        for part in _parts(atom):
            yield from _local_functions(part, seen)


def _parts(atom: Value) -> list[Value]:
    if isinstance(atom, Partial):
        return [atom.callee, *(argument.value for argument in atom.arguments.every())]
    if not isinstance(atom, AbstractObject):
        return []
    if type(atom) is Instance and atom.cls.defines("__getstate__", "__reduce__"):
        return []
    return list(contents_of(atom) if atom.certain else atom.holds)
