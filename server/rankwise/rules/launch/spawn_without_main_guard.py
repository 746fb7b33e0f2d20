"""`spawn` runs when the script is imported."""

from collections.abc import Iterator
from dataclasses import replace

from rankwise.analysis.facts import Facts
from rankwise.analysis.queries import Const, Topic, is_surely
from rankwise.fixes.statements import add_main_guard
from rankwise.libraries.vocabulary import Role
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import finding, here
from rankwise.rules.safety.claims import Doubt
from rankwise.rules.safety.verdicts import unless


def check(facts: Facts) -> Iterator[Finding]:
    for launch in facts.calls[Role.SPAWN]:
        site = launch.site
        if not site.unit.is_script or facts.entry.is_notebook or site.topics & Topic.MAIN_MODULE:
            continue
        if facts.entry.path.name == "__main__.py" or not is_surely(
            launch.value("start_method") or Const("spawn"), "spawn", "forkserver"
        ):
            continue
        source, node = [(site.source, site.node), *((where, call) for where, call, _ in site.callers())][-1]
        # A test or a handler on the way may be what keeps the ranks from spawning again.
        is_tested = any(each.kind == "try" for each in site.regions) or any(
            not each.decision.only_raises and not each.decision.truth.taint.topics & Topic.PARALLELISM
            for each in site.guards
        )
        doubt = Doubt("that the ranks need nothing that it then hides") if is_tested else None
        fix = unless(add_main_guard(source, node), doubt)
        yield finding(
            "spawn-without-main-guard",
            site,
            "Each spawned rank imports this script again and reaches `spawn` itself, which raises RuntimeError. Put "
            "the "
            'call under `if __name__ == "__main__":`.',
            source=source,
            node=node,
            related=[here("the ranks are spawned here", site)],
            fixes=[fix and replace(fix, entrances=("*",))],
        )
