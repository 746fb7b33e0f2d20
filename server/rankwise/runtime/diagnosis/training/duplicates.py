"""`duplicate-data`: ranks that average their gradients are given the same batches."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

from rankwise.runtime.diagnosis.labels import grouped, ranks_label
from rankwise.runtime.diagnosis.training.outcome import Outcome, counted
from rankwise.runtime.diagnosis.training.rounds import Round, Rounds, Taken
from rankwise.runtime.diagnosis.training.shares import shares_of
from rankwise.runtime.protocol.observations import Observation
from rankwise.runtime.protocol.samples import CLOSE_STEPS, SEEDED_STEPS

_PROOF, _PROOF_AT_THE_END = 4, 2
"""Sampled steps in a row."""
_REMEDY = (
    "Give each rank its own share: a `DistributedSampler`, or the loader that `prepare` returns. Where batches are "
    "drawn at random, add the rank to the seed."
)
_SLICED = "ranks give the model the same batches and compute different things from them, as under sequence parallelism"
_MAY_BE_SLICED = (
    "So they repeat each other's work, unless each uses only its own slice. Their losses differ, but dropout does that "
    "too."
)

_Twins = tuple[tuple[int, ...], ...]
"""Sets of ranks that got the same batch."""


@dataclass
class _Streak:
    twins: _Twins
    first: Taken
    length: int = 0
    batches: set[int | None] = field(default_factory=set)
    has_same_loss: bool = True
    losses_differ: bool = False
    is_partial: bool = False

    @property
    def is_telling(self) -> bool:
        """An input that never changes may be a grid or a mask, and then the data goes into the loss.

        One that is seen only in part may be a schedule's value beside the data.
        """
        return bool(self.twins) and ((len(self.batches) > 1 and not self.is_partial) or self.has_same_loss)


class Duplicates:
    def __init__(self, rounds: Rounds, world_size: int, has_loader: Callable[[], bool]) -> None:
        self._has_loader = has_loader
        self._same_start: dict[tuple[tuple[int, ...], str], list[list[Taken]]] = {}
        """By group and optimiser: the first steps of ranks whose first batch was the same."""
        self._rounds, self._everyone = rounds, tuple(range(world_size))
        self._streaks: dict[tuple[int, ...], dict[str, _Streak]] = {}
        """By group and optimiser. A generator's noise may be the same everywhere, while the real data differs."""
        self._shares: dict[str, dict[int, Hashable]] = {}
        """By optimiser and rank: which share of a common batch it works on."""
        self._differ = False
        self._unjudged: str | None = None

    def add(self, taken: Taken, known: Round) -> Iterator[Observation]:
        group = max((part.data_ranks for part in taken.layout.parts), key=len, default=())
        samples = self._rounds.among(known, group or self._everyone)
        if not samples or any(each.sample.batch is None for each in samples):
            return
        classes = grouped(samples, lambda each: each.sample.batch)
        twins = [same for same in classes if len(same) > 1 and not _share_by_design(same)]
        if twins and not group and not _are_copies(samples):
            self._unjudged = "ranks without DDP or FSDP get the same batches, as under model parallelism"
            return
        if len(twins) == len(classes) > 1 and _are_blocks(twins):
            self._unjudged = (
                f"each {len(twins[0])} neighbouring ranks get the same batches, as under sequence parallelism"
            )
            return
        twins = self._with_the_same_share(twins)
        self._differ = self._differ or (not twins and len(classes) > 1)
        if len(classes) == 1 and not twins:
            self._unjudged = "a device mesh has the ranks share each batch" if _share_by_design(samples) else _SLICED
        ranks = tuple(tuple(each.rank for each in same) for same in twins)
        streaks = self._streaks.setdefault(group, {})
        streak = streaks.get(taken.sample.optimizer)
        if streak is None or streak.twins != ranks:
            streak = streaks[taken.sample.optimizer] = _Streak(ranks, twins[0][0] if twins else taken)
        streak.length += 1
        for same in twins[:1]:
            streak.batches.add(same[0].sample.batch)
            streak.is_partial = streak.is_partial or any(each.sample.is_batch_partial for each in same)
            losses = {each.sample.loss for each in same}
            streak.has_same_loss = streak.has_same_loss and len(losses) == 1 and None not in losses
            streak.losses_differ = streak.losses_differ or len(losses) > 1
        yield from _proved(streaks, _PROOF)
        if group and taken.sample.step <= SEEDED_STEPS and not self._shares.get(taken.sample.optimizer):
            yield from self._same_sequence((group, taken.sample.optimizer), samples)

    def _with_the_same_share(self, twins: list[list[Taken]]) -> list[list[Taken]]:
        """Shares show only in the first steps, and are taken to stay as they are."""
        found = []
        for same in twins:
            shares = self._shares.setdefault(same[0].sample.optimizer, {})
            if shares.keys().isdisjoint(each.rank for each in same):
                shares |= shares_of(same)
            by_share = grouped([(shares.get(each.rank), each) for each in same], lambda pair: pair[0])
            found += [[each for _, each in pairs] for pairs in by_share if len(pairs) > 1]
        return found

    def _same_sequence(self, key: tuple[tuple[int, ...], str], samples: list[Taken]) -> Iterator[Observation]:
        """Ranks that draw batches from one seed fall out of step as soon as one draws more, as for an evaluation."""
        first = samples[0].sample
        starts = {(each.sample.first_batch, each.sample.seed) for each in samples}
        if first.first_batch is not None and len(starts) == 1 and not _share_by_design(samples):
            self._same_start[key] = []
        if (steps := self._same_start.get(key)) is None or len(self._streaks[key[0]]) > 1:
            return
        steps.append(samples)
        draws = all(len({each.sample.random_state for each in own}) == len(steps) for own in zip(*steps, strict=True))
        keeps_seed = len({each.sample.seed for step in steps for each in step}) == 1
        is_out_of_step = len({each.sample.random_state for each in samples}) > 1
        if len(steps) == SEEDED_STEPS and draws and keeps_seed and is_out_of_step and not self._has_loader():
            ranks = tuple(each.rank for each in samples)
            yield Observation(
                "duplicate-data",
                ranks,
                1,
                (),
                f"{ranks_label(ranks).capitalize()} give the model the same first batch, and draw random numbers from "
                f"the same seed, {first.seed}. Later they are at different places in that one sequence.",
                steps[0][0].sample.forward_place or first.place,
                _REMEDY,
            )

    def finish(self) -> Iterator[Observation]:
        for streaks in self._streaks.values():
            # Where the batches have differed, the last two may be padding. Two that are steps apart are not.
            if not self._differ or all(each.first.sample.step > CLOSE_STEPS for each in streaks.values()):
                yield from _proved(streaks, _PROOF_AT_THE_END)

    def outcome(self) -> Outcome:
        if len(self._everyone) == 1:
            return Outcome(unjudged="there is one process")
        if self._differ:
            since = [
                max(each.first.sample.step for each in streaks.values())
                for streaks in self._streaks.values()
                if all(each.is_telling for each in streaks.values())
            ]
            brief = f"they are the same from step {min(since)}, too briefly to tell" if since else None
            return Outcome("the ranks get different batches", brief)
        unclear = "what the model is given is the same on the ranks, and may not be the data" if self._streaks else None
        return Outcome(unjudged=self._unjudged or unclear or "what the model is given was not seen on two ranks")


