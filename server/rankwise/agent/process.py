"""One Python process of the job: finds out whether it is a rank, and if so serves the job until it ends."""

import atexit
import contextlib
import faulthandler
import functools
import os
import signal
import sys
import threading
from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec

from . import link, multiprocessing_hooks, recorder, stacks, torch_hooks
from .imports import ImportWatcher
from .settings import JOB_VARIABLE, OWNER_VARIABLE, Settings, rank_variables
from .snapshot import Observer

if TYPE_CHECKING:
    from .debugger import Debugger

_LAUNCHERS = {"torchrun", "accelerate", "accelerate-launch", "deepspeed"}
_LAUNCHER_MODULES = ("torch.distributed.run", "torch.distributed.launch", "accelerate.commands.", "deepspeed.launcher.")
_Arguments = ParamSpec("_Arguments")


def start() -> None:
    Process(Settings.decode(os.environ[JOB_VARIABLE])).start()


def _ignore_breakpoint(*args: Any, **kwargs: Any) -> None:
    """pdb would find no terminal, and end the process."""


def _is_launcher() -> bool:
    command = next((word for word in sys.orig_argv[1:] if not word.startswith("-")), "")
    return os.path.basename(command) in _LAUNCHERS or command.startswith(_LAUNCHER_MODULES)


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None


