"""Every rank uses GPU 0."""

import ast
from collections.abc import Iterator

from rankwise.analysis.facts import Facts, Site
from rankwise.analysis.queries import RANKS, Const, Topic, atoms, is_surely
from rankwise.fixes.expressions import replace_expression
from rankwise.fixes.fix import Fix
from rankwise.fixes.imports import qualified
from rankwise.fixes.syntax import syntax_of
from rankwise.libraries import types
from rankwise.rules import idioms
from rankwise.rules.devices.visibility import sees_own_gpu_only
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import finding, here, weight


def check(facts: Facts) -> Iterator[Finding]:
    for use in () if facts.is_test else facts.devices:
        site, severity = use.site, weight(use.site)
        numbers = [atom for atom in atoms(use.device) if not is_surely(atom, None)]
        if severity is None or site.sure_ranks != RANKS or _may_be_single(site):
            continue
        if not all(
            isinstance(each, Const) and each.value == 0 and each.literal and not each.taint.ranked for each in numbers
        ) or sees_own_gpu_only(facts, site):
            continue
        for number in numbers:
            if isinstance(number, Const) and number.literal is not None and number.source is not None:
                yield finding(
                    "hard-coded-device",
                    site,
                    "Every rank puts this on GPU 0, which runs out of memory or meets tensors on other GPUs. Use "
                    "the rank's own device.",
                    source=number.source,
                    node=number.literal,
                    severity=severity,
                    related=[here("used as a device here", site)],
                    fixes=[
                        _fix(site, number.literal)
                        if number.source is site.source
                        and syntax_of(site.source).within(number.literal, [site.statement])
                        else None
                    ],
                )


def _may_be_single(site: Site) -> bool:
    return any(
        each.decision.undecided and each.decision.truth.taint.topics & (Topic.PARALLELISM | Topic.STRATEGY)
        for each in site.guards
    )


def _fix(site: Site, literal: ast.expr) -> Fix | None:
    text = idioms.local_rank(site)
    if isinstance(literal, ast.Constant) and isinstance(literal.value, str):
        state = idioms.accelerator(site, types.STATE)
        text = f"{state}.device" if state else f'{qualified("torch.device")}("cuda", {text})'
    return replace_expression(site.source, literal, text, title="Use the rank's own device", safe=False)
