"""A loader's sampler was built over another dataset."""

from collections.abc import Iterator

from rankwise.analysis.facts import Facts, LibraryCall
from rankwise.analysis.queries import AbstractObject, heuristics, last_name, objects
from rankwise.libraries import datasets, types
from rankwise.libraries.vocabulary import Role
from rankwise.rules.finding import Finding
from rankwise.rules.reporting import finding, here, quoted


def check(facts: Facts) -> Iterator[Finding]:
    for loader in facts.calls[Role.LOADER]:
        dataset = loader.value("dataset")
        for sampler in objects(loader.value("sampler"), types.DISTRIBUTED_SAMPLER):
            counted = sampler.made.value("dataset") if sampler.made else None
            if (
                isinstance(dataset, AbstractObject)
                and isinstance(counted, AbstractObject)
                and sampler.made
                and (_differ(facts, dataset, counted) or _are_named_apart(loader, sampler.made, dataset, counted))
            ):
                source = sampler.made.site.source
                yield finding(
                    "sampler-dataset-mismatch",
                    loader.site,
                    "The sampler draws indices for "
                    f"{quoted(source, sampler.made.node('dataset'), 'another dataset')}, but the loader "
                    f"reads {quoted(loader.site.source, loader.node('dataset'), 'this one')}, so rows are left out "
                    "or IndexError is raised. "
                    "Build the sampler over the loader's dataset.",
                    related=[here("the sampler is made here", sampler.made.site)],
                )


def _rows(dataset: AbstractObject) -> AbstractObject:
    """The dataset from which this one has its rows."""
    while dataset.parent is not None and dataset.name in datasets.KEEP_ROWS:
        dataset = dataset.parent
    return dataset


def _differ(facts: Facts, dataset: AbstractObject, counted: AbstractObject) -> bool:
    if _rows(dataset) is _rows(counted):
        return False
    are_parts = dataset.name.startswith("[") and (
        dataset.parent is counted or (dataset.parent is counted.parent and counted.name.startswith("["))
    )
    split = dataset.parent.made if dataset.parent is not None else None
    are_parts = are_parts or (split is not None and split.spec.role is Role.SPLIT and split.value("dataset") is counted)
    # Otherwise one may only wrap the other; but not if the other has a loader of its own.
    return are_parts or any(other.value("dataset") is counted for other in facts.calls[Role.LOADER])


def _are_named_apart(
    loader: LibraryCall, sampler: LibraryCall, dataset: AbstractObject, counted: AbstractObject
) -> bool:
    names = [last_name(call.node("dataset")) for call in (loader, sampler)]
    is_held_out = [heuristics.is_held_out(name) for name in names]
    return (
        _rows(dataset) is not _rows(counted)
        and any(is_held_out)
        and any(map(heuristics.is_training_set, names))
        and not all(is_held_out)
    )
