"""Decides whether a side effect happens on every rank, and whether a guard around it would do no harm."""

import ast
from collections.abc import Callable, Iterator
from functools import cache
from typing import cast

from rankwise.analysis.facts import Facts, FileAccess, Site
from rankwise.analysis.queries import (
    LOCAL_MAIN,
    MAIN,
    RANKS,
    Const,
    Value,
    heuristics,
    is_surely,
    matching,
    overlap,
    taint_of,
)
from rankwise.fixes.fix import Fix
from rankwise.fixes.guard import guard
from rankwise.fixes.syntax import syntax_of
from rankwise.libraries.vocabulary import Role, Trait
from rankwise.rules import idioms
from rankwise.rules.finding import Severity
from rankwise.rules.reporting import weight
from rankwise.rules.unwrapping import unwrapper
from rankwise.source.source import Source


def on_every_rank(facts: Facts, site: Site) -> Severity | None:
    """How grave it is that something meant to happen once happens here."""
    severity = weight(site)
    if severity is None or site.sure_ranks not in (RANKS, LOCAL_MAIN) or facts.project.is_test(facts.entry):
        return None
    return severity if site.sure_ranks == RANKS else "hint"


def repeated_writes(facts: Facts) -> dict[FileAccess, Severity]:
    if repeated_writes not in facts.memo:
        facts.memo[repeated_writes] = {
            access: "hint" if _is_sharded_save(facts, access) else severity
            for access in facts.files
            if access.action != "read"
            and (severity := on_every_rank(facts, access.site))
            and _is_contested(facts, access)
        }
    return cast(dict[FileAccess, Severity], facts.memo[repeated_writes])


def _is_sharded_save(facts: Facts, access: FileAccess) -> bool:
    """In a script that is meant to be sharded, every rank has to make this call."""
    return (
        access.action == "write"
        and access.call.spec.if_sharded
        and (access.site.unit.shards is not None or heuristics.is_sharded_script(facts.entry.path.stem))
    )


def _is_contested(facts: Facts, access: FileAccess) -> bool:
    site = access.site
    if access.main_only or access.is_tolerant or _is_marker(facts, access) or site.within(Trait.LOCKED):
        return False
    if any(taint_of(path).may_differ for path in access.paths) or _is_checked_in_turn(facts, site):
        return False
    # Losing the race to create or delete something raises, and so a handler settles it.
    return access.action not in ("create", "delete") or not any(region.kind == "try" for region in site.regions)


def _is_marker(facts: Facts, access: FileAccess) -> bool:
    """A constant, in a file that is tested for and never read: it is the same whichever rank writes last."""
    is_constant = bool(access.contents) and all(
        type(each) is Const and isinstance(each.value, str) for each in access.contents
    )
    reads = (path for each in facts.files if each.action == "read" for path in each.paths)
    is_replaced = is_surely(access.call.value("mode") or Const("w"), "w", "wt") and access.call.title in (
        "open",
        "write_text",
    )
    tested = (each.value("self") or each.first for each in facts.calls[Role.EXISTS])
    if not (is_constant and is_replaced and any(overlap(path, access.paths[0]) for path in tested)):
        return False
    return not any(overlap(path, access.paths[0]) for path in reads)


def _is_checked_in_turn(facts: Facts, site: Site) -> bool:
    """Where rank 0 goes first, a test before the write lets the others find it done."""
    region = site.within(Trait.MAIN_FIRST)
    starts = (
        [region.guard]
        if region
        else [start.guard for start, end in matching(facts).staggered if start.order < site.order < end.order]
    )
    for start in starts:
        before = set()
        while start is not None:
            before.add(start.decision)
            start = start.parent
        if any(each.decision.undecided and each.decision not in before for each in site.guards):
            return True
    return False


def places(site: Site) -> Iterator[tuple[Source, ast.AST]]:
    """The site, and each call that leads to it."""
    yield site.source, site.node
    for source, node, _ in site.callers():
        yield source, node


