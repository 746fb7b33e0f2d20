"""A process of a debugged job that runs the program's code and is no rank, such as a DataLoader worker."""

from collections.abc import Callable

from rankwise.runtime.node.link import Link
from rankwise.runtime.node.rank import Rank
from rankwise.runtime.protocol.messages import Arrival, CompanionArrival, ProcessId


class Companion(Rank):
    """It can be looked into as a rank can, but is never among `Job.ranks`."""

    def __init__(
        self,
        process: ProcessId,
        arrival: CompanionArrival,
        owner: Rank | None,
        link: Link,
        notify: Callable[[str], None],
    ) -> None:
        super().__init__(process, Arrival(0, -1, None, None, "", arrival.attached, False), link, notify)
        self.owner, self.index, self._script = owner, arrival.index, arrival.script

    @property
    def is_debugged(self) -> bool:
        return self.owner is None or self.owner.arrival.debugged

    @property
    def name(self) -> str:
        """`rank 1, worker 0`, or `train.py, process 4711`."""
        own = f"process {self.process.pid}" if self.index is None else f"worker {self.index}"
        return f"{self.owner.name if self.owner else self._script}, {own}"
