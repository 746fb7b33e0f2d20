"""All ranks write, create or delete one path."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from rankwise.analysis.facts import Facts, FileAccess, Site
from rankwise.analysis.queries import LOCAL_MAIN, Topic, constants, taint_of
from rankwise.fixes.arguments import set_keyword
from rankwise.fixes.fix import Fix
from rankwise.fixes.naming import last_part, put_rank_in_name
from rankwise.fixes.scopes import frame_of
from rankwise.fixes.syntax import syntax_of
from rankwise.libraries.vocabulary import Role
from rankwise.rules import idioms
from rankwise.rules.finding import Finding, Related
from rankwise.rules.guard_fix import guard_write, own_share
from rankwise.rules.guarding import repeated_writes
from rankwise.rules.reporting import call_chain, finding, span_of
from rankwise.rules.safety.claims import Doubt
from rankwise.rules.safety.verdicts import unless

_FAULTS = {
    "write": "writes this same file at once, which can corrupt it",
    "create": "creates this same path, and all but the first raise FileExistsError",
    "delete": "deletes this same path, and all but the first raise FileNotFoundError",
}


def check(facts: Facts) -> Iterator[Finding]:
    for access, severity in repeated_writes(facts).items():
        if access.action not in _FAULTS:
            continue
        site, fault = access.site, _FAULTS[access.action]
        if any("a" in str(mode) for mode in constants(access.call.value("mode")) if access.call.spec.role is Role.OPEN):
            fault = "appends to this same file, so its lines are repeated and may mix"
            # A line that says which rank wrote it is meant to come from all of them.
            severity = (
                "hint" if any(taint_of(each).ranked or taint_of(each).doubt for each in access.contents) else severity
            )
        if access.action == "create" and _is_rare(site):
            severity, fault = "hint", "may create this same path, and all but the first would raise FileExistsError"
        share = own_share(access) if access.action == "write" and site.sure_ranks != LOCAL_MAIN else None
        if share:
            harm = "so the ranks' lines may mix" if "append" in fault else "so all but one rank's are lost"
            message = (
                f"Every rank writes {share} to this same file, {harm}. Gather it on one rank first, or put the rank in "
                "the file's name."
            )
        elif site.sure_ranks == LOCAL_MAIN:
            message = f"One rank per node gets here. On a shared disk each {fault}. Guard it by the global rank."
        else:
            message = f"Every rank {fault}. Let only the main process do it."
        yield finding(
            "write-on-every-rank",
            site,
            message,
            severity=severity,
            related=[*_guards_by_node(site), *call_chain(site)],
            fixes=[_name_by_rank(facts, access)] if share else [guard_write(facts, access), _allow_existing(access)],
        )


def _is_rare(site: Site) -> bool:
    """It takes both an option of the script and losing a short race, between a test for the path and its creation."""
    topics = [each.decision.truth.taint.topics for each in site.guards if each.decision.is_open]
    return len(topics) > 1 and any(each & Topic.EXISTENCE for each in topics)


def _name_by_rank(facts: Facts, access: FileAccess) -> Fix | None:
    site = access.site
    path = next((node for value, node in access.call.named.values() if value is access.paths[-1]), None)
    literal = last_part(site.source, path) if path else None
    syntax = syntax_of(site.source)
    if literal is None or frame_of(syntax, literal) is not frame_of(syntax, site.node):
        return None
    fix = put_rank_in_name(site.source, literal, idioms.rank(facts, replace(site, node=literal)))
    return fix and replace(fix, check="that what reads the file takes every rank's")


def _allow_existing(access: FileAccess) -> Fix | None:
    node = access.site.node
    if not isinstance(node, ast.Call) or access.call.name not in ("os.makedirs", "*.mkdir"):
        return None
    position = 2 if len(node.args) > 2 else None
    fix = set_keyword(access.site.source, node, "exist_ok", "True", position, title="Add exist_ok=True")
    return unless(fix, Doubt("that a folder from an earlier run may be used"))


def _guards_by_node(site: Site) -> list[Related]:
    tests = (each.decision for each in site.guards if each.decision.is_ranked and site.sure_ranks == LOCAL_MAIN)
    return [
        Related("one rank per node passes this test", each.source, span_of(each.source, each.test)) for each in tests
    ]
