"""Samples the optimisers' steps: closely at first, and then now and then."""

import collections
import math
import sys
import weakref
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from ...runtime.protocol.samples import AVERAGED_WITHIN, SEEDED_STEPS, Layout, NonFinite, Sample, is_sampled
from .. import ddp, groups
from . import digests
from .batches import Batch
from .clock import Clock
from .fetching import Fetcher
from .hooking import callers_place
from .models import Models, Replicated
from .numerics import Numerics
from .slices import Slices

_IN_USE_FOR = 16
"""Ticks since an optimiser's last step."""
_MOST_OPTIMIZERS = 16
"""A program that has more steps one for each parameter, or builds them in a loop."""
_MOST_EXTRA_SAMPLES, _SELDOM = 16, 2


@dataclass
class _Tracked:
    optimizer: "weakref.ref[Any]"
    key: str
    steps: int = 0
    tick: int = 0
    """The clock's, after its last step."""
    backwards: int = 0
    is_known: bool = False
    """A step has been sampled."""
    close_until: int = 0
    had_doubt: bool = False
    may_be_averaged: bool = False
    """No wrapper has averaged its gradients, so the program may do that to the weights."""
    collectives: int | None = None
    """How many the rank had started at its last step."""
    between_steps: collections.Counter[int] = field(default_factory=collections.Counter)
    """For each number of collectives, how many steps it has come before."""
    extra_samples: int = 0
    before: list[Any] | None = None
    layout: Layout | None = None
    layout_for: object = None
    owners: list[Replicated] = field(default_factory=list)


