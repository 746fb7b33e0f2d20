"""What a DataLoader's samplers promise: which samples an epoch is to cover, and whether their order is to change."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

_LIBRARIES = ("torch", "accelerate", "transformers", "lightning", "lightning_fabric", "pytorch_lightning")
_BATCHING = ("BatchSampler", "BatchSamplerShard")
_SPLITTING = ("BatchSamplerShard", "DistributedSampler", "DistributedSamplerWrapper")
_SHUFFLING = ("RandomSampler", "SeedableRandomSampler", "SubsetRandomSampler", "WeightedRandomSampler")
_COVERING = (
    "DistributedSampler",
    "SequentialSampler",
    "RandomSampler",
    "SeedableRandomSampler",
    "LengthGroupedSampler",
)
_MARKS, _PRIME, _LARGEST_SUBSET = 2048, 2_654_435_761, 2_000_000


@dataclass(frozen=True)
class Promise:
    samplers: tuple[str, ...]
    shuffles: bool = False
    splits: int = 0
    drops_last: bool = False
    unjudged: str | None = None
    """Why it is not known what an epoch is to cover."""
    indices: Sequence[int] = ()
    """Those of the loader's dataset that it is to cover."""


def promise_of(loader: Any, sampler: Any) -> Promise:
    if isinstance(loader.dataset, sys.modules["torch"].utils.data.IterableDataset):
        return Promise((), unjudged="an IterableDataset has no indices")
    chain = [sampler]
    while (inner := _inner(chain[-1])) is not None:
        chain.append(inner)
    last, names, settings = chain[-1], [_known_name(each) for each in chain], [_settings(each) for each in chain]
    shuffles = names[-1] in _SHUFFLING or any(each.get("shuffle") is True for each in settings)
    size = _length(loader.dataset)
    is_partial = settings[-1].get("replacement") or settings[-1].get("_num_samples") not in (None, size)
    indices = range(size) if names[-1] in _COVERING and not is_partial else _as_indices(last)
    indices = _as_indices(last.indices) if names[-1] == "SubsetRandomSampler" else indices
    return Promise(
        tuple(type(each).__name__ for each in chain),
        shuffles,
        sum(name in _SPLITTING for name in names),
        any(each.get("drop_last") for each in settings),
        None if indices and size else f"its {type(last).__name__} need not give every sample",
        indices or (),
    )


def _length(dataset: Any) -> int:
    try:
        return len(dataset)
    except Exception:  # It is the program's own code, which a custom sampler need never call.
        return 0


def _settings(thing: Any) -> dict[str, Any]:
    return getattr(thing, "__dict__", {})


def _known_name(thing: Any) -> str | None:
    """A subclass of the user's may do anything."""
    return type(thing).__name__ if type(thing).__module__.partition(".")[0] in _LIBRARIES else None


def _inner(sampler: Any) -> Any:
    if _known_name(sampler) == "DistributedSamplerWrapper":
        return _settings(sampler.dataset).get("_sampler")
    own = _settings(sampler)
    return own.get("batch_sampler", own.get("sampler")) if _known_name(sampler) in _BATCHING else None


def _as_indices(indices: Any) -> Sequence[int] | None:
    if type(indices) is range:
        return indices
    is_array = type(indices).__name__ in ("ndarray", "Tensor") and indices.ndim == 1
    if not (is_array or type(indices) in (list, tuple)) or not 0 < len(indices) <= _LARGEST_SUBSET:
        return None
    if is_array:
        indices = indices.tolist() if getattr(indices, "is_cpu", True) else [None]
    return as_integers(indices)


def as_integers(indices: Sequence[Any]) -> Sequence[int] | None:
    """A list that was made of an array holds NumPy's."""
    if not indices or type(indices[0]) is int:
        return indices or None
    is_numpys = all(type(each).__module__ == "numpy" and isinstance(each, Integral) for each in indices)
    return [*map(int, indices)] if is_numpys else None


def marks_of(dataset: Any, indices: Sequence[int]) -> tuple[int, dict[int, int]]:
    """Ranks compare what they cover by a fixed, scattered choice among the samples of the whole dataset.

    Returns the size of that whole, and the chosen among `indices`, each with its index in the whole.
    """
    steps: list[Sequence[int]] = []
    while _known_name(dataset) == "Subset" and (step := _as_indices(dataset.indices)):
        steps, dataset = [*steps, step], dataset.dataset
    whole = _length(dataset)
    if _known_name(dataset) == "TensorDataset" and (sliced := _rows_in_base(dataset.tensors[0])):
        steps, whole = [*steps, sliced[1]], sliced[0]
    chosen = {index * _PRIME % whole for index in range(min(whole, _MARKS))}
    if not steps and type(indices) is range:
        return whole, {index: index for index in chosen if index in indices}
    if len(indices) > _LARGEST_SUBSET:
        return whole, {}
    mapped = indices
    for step in steps:
        mapped = [step[index] if -len(step) <= index < len(step) else -1 for index in mapped]
    return whole, {index: mark for index, mark in zip(indices, mapped, strict=True) if mark in chosen}


def _rows_in_base(tensor: Any) -> tuple[int, range] | None:
    """For `rows[rank::world_size]`: how many rows there are, and which of them it has."""
    base = getattr(tensor, "_base", None)
    if base is None or not base.dim() or base.shape[1:] != tensor.shape[1:] or not base.stride(0) or not len(tensor):
        return None
    start, step = tensor.storage_offset() // base.stride(0), max(1, tensor.stride(0) // base.stride(0))
    return len(base), range(start, start + step * len(tensor), step)
