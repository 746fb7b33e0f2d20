"""`replicas-diverged`: ranks that are to hold the same weights do not."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from rankwise.runtime.diagnosis.labels import grouped, ranks_label
from rankwise.runtime.diagnosis.training.outcome import Outcome, counted, quoted
from rankwise.runtime.diagnosis.training.rounds import Round, Rounds, Taken
from rankwise.runtime.protocol.observations import Observation
from rankwise.runtime.protocol.samples import AVERAGED_WITHIN, Doubt, Part

_PROOF = 3
"""Steps after which weights that no wrapper keeps equal, and that are equal, count as replicas."""
_MOST_NAMES, _MOST_VARIANTS = 10, 4

_CAUSES: dict[Doubt | None, tuple[str, str]] = {
    "no_sync": (
        "Its gradients were not averaged: the last forward pass before the step ran under `no_sync`, or with "
        "`require_backward_grad_sync` off.",
        "Run the last forward and backward pass before each step outside `no_sync`, and step only then.",
    ),
    "bypassed": (
        "Its gradients were not averaged: the forward pass did not go through DistributedDataParallel.",
        "Call the wrapper that DDP or `prepare` has returned, and not `.module` or the model from before.",
    ),
    "unwrapped": (
        "It is in no DDP or FSDP wrapper, which would average its gradients.",
        "Put it inside the model that is wrapped or prepared, or all-reduce its gradient before each step.",
    ),
    "unfinished": (
        "Its gradients were not averaged: DDP still waited for those of parameters that the loss does not depend on.",
        "Freeze those before wrapping, or pass `find_unused_parameters=True`.",
    ),
    "unseen": (
        "",
        "See that the forward pass goes through the wrapper, and that a communication hook gives all ranks the same.",
    ),
    None: (
        "",
        "Look for what one rank does differently: its learning rate, clipping by its own loss, a skipped step, weights "
        "that only it loads, or a parameter that was added or unfrozen after wrapping.",
    ),
}
_FROM_THE_START = (
    "It already differed before the step.",
    "Build the model from the same seed on all ranks, and load or change its weights before wrapping, or on all ranks.",
)


@dataclass
class _Group:
    """One optimiser's parameters of one part, on the ranks that are to agree on them."""

    pending: Observation | None = None
    last_step: int = 0
    averages: bool = False
    """They have differed, and then been equal again."""
    was_reported: bool = False
    equal_after: int | None = None
    """The step after which they were first seen to be equal again."""
    agreed: int = 0
    started_equal: bool = False
    exchanges: bool | None = None
    differing: Sequence[str] = ()
    names: Sequence[str] = ()
    is_replaced: bool = False
    """A new optimiser has begun on equal weights of the same names, as after each round of federated averaging."""