def _share_by_design(same: list[Taken]) -> bool:
    return {each.rank for each in same} <= set(same[0].layout.partners)


def _are_copies(samples: list[Taken]) -> bool:
    is_whole = all(part.role != "shard" for part in samples[0].layout.parts) and None not in samples[0].sample.after
    return is_whole and len({each.sample.after for each in samples}) == 1


def _are_blocks(twins: list[list[Taken]]) -> bool:
    return all(len(same) == len(twins[0]) == same[-1].rank - same[0].rank + 1 for same in twins)


def _proved(streaks: dict[str, _Streak], length: int) -> Iterator[Observation]:
    longest = max(streaks.values(), key=lambda streak: streak.length)
    if longest.length < length or not all(each.is_telling for each in streaks.values()):
        return
    sample, who = longest.first.sample, ", and so do ".join(ranks_label(ranks) for ranks in longest.twins[:3])
    conclusion = _MAY_BE_SLICED if longest.losses_differ else "So they repeat each other's work."
    first, _, others = who.partition(", and so")
    yield Observation(
        "duplicate-data",
        tuple(sorted(rank for ranks in longest.twins for rank in ranks)),
        sample.step,
        (),
        f"{first.capitalize()} give the model the same batches{', and so' * bool(others)}{others}, in "
        f"{counted(longest.length, 'sampled step')} in a row. {conclusion}",
        sample.forward_place or sample.place,
        _REMEDY,
    )
