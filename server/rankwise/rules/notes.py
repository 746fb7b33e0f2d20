"""What the editor shows beside correct code: who runs a branch, and which calls are collectives."""

import ast
from collections.abc import Iterator

from rankwise.analysis.facts import Facts
from rankwise.analysis.lanes import LOCAL_MAIN, RANKS, Lanes, describe
from rankwise.analysis.paths import Decision
from rankwise.rules.finding import FunctionId, Note
from rankwise.rules.reporting import span_of


def notes(facts: Facts) -> list[Note]:
    return [*_branches(facts), *_collectives(facts)]


def _branches(facts: Facts) -> Iterator[Note]:
    seen: dict[ast.AST, tuple[Decision, FunctionId | None, set[Lanes]]] = {}
    for decision, root in facts.decisions:
        if isinstance(decision.statement, ast.If | ast.While) and not decision.doubt:
            seen.setdefault(decision.test, (decision, root.assumed_call, set()))[2].add(
                decision.truth.yes.lanes & RANKS
            )
    for test, (decision, assumed_call, takers) in seen.items():
        lanes = takers.pop()
        # Where callers differ, or every rank may take it, there is nothing short to say.
        if not takers and lanes != RANKS:
            name = describe(lanes)
            text = (
                "one per node"
                if lanes == LOCAL_MAIN
                else name
                if name.startswith("every")
                else "some ranks only"
                if name.startswith("a ")
                else f"{name} only"
            )
            yield Note("branch", text, decision.source, span_of(decision.source, test), assumed_call)


def _collectives(facts: Facts) -> Iterator[Note]:
    seen: set[ast.AST] = set()
    for collective in facts.collectives:
        if collective.kind == "opaque":
            continue
        site = collective.site
        condition = (
            ""
            if collective.is_certain
            else " if the model is sharded"
            if collective.kind == "save"
            else " if the model has buffers"
        )
        who = "every rank" if collective.members == RANKS else "every rank of its group"
        way: list[str] = []
        for source, node, function in ((site.source, site.node, None), *site.callers()):
            if function is not None:
                way.insert(0, f"`{function.name}`")
            if node not in seen:
                seen.add(node)
                through = f" It reaches {collective.title} through {' → '.join(way)}." if way else ""
                text = f"A collective{condition}: {who} must make this call, in the same order.{through}"
                yield Note("collective", text, source, span_of(source, node), site.root.assumed_call)
