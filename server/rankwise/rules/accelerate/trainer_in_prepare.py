"""A `Trainer` is passed to `prepare`."""

import ast
from collections.abc import Iterator

from rankwise.analysis.facts import Facts
from rankwise.analysis.queries import objects
from rankwise.fixes.prepare import remove_from_prepare
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import finding


def check(facts: Facts) -> Iterator[Finding]:
    for prepare in facts.calls[Role.PREPARE]:
        site = prepare.site
        for value, node in prepare.arguments.positional:
            if objects(value, types.TRAINER):
                yield finding(
                    "trainer-in-prepare",
                    site,
                    "`prepare` does nothing with a `Trainer`, which prepares its own model and data. Leave it out.",
                    fixes=[
                        remove_from_prepare(site.source, site.node, node)
                        if isinstance(site.node, ast.Call) and node
                        else None
                    ],
                )
