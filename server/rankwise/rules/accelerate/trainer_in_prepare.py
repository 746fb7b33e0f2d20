"""A `Trainer` is passed to `prepare`."""

import ast
from collections.abc import Iterator

from rankwise.analysis.facts import Facts, LibraryCall
from rankwise.analysis.queries import RANKS, SOLO, AbstractObject, atoms, objects
from rankwise.fixes.fix import Fix
from rankwise.fixes.prepare import remove_from_prepare
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import finding, quoted
from rankwise.rules.safety.verdicts import for_every_visit


def check(facts: Facts) -> Iterator[Finding]:
    for prepare in facts.calls[Role.PREPARE]:
        site = prepare.site
        for value, node in prepare.arguments.positional:
            if objects(value, types.TRAINER):
                yield finding(
                    "trainer-in-prepare",
                    site,
                    "`prepare` does nothing with a `Trainer`, which prepares its own model and data. Leave it out.",
                    fixes=[_fix(facts, prepare, node) if node else None],
                )


def _fix(facts: Facts, prepare: LibraryCall, node: ast.expr) -> Fix | None:
    def is_trainer(visit: LibraryCall) -> bool:
        found = [
            atom for each in visit.arguments.positional if each.node is node for atom in atoms(each.value, RANKS | SOLO)
        ]
        return all(isinstance(each, AbstractObject) and each.certain and each.is_a(types.TRAINER) for each in found)

    site = prepare.site
    fix = remove_from_prepare(site.source, site.node, node) if isinstance(site.node, ast.Call) else None
    return for_every_visit(
        facts, prepare, fix, is_trainer, f"that {quoted(site.source, node, 'it')} is always a Trainer"
    )
