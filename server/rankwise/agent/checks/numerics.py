"""Looks for NaN and infinity in every step: in the batch, the loss, and the gradients before they are averaged.

Modules and parameters are kept as their ids, so that a model which the program drops is freed at once. A weak reference
would not do: torch refuses to swap a tensor that has one.
"""

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...runtime.protocol.frames import Frame
from ...runtime.protocol.samples import NonFinite, Phase
from . import digests
from .clock import Clock
from .fetching import Fetcher
from .hooking import callers_place

_MOST_OUTPUTS, _MOST_INPUTS, _MOST_SUSPECTS = 4096, 4, 200
_COLLAPSED = 2.0**-10
"""Gradients that overflow when they are scaled by this little do not do so because of the scale."""


@dataclass
class _Probes:
    """A number for each subject, which is a module or a parameter."""

    subjects: list[int] = field(default_factory=list)
    tensors: list[Any] = field(default_factory=list)

    def add(self, subjects: Sequence[Any], values: Iterable[Any], whole: bool = False) -> None:
        pairs = [(id(subject), digests.floats(value)) for subject, value in zip(subjects, values, strict=True)]
        self.subjects += [subject for subject, tensor in pairs if tensor is not None]
        self.tensors += digests.probes([tensor for _, tensor in pairs if tensor is not None], whole)


@dataclass
class _Call:
    """Of a module, with the extremes of what it was given and of what it has returned."""

    module: int
    kind: str
    inputs: list[Any]
    output: Any


@dataclass
class _Pass:
    """A backward pass, with what has led up to it."""

    batch: _Probes = field(default_factory=_Probes)
    calls: list[_Call] = field(default_factory=list)
    gradients: _Probes = field(default_factory=_Probes)
    loss: Any = None
    scale: Any = None
    place: Frame | None = None


