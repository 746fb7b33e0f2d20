"""CUDA or accelerate is started before `notebook_launcher` forks."""

from collections.abc import Iterator

from rankwise.analysis.facts import Facts
from rankwise.analysis.queries import can_both_run, is_surely
from rankwise.libraries.vocabulary import Role
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import call_chain, finding, here


def check(facts: Facts) -> Iterator[Finding]:
    for launch in facts.calls[Role.NOTEBOOK_LAUNCH]:
        if is_surely(launch.value("num_processes"), 0, 1):
            continue
        early = [
            call
            for call in (*facts.calls[Role.ACCELERATOR], *facts.cuda_uses)
            if call.site.launch is None
            and call.site.root is launch.site.root
            and call.site.order < launch.site.order
            and can_both_run(call.site, launch.site)
        ]
        for call in sorted(early, key=lambda each: each.site.order)[:1]:
            what = f"`{call.title}()` is created" if call.spec.role is Role.ACCELERATOR else "CUDA is started"
            yield finding(
                "init-before-notebook-launcher",
                call.site,
                f"{what} in the notebook's own process, so `notebook_launcher` cannot fork the ranks and raises. "
                "Move this "
                "into the training function, and restart the kernel.",
                related=[here("the ranks are started here", launch.site), *call_chain(call.site)],
            )
