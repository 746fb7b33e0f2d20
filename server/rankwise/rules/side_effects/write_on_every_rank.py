"""All ranks write, create or delete one path."""

import ast
from collections.abc import Iterator

from rankwise.analysis.facts import Facts, FileAccess, Site
from rankwise.analysis.queries import LOCAL_MAIN, Topic, constants
from rankwise.fixes.arguments import set_keyword
from rankwise.fixes.fix import Fix
from rankwise.libraries.vocabulary import Role
from rankwise.rules.finding import Finding
from rankwise.rules.guarding import guard_write, repeated_writes
from rankwise.rules.reporting import call_chain, finding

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
            severity, fault = "hint", "appends to this same file, so its lines are repeated and may mix"
        if access.action == "create" and _is_rare(site):
            severity, fault = "hint", "may create this same path, and all but the first would raise FileExistsError"
        if site.sure_ranks == LOCAL_MAIN:
            message = f"One rank per node gets here. On a shared disk each {fault}. Guard it by the global rank."
        else:
            message = f"Every rank {fault}. Let only the main process do it."
        yield finding(
            "write-on-every-rank",
            site,
            message,
            severity=severity,
            related=call_chain(site),
            fixes=[guard_write(facts, access), _allow_existing(access)],
        )


def _is_rare(site: Site) -> bool:
    """It takes both an option of the script and losing a short race, between a test for the path and its creation."""
    topics = [each.decision.truth.taint.topics for each in site.guards if each.decision.is_open]
    return len(topics) > 1 and any(each & Topic.EXISTENCE for each in topics)


def _allow_existing(access: FileAccess) -> Fix | None:
    node = access.site.node
    if not isinstance(node, ast.Call) or access.call.name not in ("os.makedirs", "*.mkdir"):
        return None
    position = 2 if len(node.args) > 2 else None
    return set_keyword(access.site.source, node, "exist_ok", "True", position, title="Add exist_ok=True", safe=False)
