"""Notes what tells ranks that each cut their own slice out of one batch from ranks that repeat each other's work.

Both give the model the same batch. Its inner modules get different tensors under sequence parallelism, but also after
dropout. So the random generators are read too, which draws nothing from them.
"""

import pickle
import random
import sys
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

from ...runtime.protocol.samples import Inner
from . import digests

_MOST_CALLS = 8
"""A sequence is cut before the first block. What differs later may be a rank's own experts."""

_Shape = tuple[int, ...]


class Slices:
    """Of one step."""

    def __init__(self) -> None:
        self.digests: list[Any] = []
        self._start = _generators()
        self._calls: list[tuple[_Shape, _Shape, int | None]] = []
        """The shapes of a module's input and output, and the randomness after it."""
        self._given: set[_Shape] = set()
        self._is_known = True

    def note_batch(self, tensor: Any) -> None:
        self._given.add(tuple(tensor.shape))
        self._is_known &= tensor.is_cpu or tensor.is_cuda  # Other devices' generators are not read.

    def note_call(self, inputs: Iterable[Any], output: Any) -> None:
        tensors = (each for each in map(digests.plain, inputs) if each is not None)
        if len(self._calls) < _MOST_CALLS and (first := next(tensors, None)) is not None:
            result = digests.plain(output)
            self.digests.append(digests.digest(first))
            self._calls.append((tuple(first.shape), () if result is None else tuple(result.shape), self.randomness()))

    def randomness(self) -> int | None:
        """A generator that is not used may differ between ranks without any effect."""
        used = {name: (self._start.get(name), state) for name, state in _generators().items()}
        used = {name: states for name, states in used.items() if states[0] != states[1]}
        return zlib.crc32(repr(used).encode()) if self._is_known else None

    @property
    def has_cut(self) -> bool:
        return any(each.is_cut for each in self.inner([0] * len(self._calls)))

    def inner(self, numbers: Sequence[int | None]) -> tuple[Inner, ...]:
        """Given the values of `digests`."""
        found, earlier = [], set(self._given)
        for number, (shape, output, randomness) in zip(numbers, self._calls, strict=False):
            is_cut = any(_is_cut_from(shape, whole) for whole in earlier)
            found.append(Inner(number or 0, randomness if self._is_known else None, is_cut))
            earlier.add(output)
        return tuple(found)


def _is_cut_from(part: _Shape, whole: _Shape) -> bool:
    changed = [(size, full) for size, full in zip(part, whole, strict=False) if size != full]
    return len(part) == len(whole) and len(changed) == 1 and 2 * changed[0][0] <= changed[0][1] + 1


def _generators() -> dict[str, int]:
    """A digest of each global one. That of a GPU is kept on the host."""
    torch = sys.modules["torch"]
    states = {"cpu": bytes(torch.default_generator.get_state().tolist()), "python": pickle.dumps(random.getstate())}
    if torch.cuda.is_initialized():
        states["cuda"] = bytes(torch.cuda.get_rng_state().tolist())
    if numpy := sys.modules.get("numpy.random"):
        states["numpy"] = pickle.dumps(numpy.get_state(legacy=False))
    return {name: zlib.crc32(state) for name, state in states.items()}
