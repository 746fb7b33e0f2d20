"""All ranks start a tracker's run, or log to one that only some have started."""

import ast
from collections.abc import Iterator

from rankwise.analysis.domain.lanes import LOCAL_MAIN, MAIN, RANKS, only
from rankwise.analysis.domain.values import Value, constants, taint_of
from rankwise.analysis.facts import Facts, LibraryCall, Site
from rankwise.fixes.fix import Fix
from rankwise.fixes.guard import guard, guard_tracker
from rankwise.libraries import services
from rankwise.libraries.vocabulary import Role
from rankwise.rules import idioms
from rankwise.rules.finding import Finding
from rankwise.rules.guarding import must_run_everywhere, on_every_rank
from rankwise.rules.reporting import call_chain, finding, here


def check(facts: Facts) -> Iterator[Finding]:
    for start in facts.calls[Role.TRACKER]:
        severity = on_every_rank(start.site)
        if severity is not None and not _is_per_rank(start):
            who = "One rank per node" if start.site.sure_ranks == LOCAL_MAIN else "Every rank"
            yield finding(
                "tracker-on-every-rank",
                start.site,
                f"{who} calls `{_spelled(start)}`, so one job shows up as several runs. Start it, and log to it, on "
                "the "
                "main process only.",
                severity=severity,
                related=call_chain(start.site),
                fixes=[_guard_start(facts, start) if start.site.sure_ranks == RANKS else None],
            )
    for use in facts.calls[Role.TRACK]:
        starts = _starts(facts, use)
        having = 0
        for start in starts:
            having |= start.site.ranks
        site = use.site
        if having and site.sure_ranks & ~having and use.name.startswith("wandb.") and not _tests_run(site):
            test = idioms.main_test(facts, site)
            yield finding(
                "tracker-on-every-rank",
                site,
                f"{only(having)} has called `wandb.init`, so `{use.name}` raises on the other ranks. Guard it in the "
                "same way.",
                severity="hint" if site.root.assumed_call else None,
                related=[here("the run is started here", starts[0].site), *call_chain(site)],
                fixes=[
                    guard(site.source, site.node, test, must_run_everywhere=must_run_everywhere(facts, site.source))
                ],
            )


def _spelled(start: LibraryCall) -> str:
    return start.title if start.title[0].isupper() else start.name


def _is_per_rank(start: LibraryCall) -> bool:
    given = [start.arguments.spread, *(argument.value for name, argument in start.named.items() if name != "config")]
    is_unknown = start.arguments.spread is not None or "disabled" in constants(start.value("mode"))
    is_unknown = is_unknown or (
        start.name.startswith("wandb.") and bool(services.SWITCHED_OFF.search(start.site.source.text))
    )
    return (
        is_unknown
        or any(name in start.named for name in services.PER_RANK_RUNS)
        or any(_names_rank(value) for value in given if value)
    )


def _names_rank(value: Value) -> bool:
    found = taint_of(value)
    return bool(found.ranked or found.doubt)


def _starts(facts: Facts, use: LibraryCall) -> list[LibraryCall]:
    package = use.name.partition(".")[0]
    return [
        each for each in facts.calls[Role.TRACKER] if each.name.startswith(package) and each.site.unit is use.site.unit
    ]


def _tests_run(site: Site) -> bool:
    return any(
        isinstance(each.decision.test, ast.expr) and "wandb.run" in ast.unparse(each.decision.test)
        for each in site.guards
    )


def _guard_start(facts: Facts, start: LibraryCall) -> Fix | None:
    site = start.site
    uses = [use.site for use in facts.calls[Role.TRACK] if start in _starts(facts, use) and use.site.ranks != MAIN]
    reads_run = start.name.startswith("wandb.") and services.READS_RUN.search(site.source.text)
    if reads_run or any(use.source is not site.source for use in uses):
        return None
    also = {use.node: idioms.main_test(facts, use) for use in uses}
    # Other files may read what holds the tracker.
    is_shared = site.source is not facts.entry
    everywhere = must_run_everywhere(facts, site.source)
    return guard_tracker(
        site.source,
        site.node,
        idioms.main_test(facts, site),
        must_run_everywhere=everywhere,
        also=list(also.items()),
        safe=not is_shared,
    )
