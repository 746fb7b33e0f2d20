"""All ranks upload the same thing."""

from collections.abc import Iterator

from rankwise.analysis.facts import Facts
from rankwise.analysis.queries import LOCAL_MAIN, is_surely
from rankwise.rules.finding import Finding
from rankwise.rules.guard_fix import guard_write
from rankwise.rules.guarding import repeated_writes
from rankwise.rules.reporting import call_chain, finding


def check(facts: Facts) -> Iterator[Finding]:
    for access, severity in repeated_writes(facts).items():
        if access.action == "upload":
            who = "One rank per node" if access.site.sure_ranks == LOCAL_MAIN else "Every rank"
            # Creating a repository that may exist is harmless, only wasteful.
            is_idempotent = is_surely(access.call.value("exist_ok"), True)
            yield finding(
                "upload-on-every-rank",
                access.site,
                f"{who} calls `{access.call.title}`, so the requests race and repeat each other. Let only the main "
                "process do it.",
                severity="hint" if is_idempotent else severity,
                related=call_chain(access.site),
                fixes=[guard_write(facts, access)],
            )