class Numerics:
    def __init__(
        self, clock: Clock, fetcher: Fetcher, name_of: Callable[[int], str | None], send: Callable[[NonFinite], None]
    ) -> None:
        self.found: NonFinite | None = None
        """The first that does harm. Nothing is looked for after it."""
        self.has_suspect = False
        """A gradient was not finite, so the parameters are to be looked at after the next step."""
        self.loss: Any = None
        """Of the last backward pass."""
        self.parameters: Callable[[], list[Any]] = list
        self._clock, self._fetcher, self._name_of, self._send = clock, fetcher, name_of, send
        self._pass, self._suspects = _Pass(), 0
        self._infinite_by_design: set[int] = set()

    def note_batch(self, values: Sequence[Any]) -> None:
        if not self.found and len(self._pass.batch.subjects) < _MOST_OUTPUTS:
            self._pass.batch.add([None] * len(values), values, whole=True)

    def note_call(self, module: Any, inputs: Iterable[Any], output: Any) -> None:
        calls = self._pass.calls
        if not self.found and len(calls) < _MOST_OUTPUTS and (tensor := digests.floats(output)) is not None:
            given = [digests.floats(each) for each in inputs if each is not output]
            extremes = [digests.extremes(each) for each in given if each is not None][:_MOST_INPUTS]
            calls.append(_Call(id(module), type(module).__name__, extremes, digests.extremes(tensor)))

    def note_gradients(self, subjects: Sequence[Any], gradients: Iterable[Any]) -> None:
        """In the order in which the backward pass reaches them."""
        if not self.found:
            self._pass.gradients.add(subjects, gradients)

    def note_scaling(self, loss: Any, scale: Any) -> None:
        self._pass.loss, self._pass.scale = _as_loss(loss), None if scale is None else scale.clone()

    def begin_backward(self, root: Any) -> None:
        if self._pass.scale is None:
            self._pass.loss = _as_loss(root)
        self._pass.place, self.loss = callers_place(), self._pass.loss

    def end_backward(self) -> None:
        ended, self._pass, clock = self._pass, _Pass(), self._clock
        if self.found:
            return
        moment = NonFinite("loss", clock.next_step, clock.tick, clock.backwards_in_step, "", place=ended.place)
        lists = [[ended.loss], [ended.scale], ended.batch.tensors, ended.gradients.tensors]
        lists += [each for call in ended.calls for each in (call.inputs, [call.output])]

        def use(numbers: list[list[Any]]) -> None:
            rest = iter(numbers)
            self._judge(ended, moment, *([number for _ in each for number in next(rest)] for each in lists))

        self._fetcher.fetch([tensor for each in lists for tensor in each], use)

    def _judge(self, ended: _Pass, moment: NonFinite, *numbers: list[float]) -> None:
        loss, scale, batch, gradients, *calls = numbers
        at = _first_bad(gradients)
        # An infinite loss of 16 bits may come of a scaler that is not torch's.
        may_overflow = bool(scale) or (bool(loss) and ended.loss.dtype is sys.modules["torch"].float16)
        is_bad = any(math.isnan(each) or (math.isinf(each) and not may_overflow) for each in loss)
        is_collapsed = bool(scale) and scale[0] < _COLLAPSED
        is_suspect = at is not None and (not scale or is_collapsed)
        self.has_suspect = self.has_suspect or (is_suspect and self._suspects < _MOST_SUSPECTS)
        if self.found or not (is_bad or (is_suspect and (is_collapsed or self._suspects < _MOST_SUSPECTS))):
            return
        reached = None if at is None else self._name_of(ended.gradients.subjects[at])
        moment = replace(moment, gradient=reached, scale=scale[0] if scale else None)
        if is_bad:
            self._blame_forward(ended, replace(moment, value=_word(loss)), batch, calls)
        else:
            self._suspects += 1
            self._report(replace(moment, phase="gradient", value=_word(gradients), is_harmful=is_collapsed))

    def _blame_forward(self, ended: _Pass, found: NonFinite, batch: list[float], calls: list[list[float]]) -> None:
        inputs, outputs = calls[::2], [_worst(pair) for pair in calls[1::2]]
        # A mask may be infinite by design. So it has begun with the first NaN, or the infinities just before that.
        at = next((index for index, each in enumerate(outputs) if math.isnan(each)), None)
        at = len(outputs) - 1 if at is None and outputs and not math.isfinite(outputs[-1]) else at
        while at and not math.isfinite(outputs[at - 1]):
            at -= 1
        if at is not None and len(outputs) < _MOST_OUTPUTS and (source := _source(inputs, outputs, at)) is not None:
            call = ended.calls[source]
            name = self._name_of(call.module) or call.kind
            found = replace(found, phase="module", name=name, value=_word([outputs[source]]))
        reader = None if at is None else self._name_of(ended.calls[at].module)
        if any(map(math.isnan, batch)) and (at is not None or not outputs):
            found = replace(found, phase="batch", value="NaN", name=reader)
        elif at == 0 and _first_bad(batch) is not None:
            found = replace(found, phase="batch", value="infinity", name=reader)
        if self._clock.tick == found.tick:  # The weights are still those of that forward pass.
            parameters = self.parameters()
            ids = [*map(id, parameters)]
            self._fetcher.fetch(
                self.extremes(parameters),
                lambda numbers: self._report(self._in_weights(ids, numbers, found, "weight") or found),
            )
        else:
            self._report(found)

    def extremes(self, parameters: Sequence[Any]) -> list[Any]:
        tensors = (digests.floats(each) if each.requires_grad else None for each in parameters)
        return [None if each is None else digests.extremes(each) for each in tensors]

    def note_start(self, parameters: Sequence[int], extremes: list[list[float]]) -> None:
        """A parameter may be given infinite values, as a CRF's forbidden transitions are."""
        pairs = zip(parameters, extremes, strict=True)
        self._infinite_by_design |= {each for each, pair in pairs if any(map(math.isinf, pair))}

    def judge_update(self, parameters: Sequence[int], extremes: list[list[float]], moment: NonFinite) -> bool:
        """Returns whether the parameters are finite."""
        if found := self._in_weights(parameters, extremes, moment, "update"):
            self._report(found)
        return found is None

    def _in_weights(
        self, parameters: Sequence[int], extremes: list[list[float]], moment: NonFinite, phase: Phase
    ) -> NonFinite | None:
        for parameter, pair in zip(parameters, extremes, strict=True):
            by_design = phase == "weight" or parameter in self._infinite_by_design
            if any(math.isnan(each) or (math.isinf(each) and not by_design) for each in pair):
                name = None if self.found else self._name_of(parameter)
                return replace(moment, phase=phase, value=_word(pair), name=name)
        return None

    def _report(self, found: NonFinite) -> None:
        if not self.found:
            self.found = found if found.is_harmful else None
            self._send(found)


def _as_loss(value: Any) -> Any:
    """A copy, since the program may go on to change it in place."""
    tensor = digests.floats(value)
    return tensor.clone() if tensor is not None and tensor.numel() == 1 else None


def _source(inputs: list[list[float]], outputs: list[float], start: int) -> int | None:
    """The first call from `start` on that has not merely passed it on. So code between modules counts for their caller.

    An input after the first may be an infinite mask.
    """
    for at in range(start, len(outputs)):
        is_given = any(map(math.isnan, inputs[at])) or _first_bad(inputs[at][:2]) is not None
        if not (is_given or math.isfinite(outputs[at])):
            return at
    return None


def _worst(numbers: Sequence[float]) -> float:
    return math.nan if any(map(math.isnan, numbers)) else max(map(abs, numbers))


def _first_bad(numbers: Sequence[float]) -> int | None:
    return next((index for index, number in enumerate(numbers) if not math.isfinite(number)), None)


def _word(numbers: Sequence[float]) -> str:
    return "NaN" if any(map(math.isnan, numbers)) else "infinity"
