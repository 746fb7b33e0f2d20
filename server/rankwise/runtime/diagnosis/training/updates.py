"""`parameters-not-updated`: the optimiser steps, and the weights stay as they are."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from rankwise.runtime.diagnosis.labels import ranks_label
from rankwise.runtime.diagnosis.training.outcome import Outcome, counted
from rankwise.runtime.diagnosis.training.rounds import Taken
from rankwise.runtime.protocol.observations import Observation
from rankwise.runtime.protocol.samples import CLOSE_STEPS

_WITHOUT_GRADIENTS, _AT_THE_END, _FOR_LONG = 3, 5, 200
"""Steps that prove it: if backward passes give the parameters no gradient, in a job that is over, and in any case."""
_MOST_NAMES = 10


@dataclass
class _Progress:
    """Of one optimiser on one rank."""

    last: Taken
    has_changed: bool = False
    idle_since: Taken | None = None
    starved: int = 0
    """Samples since then that have followed a backward pass, and had no gradient."""
    warms_up: bool = False

    @property
    def idle_for(self) -> int:
        return self.last.sample.step - self.idle_since.sample.step + 1 if self.idle_since else 0

    def is_stuck(self, at_the_end: bool) -> bool:
        sample = self.last.sample
        if self.has_changed:  # A model may also have converged.
            return self.idle_for >= _FOR_LONG and (sample.rate == 0 or not sample.has_gradients)
        if self.starved >= _WITHOUT_GRADIENTS:
            return True
        if sample.has_gradients and (self.warms_up or (sample.may_skip and self.idle_for < _FOR_LONG)):
            return False
        return self.idle_for >= (_AT_THE_END if at_the_end else _FOR_LONG if sample.rate == 0 else CLOSE_STEPS)


class Updates:
    def __init__(self, ranks: Collection[int]) -> None:
        self._ranks = ranks
        self._heard: set[int] = set()
        self._progress: dict[tuple[str, int], _Progress] = {}

    def add(self, taken: Taken) -> Iterator[Observation]:
        sample = taken.sample
        self._heard.add(taken.rank)
        if not sample.finite or all(digest is None for digest in sample.after):
            return
        known = self._progress.get((sample.optimizer, taken.rank))
        earlier = known.last.sample.after if known else sample.before
        progress = self._progress[sample.optimizer, taken.rank] = known or _Progress(taken)
        progress.warms_up = (sample.rate or 0) > (progress.last.sample.rate or 0)
        progress.last = taken
        if earlier is not None and earlier != sample.after:
            progress.has_changed, progress.idle_since, progress.starved = True, None, 0
        elif earlier is not None:
            progress.idle_since = progress.idle_since or taken
            progress.starved += sample.after_backward and not sample.has_gradients
        if len(self._heard) >= len(self._ranks) and progress.is_stuck(at_the_end=False):
            yield from self._judge(at_the_end=False)

    def finish(self) -> Iterator[Observation]:
        return self._judge(at_the_end=True)

    def _judge(self, at_the_end: bool) -> Iterator[Observation]:
        """One optimiser among several may be meant to wait, and one rank's shard to be frozen."""
        stuck = {key: each for key, each in self._progress.items() if each.is_stuck(at_the_end)}
        moving = {optimizer for optimizer, _ in self._progress.keys() - stuck.keys()}
        for optimizer in dict.fromkeys(optimizer for optimizer, _ in stuck if optimizer not in moving):
            ranks = {rank: each for (key, rank), each in sorted(stuck.items()) if key == optimizer}
            if not moving or all(each.last.layout.is_stale and each.starved for each in ranks.values()):
                yield _describe(ranks)

    def outcome(self) -> Outcome:
        changed = {optimizer for (optimizer, _), each in self._progress.items() if each.has_changed}
        idle = sorted({optimizer.partition(":")[0] for optimizer, _ in self._progress if optimizer not in changed})
        if not changed:
            return Outcome(
                unjudged="nothing has changed yet, as in a warm-up" if idle else "no parameter could be read"
            )
        return Outcome("the parameters change", f"one {idle[0]} has changed nothing, as may be meant" if idle else None)


def _describe(ranks: dict[int, _Progress]) -> Observation:
    progress = next(iter(ranks.values()))
    sample, layout = progress.last.sample, progress.last.layout
    if not sample.has_gradients and layout.is_stale:
        cause = "They get no gradient, and belong to no module: the model's own have been replaced since."
        remedy = "Build the optimiser after the model is sharded, moved, loaded or built anew."
    elif not sample.has_gradients and not sample.after_backward:
        cause, remedy = "No backward pass comes before the step.", "Call `backward` on the loss before each step."
    elif not sample.has_gradients:
        cause = "They have no gradient at the step."
        remedy = (
            "Give the optimiser the parameters of the model that is called, do not detach its output, and call "
            "`zero_grad` after the step or before `backward`."
        )
    elif sample.rate == 0:
        cause, remedy = "The learning rate is 0.", "Step the scheduler, and size it for the whole run."
    else:
        rate = "" if sample.rate is None else f" of {sample.rate:.3g}"
        cause = f"Their gradients are 0, or the learning rate{rate} is too small for their type."
        remedy = "See that the loss depends on them and no gradient is zeroed too early. Keep weights in float32."
    kind = sample.optimizer.partition(":")[0]
    names = [layout.names[index] for index in sorted(range(len(layout.names)), key=layout.positions.__getitem__)]
    return Observation(
        "parameters-not-updated",
        tuple(ranks),
        (progress.idle_since or progress.last).sample.step,
        tuple(names[:_MOST_NAMES]),
        f"On {ranks_label(ranks)}, `{kind}` has made {counted(progress.idle_for, 'step')} "
        f"and changed none of its {counted(len(names), 'parameter')}"
        f", such as `{names[0]}`. {cause}",
        sample.place,
        remedy,
    )
