"""A call needs the process group before it starts, or after it has ended."""

from collections.abc import Iterator

from rankwise.analysis.facts import Facts
from rankwise.analysis.queries import can_both_run
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import call_chain, finding, here


def check(facts: Facts) -> Iterator[Finding]:
    reported: set[object] = set()
    for call in facts.outside_group:
        site, stop, start = call.site, call.stop, call.site.unit.start
        cause = site.root, stop.node if stop else None
        if cause in reported or not site.ranks or any(guard.decision.is_handler for guard in site.guards):
            continue
        if stop is None:
            if (
                start is None
                or start.site.order < site.order
                or start.site.launch is not site.launch
                or not can_both_run(site, start.site)
            ):
                continue
            message = (
                f"`{call.title}` needs the process group, which is started only later, so it raises. Start the group "
                "first."
            )
            yield finding(
                "collective-outside-group", site, message, related=[here("started here", start.site), *call_chain(site)]
            )
        elif call.is_certain:
            message = (
                f"The process group has been ended by now, so `{call.title}` raises. End it after the last collective."
            )
            yield finding(
                "collective-outside-group", site, message, related=[here("ended here", stop), *call_chain(site)]
            )
        else:
            message = (
                f"This ends the process group, but the program can go on to `{call.title}`, which then raises. End "
                "it after the last collective."
            )
            yield finding(
                "collective-outside-group", stop, message, related=[here("the group is needed again here", site)]
            )
        reported.add(cause)
