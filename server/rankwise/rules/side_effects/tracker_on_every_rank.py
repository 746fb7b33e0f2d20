"""All ranks start a tracker's run, or log to one that only some have started."""

import ast
import operator
from collections.abc import Iterator
from functools import reduce

from rankwise.analysis.facts import Facts, LibraryCall, Site
from rankwise.analysis.queries import (
    LOCAL_MAIN,
    MAIN,
    RANKS,
    Value,
    constants,
    is_driven_by_trainer,
    last_name,
    mentions_in,
    mentions_of,
    only,
    taint_of,
)
from rankwise.fixes.fix import Fix
from rankwise.fixes.guard import guard, guard_tracker
from rankwise.libraries import services, types
from rankwise.libraries.vocabulary import Role
from rankwise.rules import idioms
from rankwise.rules.finding import Finding
from rankwise.rules.guard_fix import must_run_everywhere
from rankwise.rules.guarding import on_every_rank
from rankwise.rules.reporting import call_chain, finding, here, weight
from rankwise.rules.safety.claims import Doubt
from rankwise.rules.safety.code import code_of
from rankwise.rules.safety.folders import folder_is_needed
from rankwise.rules.safety.guards import only_rank_0_needs
from rankwise.rules.safety.verdicts import judged

_WITHOUT_A_RUN = ("finish", "login", "end_run", "set_experiment", "set_tracking_uri", "Image", "Table")


def check(facts: Facts) -> Iterator[Finding]:
    for start in facts.calls[Role.TRACKER]:
        severity = on_every_rank(facts, start.site)
        if severity is not None and not _is_per_rank(facts, start):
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
        site, starts = use.site, _starts(facts, use)
        having = reduce(operator.or_, (start.site.ranks for start in starts), 0)
        severity = "hint" if site.root.assumed_call else "warning"
        if use.name.startswith(types.TRACKER):
            having, severity = MAIN, "warning"
            fault = f"Only rank 0 gets a real tracker, so `.{use.title}` raises on the other ranks"
        elif not use.name.startswith("wandb."):
            continue
        elif starts:
            fault = f"{only(having)} has called `wandb.init`, so `{use.name}` raises on the other ranks"
        elif _is_started_by_library(facts, site):
            having, severity = MAIN, weight(site)
            fault = f"The library starts the run on rank 0 only, so `{use.name}` raises on the other ranks"
        if having and severity and site.sure_ranks & ~having and not _tests_run(site):
            yield finding(
                "tracker-on-every-rank",
                site,
                f"{fault}. Guard it in the same way.",
                severity=severity,
                related=[here("the run is started here", starts[0].site) if starts else None, *call_chain(site)],
                fixes=[_guard_use(facts, site)],
            )


def _is_started_by_library(facts: Facts, site: Site) -> bool:
    """By `init_trackers` or by `Trainer`, unless the program starts a run of its own somewhere."""
    if any(chain[-2:] == ("wandb", "init") for each in mentions_in(site.source) for chain in each.chains):
        return False
    starts = (*facts.calls[Role.LIBRARY_TRACKER], *facts.calls[Role.TRAINER])
    methods = (function for function in (site.frame.function, *(each for _, _, each in site.callers())) if function)
    return any(each.site.unit is site.unit for each in starts) or any(
        each.owner is not None and is_driven_by_trainer(each.owner.type) for each in methods
    )


def _spelled(start: LibraryCall) -> str:
    return start.title if start.title[0].isupper() else start.name


def _is_per_rank(facts: Facts, start: LibraryCall) -> bool:
    given = [start.arguments.spread, *(argument.value for name, argument in start.named.items() if name != "config")]
    is_unknown = start.arguments.spread is not None or "disabled" in constants(start.value("mode"))
    is_unknown = is_unknown or (start.name.startswith("wandb.") and facts.switches_trackers_off)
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
        isinstance(each.decision.test, ast.expr) and "run" in mentions_of(each.decision.test).attributes
        for each in site.guards
    )


def _guard_start(facts: Facts, start: LibraryCall) -> Fix | None:
    site = start.site
    uses = [use.site for use in facts.calls[Role.TRACK] if start in _starts(facts, use) and use.site.ranks != MAIN]
    read = (
        chain[1:3] for each in mentions_in(site.source) for chain in each.chains if chain[0] == "wandb" and chain[1:]
    )
    reads_run = start.name.startswith("wandb.") and any(
        each[0] in services.READS_RUN and each != ("config", "update") for each in read
    )
    if reads_run or any(use.source is not site.source for use in uses):
        return None
    also = {use.node: idioms.main_test(facts, use) for use in uses}
    enclosed: list[list[ast.stmt]] = []
    fix = guard_tracker(
        site.source,
        site.node,
        idioms.main_test(facts, site),
        must_run_everywhere=must_run_everywhere(facts, site.source),
        also=list(also.items()),
        enclosed=enclosed,
    )
    holders = getattr(site.statement, "targets", None) or [getattr(site.statement, "target", None)]
    names = frozenset(ast.unparse(each) for each in holders if each)
    grounds = [only_rank_0_needs(tuple(run), names) for run in enclosed]
    on_disk = _unsent_files(facts) or folder_is_needed(code_of(site, facts), start)
    return judged(facts, site, fix, _other_use(facts, start, holders[0]), on_disk, *grounds)


def _unsent_files(facts: Facts) -> Doubt | None:
    sends_files = any(each.title.startswith(("save", "log_artifact")) for each in facts.calls[Role.TRACK])
    own = (path for each in facts.files if each.action == "write" for path in each.paths)
    is_split = sends_files and any(taint_of(path).ranked for path in own)
    return Doubt("that rank 0 finds the other ranks' files when it sends them") if is_split else None


def _other_use(facts: Facts, start: LibraryCall, holder: ast.expr | None) -> Doubt | None:
    """A use of the tracker that the analysis did not come to, or that lies in another file, gets no guard."""
    code, package = code_of(start.site, facts), start.name.partition(".")[0]
    doubt = Doubt("that no other code uses the tracker on other ranks")
    elsewhere = [*code.attributes(last_name(holder)), *code.imports_of(last_name(holder))] if holder else []
    if start.site.source is not facts.entry or any(code.syntax(each).source is not facts.entry for each in elsewhere):
        return doubt
    if package not in ("wandb", "mlflow"):
        return None
    sources = (each for each in code.sources if package in each.text.lower())
    for statement in (each for source in sources for each in code.index(source).imports):
        if any(package in alias.name.lower() and alias.name[0].isupper() for alias in statement.names):
            return doubt  # Such as another library's `WandbLogger`, which takes the run that it finds.
        for use in (use for alias in statement.names for use in code.bound_by(alias).uses):
            node: ast.AST = use
            while isinstance(code.parent(node), ast.Attribute):
                node = code.parent(node)
            name = code.qualified(node)
            is_known = code.parent(node) in code.library_calls or name.rpartition(".")[2] in _WITHOUT_A_RUN
            if name.partition(".")[0] == package and not is_known:
                return doubt
    return None


def _guard_use(facts: Facts, site: Site) -> Fix | None:
    enclosed: list[list[ast.stmt]] = []
    everywhere = must_run_everywhere(facts, site.source)
    fix = guard(
        site.source, site.node, idioms.main_test(facts, site), must_run_everywhere=everywhere, enclosed=enclosed
    )
    return judged(facts, site, fix, *(only_rank_0_needs(tuple(run), frozenset()) for run in enclosed))
