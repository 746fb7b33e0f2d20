"""Everything that an agent and the watcher say to each other. Each line on a socket is one message, in JSON.

An agent opens every connection, with a `Hello`. On the channel `event` it then sends one event, and reads a `Receipt`.
On `rank` and `worker` it reads requests for as long as it lives, and sends an `Answer` to each. The channel `debugger`
is pydevd's, and `crash` is `faulthandler`'s. On `visit` another program sends requests, and the watcher answers.
On `checks` an agent sends the readings of `samples`, and gets no answer.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from . import codec
from .codec import ProtocolError
from .collectives import Group
from .frames import Frame
from .observations import Observation
from .samples import NonFinite
from .snapshot import Evidence, Look, Raised

Channel = Literal["event", "rank", "worker", "debugger", "crash", "visit", "checks"]
Depth = Literal["counters", "stacks", "pending", "history"]
"""How deep a look goes. Each includes those before it, and the last two read the recorder."""


class Message:
    """Its subclasses are dataclasses, and go by their names."""


M = TypeVar("M", bound=Message)


@dataclass(frozen=True)
class ProcessId:
    host: str
    pid: int


@dataclass(frozen=True)
class Hello(Message):
    version: int
    token: str
    channel: Channel
    process: ProcessId


class Event(Message):
    """From an agent to the watcher."""


@dataclass(frozen=True)
class Arrival(Event):
    """The process has found that it is a rank."""

    parent: int
    rank: int
    world_size: int | None
    local_size: int | None
    stdlib: str
    debugged: bool
    launched: bool
    restarts: int | None = None
    """How often torchrun has restarted this node's ranks after a failure."""
    job_marks: tuple[str | None, ...] = ()
    """Variables that all ranks of a job have in common, and that are likely to differ in another job."""
    outlets: tuple[str | None, ...] = ()
    """For its standard output and error: a path to it, if it is a pipe to another program, such as `tee`."""


@dataclass(frozen=True)
class WorkerArrival(Event):
    """The process is a DataLoader worker. This is sent first on the channel `worker`, and gets no receipt."""

    owner: int
    """The process id of its rank."""
    index: int


@dataclass(frozen=True)
class CompanionArrival(Event):
    """In a debug session, in place of `WorkerArrival`: any process that runs the program's code and is no rank."""

    owner: int | None
    """The process id of the rank that it descends from."""
    index: int | None
    """If it is a DataLoader worker."""
    script: str
    attached: bool = False
    """It has the debugger, or is about to. This connection replaces its earlier one."""


@dataclass(frozen=True)
class BadArguments(Event):
    """argparse refuses the command line."""

    message: str
    usage: str
    text: str | None = None
    """For the watcher to show, once for all ranks. None if the process prints it itself."""


@dataclass(frozen=True)
class JoinedGroup(Event):
    rank: int
    world_size: int | None
    groups: Mapping[str, Group]


@dataclass(frozen=True)
class Spawning(Event):
    children: int


@dataclass(frozen=True)
class Deregister(Event):
    """The process has turned out to be a launcher, and no rank."""


@dataclass(frozen=True)
class Notice(Event):
    text: str


@dataclass(frozen=True)
class LostBatch(Event):
    raised: Raised


@dataclass(frozen=True)
class Failure(Event):
    """An exception is ending the process, or may be about to (`Raised.unwinding`)."""

    raised: Raised
    look: Look
    """A rank's groups and recorder."""
    sources: tuple[str, ...] = ()
    """The user's files that the process has imported."""
    exit_codes: Mapping[str, int | None] | None = None
    """By process id, if this is a launcher's way of saying that ranks have failed."""


@dataclass(frozen=True)
class StepEnded(Event):
    """An optimiser has made a step, and its sample has been sent."""

    optimizer: str
    step: int
    loss: float | None = None
    finite: bool = True
    """The parameters are."""
    non_finite: NonFinite | None = None
    """The rank's first, if it is new."""


@dataclass(frozen=True)
class Exit(Event):
    look: Look


@dataclass(frozen=True)
class Receipt(Message):
    pipes: tuple[str, ...] = ()
    """For an arrival: paths that the rank is to use as its standard output and error."""
    shown: bool = False
    """For a failure: the watcher's report will stand in for the traceback."""
    stop: str | None = None
    """For the end of a step: the kind of observation that the rank is to stop for."""


class Request(Message):
    """From the watcher to an agent."""


@dataclass(frozen=True)
class TakeLook(Request):
    """Answered with a `Look`."""

    depth: Depth
    even_if_busy: bool = True
    """Otherwise a rank that has started a collective since the last look does not read its recorder."""
    with_glimpse: bool = False


@dataclass(frozen=True)
class TakeGlimpse(Request):
    """Answered with a `Glimpse` that has the stack."""


@dataclass(frozen=True)
class MeasureSteps(Request):
    """Answered with the `Steps` of the last so many seconds, or with None."""

    seconds: float


