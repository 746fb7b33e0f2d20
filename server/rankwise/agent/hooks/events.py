"""What the hooks tell the process that has installed them. None of these calls raises an error of its own."""

import datetime
from collections.abc import Collection, Sequence
from typing import Any, Protocol

from ...runtime.protocol.settings import Settings


class Events(Protocol):
    settings: Settings

    @property
    def is_rank(self) -> bool: ...

    @property
    def is_debugged(self) -> bool:
        """It is a rank, and has the debugger."""

    def notify(self, text: str) -> None:
        """Something for the user to read."""

    def become_rank(self, rank: int, /) -> None: ...

    def become_launcher(self, children: int, /) -> None: ...

    def become_worker(self, index: int, loop_functions: Collection[tuple[str, str]], /) -> None:
        """Of a DataLoader. `loop_functions` are the files and names of the functions that have started it."""

    def become_child(self) -> None:
        """Of `multiprocessing`, and neither a worker nor a spawned rank."""

    def stop_in_worker(self, error: BaseException) -> bool:
        """torch has caught an exception to pass it on. Returns whether the user has had the chance to look at it."""

    def pass_over(self, error: BaseException, /) -> None:
        """The debugger is not to stop at this exception."""

    def refuse_arguments(self, program: str, message: str, usage: str) -> bool:
        """argparse is about to end the process. Returns whether the watcher shows the error in its place."""

    def join_group(self, rank: int, world_size: int, /) -> None:
        """Before and after `init_process_group`. A number that is not known yet is -1."""

    def create_group(self, name: str, timeout: datetime.timedelta | None, /) -> None:
        """Before any process group is made."""

    def wrap_model(self, model: Any, parameters: Sequence[Any], /) -> None:
        """A DistributedDataParallel is about to make its reducer, for these parameters."""

    def leave_group(self, error: Exception | None, /) -> None:
        """Before the default group is destroyed, with the exception that is being handled or on its way out."""

    def fail(self, error: BaseException, /) -> None:
        """An exception is ending the process."""

    def hand_over(self, error: BaseException) -> bool:
        """As `fail`. Returns whether the watcher will show the traceback, so that this process need not."""

    def report_lost_item(self, error: Exception, /) -> None:
        """A queue of `multiprocessing` could not send something."""

    def leave(self) -> None:
        """The process is exiting."""
