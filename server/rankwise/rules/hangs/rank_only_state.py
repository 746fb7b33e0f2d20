"""Something that only some ranks set or change is used on all."""

import ast
from collections.abc import Iterator

from rankwise.analysis.facts import Facts, PartialState
from rankwise.analysis.queries import mentions_of, only
from rankwise.rules.finding import Finding, Related
from rankwise.rules.reporting import call_chain, finding, here, span_of


def check(facts: Facts) -> Iterator[Finding]:
    reported: set[object] = set()
    for state in facts.partial_state:
        site, cause = state.site, state.cause
        key = (site.root, state.name, site.frame.function, cause)
        if (
            key in reported
            or not site.sure_ranks & ~state.having
            or any(
                {("globals",), ("locals",), ("dir",)} & mentions_of(each.decision.test).chains for each in site.guards
            )
            or any(region.kind == "try" and region.frame is site.frame for region in site.regions)
        ):
            continue
        reported.add(key)
        if cause is not None:
            message = (
                f"{only(state.having)} makes this change, so the ranks go on with different models or data, and fail "
                "or "
                "hang when they meet. Make it on every rank."
            )
            yield finding("rank-only-state", cause, message, related=[here("every rank uses it here", site)])
        else:
            fault = "it is None on the others" if state.problem == "none" else "using it raises on the others"
            message = (
                f"{only(state.having)} sets `{state.name}`, so {fault}. Set it on every rank, or guard this use in "
                "the same way."
            )
            yield finding("rank-only-state", site, message, related=[_guard_of(facts, state), *call_chain(site)])


def _guard_of(facts: Facts, state: PartialState) -> Related | None:
    """The rank test under which the name is set."""
    for decision, _ in facts.decisions:
        if isinstance(decision.statement, ast.If):
            for inner in ast.walk(decision.statement):
                if (
                    isinstance(inner, ast.Name | ast.Attribute)
                    and isinstance(inner.ctx, ast.Store)
                    and ast.unparse(inner) == state.name
                ):
                    return Related("set here, on some ranks only", decision.source, span_of(decision.source, inner))
    return None