@dataclass(frozen=True)
class ListSources(Request):
    """Answered with the user's files that the rank has imported."""


@dataclass(frozen=True)
class FindUnused(Request):
    """Answered with the parameters whose gradients DDP still waits for, as `Unused`, or with None."""


@dataclass(frozen=True)
class FindModules(Request):
    """Answered with the file of each that the rank has imported, by name."""

    names: tuple[str, ...]


@dataclass(frozen=True)
class Pause(Request):
    pass


@dataclass(frozen=True)
class Follow(Request):
    """Makes a rank that is not suspended stop as if it had stepped over, or out of, its frame at that depth."""

    depth: int
    out: bool


@dataclass(frozen=True)
class CatchUp(Request):
    """Makes the next step go on until a collective has been started, and the stack is no deeper than `depth`."""

    depth: int
    passes: tuple[Frame, ...]
    """Lines that the other ranks have stepped through. A breakpoint there has had its turn."""


@dataclass(frozen=True)
class Release(Request):
    """Cancels a pause or a catch-up."""


@dataclass(frozen=True)
class Site:
    """Where a breakpoint is."""

    path: str | None
    """Without links. None for a function breakpoint."""
    row: int
    functions: tuple[str, ...]
    """The names of the code objects that have that line. Empty if they are not known."""


@dataclass(frozen=True)
class SetTripwire(Request):
    """Tells a companion when it needs the debugger."""

    sites: tuple[Site, ...] = ()
    always: bool = False
    on_exception: bool = False
    on_call: bool = False
    """Of `breakpoint()`."""
    rank: int | None = None


@dataclass(frozen=True)
class Locate(Request):
    """Answered with a `Position`. Of a rank that is `running`, no variable is read."""

    running: bool = False


@dataclass(frozen=True)
class ListAwaitedWorkers(Request):
    """Answered with the process ids of the DataLoader workers that the rank is waiting for."""


@dataclass(frozen=True)
class ListScope(Request):
    depth: int
    """Of the frame, counted from the outermost, which is 1."""
    name: str


@dataclass(frozen=True)
class ListChildren(Request):
    reference: int


@dataclass(frozen=True)
class Evaluate(Request):
    expression: str
    depth: int


@dataclass(frozen=True)
class Fingerprint(Request):
    expression: str
    depth: int


@dataclass(frozen=True)
class SetChecks(Request):
    """Of training. With `every-step`, the rank sends `StepEnded`."""

    mode: Literal["off", "sampled", "every-step"]


@dataclass(frozen=True)
class FingerprintParameter(Request):
    """Of a rank that has stopped at the end of a step."""

    name: str


@dataclass(frozen=True)
class FingerprintResult(Request):
    """Of the value that the debug console has last shown."""


@dataclass(frozen=True)
class ForgetValues(Request):
    """Lets go of the values behind the references that were handed out."""


@dataclass(frozen=True)
class Survey(Request):
    """From a visitor: has the watcher look at every rank. Answered with `Surveyed`."""

    closely: bool = False
    """With the recorders, the DataLoader workers and the user's files."""


@dataclass(frozen=True)
class Surveyed:
    evidence: Evidence
    files: tuple[str, ...] = ()
    report: Mapping[str, Any] | None = None
    """For a job of several nodes: the verdict on the whole, if one stands."""
    observations: tuple[Observation, ...] = ()


@dataclass(frozen=True)
class Relay(Request):
    """From a visitor, through the watcher, to a rank: a request for variables."""

    pid: int
    line: str
    """The request, as `to_line` writes it."""
    depth: int = 0
    function: str = ""
    """It is refused unless the frame at that depth is still of this function."""

    @classmethod
    def of(cls, pid: int, request: Request, depth: int = 0, function: str = "") -> "Relay":
        return cls(pid, to_line(request).decode(), depth, function)


@dataclass(frozen=True)
class Answer(Message):
    result: Any = None
    error: str | None = None


_TYPES = {
    kind.__name__: kind
    for kind in (*Message.__subclasses__(), *Event.__subclasses__(), *Request.__subclasses__())
    if kind not in (Event, Request)
}


def to_line(message: Message, number: int = 0) -> bytes:
    """An answer has the `number` of its request."""
    return (
        json.dumps({"type": type(message).__name__, "number": number, "body": codec.encode(message)}).encode() + b"\n"
    )


def from_line(line: bytes, expected: type[M]) -> tuple[M, int]:
    try:
        data = json.loads(line)
        kind, number, body = _TYPES[data["type"]], int(data["number"]), data["body"]
    except (ValueError, LookupError, TypeError) as error:
        raise ProtocolError(f"not a message: {line[:60]!r}") from error
    if not issubclass(kind, expected):
        raise ProtocolError(f"expected {expected.__name__}, not {kind.__name__}")
    return codec.decode(kind, body), number
