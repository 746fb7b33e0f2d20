"""One rank can catch an error, skip a collective and carry on."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from rankwise.analysis.facts import Facts
from rankwise.fixes.statements import reraise
from rankwise.rules.finding import Finding
from rankwise.rules.hangs.explaining import divergences, hang


def check(facts: Facts) -> Iterator[Finding]:
    for divergence in divergences(facts, "swallowed"):
        region = divergence.region
        found = hang(
            "swallowed-exception",
            divergence,
            f"A rank that catches an error here skips {divergence.collective.title} and carries on, so the ranks "
            "fall out "
            "of step and hang. Raise the error again, or make all ranks skip together.",
        )
        handler = region.swallows if region else None
        fix = reraise(region.source, handler, safe=False) if region and isinstance(handler, ast.ExceptHandler) else None
        yield replace(found, fixes=(fix,)) if fix is not None and fix.source is found.source else found
