"""What the checks in a rank find out about its training. Each line on the channel `checks` is one `Reading`."""

from dataclasses import dataclass
from typing import Literal

from .frames import Frame

CLOSE_STEPS = 20
SEEDED_STEPS = 4
"""The steps whose samples have a `seed`. All but the first also have `randomness` and `inner`."""
AVERAGED_WITHIN = 64
"""Steps. Replicas whose gradients are kept apart get this long to show that their weights are averaged instead."""


def is_sampled(step: int) -> bool:
    return step <= CLOSE_STEPS or step % (10 if step <= 200 else 100) == 0


Role = Literal["replica", "shard", "unwrapped", "own"]
"""`unwrapped` is in a module, and in no DDP or FSDP. `own` is in no module, or DDP has been told to ignore it."""

Doubt = Literal["no_sync", "bypassed", "unwrapped", "unseen", "unfinished"]
"""Why a step's gradients may not have been averaged. `unseen`: a hook or compiled code decides."""

Phase = Literal["weight", "batch", "module", "loss", "gradient", "update"]
"""Where in a step a value is seen, in their order. `weight` is before the forward pass, and `update` after the step."""


@dataclass(frozen=True)
class Part:
    """Parameters that are distributed in the same way."""

    role: Role
    replicas: tuple[int, ...] = ()
    """The ranks that are to hold the same values."""
    data_ranks: tuple[int, ...] = ()
    """The ranks that are to get different batches."""


@dataclass(frozen=True)
class Layout:
    """An optimiser's parameters. The first three fields are in the optimiser's order, as a sample's digests are."""

    names: tuple[str, ...]
    positions: tuple[int, ...]
    """In the model."""
    part_indices: tuple[int, ...]
    parts: tuple[Part, ...]
    is_stale: bool = False
    """No module has any of them."""
    partners: tuple[int, ...] = ()
    """The ranks that a device mesh has working on the same batch as this one."""


@dataclass(frozen=True)
class Inner:
    """The first tensor that one of the model's first modules is given."""

    digest: int
    randomness: int | None
    """As in `Sample`, up to the end of that module's call."""
    is_cut: bool = False
    """It has the shape of the batch, or of an earlier module's output, with one dimension at most half as long."""


@dataclass(frozen=True)
class Sample:
    """One step of one optimiser."""

    optimizer: str
    """Its class, a colon, and what tells it from the rank's other optimisers."""
    step: int
    after: tuple[int | None, ...]
    """A digest of each parameter. None if it is empty, or cannot be read."""
    before: tuple[int | None, ...] | None = None
    layout: Layout | None = None
    """Only when it has changed."""
    finite: bool = True
    """The parameters are."""
    batch: int | None = None
    """A digest of what the model was given since the last step."""
    is_batch_partial: bool = False
    """It was also given something that is not in the digest."""
    first_batch: int | None = None
    """At step 1: a digest of what it was given in its first forward pass."""
    seed: int | None = None
    random_state: int | None = None
    """In the first steps: the seed of torch's generator on the CPU, and a digest of its state."""
    randomness: int | None = None
    """A digest of the random generators that have been drawn from since the last step. None if that is not known."""
    inner: tuple[Inner, ...] = ()
    loss: float | None = None
    rate: float | None = None
    """The largest learning rate."""
    has_gradients: bool = True
    after_backward: bool = True
    may_skip: bool = False
    """A fused optimiser under a scaler is called even for a step that overflowed."""
    doubt: Doubt | None = None
    excuse: str | None = None
    """Why the replicas are meant to differ."""
    exchanges: bool | None = None
    """Whether the rank has sent more than gradients and metrics, as model parallelism does. None if not known."""
    place: Frame | None = None
    forward_place: Frame | None = None


@dataclass(frozen=True)
class NonFinite:
    phase: Phase
    step: int
    """0 if the steps are not seen."""
    tick: int
    """How many steps all optimisers together had finished."""
    backward: int
    """How many backward passes had finished since."""
    value: str
    """`NaN` or `infinity`."""
    name: str | None = None
    """Of the module or the parameter."""
    gradient: str | None = None
    """The first parameter whose gradient it has reached."""
    place: Frame | None = None
    is_harmful: bool = True
    """A gradient alone is not: the program may clip it, or skip the step."""
    scale: float | None = None
    """Of a `GradScaler`."""


@dataclass(frozen=True)
class Epoch:
    """One pass over a DataLoader that feeds the training."""

    stage: Literal["begun", "repeated", "reshuffled", "complete"]
    """`repeated`: it shuffles, and has begun in the order of the pass before. `reshuffled`: in another."""
    loader: str
    """The same on all ranks."""
    number: int
    step: int
    samplers: tuple[str, ...]
    """The classes, outermost first."""
    place: Frame | None = None
    unjudged: str | None = None
    """Why it is not known what the pass is meant to cover."""
    shuffles: bool = False
    splits: int = 0
    """How many of the samplers give each rank a share."""
    size: int = 0
    """How many samples this rank's loader could give."""
    planned: int = 0
    """At most how many it will."""
    droppable: int = 0
    """At most how many `drop_last` costs this rank."""
    whole: int = 0
    """The size of the dataset that this rank's may be a subset of."""
    offered: tuple[int, ...] = ()
    """Of a fixed choice among the indices of that whole, those which the loader could give."""
    drawn: tuple[int, ...] = ()
    """And those which it has given."""


@dataclass(frozen=True)
class Reading:
    job: str
    """The same on all ranks of a job."""
    rank: int
    world_size: int
    sample: Sample | None = None
    non_finite: NonFinite | None = None
    epoch: Epoch | None = None
    last_step: int | None = None
    """The rank is exiting."""
