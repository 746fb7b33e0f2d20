"""Every rank trains on the same data."""

import ast
from collections.abc import Iterator

from rankwise.analysis.facts import Facts, Iteration
from rankwise.analysis.queries import (
    NONE,
    AbstractObject,
    Parameter,
    Topic,
    Value,
    atoms,
    by_rank,
    class_of,
    contents_of,
    has_sampler,
    is_surely,
    may_sample_by_rank,
    objects,
    taint_of,
)
from rankwise.fixes.loaders import add_sampler
from rankwise.libraries.vocabulary import Role, Trait
from rankwise.rules import idioms
from rankwise.rules.data.training_loops import passes
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import finding, here, weight


def check(facts: Facts) -> Iterator[Finding]:
    for iteration, epochs, trains, _ in passes(facts):
        loader, made = iteration.loader, iteration.loader.made
        if not trains or made is None or loader.traits & Trait.PREPARED or has_sampler(loader) or made.arguments.spread:
            continue
        dataset, is_stream = made.value("dataset") or NONE, bool(loader.traits & Trait.ITERABLE)
        # Lightning adds a sampler by itself, but cannot split a stream.
        if (iteration.loop is None and not is_stream) or (is_stream and not all(map(class_of, atoms(dataset)))):
            continue
        if (
            _is_prepared_and_dropped(facts, loader)
            # What makes its own batches is most often a pipeline, which splits itself too.
            or (is_surely(made.value("batch_size"), None) and not is_stream)
            or not made.site.ranks
            or made.site.topics & Topic.PARALLELISM
            or _may_shard_itself(facts, dataset)
            or _cuts_batches_by_rank(facts, iteration)
        ):
            continue
        shuffles = not is_surely(made.value("shuffle") or NONE, None, False)
        if shuffles and facts.seeded.get(made) is not True:
            continue  # Each rank then draws its own order, which some programs choose in place of a sampler.
        uses_accelerate = bool(iteration.site.unit.accelerators)
        call = made.site.node
        can_fix = not (uses_accelerate or is_stream) and idioms.has_group(made.site)
        loop = epochs.node if epochs and epochs.frame is made.site.frame and isinstance(epochs.node, ast.For) else None
        yield finding(
            "missing-distributed-sampler",
            made.site,
            "Every rank reads the same batches from this loader, so more GPUs only repeat the same work. "
            + (
                "Pass it through `prepare`."
                if uses_accelerate
                else "Split the dataset by rank."
                if is_stream
                else "Give it a `DistributedSampler`."
            ),
            severity=None if iteration.loop else weight(iteration.site) or "hint",
            related=[here("it is trained on here", iteration.site)],
            fixes=[
                add_sampler(made.site.source, call, loop, safe=False)
                if can_fix and isinstance(call, ast.Call) and (loop or not epochs or not shuffles)
                else None
            ],
        )


def _is_prepared_and_dropped(facts: Facts, loader: AbstractObject) -> bool:
    return any(
        call.is_dropped and any(loader in atoms(each.value) for each in call.arguments.every())
        for call in facts.calls[Role.PREPARE]
    )


def _cuts_batches_by_rank(facts: Facts, iteration: Iteration) -> bool:
    """Whether what is trained on depends on the rank, as in `batch.chunk(world_size)[rank]`."""
    calls = (each.call for each in facts.backwards if iteration.loop in each.site.loops)
    return any(taint_of(each.value("self") or each.first).ranked for each in calls)


def _may_shard_itself(facts: Facts, dataset: Value) -> bool:
    parts = [
        part
        for obj in objects(dataset)
        for part in (obj, *(each for value in contents_of(obj) for each in objects(value)))
    ]
    for part in parts:
        # What a dataset's method gives, such as `map`, is split as that dataset is.
        if part.parent is not None and part.parent not in parts:
            parts.append(part.parent)
    is_unseen = any(Parameter in (type(obj), type(obj.parent)) for obj in objects(dataset))
    return (
        is_unseen
        or taint_of(dataset).may_differ
        or any(
            by_rank(value) == (0, 1, 2, 3)
            for obj in objects(dataset)
            if not class_of(obj)
            for value in contents_of(obj)
        )
        or any(may_sample_by_rank(facts, part) or part.taint.may_differ for part in parts)
    )
