"""Decides whether a side effect happens on every rank."""

import ast
import builtins
from bisect import bisect_left, bisect_right
from typing import cast

from rankwise.analysis.facts import Facts, FileAccess, LibraryCall, Site
from rankwise.analysis.queries import (
    LOCAL_MAIN,
    RANKS,
    Const,
    Region,
    Value,
    atoms,
    constants,
    heuristics,
    is_own_gpu,
    is_surely,
    last_name,
    matching,
    mentions_around,
    mentions_in,
    overlap,
    pieces,
    taint_of,
)
from rankwise.libraries.vocabulary import Role, Trait
from rankwise.rules.finding import Severity
from rankwise.rules.reporting import weight

_OS_ERRORS = ("BaseException", "Exception", "OSError", "IOError", "FileExistsError", "FileNotFoundError")


def on_every_rank(facts: Facts, site: Site) -> Severity | None:
    """How grave it is that something meant to happen once happens here."""
    severity = weight(site)
    if severity is None or site.sure_ranks not in (RANKS, LOCAL_MAIN) or facts.is_test:
        return None
    return severity if site.sure_ranks == RANKS else "hint"


def repeated_writes(facts: Facts) -> dict[FileAccess, Severity]:
    if repeated_writes not in facts.memo:
        facts.memo[repeated_writes] = {
            access: "hint"
            if _is_sharded_save(facts, access)
            else "warning"
            if _is_checkpoint_by_node(access)
            else severity
            for access in facts.files
            if access.action != "read"
            and (severity := on_every_rank(facts, access.site))
            and _is_contested(facts, access)
        }
    return cast(dict[FileAccess, Severity], facts.memo[repeated_writes])


def _is_checkpoint_by_node(access: FileAccess) -> bool:
    """Weights are saved on each node, by a script that reads its global rank too, and so is written for several."""
    site = access.site
    return (
        site.sure_ranks == LOCAL_MAIN
        and weight(site) == "warning"
        and any(taint_of(each).weights for each in access.contents)
        and any("RANK" in each.words for each in mentions_in(site.source))
    )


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
    if _is_in_own_folder(facts, access) or _has_it_alone(access) or any(map(_names_device, access.paths)):
        return False
    modes = [str(each) for each in constants(access.call.value("mode"))]
    if any("a" in each for each in modes) and not mentions_around(site).attributes.isdisjoint(("flock", "lockf")):
        return False
    # Losing the race to create or delete something raises, and so a handler settles it.
    has_one_winner = access.action in ("create", "delete") or any("x" in each for each in modes)
    return not (has_one_winner and any(map(_catches_os_error, site.regions)))


def _names_device(path: Value) -> bool:
    parts = (piece for each in atoms(path) for piece in pieces(each) if not isinstance(piece, str))
    return any(is_own_gpu(each) for part in parts for each in atoms(part))


def _catches_os_error(region: Region) -> bool:
    if not isinstance(region.node, ast.Try):
        return region.kind == "try"
    caught = (each for one in region.node.handlers for each in getattr(one.type, "elts", [one.type]))
    return any(not hasattr(builtins, name := last_name(each)) or name in _OS_ERRORS for each in caught)


def _is_in_own_folder(facts: Facts, access: FileAccess) -> bool:
    """Whether each rank has moved to a working folder of its own, and the path may be relative to that."""
    if _is_in_own_folder not in facts.memo:
        facts.memo[_is_in_own_folder] = [each for each in facts.library_calls if each.name == "os.chdir"]
    moves = [
        each for each in cast(list[LibraryCall], facts.memo[_is_in_own_folder]) if each.site.unit is access.site.unit
    ]
    latest = [each for each in moves if each.site.order < access.site.order][-1:]
    texts = [str(each) for path in access.paths for each in constants(path)]
    is_absolute = any(each.startswith("/") for each in texts)
    if any(each.startswith("/proc/self/") for each in texts):
        return True
    return access.action != "upload" and not is_absolute and any(taint_of(each.first).may_differ for each in latest)


def _has_it_alone(access: FileAccess) -> bool:
    """`if output is not None: save(output)`, where that depends on the rank, leaves it to the ranks that have one."""
    written = {ast.unparse(node) for value, node in access.call.named.values() if node and taint_of(value).ranked}
    tests = (each.decision.test for each in access.site.guards if each.outcome and each.decision.undecided)
    return any(
        isinstance(test, ast.expr) and ast.unparse(test).removesuffix(" is not None") in written for test in tests
    )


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


def is_separated(facts: Facts, earlier: Site, later: Site) -> bool:
    """Whether a collective lies between the two."""
    if is_separated not in facts.memo:
        facts.memo[is_separated] = sorted(each.site.order for each in facts.collectives)
    orders = cast(list[int], facts.memo[is_separated])
    return bisect_right(orders, earlier.order) < bisect_left(orders, later.order)
