"""What a rank knows of a step in which DistributedDataParallel (DDP) got too few gradients, or too many."""

from dataclasses import dataclass

from .frames import Frame


@dataclass(frozen=True)
class Wrapping:
    """How a model was wrapped in DDP."""

    library: str | None = None
    """`transformers`, `lightning` or `accelerate`, if one of them did it. Each has its own name for DDP's options."""
    place: Frame | None = None
    """The user's line."""
    group: str | None = None
    find_unused: bool = False
    static_graph: bool = False


@dataclass(frozen=True)
class Unused:
    """The parameters that got no gradient in the last `backward`, so that DDP has not finished its all-reduce."""

    names: tuple[str, ...]
    """`vision.*` stands for all trained parameters of a module that has many."""
    count: int
    wrapping: Wrapping = Wrapping()
    complete: bool = True
    """Otherwise there may be more."""
    frozen: tuple[str, ...] = ()
    """Those among them that have been frozen since the wrapping."""
    used_before: bool = False
    """Some have had a gradient in an earlier step."""
    checkpointed: bool = False
    """All lie in layers of transformers that use reentrant checkpointing."""


@dataclass(frozen=True)
class ReadyTwice:
    """A parameter that DDP has "marked as ready twice", and what the graph of that `backward` shows."""

    name: str
    wrapping: Wrapping = Wrapping()
    checkpoint: str | None = None
    """What a reentrant checkpoint runs, if that uses the parameter: a module's name, or a function with its line."""
    runs: int = 0
    """How many reentrant checkpoints in the graph run that."""
    outside: bool = False
    """The graph also uses the parameter outside any reentrant checkpoint."""
    forwards: int = 0
    """Of the wrapped model. The graph shows them only with `find_unused_parameters`."""
    has_checkpoints: bool = False
    """The graph has reentrant checkpoints, whatever they use."""
