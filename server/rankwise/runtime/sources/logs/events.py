"""What can happen in a log. Errors and the watchdog's events stand with the code that reads them."""

from dataclasses import dataclass, field

from rankwise.runtime.sources.logs.lines import Writer
from rankwise.runtime.sources.logs.tracebacks import Error
from rankwise.runtime.sources.logs.watchdog import Counters, Timeout


@dataclass(eq=False)
class Exit:
    """A launcher says how a process ended."""

    row: int
    writer: Writer
    code: int | None = None
    rank: int | None = None
    local_rank: int | None = None
    task: int | None = None
    pid: int | None = None
    host: str | None = None
    time: str = ""
    launcher: str | None = None
    """Set on torchrun's notice of an attempt's first failure: its own process id, or "" if it gives none."""
    first_rank: int | None = None
    """Set on that notice if a summary follows: the lowest rank of the launcher's node."""
    is_launcher_s_doing: bool = False
    is_of_shell: bool = False
    """A shell says so of any of its children, which need not be the job."""
    is_root_cause: bool = False
    """torchrun saw it end first."""
    steps_before: int = 0


@dataclass(eq=False)
class Remark:
    row: int
    writer: Writer
    text: str
    steps_before: int = 0


class Cancelled(Remark):
    """The job was ended from outside."""


class Complaint(Remark):
    """A line outside any traceback that points at a cause."""


class Launch(Remark):
    """A launcher starts its ranks, for the first time or again."""

    @property
    def is_of_node(self) -> bool:
        """It is the word of a launcher that starts several ranks on its node."""
        return "OMP_NUM_THREADS" in self.text or "dist_world_size" in self.text


@dataclass(eq=False)
class Late:
    """torch names the ranks that did not join."""

    row: int
    writer: Writer
    ranks: list[int]


@dataclass(eq=False)
class Printed(Remark):
    """`rankwise run` has printed a report. One that has a traceback is read as that."""

    rest: list[str] = field(default_factory=list)


Event = Error | Timeout | Counters | Exit | Cancelled | Complaint | Launch | Late | Printed


@dataclass
class Log:
    events: list[Event] = field(default_factory=list)
    sizes: dict[int, int] = field(default_factory=dict)
    """The world sizes that are stated, each with the last row that does so."""
    ranks: dict[int, int] = field(default_factory=dict)
    """All that have written a line, each with its last row."""
    rows: int = 0
    steps: int = 0
    """How many lines show progress, as a step's number or a loss does. Counted from the first event on."""
    stated_exit: tuple[int, int] | None = None
    """The last row on which the program or its script says how it ended, and the exit code."""
    pointer: str | None = None
    """What `rankwise run` has said of where the report is, on a node that did not print it."""
    is_cut: bool = False
    """It had too many events, and some from its middle were dropped."""

    def went_on_after(self, event: Exit | Remark, steps: int = 3) -> bool:
        return self.steps - event.steps_before >= steps