def holds(statement: ast.AST, node: ast.AST) -> bool:
    def bounds(of: ast.AST) -> tuple[tuple[int, int], tuple[int, int]]:
        at = vars(of)
        return (at["lineno"], at["col_offset"]), (at.get("end_lineno") or at["lineno"], at.get("end_col_offset") or 0)

    outer, inner = bounds(statement), bounds(node)
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def must_run_everywhere(facts: Facts, source: Source) -> Callable[[ast.stmt], bool]:
    """Whether a statement holds a collective, or a save that is known to be one."""

    @cache
    def nodes() -> set[ast.AST]:
        needed = (each for each in facts.collectives if each.is_certain or each.kind == "save")
        return {node for each in needed for where, node in places(each.site) if where is source}

    return lambda statement: any(holds(statement, node) for node in nodes())


def all_arrive(site: Site) -> bool:
    """Whether every rank comes here equally often, so that a barrier is safe."""
    parts = any(each.decision.parts_ranks for each in site.guards) or any(
        loop.uneven or loop.left_by for loop in site.loops
    )
    return (
        site.sure_ranks == RANKS and not parts and not site.pending and not site.within(Trait.MAIN_FIRST | Trait.JOIN)
    )


def is_separated(facts: Facts, earlier: Site, later: Site) -> bool:
    """Whether a collective lies between the two."""
    return any(earlier.order < each.site.order < later.order for each in facts.collectives)


def guard_write(facts: Facts, access: FileAccess) -> Fix | None:
    site, source = access.site, access.site.source
    repeated = repeated_writes(facts)
    # The same code may also run for a file of the rank's own, or on another rank alone.
    for other in facts.files:
        is_elsewhere = other.site.node is site.node and other.action == access.action and other not in repeated
        if is_elsewhere and (not other.site.lanes & MAIN or any(taint_of(path).may_differ for path in other.paths)):
            return None
    if site.sure_ranks != RANKS:
        return None  # A guard by node may be meant for disks that the nodes do not share.
    own = [each for each in repeated if each.site.source is source and each.site.frame is site.frame]
    statements = {each.site.statement for each in own}
    neighbours = _neighbours(source, site.statement, statements)
    together = [each for each in own if each.site.statement in neighbours]
    barrier = None
    if _is_used_later(facts, together):
        barrier = idioms.barrier(site) if all_arrive(site) and not site.root.assumed_call else None
        if barrier is None:
            return None
    hidden = [
        each for each in facts.hidden_attributes if each.site.source is source and each.site.statement in neighbours
    ]
    may_be_sharded = any(each.call.spec.if_sharded for each in together) and any(
        each.sharded for each in facts.strategies
    )
    # What only some other rank would have written, or its share of the data, is lost under a guard.
    reads_share = any(each.site.source is source and holds(site.statement, each.site.node) for each in facts.iterations)
    loses_data = reads_share or any(each.decision.local for each in site.guards)
    return guard(
        source,
        site.node,
        idioms.main_test(facts, site),
        joinable=neighbours.__contains__,
        must_run_everywhere=must_run_everywhere(facts, source),
        barrier=barrier,
        unwrap=list(dict.fromkeys(each.expression for each in hidden)),
        unwrapper=unwrapper(facts, hidden[0].site, hidden[0].model) if hidden else None,
        safe=not (may_be_sharded or loses_data),
    )


def _neighbours(source: Source, statement: ast.AST, writing: set[ast.AST]) -> set[ast.AST]:
    """The statement, with the unbroken run of other writing statements around it."""
    parent = syntax_of(source).parents.get(statement)
    blocks = [getattr(parent, name, None) for name in ("body", "orelse", "finalbody")]
    block = next((each for each in blocks if isinstance(each, list) and statement in each), [statement])
    first = last = block.index(statement)
    while first > 0 and block[first - 1] in writing:
        first -= 1
    while last + 1 < len(block) and block[last + 1] in writing:
        last += 1
    return set(block[first : last + 1])


def _is_used_later(facts: Facts, writes: list[FileAccess]) -> bool:
    statements = {each.site.statement for each in writes}
    uses: list[tuple[Site, Value]] = [
        (each.site, path) for each in facts.files for path in each.paths if not each.main_only
    ]
    for site, path in (*uses, *facts.mentions):
        if not site.ranks & ~MAIN or any(
            holds(each, site.node) for each in statements if site.source is writes[0].site.source
        ):
            continue
        for write in writes:
            if write.action != "upload" and any(overlap(written, path) for written in write.paths):
                in_next_pass = site.order < write.site.order and not set(site.loops).isdisjoint(write.site.loops)
                if in_next_pass or (site.order > write.site.order and not is_separated(facts, write.site, site)):
                    return True
    return False
