"""A schedule's length is counted in other steps than the scheduler takes."""

from collections.abc import Iterator

from rankwise.analysis.facts import Facts, LibraryCall
from rankwise.analysis.queries import AbstractObject, atoms, is_surely, objects
from rankwise.libraries.vocabulary import Role, Trait
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import finding, here

_LENGTHS = ("num_training_steps", "total_steps", "T_max", "steps_per_epoch")


def check(facts: Facts) -> Iterator[Finding]:
    for scheduler in facts.calls[Role.SCHEDULER]:
        given = next((scheduler.value(name) for name in _LENGTHS if name in scheduler.named), None)
        lengths = [length for atom in atoms(given) if (length := atom.taint.length)]
        if not lengths or len({each.power for each in lengths}) > 1 or not isinstance(scheduler.result, AbstractObject):
            continue
        length, is_prepared_too = lengths[0], bool(scheduler.result.traits & Trait.PREPARED)
        accelerators = scheduler.site.unit.accelerators
        if (
            length.loader.wrapper is None
            or not accelerators
            or any(map(_counts_otherwise, accelerators))
            or scheduler.result in facts.escaped
        ):
            continue
        if is_prepared_too and length.power == -1:
            fault = (
                "is the length of one rank's share, but a prepared scheduler steps once per rank, so the schedule ends "
                "early. Multiply the length by `num_processes`."
            )
        elif not is_prepared_too and length.power == 0:
            fault = (
                "is the length of the whole loader, but each rank takes only its share of the steps, so the schedule "
                "never ends. Pass the scheduler through `prepare`."
            )
        else:
            continue
        yield finding(
            "scheduler-length-mismatch",
            scheduler.site,
            f"The schedule's length {fault}",
            related=[here(length.origin.what, length.origin)],
        )


def _counts_otherwise(accelerator: LibraryCall) -> bool:
    configured = (
        each.made.value("split_batches") for each in objects(accelerator.value("dataloader_config")) if each.made
    )
    splits = any(
        each is not None and not is_surely(each, False) for each in (accelerator.value("split_batches"), *configured)
    )
    return splits or "step_scheduler_with_optimizer" in accelerator.named or accelerator.arguments.spread is not None
