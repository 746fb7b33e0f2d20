"""What the editor shows beside correct code: who runs a branch, and which calls are collectives."""

import ast
from collections.abc import Iterator

from rankwise.analysis.facts import Facts, Root
from rankwise.analysis.queries import LOCAL_MAIN, MAIN, RANKS, Decision, Lanes, Topic, describe
from rankwise.rules.finding import Note
from rankwise.rules.reporting import span_of


def notes(facts: Facts) -> list[Note]:
    return [*_branches(facts), *_collectives(facts)]


def _branches(facts: Facts) -> Iterator[Note]:
    by_test: dict[ast.AST, list[tuple[Decision, Root]]] = {}
    for decision, root in facts.decisions:
        if isinstance(decision.statement, ast.If | ast.While) and not decision.doubt:
            by_test.setdefault(decision.test, []).append((decision, root))
    for test, made in by_test.items():
        decision, root = made[0]
        takers = {each.truth.yes.lanes & RANKS for each, _ in made}
        function = decision.frame.function
        is_passed = (
            isinstance(test, ast.Name)
            and function is not None
            and any(each.arg == test.id for each in function.node.args.args)
        )
        callers_differ = (
            is_passed and function is not None and facts.entered[function.node] > len({each.frame for each, _ in made})
        )
        # Where callers differ, or every rank may take it, there is nothing short to say.
        if len(takers) == 1 and RANKS not in takers and not callers_differ:
            yield Note(
                "branch",
                _who(takers.pop(), decision),
                decision.source,
                span_of(decision.source, test),
                root.assumed_call,
            )


def _who(lanes: Lanes, decision: Decision) -> str:
    name = describe(lanes)
    depends_on_size = any(isinstance(inner, ast.Mod) and lanes != MAIN for inner in ast.walk(decision.test))
    if name.startswith("a ") or depends_on_size or decision.truth.taint.topics & Topic.HIGHER_RANK:
        return "some ranks only"
    return "one per node" if lanes == LOCAL_MAIN else name if name.startswith("every") else f"{name} only"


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
