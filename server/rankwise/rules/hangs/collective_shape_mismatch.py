"""Tensors that are padded per batch are gathered."""

from collections.abc import Iterator

from rankwise.analysis.facts import Facts, LibraryCall
from rankwise.analysis.queries import is_surely, items_of, mentions_around, objects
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
        parts = [part for obj in objects(given.value) for item in (items_of(obj) or (obj,)) for part in objects(item)]
        # Where only one alternative is uneven, the other is usually its padded form.
        tensors = [item for obj in objects(given.value) for item in items_of(obj) or (given.value,)]
        is_uneven = any(
            found and all(each.traits & Trait.UNEVEN_ROWS for each in found) for found in map(objects, tensors)
        )
        if is_uneven and not _sizes_its_buffers(gather):
            message = (
                f"Each rank has its own number of rows here, but `{gather.title}` needs one shape on all ranks, so "
                "it hangs or aborts. Pad them to one size, or gather them as objects."
            )
            yield finding("collective-shape-mismatch", site, message, related=call_chain(site))
        if not any(part.traits & Trait.RAGGED for part in parts) or _sizes_its_buffers(gather):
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


def _sizes_its_buffers(gather: LibraryCall) -> bool:
    """NCCL's `all_gather` takes unequal tensors if each buffer has its rank's size, which takes more than `*_like`."""
    used = mentions_around(gather.site).attributes
    return gather.name.startswith("torch.") and not any(name.endswith("_like") for name in used)
