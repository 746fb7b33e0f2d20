"""The result of `prepare` is not used."""

import ast
from collections.abc import Iterator

from rankwise.analysis.facts import Facts
from rankwise.analysis.queries import kind_of
from rankwise.fixes.prepare import assign_prepared
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import finding


def check(facts: Facts) -> Iterator[Finding]:
    for prepare in facts.calls[Role.PREPARE]:
        site = prepare.site
        if "evaluation_mode" in prepare.named:
            continue
        kinds = {prepare.spec.makes or kind_of(argument) for argument in prepare.arguments.positional}
        if (
            prepare.is_dropped
            and kinds & {types.MODULE, types.LOADER, types.OPTIMIZER, types.SCHEDULER}
            and isinstance(site.node, ast.Call)
        ):
            fault = (
                "gradients are never synchronised"
                if types.MODULE in kinds
                else "every rank reads the same data"
                if types.LOADER in kinds
                else "accelerate does not control them"
            )
            yield finding(
                "prepare-result-dropped",
                site,
                f"`{prepare.title}` returns new objects, and the script goes on with the old ones, so {fault}. "
                "Assign the result.",
                severity=None if kinds & {types.MODULE, types.LOADER} else "warning",
                fixes=[assign_prepared(site.source, site.node, safe=False)],
            )
