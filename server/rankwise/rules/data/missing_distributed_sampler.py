"""Every rank trains on the same data."""

import ast
from collections.abc import Iterator

from rankwise.analysis.domain.taint import Topic
from rankwise.analysis.domain.values import NONE, AbstractObject, Value, atoms, is_surely, objects, taint_of
from rankwise.analysis.facts import Facts
from rankwise.analysis.interpreter.syntax import text_of
from rankwise.analysis.models.data import has_sampler
from rankwise.fixes.loaders import add_sampler
from rankwise.libraries import conventions
from rankwise.libraries.vocabulary import Role, Trait
from rankwise.rules import idioms
from rankwise.rules.data.training_loops import passes
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import finding, here


def check(facts: Facts) -> Iterator[Finding]:
    for iteration, epochs, trains, _ in passes(facts):
        loader, made = iteration.loader, iteration.loader.made
        if (
            not trains
            or made is None
            or loader.traits & (Trait.PREPARED | Trait.ITERABLE)
            or has_sampler(loader)
            or made.arguments.spread
        ):
            continue
        dataset = made.value("dataset") or NONE
        if (
            _is_prepared_and_dropped(facts, loader)
            or not made.site.ranks
            or made.site.topics & Topic.PARALLELISM
            or _may_shard_itself(dataset)
        ):
            continue
        shuffles = not is_surely(made.value("shuffle") or NONE, None, False)
        if shuffles and facts.seeded.get(made) is not True:
            continue  # Each rank then draws its own order, which some programs choose in place of a sampler.
        uses_accelerate = bool(iteration.site.unit.accelerators)
        call = made.site.node
        can_fix = isinstance(call, ast.Call) and not uses_accelerate and idioms.has_group(made.site)
        loop = epochs.node if epochs and epochs.frame is made.site.frame and isinstance(epochs.node, ast.For) else None
        yield finding(
            "missing-distributed-sampler",
            made.site,
            "Every rank reads the same batches from this loader, so more GPUs only repeat the same work. "
            + ("Pass it through `prepare`." if uses_accelerate else "Give it a `DistributedSampler`."),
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


def _may_shard_itself(dataset: Value) -> bool:
    if taint_of(dataset).may_differ:
        return True
    for obj in objects(dataset):
        if obj.is_parameter or (obj.parent is not None and obj.parent.is_parameter):
            return True
        for cls in obj.cls.lineage if obj.cls else ():
            if conventions.OWN_SAMPLING.search(text_of(cls.scope.module.source, cls.node)):
                return True
    return False
