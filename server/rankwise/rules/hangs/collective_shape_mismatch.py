"""Tensors that are padded per batch are gathered."""

from collections.abc import Iterator

from rankwise.analysis.facts import Facts
from rankwise.analysis.values import is_surely, things
from rankwise.fixes.expressions import wrap_expression
from rankwise.libraries.vocabulary import Role, Trait
from rankwise.rules import idioms
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import call_chain, finding


def check(facts: Facts) -> Iterator[Finding]:
    for gather in facts.calls[Role.GATHER]:
        site = gather.site
        given = gather.named.get("tensor") or gather.named.get("input_data")
        if given is None or is_surely(gather.value("use_gather_object"), True) or not site.ranks:
            continue
        parts = [part for thing in things(given.value) for item in (thing.items or (thing,)) for part in things(item)]
        if not any(part.traits & Trait.RAGGED for part in parts):
            continue
        accelerator, fix = idioms.accelerator(site), None
        if accelerator and given.node is not None and all(part.traits & Trait.RAGGED for part in parts):
            fix = wrap_expression(
                site.source,
                given.node,
                f"{accelerator}.pad_across_processes(",
                ", dim=1)",
                title="Pad across processes",
                safe=False,
            )
        yield finding(
            "collective-shape-mismatch",
            site,
            f"Each rank's sequences have their own length, but `{gather.title}` needs one shape on all ranks, so it "
            "hangs "
            "or aborts. Call `pad_across_processes(..., dim=1)` first.",
            related=call_chain(site),
            fixes=[fix],
        )
