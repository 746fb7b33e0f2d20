"""Follows the indices that DataLoaders draw. A loader counts only once it is seen to feed backward passes."""

import collections
import contextlib
import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from ...runtime.protocol.frames import Frame
from ...runtime.protocol.samples import Epoch
from .clock import Clock
from .hooking import callers_place
from .samplers import Promise, as_integers, marks_of, promise_of

_HEAD, _SHORTEST_HEAD = 64, 10
"""How many indices stand for an order. Fewer than ten could come again by chance."""
_COVERED_PASSES, _MOST_LOADERS = 2, 32
_BATCHES_PER_BACKWARD = 4
"""At most, either way."""


@dataclass
class _Pass:
    data: "weakref.ref[Any]"
    """The dataset, or the loader if that cannot be referred to weakly."""
    key: str
    promise: Promise
    length: int | None
    """In batches."""
    step: int
    place: Frame | None
    backwards: int
    whole: int = 0
    marks: dict[int, int] = field(default_factory=dict)
    drawn: set[int] = field(default_factory=set)
    head: list[int] = field(default_factory=list)
    batch_size: int = 0
    batches: int = 0
    asked: int = 0
    optimizer: str | None = None
    epoch: Epoch | None = None
    """Once it is known to train."""
    before: "_Pass | None" = None
    """The pass before, until their orders are compared."""
    repeats: bool = False
    is_drawn: bool = False


class Epochs:
    def __init__(self, clock: Clock, send: Callable[[Epoch], None]) -> None:
        self._clock, self._send = clock, send
        self._passes: weakref.WeakKeyDictionary[Any, _Pass] = weakref.WeakKeyDictionary()
        """By iterator."""
        self._numbers = collections.Counter[str]()
        self._last: dict[str, _Pass] = {}
        self._said: set[tuple[str, bool]] = set()
        self._marked = collections.Counter[str]()

    def forget_passes(self) -> None:
        """Those under way, of which a part will not be seen."""
        self._passes = weakref.WeakKeyDictionary()

    def begin(self, iterator: Any, loader: Any) -> None:
        sampler, place, length = iterator._index_sampler, callers_place(), None
        promise, data = promise_of(loader, sampler), weakref.ref(loader)
        with contextlib.suppress(TypeError):
            data = weakref.ref(loader.dataset)
        if not promise.unjudged:
            length = len(sampler)
        key = f"{type(loader.dataset).__name__}:{place.line if place else ''}"
        begun = _Pass(data, key, promise, length, self._clock.next_step, place, self._clock.backwards)
        if not promise.unjudged and self._marked[key] < 2 * _COVERED_PASSES:
            begun.whole, begun.marks = marks_of(loader.dataset, promise.indices)
        self._passes[iterator] = begun

    def draw(self, iterator: Any, drawn: Any) -> None:
        if (current := self._passes.get(iterator)) is None:
            return
        indices = drawn if type(drawn) is list else [drawn]
        self._marked[current.key] += not current.batches
        current.batches, current.batch_size = current.batches + 1, max(current.batch_size, len(indices))
        if integers := as_integers(indices):
            current.head += integers[: _HEAD - len(current.head)]
            current.drawn.update(filter(current.marks.__contains__, integers) if current.marks else ())
        else:
            current.marks = {}
        self._report(current)

    def ask(self, iterator: Any) -> None:
        """The program asks for a batch. Workers may have drawn its indices long before."""
        if (current := self._passes.get(iterator)) is None:
            return
        given, backwards = current.asked, self._clock.backwards - current.backwards
        current.asked, current.backwards = given + 1, current.backwards if given else self._clock.backwards
        trains = given and given <= backwards * _BATCHES_PER_BACKWARD and backwards <= given * _BATCHES_PER_BACKWARD
        if current.epoch is None and trains and sys.modules["torch"].is_grad_enabled():
            current.key = self._own_key(current)
            if current.key in self._numbers or len(self._numbers) < _MOST_LOADERS:
                self._introduce(current)
        self._report(current)

    def _own_key(self, current: _Pass) -> str:
        """Loaders that one line goes through together, as with `zip`, are told apart by their datasets."""
        key = current.key
        for other, last in self._last.items():
            if other.rstrip("+") == key.rstrip("+") and last.data() is current.data():
                return other
        while key in self._last and self._last[key].step == current.step:
            key += "+"
        return key

    def _report(self, current: _Pass) -> None:
        """A loop that knows the loader's length does not ask again after the last batch."""
        if current.epoch is None:
            return
        if self._clock.next_step > current.step:
            current.optimizer = current.optimizer or self._clock.last_optimizer
        current.is_drawn = current.batches == current.length or current.asked > current.batches + 1
        if (before := current.before) and current.optimizer and len(current.head) >= len(before.head):
            self._compare(current, before, current.epoch)
        if current.batches == current.length and current.asked >= current.batches:
            self._cover(current, current.epoch)

    def _introduce(self, current: _Pass) -> None:
        self._numbers[current.key] += 1
        current.before, self._last[current.key] = self._last.get(current.key), current
        if current.before:
            current.before.before = None
        promise = current.promise
        current.epoch = Epoch(
            "begun",
            current.key,
            self._numbers[current.key],
            current.step,
            promise.samplers,
            current.place,
            promise.unjudged,
            promise.shuffles,
            promise.splits,
            len(promise.indices),
            (current.length or 0) * current.batch_size,
            current.batch_size * promise.drops_last,
            current.whole,
        )
        if current.epoch.number <= _COVERED_PASSES:
            self._send(current.epoch)

    def _compare(self, current: _Pass, before: _Pass, epoch: Epoch) -> None:
        """Another optimiser means another run, which may start from the same seed. So may a trial that is cut short."""
        current.before, head = None, before.head
        is_same_run = before.optimizer == current.optimizer and before.data() is current.data() is not None
        if not (is_same_run and current.promise.shuffles and len(set(head)) >= _SHORTEST_HEAD):
            return
        current.repeats = head == current.head[: len(head)]
        news = (current.key, current.repeats)
        if news not in self._said and (not current.repeats or before.is_drawn or before.repeats):
            self._said.add(news)
            self._send(replace(epoch, stage="repeated" if current.repeats else "reshuffled"))

    def _cover(self, current: _Pass, epoch: Epoch) -> None:
        if marks := current.marks:
            drawn = {marks[index] for index in current.drawn}
            self._send(replace(epoch, stage="complete", offered=tuple(set(marks.values())), drawn=tuple(drawn)))
            current.marks = {}
