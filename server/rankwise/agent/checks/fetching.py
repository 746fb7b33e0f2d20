"""Brings small results from a device to the host without waiting for it: they are used when they have arrived."""

import collections
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

Use = Callable[[list[list[Any]]], None]
"""Gets the numbers of each tensor."""


@dataclass
class _Fetch:
    sizes: list[int]
    copies: list[tuple[list[int], Any]]
    """Each holds the tensors with those indices, one after another."""
    events: list[Any]
    use: Use

    def numbers(self) -> list[list[Any]]:
        numbers: list[list[Any]] = [[] for _ in self.sizes]
        for indices, copy in self.copies:
            flat, start = copy.tolist(), 0
            for index in indices:
                numbers[index], start = flat[start : start + self.sizes[index]], start + self.sizes[index]
        return numbers


class Fetcher:
    def __init__(self) -> None:
        self.waits = False
        """Then every result is used at once."""
        self._under_way: collections.deque[_Fetch] = collections.deque()

    @property
    def is_waiting(self) -> bool:
        return bool(self._under_way)

    def fetch(self, tensors: Sequence[Any], use: Use) -> None:
        """Results are used in the order in which they were asked for. None stands for a tensor with no numbers."""
        torch = sys.modules["torch"]
        alike = collections.defaultdict(list)
        for index, tensor in enumerate(tensors):
            if tensor is not None:
                alike[tensor.device, tensor.dtype].append(index)
        fetch = _Fetch([0 if each is None else each.numel() for each in tensors], [], [], use)
        for (device, _), indices in alike.items():
            joined = torch.cat([tensors[index].reshape(-1) for index in indices])
            fetch.copies.append((indices, joined.to("cpu", non_blocking=not self.waits)))
            if not self.waits and (event := _mark(device)):
                fetch.events.append(event)
        self._under_way.append(fetch)
        self.collect()

    def collect(self, patience: float = 0.0) -> None:
        """Never by synchronising: a stream may hold a collective that will not finish."""
        deadline = time.monotonic() + patience
        while self._under_way:
            if all(event.query() for event in self._under_way[0].events):
                fetch = self._under_way.popleft()
                fetch.use(fetch.numbers())
            elif time.monotonic() < deadline:
                time.sleep(0.005)
            else:
                return


def _mark(device: Any) -> Any:
    """An event that is over when the device has done what this thread has queued for it."""
    if device.type == "cpu":
        return None
    backend = getattr(sys.modules["torch"], device.type)
    event = backend.Event()
    event.record(*([backend.current_stream(device)] if hasattr(backend, "current_stream") else []))
    return event