def _harmless(
    method: Callable[Concatenate["Process", _Arguments], None],
) -> Callable[Concatenate["Process", _Arguments], None]:
    """For what runs on the program's own threads: a fault of ours must not become the program's."""

    @functools.wraps(method)
    def guarded(self: "Process", /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> None:
        try:
            method(self, *args, **kwargs)
        except Exception as error:
            if stacks.is_raised_by_program(error):  # By a signal handler.
                raise
            self.notify(f"Internal error in process {os.getpid()} ({method.__name__}): {error!r}")

    return guarded


class Process:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._rank: int | None = None
        self._in_group = False
        # A rank that calls `exec` is still that rank.
        self._is_worker = os.environ.get(OWNER_VARIABLE, str(os.getpid())) != str(os.getpid())
        """It descends from a rank."""
        self._responder: link.Responder | None = None
        self._debugger: Debugger | None = None
        self._reported: BaseException | None = None
        self._shown_by_job = False
        self._print_exception = sys.excepthook

    def start(self) -> None:
        if self.settings.debugging:
            sys.breakpointhook = _ignore_breakpoint
        patches = multiprocessing_hooks.patches(self) | ({} if self._is_worker else torch_hooks.patches(self))
        ImportWatcher(patches, self._cannot_patch).install()
        if self._is_worker:
            return
        sys.excepthook = self._on_uncaught
        atexit.register(self.leave)
        # Runs while the debugger's threads are still alive, which `atexit` does not.
        getattr(threading, "_register_atexit", atexit.register)(self._check_last_exception)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)
        if _is_launcher():
            return
        rank = _number("RANK")
        if rank is not None and rank_variables(os.environ) != self.settings.inherited:
            self.become_rank(rank)
        elif self.settings.debugging and self.settings.debugging.single_process:
            self.become_rank(0)

    @property
    def is_rank(self) -> bool:
        return self._rank is not None

    def notify(self, text: str) -> None:
        link.tell(self.settings, "notice", text=text)

    def _cannot_patch(self, module: str, error: Exception) -> None:
        self.notify(f"This version of {module} is not as Rankwise expects, so it may see less: {error!r}")

    @_harmless
    def become_rank(self, rank: int) -> None:
        if self._rank is not None or self._is_worker:
            return
        self._rank = rank
        os.environ[OWNER_VARIABLE] = str(os.getpid())
        debugging = self.settings.debugging
        debugged = debugging is not None and (debugging.ranks is None or rank in debugging.ranks)
        streams = link.tell(
            self.settings,
            "arrival",
            parent=os.getppid(),
            rank=rank,
            world_size=_number("WORLD_SIZE"),
            local_size=_number("LOCAL_WORLD_SIZE"),
            stdlib=stacks.STDLIB,
            debugged=debugged,
        )
        if not streams:
            return
        self._redirect(streams["paths"])
        self._record_crashes()
        observer = Observer()
        quick: dict[str, Callable[..., Any]] = {
            "pulse": observer.pulse,
            "snapshot": observer.snapshot,
            "sources": stacks.sources,
        }
        slow: link.Handlers = {}
        if debugging:
            from .inspector import Inspector

            slow = Inspector().handlers()
        self._responder = link.Responder(link.connect(self.settings, "rank"), quick, slow, self._on_job_gone)
        if debugging and debugged:
            from . import debugpy_loader

            debugpy_loader.load(debugging.debugpy)
            from .debugger import Debugger

            self._debugger = Debugger(debugging, rank, self._report)
            quick |= self._debugger.handlers()
            self._debugger.attach(link.connect(self.settings, "debugger"))

    @_harmless
    def join_group(self, rank: int, world_size: int) -> None:
        """`mp.spawn` gives only an index on this node. The process group knows the rank."""
        known = rank if rank >= 0 else _number("RANK")
        if known is None or self._is_worker:
            return
        self.become_rank(known)
        self._rank, self._in_group = known, True
        if self._debugger:
            self._debugger.renumber(known)
        size = world_size if world_size > 0 else _number("WORLD_SIZE")
        link.tell(self.settings, "group", rank=known, world_size=size, gloo=recorder.only_gloo())

    @_harmless
    def become_launcher(self, children: int) -> None:
        """A script that spawns the ranks may have been given `RANK` as the number of its node."""
        if self._rank is not None and not self._in_group and "LOCAL_RANK" not in os.environ:
            link.tell(self.settings, "resignation")
            if self._debugger:
                self._debugger.detach()
            if self._responder:
                self._responder.hang_up()
            self._rank = self._debugger = self._responder = None
            del os.environ[OWNER_VARIABLE]
        if self._rank is None and not self._is_worker:
            link.tell(self.settings, "spawn", children=children)

    def _is_jobs_stream(self, descriptor: int) -> bool:
        with contextlib.suppress(OSError):
            status = os.fstat(descriptor)
            return [status.st_dev, status.st_ino] == self.settings.streams[descriptor - 1]
        return False

    def _redirect(self, paths: list[str]) -> None:
        """Gives the rank pipes of its own, which native code and its workers write to as well."""
        for descriptor, path in enumerate(paths, start=1):
            if self._is_jobs_stream(descriptor):
                pipe = os.open(path, os.O_WRONLY)
                os.dup2(pipe, descriptor)
                os.close(pipe)
                status = os.fstat(descriptor)
                self.settings.streams[descriptor - 1] = [status.st_dev, status.st_ino]

    def _record_crashes(self) -> None:
        """An abort in native code leaves no traceback, and no time to ask."""
        if not faulthandler.is_enabled():
            path = os.path.join(self.settings.folder, f"crash-{os.getpid()}")
            faulthandler.enable(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))

    def _on_job_gone(self) -> None:
        if self.settings.tethered:
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))

    @_harmless
    def _after_fork(self) -> None:
        if self._rank is None:
            return
        self._rank, self._is_worker = None, True
        if self._responder:
            self._responder.forget()
        if self._debugger:
            self._debugger.forget()
            sys.breakpointhook = _ignore_breakpoint
        self._responder = self._debugger = None

    def _on_uncaught(self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if not self.hand_over(error) or self._print_exception is not sys.__excepthook__:
            self._print_exception(kind, error, traceback)

    def hand_over(self, error: BaseException) -> bool:
        """Whether the job will show the traceback, in the place where this process would have printed it."""
        self.fail(error)
        return error is self._reported and self._shown_by_job and self._is_jobs_stream(2)

    @_harmless
    def report_lost_item(self, error: Exception) -> None:
        if torch_hooks.in_loader_worker():
            link.tell(self.settings, "lost_batch", kind=type(error).__name__, message=str(error))

    def _check_last_exception(self) -> None:
        """Libraries such as rich replace `sys.excepthook` without calling the one before."""
        error = getattr(sys, "last_value", None)
        if error is not None:
            self.fail(error)

    @_harmless
    def fail(self, error: BaseException) -> None:
        self._report(error)
        self.stop_at(error)

    @_harmless
    def stop_at(self, error: BaseException) -> None:
        if self._debugger:
            self._debugger.stop_at(error)

    def _report(self, error: BaseException) -> None:
        if error is self._reported or self._is_worker or not isinstance(error, Exception):
            return
        from . import failure

        self._reported, self._shown_by_job = error, False
        answer = link.tell(self.settings, "exception", **failure.describe(error))
        self._shown_by_job = answer.get("shown", False)

    @_harmless
    def leave(self) -> None:
        if self._rank is not None:
            link.tell(self.settings, "farewell")
