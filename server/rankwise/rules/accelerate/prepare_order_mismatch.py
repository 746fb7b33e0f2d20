"""The results of `prepare` are unpacked in another order or number."""

import ast
from collections.abc import Iterator, Sequence

from rankwise.analysis.facts import Facts
from rankwise.analysis.queries import Argument, heuristics, kind_of, last_name
from rankwise.fixes.prepare import reorder_targets
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import finding


def check(facts: Facts) -> Iterator[Finding]:
    for prepare in facts.calls[Role.PREPARE]:
        site, targets, given = prepare.site, prepare.targets, prepare.arguments.positional
        if targets is None or prepare.arguments.spread or any(isinstance(each, ast.Starred) for each in targets):
            continue
        if len(given) == 1 and kind_of(given[0]) not in (types.MODULE, types.OPTIMIZER):
            continue
        if len(targets) != len(given):
            fault = f"is given {len(given)} and unpacked into {len(targets)}, which raises"
        elif swapped := _swapped(targets, given):
            fault = f"returns its arguments in their order, so `{swapped[0]}` gets the prepared `{swapped[1]}`"
        else:
            continue
        fix = reorder_targets(site.source, site.node, safe=False) if isinstance(site.node, ast.Call) else None
        yield finding(
            "prepare-order-mismatch", site, f"`prepare` {fault}. Unpack the results as they were passed.", fixes=[fix]
        )


def _swapped(targets: Sequence[ast.expr], given: list[Argument]) -> tuple[str, str] | None:
    passed = [ast.unparse(argument.node) if argument.node else "" for argument in given]
    for target, argument, text in zip(targets, given, passed, strict=True):
        name = ast.unparse(target)
        expected, kind = heuristics.type_by_name(last_name(target)), kind_of(argument)
        is_other_kind = bool(expected) and kind not in ("", "other", expected) and expected in map(kind_of, given)
        if name != text and (name in passed or is_other_kind):
            return name, text or "argument"
    return None
