"""What runs before and after a place, in the order in which the analysis went through the program."""

from __future__ import annotations

import ast

from rankwise.analysis.facts import Site
from rankwise.analysis.queries import RANKS
from rankwise.fixes.scopes import jumps_out
from rankwise.fixes.syntax import Syntax, walk
from rankwise.libraries import purity
from rankwise.rules.safety import readers, values
from rankwise.rules.safety.claims import Doubt
from rankwise.rules.safety.code import Code, method_of
from rankwise.rules.safety.variables import start_of


def may_follow(code: Code, node: ast.AST, site: Site) -> bool:
    """Whether a node may run after a site. One in a function that the analysis never entered may run at any time."""

    def is_later(other: Site) -> bool:
        return other.order > site.order or any(loop in site.loops for loop in other.loops)

    if visits := code.library_calls.get(node):
        return any(is_later(each.site) for each in visits)
    frame = code.frame(node)
    way_there = (site.node, *(call for source, call, _ in site.callers() if code.index(source)))
    places = [each for each in way_there if code.frame(each) is frame]
    if places and (site.loops or any(start_of(node) > start_of(each) for each in places)):
        return True
    if isinstance(frame, ast.Module):
        return False
    calls = code.invocations.get(frame)
    return any(is_later(each.site) for each in calls) if calls else not places


def long_wait(code: Code, site: Site) -> Doubt | None:
    """Why a new barrier may time out: some ranks have worked alone, and no later collective waits for that."""

    def find() -> list[int]:
        meetings = (each for each in code.facts.collectives if each.is_certain and each.site.sure_ranks == RANKS)
        return sorted(each.site.order for each in meetings)

    met = code.kept(long_wait, find)[-1:] or [-1]
    if met[0] > site.order:
        return None

    def first_alone() -> tuple[int, ast.AST] | None:
        for decision, _ in code.facts.decisions:
            if decision.serial > met[0] and decision.is_ranked and isinstance(decision.statement, ast.If):
                alone = _run_by_some(code.index(decision.source), decision.statement)
                if work := next((each for each in walk(alone) if _may_take_long(code, each)), None):
                    return decision.serial, work
        return None

    alone = code.kept(_may_take_long, first_alone)
    if alone is None or alone[0] > site.order:
        return None
    return Doubt(f"that {code.quoted(alone[1])} ends before the waiting ranks time out")


def _run_by_some(syntax: Syntax, branch: ast.If) -> list[ast.stmt]:
    """The two sides of a rank test, and the rest of its block if one side leaves."""
    block, index = syntax.place(branch)
    return [*branch.body, *branch.orelse, *(block[index + 1 :] if jumps_out(syntax, [branch]) else ())]


def _may_take_long(code: Code, node: ast.AST) -> bool:
    """Messages and single files do not."""
    if not isinstance(node, ast.Call):
        return False
    spec = values.entry_of(code, node)
    is_quick = (
        values.is_pure(code, node)
        or readers.looks_at_disk(code, node)
        or code.qualified(node.func) in purity.WRITE_TO_FILE
        or method_of(node) in (*purity.LOGGING_METHODS, "write", "close")
    )
    return not is_quick and (spec is None or spec.collective == "train")
