"""`skipped-data` and `repeated-order`: what the ranks' loaders draw in an epoch."""

from collections.abc import Collection, Iterator, Mapping

from rankwise.runtime.diagnosis.labels import ranks_label
from rankwise.runtime.diagnosis.training.outcome import Outcome
from rankwise.runtime.protocol.observations import Observation
from rankwise.runtime.protocol.samples import Epoch

_TOLERANCE = 0.08
"""Of the dataset, beyond what `drop_last` explains. The share that is covered is estimated to about 0.01."""
_NO_LOADER = "no DataLoader was seen to feed the training"


class Coverage:
    def __init__(self, ranks: Collection[int], world_size: int) -> None:
        self.splits_data = False
        self._ranks, self._world_size = ranks, world_size
        self._heard: dict[tuple[str, str, int], dict[int, Epoch]] = {}
        self._covered = self._reshuffled = self._shuffles = False
        self._unjudged: str | None = None
        self.has_loader = False

    def add(self, rank: int, epoch: Epoch) -> Iterator[Observation]:
        self.has_loader, self._unjudged = True, epoch.unjudged or self._unjudged
        self._shuffles, self.splits_data = self._shuffles or epoch.shuffles, self.splits_data or epoch.splits > 0
        self._reshuffled = self._reshuffled or epoch.stage == "reshuffled"
        heard = self._heard.setdefault((epoch.stage, epoch.loader, epoch.number), {})
        heard[rank] = epoch
        if epoch.stage == "repeated" and len(heard) >= len(self._ranks):
            yield _repeated(heard)
        elif epoch.stage in ("begun", "complete") and not any(each.unjudged for each in heard.values()):
            yield from self._judge(heard)

    def _judge(self, heard: Mapping[int, Epoch]) -> Iterator[Observation]:
        epochs = list(heard.values())
        if len(epochs) not in (1, len(self._ranks)):
            return
        size = max(each.size for each in epochs)
        allowed = _TOLERANCE + sum(each.droppable for each in epochs) / size
        if epochs[0].stage == "begun":
            share = sum(each.planned for each in epochs) / size
        elif len({each.whole for each in epochs}) == 1:
            offered = {mark for each in epochs for mark in each.offered}
            share = len({mark for each in epochs for mark in each.drawn}) / len(offered)
            self._covered = self._covered or share >= 1 - allowed
        else:
            return
        if share < 1 - allowed and len(epochs) == self._world_size:
            yield _skipped(heard, share)

    def give_up_waiting(self) -> Iterator[Observation]:
        yield from (_repeated(heard) for (stage, *_), heard in self._heard.items() if stage == "repeated")

    def outcomes(self) -> tuple[Outcome, Outcome]:
        if not self.has_loader:
            return Outcome(unjudged=_NO_LOADER), Outcome(unjudged=_NO_LOADER)
        partial = "not every rank's loader is seen" if any(key[0] == "complete" for key in self._heard) else None
        covered = Outcome(unjudged=self._unjudged or partial or "no epoch was finished")
        order = "there was no second epoch to compare" if self._shuffles else "no sampler was seen to shuffle"
        return (
            Outcome("an epoch covers the dataset") if self._covered else covered,
            Outcome("epochs differ in order") if self._reshuffled else Outcome(unjudged=order),
        )


def _repeated(heard: Mapping[int, Epoch]) -> Observation:
    epoch = heard[min(heard)]
    sampler = next((name for name in epoch.samplers if "Distributed" in name), epoch.samplers[-1])
    return Observation(
        "repeated-order",
        tuple(sorted(heard)),
        epoch.step,
        (sampler,),
        f"On {ranks_label(heard)}, pass {epoch.number} over the data begins in the same order as the pass before, "
        f"though its `{sampler}` shuffles.",
        epoch.place,
        "Call `sampler.set_epoch(epoch)` before each epoch."
        if "Distributed" in sampler
        else "Seed once, and not before each epoch, or add the epoch to the seed.",
    )


def _skipped(heard: Mapping[int, Epoch], share: float) -> Observation:
    epoch = heard[min(heard)]
    splitting = [name for name in epoch.samplers if "Distributed" in name or "Shard" in name]
    if epoch.splits > 1:
        cause = f"The data is split twice, by `{splitting[-1]}` and by `{splitting[0]}`."
        remedy = "Drop the `DistributedSampler`: `prepare` and Trainer split the loader themselves."
    elif splitting and len({frozenset(each.offered) for each in heard.values()}) > 1:
        cause = f"Each rank has another subset of it, which `{splitting[0]}` splits again."
        remedy = "Give every rank the same dataset, and leave the splitting to the sampler."
    elif len(heard) > 1 and epoch.drawn and len({frozenset(each.drawn) for each in heard.values()}) == 1:
        cause, remedy = "All ranks draw the same share.", "Give the sampler each rank's own global rank."
    else:
        cause = ""
        remedy = (
            "Build the sampler over the loader's own dataset, with the job's world size, the global rank, and the same "
            "seed on all ranks."
        )
    bound = "at most" if epoch.stage == "begun" else "only"
    together = " together" * (len(heard) > 1)
    return Observation(
        "skipped-data",
        tuple(sorted(heard)),
        epoch.step,
        tuple(splitting or epoch.samplers[-1:]),
        f"In an epoch, {ranks_label(heard)}{together} {'draw' if together else 'draws'} {bound} {share:.0%} of the "
        f"dataset. {cause}".rstrip(),
        epoch.place,
        remedy,
    )