class Replicas:
    def __init__(self, rounds: Rounds, world_size: int, splits_data: Callable[[], bool]) -> None:
        self.patient = True
        self._rounds, self._everyone, self._splits_data = rounds, tuple(range(world_size)), splits_data
        self._groups: dict[tuple[str, Part], _Group] = {}
        self._roles: set[str] = set()
        self._excuse: str | None = None

    def add(self, taken: Taken, known: Round) -> Iterator[Observation]:
        self._roles |= {part.role for part in taken.layout.parts}
        self._excuse = self._excuse or taken.sample.excuse
        for part in () if self._excuse else taken.layout.parts:
            ranks = self._everyone if part.role == "unwrapped" else part.replicas
            samples = self._rounds.among(known, ranks)
            if samples and all(each.sample.finite and not each.sample.excuse for each in samples):
                yield from self._compare(
                    self._groups.setdefault((taken.sample.optimizer, part), _Group()), part, samples
                )

    def _compare(self, group: _Group, part: Part, samples: list[Taken]) -> Iterator[Observation]:
        after, before = ([each.digests(part, before) for each in samples] for before in (False, True))
        if not (common := _common(after)):
            return
        differing, differed = _differing(after), _differing(before) if all(before) else None
        self._follow(group, samples, common, was_equal=differed == [])
        if group.differing and (not differing or differed == []):
            group.pending, group.averages = None, True
            group.equal_after = group.equal_after or group.last_step - bool(differing)
        is_new, group.differing = not (group.differing or group.averages), differing
        if not differing:
            group.agreed += differed is not None and after[0] != before[0]
        elif is_new:
            group.pending = _describe(samples, after, differing, len(common), differing[0] in (differed or ()), part)
        if part.role == "unwrapped" and group.last_step == 1:
            return  # The second step shows what the ranks exchange.
        if part.role == "unwrapped" and not self._is_meant_to_agree(group, samples):
            group.pending = None
        if pending := group.pending:
            has_waited = group.last_step - (pending.step or 0) >= AVERAGED_WITHIN - 1 and not self._is_replaced(group)
            if has_waited or not self.patient or (is_new and not any(each.sample.doubt for each in samples)):
                yield self._overdue(group, pending)

    def _follow(self, group: _Group, samples: list[Taken], names: list[str], was_equal: bool) -> None:
        if not group.last_step:
            group.started_equal, group.names = was_equal, names
            for other in self._groups.values() if was_equal else ():
                other.is_replaced = other.is_replaced or (other.pending is not None and other.names == names)
        group.last_step, group.is_replaced = samples[0].sample.step, False
        said = [each.sample.exchanges for each in samples]
        group.exchanges = group.exchanges if None in said else any(said)

    def _is_replaced(self, group: _Group) -> bool:
        return any(each.is_replaced and each.names == group.names for each in self._groups.values())

    def _is_meant_to_agree(self, group: _Group, samples: list[Taken]) -> bool:
        """For weights without a wrapper. They may be the shards of a layer, a pipeline's stages, or an ensemble."""
        if group.agreed >= _PROOF:
            return True
        is_beside_ddp = any(part.replicas == self._everyone for part in samples[0].layout.parts)
        is_data_parallel = is_beside_ddp or self._splits_data()
        is_one_recipe = len({each.sample.rate for each in samples}) == 1
        has_losses = all(each.sample.loss is not None for each in samples)
        return group.started_equal and group.exchanges is False and is_data_parallel and is_one_recipe and has_losses

    def give_up_waiting(self) -> Iterator[Observation]:
        """No more steps are coming, or not soon."""
        for (_, part), group in self._groups.items():
            is_known = part.role != "unwrapped" or group.last_step > 1
            if group.pending and is_known and not (self._excuse or self._is_replaced(group)):
                yield self._overdue(group, group.pending)

    def _overdue(self, group: _Group, pending: Observation) -> Observation:
        group.was_reported = True
        if group.last_step == pending.step:
            return pending
        since = (
            f"They still differ after step {group.last_step}. It cannot be told yet whether you average the weights "
            "less often than that, as in local SGD, which would be no fault."
        )
        return replace(pending, message=f"{pending.message} {since}")

    def afterword(self) -> str | None:
        """For the closing line, if all that were reported have turned out to be averaged."""
        steps = [each.equal_after for each in self._groups.values() if each.was_reported]
        if not steps or None in steps:
            return None
        return (
            f"The replicas became equal again after step {max(filter(None, steps)):,}, as in local SGD. If that is "
            "meant, their divergence was no fault."
        )

    def outcome(self) -> Outcome:
        groups = self._groups.values()
        if len(self._everyone) == 1:
            return Outcome(unjudged="there is one process")
        if self._excuse or any(each.averages or each.is_replaced for each in groups):
            return Outcome(unjudged=self._excuse or "they differ and are then averaged, as in local SGD")
        verified = "replicas agree" if any(each.last_step and not each.differing for each in groups) else None
        if loose := [name for each in groups for name in each.differing]:
            reason = (
                f"{quoted(loose)} {'differs' if len(loose) == 1 else 'differ'} outside DDP and FSDP, as may be meant"
            )
            return Outcome(verified, reason)
        if verified:
            return Outcome(verified)
        if "shard" in self._roles and "replica" not in self._roles:
            return Outcome(unjudged="each rank holds a shard")
        return Outcome(unjudged="no two ranks were seen to step the same parameters")


def _common(digests: list[dict[str, int]]) -> list[str]:
    shared = set(digests[0]).intersection(*digests[1:])
    return [name for name in digests[0] if name in shared]


def _differing(digests: list[dict[str, int]]) -> list[str]:
    others = [each for each in digests if each != digests[0]]
    return [name for name in _common(digests) if any(each[name] != digests[0][name] for each in others)]


def _describe(
    samples: list[Taken], after: list[dict[str, int]], differing: list[str], total: int, is_old: bool, part: Part
) -> Observation:
    name, sample = differing[0], samples[0].sample
    by_rank = {each.rank: digests[name] for each, digests in zip(samples, after, strict=True)}
    variants = grouped(by_rank, by_rank.__getitem__)
    labels = [ranks_label(ranks) for ranks in variants]
    where = f"between {' and '.join(labels)}" if len(labels) <= _MOST_VARIANTS else f"among {ranks_label(by_rank)}"
    doubts = [each.sample.doubt for each in samples if each.sample.doubt not in (None, "unwrapped")]
    doubt: Doubt | None = "unwrapped" if part.role == "unwrapped" else next(iter(doubts), None)
    cause, remedy = _FROM_THE_START if is_old and sample.step == 1 else _CAUSES[doubt]
    others = (
        f", along with {len(differing) - 1} more of the {counted(total, 'parameter')}" if len(differing) > 1 else ""
    )
    place = sample.forward_place if doubt in ("no_sync", "bypassed") else None
    return Observation(
        "replicas-diverged",
        tuple(by_rank),
        sample.step,
        tuple(differing[:_MOST_NAMES]),
        f"After the optimiser's step, `{name}` differs {where}{others}. {cause}".rstrip(),
        place or sample.place,
        remedy,
    )