class Steps:
    def __init__(
        self,
        clock: Clock,
        fetcher: Fetcher,
        models: Models,
        numerics: Numerics,
        exchanges: Callable[[], bool | None],
        send: Callable[[Sample], None],
    ) -> None:
        """`exchanges` is for the field of that name in `Sample`."""
        self.samples_all = False
        self.batch: Batch | None = None
        """None unless the coming step may be sampled."""
        self._clock, self._fetcher, self._models, self._numerics = clock, fetcher, models, numerics
        self._exchanges, self._send = exchanges, send
        self._tracked: dict[int, _Tracked] = {}
        self._kinds = collections.Counter[str]()
        self._built: collections.deque[weakref.ref[Any]] = collections.deque(maxlen=_MOST_OPTIMIZERS)

    def note_built(self, optimizer: Any) -> None:
        self._built.append(weakref.ref(optimizer))

    def parameters(self) -> list[Any]:
        """Of the optimisers that have stepped lately, or else of those that may be about to."""
        optimizers = [ref() for ref in [each.optimizer for each in self._in_use()] or self._built]
        return [parameter for each in optimizers if each is not None for parameter in _parameters_of(each)]

    def named_parameters(self, key: str) -> dict[str, Any]:
        for each in self._in_use():
            if each.key == key and each.layout:
                return dict(zip(each.layout.names, _parameters_of(each.optimizer()), strict=False))
        return {}

    def _in_use(self) -> list[_Tracked]:
        recent = (each for each in self._tracked.values() if self._clock.tick - each.tick <= _IN_USE_FOR)
        return [each for each in recent if each.optimizer() is not None]

    def _track(self, optimizer: Any) -> _Tracked | None:
        tracked = self._tracked.get(id(optimizer))
        if tracked is None or tracked.optimizer() is not optimizer:
            self._tracked = {key: each for key, each in self._tracked.items() if each.optimizer() is not None}
            if len(self._tracked) >= _MOST_OPTIMIZERS or self._kinds.total() >= _MOST_OPTIMIZERS**2:
                return None
            kind = f"{type(optimizer).__name__}:{len(_parameters_of(optimizer))}"
            self._kinds[kind] += 1
            tracked = self._tracked[id(optimizer)] = _Tracked(weakref.ref(optimizer), f"{kind}:{self._kinds[kind]}")
        return tracked

    def _is_due(self, tracked: _Tracked) -> bool:
        return self.samples_all or is_sampled(tracked.steps + 1) or tracked.steps < tracked.close_until

    def expect(self) -> None:
        """Between two steps."""
        in_use = self._in_use()
        if self._clock.tick and not any(map(self._is_due, in_use)):
            self.batch = None
        else:  # Before the first step, building the model has drawn random numbers too.
            is_early = 0 < self._clock.step < SEEDED_STEPS and self._models.is_distributed()
            self.batch = Batch(Slices() if is_early and digests.can_compute() else None)

    def begin(self, optimizer: Any) -> None:
        tracked = self._track(optimizer)
        if tracked is None:
            return
        tracked.before = None
        if tracked.may_be_averaged and tracked.extra_samples < _MOST_EXTRA_SAMPLES:
            self._notice_averaging(tracked)
        if (tracked.is_known and tracked.steps >= tracked.close_until) or not digests.can_compute():
            return
        parameters = _parameters_of(optimizer)
        tracked.before = _digests_of(parameters)
        if not tracked.is_known:
            numerics, ids = self._numerics, [*map(id, parameters)]
            self._fetcher.fetch(numerics.extremes(parameters), lambda numbers: numerics.note_start(ids, numbers))

    def _notice_averaging(self, tracked: _Tracked) -> None:
        """Averaged weights are equal only until the next step. So one that follows unusual collectives is sampled."""
        earlier, tracked.collectives = tracked.collectives, sum(groups.started())
        if earlier is not None and (count := tracked.collectives - earlier):
            tracked.between_steps[count] += 1
            if tracked.between_steps[count] <= _SELDOM and tracked.steps >= tracked.close_until:
                tracked.close_until, tracked.extra_samples = tracked.steps + 1, tracked.extra_samples + 1

    def end(self, optimizer: Any, is_on: bool) -> None:
        tracked, clock = self._track(optimizer), self._clock
        if tracked is None:
            return
        if is_on and digests.can_compute():
            moment = NonFinite("update", tracked.steps + 1, clock.tick, clock.backwards_in_step, "")
            if self._is_due(tracked) or self._has_new_doubt(tracked):
                self._sample(tracked, optimizer, replace(moment, place=callers_place()))
            elif self._numerics.has_suspect:
                self.look_for_damage(replace(moment, place=callers_place()))
        tracked.steps += 1
        clock.tick, clock.step, clock.backwards_in_step = clock.tick + 1, max(clock.step, tracked.steps), 0
        tracked.tick, tracked.backwards, clock.last_optimizer = clock.tick, clock.backwards, tracked.key
        is_awaited = any(each.steps == clock.step - 1 > 0 for each in self._in_use())
        clock.is_mid_round = is_awaited and tracked.steps == clock.step
        self._numerics.loss = None

    def _has_new_doubt(self, tracked: _Tracked) -> bool:
        """The wrapper's own state shows when it stops averaging, so that need not wait for the next sample."""
        if tracked.had_doubt or not tracked.layout or self._models.excuse:
            return False
        return bool(self._models.doubt(tracked.layout, tracked.owners, tracked.tick)) and self._models.is_distributed()

    def look_for_damage(self, moment: NonFinite) -> None:
        numerics, parameters = self._numerics, self.parameters()
        numerics.has_suspect, ids = False, [*map(id, parameters)]

        def use(numbers: list[list[Any]]) -> None:
            numerics.judge_update(ids, numbers, moment)

        self._fetcher.fetch(numerics.extremes(parameters), use)

    def _sample(self, tracked: _Tracked, optimizer: Any, moment: NonFinite) -> None:
        parameters, batch, step = _parameters_of(optimizer), self.batch or Batch(), moment.step
        news, ids = None, [*map(id, parameters)]
        if (layout_for := (self._models.version, ids)) != tracked.layout_for or not tracked.layout:
            news, tracked.owners = self._models.layout(parameters)
            tracked.layout, tracked.layout_for = news, layout_for
        doubt = self._models.doubt(tracked.layout, tracked.owners, tracked.tick)
        doubt = "unfinished" if ddp.awaits_gradients(parameters) else doubt
        if doubt and not tracked.had_doubt and self._models.is_distributed() and not self._models.excuse:
            tracked.close_until, tracked.had_doubt = step + AVERAGED_WITHIN, True
            tracked.may_be_averaged = doubt in ("no_sync", "bypassed", "unwrapped")
        slices = batch.slices
        sample = Sample(
            tracked.key,
            step,
            (),
            layout=news,
            has_gradients=any(each.is_leaf and each.grad is not None for each in parameters),
            after_backward=self._clock.backwards > tracked.backwards,
            may_skip="found_inf" in vars(optimizer),
            doubt=doubt,
            excuse=self._models.excuse,
            exchanges=self._exchanges()
            if step == 2 and (doubt == "unwrapped" or (slices and slices.has_cut))
            else None,
            randomness=slices.randomness() if slices else None,
            place=moment.place,
            forward_place=batch.place,
            is_batch_partial=batch.is_partial,
        )
        if step <= SEEDED_STEPS:
            generator = sys.modules["torch"].default_generator
            state = zlib.crc32(bytes(generator.get_state().tolist()))
            sample = replace(sample, seed=generator.initial_seed(), random_state=state)
        before = tracked.before if tracked.before and len(tracked.before) == len(parameters) else []
        rates = [group.get("lr") for group in optimizer.param_groups]
        known_rates = [rate for rate in rates if isinstance(rate, int | float)]
        rate_tensors = [each.clone() for each in map(digests.floats, rates) if each is not None]
        numerics, tracked.is_known, tracked.before = self._numerics, True, None
        lists = [_digests_of(parameters), before, numerics.extremes(parameters), batch.digests, rate_tensors]
        lists.append(slices.digests if slices else [])

        def use(numbers: list[list[Any]]) -> None:
            rest = iter(numbers)
            after, before, extremes, inputs, rates, inner = ([next(rest) for _ in each] for each in lists)
            loss = next(iter(next(rest)), math.nan)
            self._send(
                replace(
                    sample,
                    after=_shortened(after),
                    before=_shortened(before) or None,
                    finite=numerics.judge_update(ids, extremes, moment),
                    batch=batch.digest(inputs),
                    first_batch=batch.first_digest(inputs) if step == 1 else None,
                    inner=slices.inner(_shortened(inner)) if slices else (),
                    loss=loss if math.isfinite(loss) else None,
                    rate=max((float(rate) for each in (known_rates, *rates) for rate in each), default=None),
                )
            )

        self._fetcher.fetch([*(tensor for each in lists for tensor in each), numerics.loss], use)


def _parameters_of(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _digests_of(parameters: list[Any]) -> list[Any]:
    return [None if tensor is None else digests.digest(tensor) for tensor in map(digests.plain, parameters)]


def _shortened(numbers: list[list[int]]) -> tuple[int | None, ...]:
    return tuple((each[0] ^ each[0] >> 32) & 0xFFFFFFFF if each else None for each in numbers)
