"""Attaches the debugger to one process of a debug session.

A rank gets it at once. Any other process that runs the program's code is a *companion*: a DataLoader worker, the script
that spawns the ranks, a child of a pool. It stands by with a tripwire, and gets the debugger when a breakpoint or an
exception needs it. A companion may turn out to be a rank, and the reverse, and then keeps its debugger.
"""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Collection
from dataclasses import replace
from types import FrameType
from typing import TYPE_CHECKING, Any

from ...runtime.protocol import messages
from ...runtime.protocol.messages import CompanionArrival, SetTripwire
from ...runtime.protocol.settings import Debugging, Settings
from ...runtime.protocol.snapshot import Look
from .. import link, stacks
from ..observer import look_at_worker
from ..threads import Threads
from .tripwire import Function, Tripwire

if TYPE_CHECKING:
    from .debugger import Debugger


class Attachment:
    def __init__(
        self,
        settings: Settings,
        debugging: Debugging,
        on_exception: Callable[[BaseException], None],
        before_attaching: Callable[[], None],
    ) -> None:
        """`before_attaching` is a companion's chance to become a rank instead."""
        self._settings, self._debugging = settings, debugging
        self._on_exception, self._before_attaching = on_exception, before_attaching
        self.debugger: Debugger | None = None
        self._tripwire = Tripwire(self._on_trip)
        self._companion: CompanionArrival | None = None
        self._responder: link.Responder | None = None
        self._wanted = SetTripwire()
        self._never_run: Collection[Function] = ()
        self._raised_at: set[object] = set()
        sys.breakpointhook = self._on_breakpoint_call
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def serve_rank(self, rank: int, handlers: dict[type[messages.Request], Callable[[Any], Any]], on: bool) -> None:
        """Adds the debugger's `handlers` to the rank's, if it is `on` for this rank."""
        self._stop_standing_by()
        if on:
            self._attach(rank, handlers)
        elif self.debugger:
            self.debugger.detach()
            self.debugger = None

    def stand_by(self, companion: CompanionArrival, never_run: Collection[Function] = ()) -> None:
        self._companion, self._never_run = companion, never_run
        self._connect(attached=self.debugger is not None)
        if self.debugger:
            self.debugger.renumber(self._wanted.rank, is_rank=False)
        else:
            self._tripwire.arm()

    def stop_at(self, error: BaseException) -> bool:
        """For an exception that ends a rank, a companion's program or a worker's batch. Returns whether it stops."""
        stack = stacks.from_traceback(error.__traceback__)
        if self._companion:
            if not self._wanted.on_exception or not stack:
                return False
            # A worker goes on to the next batch, and is likely to fail on that too.
            if (place := (type(error), stack[0][0].f_code, stack[0][1])) in self._raised_at:
                return True
            self._raised_at.add(place)
            self._on_trip(None)
        if self.debugger:
            self.debugger.stop_at(error)
        return self.debugger is not None

    def stop_for(self, observation: str) -> None:
        if self.debugger:
            self.debugger.stop_for(observation)

    def _connect(self, attached: bool) -> dict[type[messages.Request], Callable[[Any], Any]]:
        """Returns the new connection's handlers, once the adapter has said which breakpoints there are."""
        assert self._companion
        told, threads, earlier = threading.Event(), Threads(), self._responder

        def set_tripwire(request: SetTripwire) -> None:
            self._wanted = request
            if not attached and self.debugger is None and self._companion:
                self._tripwire.aim(request.sites, request.always, self._never_run)
                if told.is_set():
                    self._tripwire.arm_soon()
            told.set()

        look = (lambda _: Look(threads=threads.describe())) if attached else look_at_worker
        quick: dict[type[messages.Request], Callable[[Any], Any]] = {SetTripwire: set_tripwire, messages.TakeLook: look}
        quick |= self.debugger.handlers() if self.debugger else {}
        slow: link.Handlers = {}
        if attached:
            from .inspector import Inspector

            slow = Inspector().handlers()
        connection = link.connect(self._settings, "worker")
        link.send(connection, replace(self._companion, attached=attached))
        self._responder = link.Responder(connection, quick, slow, told.set)
        told.wait()
        if earlier:
            earlier.hang_up()
        return quick

    def _stop_standing_by(self) -> None:
        self._companion = None
        self._tripwire.retire()
        if self._responder:
            self._responder.hang_up()
            self._responder = None

    def _on_trip(self, frame: FrameType | None) -> Any:
        if self._companion and self.debugger is None:
            self._before_attaching()
        if self._companion and self.debugger is None:
            self._tripwire.retire()
            with contextlib.suppress(OSError):  # The session is over.
                self._attach(self._wanted.rank, self._connect(attached=True))
        return self.debugger.enter(frame) if self.debugger and frame else None

    def _attach(self, rank: int | None, handlers: dict[type[messages.Request], Callable[[Any], Any]]) -> None:
        is_new = self.debugger is None
        if self.debugger is None:
            from . import debugpy_loader

            debugpy_loader.load(self._debugging.debugpy)
            from .debugger import Debugger

            self.debugger = Debugger(self._debugging, self._settings.folder, self._on_exception)
            sys.breakpointhook = self._on_breakpoint_call  # pydevd has set its own.
        handlers |= self.debugger.handlers()
        self.debugger.renumber(rank, is_rank=self._companion is None)
        if is_new:
            self.debugger.attach(link.connect(self._settings, "debugger"))

    def _on_breakpoint_call(self, *args: Any, **kwargs: Any) -> None:
        """Where there is no debugger it does nothing: pdb would find no terminal, and end the process."""
        if self._companion and self._wanted.on_call:
            self._on_trip(None)
        if self.debugger:
            self.debugger.stop_after_call(stacks.from_frame(sys._getframe())[0][0])

    def _after_fork(self) -> None:
        self._tripwire.retire()
        self._tripwire = Tripwire(self._on_trip)  # The parent may hold its lock.
        if self._responder:
            self._responder.forget()
        if self.debugger:
            self.debugger.forget()
        self._companion = self._responder = self.debugger = None
        self._raised_at.clear()
