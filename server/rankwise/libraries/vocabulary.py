"""The words in which the tables describe a library."""

from dataclasses import dataclass, field
from enum import Enum, IntFlag, auto
from typing import Literal, NamedTuple


class Meaning(Enum):
    """A value that says where in the job a process stands."""

    RANK = auto()
    LOCAL_RANK = auto()
    NODE = auto()
    WORLD_SIZE = auto()
    IS_MAIN = auto()
    IS_LOCAL_MAIN = auto()
    IS_LAST = auto()
    IS_DISTRIBUTED = auto()
    IS_STARTED = auto()
    TRUE = auto()
    STRATEGY = auto()
    ZERO_STAGE = auto()
    SYNCS_GRADIENTS = auto()
    OWN_PROCESS = auto()
    OWN_DEVICE = auto()
    WORLD_GROUP = auto()


class Strategies(IntFlag):
    """A set of ways to run a job on several ranks. As a value in a table: something that is true only under these."""

    NONE = 0
    DDP = 1
    FSDP = 2
    ZERO_2 = 4
    """DeepSpeed up to stage 2, at which every rank has all the weights."""
    ZERO_3 = 8
    MEGATRON = 16
    XLA = 32
    DEEPSPEED = ZERO_2 | ZERO_3
    SHARDED = FSDP | ZERO_3
    ALL = DDP | FSDP | DEEPSPEED | MEGATRON | XLA


class Constant(NamedTuple):
    """A library's constant, and the strategies that a program has in mind if it uses that."""

    value: object
    strategies: Strategies = Strategies.NONE


WRAPPED_MODEL, OWN_BATCH = "the wrapped model", "the rank's batch"


class Role(Enum):
    """What a call is for. The analysis has at most one handler per role, and rules ask for calls by role."""

    # The job
    START = auto()
    STOP = auto()
    ACCELERATOR = auto()
    NEW_GROUP = auto()
    SPAWN = auto()
    NOTEBOOK_LAUNCH = auto()
    PROCESS = auto()
    START_METHOD = auto()
    ENVIRONMENT = auto()
    PICKS_DEVICES = auto()
    ONLY_ON = auto()
    EXIT = auto()
    # Models
    MODEL = auto()
    ADAPT = auto()
    WRAP = auto()
    SHARD = auto()
    PREPARE = auto()
    UNWRAP = auto()
    TRAIT = auto()
    FREEZE = auto()
    SET_MODE = auto()
    PARAMETERS = auto()
    RESHAPE = auto()
    CHECKPOINT = auto()
    NAMED_PARTS = auto()
    STATE_DICT = auto()
    LOAD_STATE = auto()
    GENERATE = auto()
    # Training
    TRAINER = auto()
    FITTER = auto()
    FIT = auto()
    REGISTER_HOOK = auto()
    RUN_HOOKS = auto()
    EVALUATE = auto()
    SCHEDULER = auto()
    BACKWARD = auto()
    STEP = auto()
    CLIP = auto()
    GATHER = auto()
    PAD = auto()
    # Data
    LOADER = auto()
    SAMPLER = auto()
    SET_EPOCH = auto()
    COLLATOR = auto()
    TRANSFORM = auto()
    SPLIT = auto()
    PARTITION = auto()
    SEED = auto()
    RANDOM = auto()
    CLOCK = auto()
    PER_PROCESS = auto()
    # Files, devices and trackers
    PATH = auto()
    OPEN = auto()
    EXISTS = auto()
    LOAD = auto()
    DEVICE = auto()
    MOVE = auto()
    TRACKER = auto()
    TRACK = auto()
    LIBRARY_TRACKER = auto()
    GET_TRACKER = auto()
    SAVE = auto()
    # Options
    DECLARE_OPTION = auto()
    PARSE_OPTIONS = auto()
    PARSE_DATACLASSES = auto()
    CONFIGURATION = auto()
    # Plumbing
    FIRST_ARGUMENT = auto()
    RECEIVER = auto()
    ITERATE = auto()
    INVOKE = auto()
    PARTIAL = auto()
    DICTIONARY = auto()
    NAMESPACE = auto()
    REPLACE = auto()
    CONTEXT_MANAGER = auto()
    REGION = auto()

    __hash__ = object.__hash__  # Enum's own is written in Python, and roles are looked up for every call.


class Trait(IntFlag):
    NONE = 0
    # Of models
    BUFFERS = auto()
    NO_BUFFERS = auto()
    PER_TOKEN = auto()
    HOOKS = auto()
    FROZEN = auto()
    THAWED = auto()
    SHARDED = auto()
    FORWARDS_ATTRIBUTES = auto()
    # Of data
    PADS_INPUTS = auto()
    PADS_LABELS = auto()
    ITERABLE = auto()
    RAGGED = auto()
    UNEVEN_ROWS = auto()
    MASK = auto()
    PREPARED = auto()
    TRIMMED = auto()
    # Of regions
    NO_GRAD = auto()
    NO_SYNC = auto()
    MAIN_FIRST = auto()
    JOIN = auto()
    ACCUMULATE = auto()
    LOCKED = auto()
    # Of calls
    TOUCHES_CUDA = auto()
    NEEDS_GROUP = auto()
    PER_SAMPLE = auto()
    DROPS_GRADIENT = auto()


Action = Literal["write", "delete", "create", "upload"]


class Call(NamedTuple):
    """One function, class or method. Fields that name parameters separate them by spaces; `self` is the receiver."""

    parameters: str = ""
    """The leading parameters, in order."""
    role: Role | None = None
    makes: str = ""
    """The type of the result."""
    traits: Trait = Trait.NONE
    gives: Meaning | Strategies | None = None
    collective: str = ""
    """The operation in which the caller waits for the other ranks."""
    if_sharded: bool = False
    """It is a save, and a collective only when the model is sharded."""
    strategies: Strategies = Strategies.NONE
    """Those under which such a save is a collective, if not the sharded ones; or the one that the call sets up."""
    syncs: str = ""
    """The parameters that are the same on all ranks afterwards; `return` is the result."""
    writes: str = ""
    action: Action = "write"
    main_only: bool = False
    """The library itself lets only the main process write."""
    main_only_since: tuple[str, tuple[int, ...]] | None = None
    """The distribution and the release from which on it does."""
    reads: str = ""
    needs_bare: str = ""
    """The parameters from which it reads attributes that a wrapper lacks; `*` is all of them."""
    devices: str = ""
    generators: str = ""
    """The global random generators that it seeds or draws from."""


@dataclass(frozen=True)
class Library:
    packages: tuple[str, ...]
    calls: dict[str, Call] = field(default_factory=dict)
    """By qualified name. `*.name` is a method of an object whose type is not known."""
    patterns: dict[str, Call] = field(default_factory=dict)
    """For families of names, by regular expression; the first that matches counts."""
    attributes: dict[str, Meaning | Strategies | Constant | str] = field(default_factory=dict)
    """What an attribute stands for, or its type."""
    bases: dict[str, str] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    """Other spellings of a module or name."""
    overrides: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Methods that the library calls on all ranks, each with what it passes: types, `WRAPPED_MODEL` or `OWN_BATCH`."""
