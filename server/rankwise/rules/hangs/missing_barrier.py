"""Ranks use a path that another is still writing."""

import ast
import operator
from collections.abc import Iterator
from functools import partial

from rankwise.analysis.facts import DistributedEvidence, Facts, FileAccess, Site
from rankwise.analysis.queries import (
    MAIN,
    RANKS,
    Topic,
    Value,
    atoms,
    can_both_run,
    is_inside,
    is_possible,
    matching,
    only,
    taint_of,
    where,
)
from rankwise.fixes.fix import Fix
from rankwise.fixes.statements import insert_before, outer_statement
from rankwise.libraries.vocabulary import Trait
from rankwise.rules import idioms
from rankwise.rules.finding import Finding
from rankwise.rules.guarding import is_separated
from rankwise.rules.reporting import call_chain, finding, here
from rankwise.rules.safety.code import code_of
from rankwise.rules.safety.guards import all_arrive, can_wait
from rankwise.rules.safety.spelling import arrivals
from rankwise.rules.safety.verdicts import judged


def check(facts: Facts) -> Iterator[Finding]:
    writes = [
        each for each in facts.files if each.action not in ("read", "upload") and _writers(each) not in (0, RANKS)
    ]
    for write in writes:
        later = (
            each for each in facts.files if each.site.order > write.site.order and each.site.root is write.site.root
        )
        use = next((each for each in later if _races(write, each)), None)
        if use is None or is_separated(facts, write.site, use.site) or _is_ordered(facts, write.site, use.site):
            continue
        if use.action != "read" and any(_also_creates(each, write, use) for each in facts.files):
            continue
        does = {"write": "writes", "create": "creates", "delete": "deletes"}[write.action]
        yield finding(
            "missing-barrier",
            use.site,
            f"{only(_writers(write))} {does} this path, and the others do not wait for it before they use it. Put a "
            "barrier between the two.",
            related=[here(f"it {does} it here", write.site), *call_chain(use.site)],
            fixes=[_fix(facts, use.site)],
        )


def _writers(write: FileAccess) -> int:
    """Of a write that a rank guard or the library limits; `is_main or unknown` counts as rank 0."""
    lanes = write.site.sure_ranks
    return lanes & MAIN if write.main_only and write.site.evidence is DistributedEvidence.DISTRIBUTED else lanes


def _races(write: FileAccess, use: FileAccess) -> bool:
    if (
        not use.site.sure_ranks & ~_writers(write)
        or use.main_only
        or use.action == "upload"
        or not can_both_run(write.site, use.site)
    ):
        return False
    if any(taint_of(path).may_differ for path in write.paths):
        return False
    # After a write, only reading it is a race; a folder that is created or deleted races with anything inside it.
    matters = {"write": use.action == "read", "create": use.action == "write", "delete": True}[write.action]
    written = (each for whole in write.paths[-1:] for each in _possible(whole, use.site))
    return matters and any(is_inside(each, path) for each in written for path in use.paths)


def _possible(path: Value, site: Site) -> list[Value]:
    """A path that a test has chosen, and those of its choices that go with reaching the site."""
    return [path, *(each for each in atoms(path) if is_possible(site, where(path, partial(operator.is_, each))))]


def _also_creates(access: FileAccess, write: FileAccess, use: FileAccess) -> bool:
    is_before = (
        access.action == "create" == write.action and access.site.order < use.site.order and access.site.ranks == RANKS
    )
    return is_before and any(is_inside(write.paths[-1], path) for path in access.paths)


def _is_ordered(facts: Facts, write: Site, use: Site) -> bool:
    """Where rank 0 goes first, the others start when it has finished."""
    staggered = any(start.order < write.order < end.order for start, end in matching(facts).staggered)
    waits = any(isinstance(loop.node, ast.While) and loop not in write.loops for loop in use.loops) or any(
        each.kind == "try" for each in use.regions
    )
    waits = waits or any(write.order < each.order < use.order for each in facts.polls)
    return staggered or waits or write.within(Trait.MAIN_FIRST | Trait.LOCKED) is not None


def _fix(facts: Facts, site: Site) -> Fix | None:
    code = code_of(site, facts)
    if not all(all_arrive(each) or not each.ranks for each in arrivals(code, site)) or site.topics & Topic.EXISTENCE:
        return None
    barrier = idioms.barrier(facts, site)
    fix = insert_before(site.source, site.node, barrier, title="Wait for every rank first") if barrier else None
    return judged(facts, site, fix, can_wait(outer_statement(code.index(site.source), site.node)))
