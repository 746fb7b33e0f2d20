"""Every rank loads a checkpoint onto the GPU that saved it."""

import ast
from collections.abc import Iterator

from rankwise.analysis.facts import Facts, LibraryCall
from rankwise.analysis.queries import (
    NONE,
    RANKS,
    can_both_run,
    is_surely,
    kind_of,
    last_name,
    mentions_around,
    objects,
    taint_of,
)
from rankwise.fixes.arguments import set_keyword
from rankwise.libraries import types
from rankwise.libraries.vocabulary import Role
from rankwise.rules.devices.visibility import sees_own_gpu_only
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import call_chain, finding, weight


def check(facts: Facts) -> Iterator[Finding]:
    restored: dict[LibraryCall | None, list[LibraryCall]] = {}
    for call in facts.calls[Role.LOAD_STATE]:
        restored.setdefault(taint_of(call.value("state_dict") or NONE).checkpoint, []).append(call)
    for load in facts.calls[Role.LOAD]:
        site, severity = load.site, weight(load.site)
        if (
            "mmap" in load.named
            or not (load in restored or _is_restored_beside(facts, load))
            or (load in restored and all(map(_is_of_scheduler, restored[load])))
            or severity is None
            or site.sure_ranks != RANKS
            or load.arguments.spread
        ):
            continue
        if (
            is_surely(load.value("map_location") or NONE, None)
            and not taint_of(load.value("f") or NONE).may_differ
            and not _has_alternative(facts, load)
            and not sees_own_gpu_only(facts, site)
        ):
            title = "Load onto the CPU"
            yield finding(
                "load-without-map-location",
                site,
                "Every rank loads these tensors onto the GPU that saved them, usually GPU 0, which can run out of "
                'memory. Pass `map_location="cpu"`.',
                severity=severity,
                related=call_chain(site),
                fixes=[
                    set_keyword(site.source, site.node, "map_location", '"cpu"', 1, title=title, safe=False)
                    if isinstance(site.node, ast.Call)
                    else None
                ],
            )


def _is_of_scheduler(restore: LibraryCall) -> bool:
    """Whether a file is a scheduler's whole state, which holds no tensors."""
    scheduler, state = restore.named.get("self"), objects(restore.value("state_dict"))
    return scheduler is not None and kind_of(scheduler) == types.SCHEDULER and not any(each.parent for each in state)


def _is_restored_beside(facts: Facts, load: LibraryCall) -> bool:
    """It is the one load of a function that restores weights, whatever it does to them on the way."""
    is_alone = sum(each.site.frame is load.site.frame for each in facts.calls[Role.LOAD]) == 1
    return (
        is_alone and load.site.frame.function is not None and "load_state_dict" in mentions_around(load.site).attributes
    )


def _has_alternative(facts: Facts, load: LibraryCall) -> bool:
    """The program chooses between this and a load that does map its tensors, and not by whether there is a GPU."""
    if any(each.outcome and _asks_for_gpu(each.decision.test) for each in load.site.guards):
        return False
    return any(
        "map_location" in other.named
        and other.site.frame is load.site.frame
        and not can_both_run(other.site, load.site)
        for other in facts.calls[Role.LOAD]
    )


def _asks_for_gpu(test: ast.AST) -> bool:
    return isinstance(test, ast.Call) and last_name(test.func) == "is_available"
