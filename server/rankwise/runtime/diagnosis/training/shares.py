"""Whether ranks that are given the same batch each work on their own share of it, as under sequence parallelism."""

from collections.abc import Hashable, Sequence

from rankwise.runtime.diagnosis.training.rounds import Taken

_ROUNDING = 1e-3
"""A GPU may compute losses that differ by this share from the same numbers."""


def shares_of(same: Sequence[Taken]) -> dict[int, Hashable]:
    """For each rank a value that those with the same share have in common. Empty unless the shares are seen to differ.

    What random numbers may explain, as dropout's do, is no evidence by itself.
    """
    if any(each.sample.is_batch_partial for each in same):
        return {}
    return _by_slice(same) or _by_loss(same)


def _by_slice(same: Sequence[Taken]) -> dict[int, Hashable]:
    """A module is given a shorter tensor that differs. After dropout, the ranks must also exchange activations."""
    is_first = True
    for inputs in zip(*(each.sample.inner for each in same), strict=False):
        if len({each.digest for each in inputs}) == 1:
            continue
        is_meant = _is_one([each.randomness for each in inputs]) or (is_first and same[0].sample.exchanges)
        if is_meant and all(each.is_cut for each in inputs):
            return {taken.rank: each.digest for taken, each in zip(same, inputs, strict=True)}
        is_first = False
    return {}


def _by_loss(same: Sequence[Taken]) -> dict[int, Hashable]:
    """The same weights, batch and random numbers give different losses."""
    losses = [each.sample.loss for each in same if each.sample.loss is not None]
    is_sharded = any(part.role == "shard" for part in same[0].layout.parts)
    has_same_weights = is_sharded or len({each.sample.after for each in same}) == 1
    if len(losses) < len(same) or not has_same_weights or not _is_one([each.sample.randomness for each in same]):
        return {}
    differ = max(losses) - min(losses) > _ROUNDING * max(map(abs, losses))
    return {each.rank: each.sample.loss for each in same} if differ else {}


def _is_one(values: Sequence[int | None]) -> bool:
    return len(set(values)) == 1 and values[0] is not None
