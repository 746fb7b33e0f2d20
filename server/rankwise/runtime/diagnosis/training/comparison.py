"""Takes the readings of one job's ranks, and gives each kind of observation once."""

import math
from collections.abc import Collection, Iterable

from rankwise.runtime.diagnosis.labels import grouped, ranks_label
from rankwise.runtime.diagnosis.training.coverage import Coverage
from rankwise.runtime.diagnosis.training.duplicates import Duplicates
from rankwise.runtime.diagnosis.training.origin import Origin
from rankwise.runtime.diagnosis.training.outcome import Outcome, counted
from rankwise.runtime.diagnosis.training.replicas import Replicas
from rankwise.runtime.diagnosis.training.rounds import Rounds
from rankwise.runtime.diagnosis.training.updates import Updates
from rankwise.runtime.protocol.observations import Observation
from rankwise.runtime.protocol.samples import Reading

NO_STEP = "Nothing was verified: no step of a torch.optim optimiser was seen. One that is compiled cannot be."
_SUBJECTS = {
    "replicas-diverged": "the replicas",
    "duplicate-data": "the batches",
    "skipped-data": "the coverage",
    "repeated-order": "the order of epochs",
    "parameters-not-updated": "the updates",
}
"""The closing line does not name the kinds, so that a search of the log for one finds only observations."""
_LATECOMERS = 8.0
"""Seconds for the other ranks to say where they have first seen a NaN."""
_SILENCE = 10.0


class Comparison:
    def __init__(self, world_size: int, ranks: Collection[int], patient: bool = True) -> None:
        """`ranks` are those that can be heard. Unless it is `patient`, it does not wait for signs of local SGD."""
        self.made: list[Observation] = []
        self.steps = 0
        self._world_size, self._rounds = world_size, Rounds(ranks)
        self._coverage = Coverage(ranks, world_size)
        self._replicas = Replicas(self._rounds, world_size, lambda: self._coverage.splits_data)
        self._replicas.patient = patient
        self._duplicates, self._origin, self._updates = (
            Duplicates(self._rounds, world_size, lambda: self._coverage.has_loader),
            Origin(ranks),
            Updates(ranks),
        )
        self._sampled: dict[int, dict[str, int]] = {}
        """The last step, by rank and optimiser."""
        self._gone: set[int] = set()
        self._has_loss = self._has_finite_weights = False
        self._non_finite_at = self._heard_at = math.inf
        self._longest_gap = 0.0

    def add(self, reading: Reading, now: float) -> list[Observation]:
        found: list[Observation] = []
        self._longest_gap, self._heard_at = max(self._longest_gap, now - self._heard_at), now
        if reading.sample and (added := self._rounds.add(reading.rank, reading.sample)):
            self.steps = max(self.steps, reading.sample.step)
            self._has_loss = self._has_loss or reading.sample.loss is not None
            self._has_finite_weights = self._has_finite_weights or reading.sample.finite
            self._sampled.setdefault(reading.rank, {})[reading.sample.optimizer] = reading.sample.step
            found += [*self._replicas.add(*added), *self._duplicates.add(*added), *self._updates.add(added[0])]
        if reading.non_finite:
            found += self._origin.add(reading.rank, reading.non_finite)
            self._non_finite_at = min(self._non_finite_at, now if self._origin.is_pending else math.inf)
        if reading.epoch:
            found += self._coverage.add(reading.rank, reading.epoch)
        if reading.last_step is not None:
            self.steps = max(self.steps, reading.last_step)
            self._gone.add(reading.rank)
        return self._new(found)

    def tick(self, now: float) -> list[Observation]:
        """Gives what has waited long enough for more evidence."""
        found = list(self._origin.give_up_waiting()) if now - self._non_finite_at > _LATECOMERS else []
        if now - self._heard_at > max(_SILENCE, 3 * self._longest_gap) and self.steps > 2:
            found += [*self._replicas.give_up_waiting(), *self._coverage.give_up_waiting()]
        return self._new(found)

    def set_patience(self, patient: bool) -> None:
        self._replicas.patient = patient

    def settle_non_finite(self) -> list[Observation]:
        return self._new(self._origin.give_up_waiting())

    def finish(self) -> list[Observation]:
        """No more readings will come."""
        waiting = (self._origin, self._replicas, self._coverage)
        found = [each for check in waiting for each in check.give_up_waiting()]
        return self._new([*found, *self._duplicates.finish(), *self._updates.finish()])

    def has_compared(self, optimizer: str, step: int) -> bool:
        """Whether every rank has come that far."""
        return all(self._sampled.get(rank, {}).get(optimizer, 0) >= step for rank in self._rounds.ranks)

    @property
    def is_complete(self) -> bool:
        """Every rank has said that it exits."""
        return self._gone >= self._rounds.ranks

    def _new(self, found: Iterable[Observation]) -> list[Observation]:
        new = []
        for observation in found:
            if all(observation.kind != each.kind for each in self.made):
                self.made.append(observation)
                new.append(observation)
        return new

    def closing_line(self) -> str:
        sentences = [f"{counted(len(self.made), 'observation')}."] if self.made else []
        if not self._sampled:
            return " ".join([*sentences, NO_STEP])
        sentences += filter(None, [self._replicas.afterword()])
        skipped, repeated = self._coverage.outcomes()
        finite = "the loss and " * self._has_loss + "the weights stay finite"
        outcomes = {
            "replicas-diverged": self._replicas.outcome(),
            "duplicate-data": self._duplicates.outcome(),
            "skipped-data": skipped,
            "repeated-order": repeated,
            "non-finite": Outcome(finite + ", though some gradients were not" * self._origin.has_suspects),
            "parameters-not-updated": self._updates.outcome(),
        }
        if not self._has_finite_weights:
            spoilt = Outcome(unjudged="the weights are not finite from the first step")
            outcomes |= {"replicas-diverged": spoilt, "parameters-not-updated": spoilt}
        observed = [each.kind for each in self.made]
        outcomes = {kind: outcome for kind, outcome in outcomes.items() if kind not in observed}
        verified = [each.verified for each in outcomes.values() if each.verified]
        reasons = {_SUBJECTS[kind]: each.unjudged for kind, each in outcomes.items() if each.unjudged}
        unjudged = [f"{' and '.join(same)} ({reasons[same[0]]})" for same in grouped(reasons, reasons.get)]
        if unheard := set(range(self._world_size)) - self._sampled.keys():
            unjudged.append(f"{ranks_label(unheard)} (no step of theirs was seen from here)")
        if (last := max(step for steps in self._sampled.values() for step in steps.values())) < self.steps:
            unjudged.append(f"the weights and the batches after step {last:,} (no later step was sampled)")
        scope = f"{counted(self.steps, 'step')} on {counted(len(self._sampled), 'rank')}"
        sentences.append(f"Verified in {scope}: {', '.join(verified)}." if verified else f"Watched {scope}.")
        return " ".join(sentences + ([f"Not judged: {'; '.join(unjudged)}."] if unjudged else []))
