"""One Python process of the job: finds out whether it is a rank, and if so serves the job until it ends."""

import atexit
import contextlib
import datetime
import faulthandler
import functools
import os
import signal
import stat
import sys
import threading
from collections.abc import Callable, Collection, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec

from ..runtime.protocol import messages
from ..runtime.protocol.frames import STDLIB
from ..runtime.protocol.settings import (
    JOB_VARIABLE,
    MARKS_OF_A_JOB,
    OWNER_VARIABLE,
    Settings,
    rank_variables,
    task_variables,
)
from ..runtime.protocol.snapshot import Look, Raised
from . import ddp, groups, link, recorder, stacks, tensors
from .hooks import launching, loaders, processes, pytorch
from .hooks.imports import ImportWatcher
from .observer import Observer, look_at_worker

if TYPE_CHECKING:
    from .checks.checks import Checks
    from .debug.attachment import Attachment

_LAUNCHERS = {"torchrun", "accelerate", "accelerate-launch", "deepspeed"}
_LAUNCHER_MODULES = ("torch.distributed.run", "torch.distributed.launch", "accelerate.commands.", "deepspeed.launcher.")
_SIGNS_OF_A_LAUNCHER = ("RANK", "LOCAL_RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "RAY_JOB_ID")
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "LOCAL_RANK", "SLURM_PROCID")
_WORLD_SIZE_VARIABLES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_LOCAL_SIZE_VARIABLES = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
_LAST_COLLECTIVES = 500
"""How much of its recorder a rank leaves behind. More would make the end of a healthy job noticeably slower."""
_Arguments = ParamSpec("_Arguments")


def start() -> None:
    Process(Settings.decode(os.environ[JOB_VARIABLE])).start()


def _script() -> str:
    """Or the module, or the code after `-c`."""
    return next((word for word in sys.orig_argv[1:] if not word.startswith("-")), "")


def _is_launcher() -> bool:
    return os.path.basename(_script()) in _LAUNCHERS or _script().startswith(_LAUNCHER_MODULES)


def _number(*variables: str) -> int | None:
    """From the first of them that holds one."""
    return next((int(text) for name in variables if (text := os.environ.get(name, "")).isdecimal()), None)


def _has_launcher() -> bool:
    """For a process that is first known as a rank when it joins a group."""
    parent = getattr(sys.modules.get("multiprocessing"), "parent_process", bool)()
    return bool(parent) or any(name in os.environ for name in _SIGNS_OF_A_LAUNCHER)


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
            self.notify(f"Internal error in the agent ({method.__name__}), which leaves the job untouched: {error!r}")

    return guarded


class Process:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._rank: int | None = None
        self._in_group = False
        # A rank that calls `exec` is still that rank.
        self._is_worker = os.environ.get(OWNER_VARIABLE, str(os.getpid())) != str(os.getpid())
        """It descends from a rank."""
        self._is_loader_worker = False
        self._streams = list(settings.streams)
        self._recorder = recorder.Recorder(self.notify)
        self._last_look: Look | None = None
        """As it was when the default group was destroyed."""
        self._responder: link.Responder | None = None
        self._attachment: Attachment | None = None
        self.checks: Checks | None = None
        self._presumed_rank: int | None = None
        self._reported: BaseException | None = None
        self._shown_by_job = False
        self._print_exception = sys.excepthook

    def start(self) -> None:
        if debugging := self.settings.debugging:
            from .debug.attachment import Attachment

            self._attachment = Attachment(self.settings, debugging, self._report, self._become_presumed_rank)
        patches = processes.patches(self) | loaders.patches(self) | launching.patches(self)
        patches |= {} if self._is_worker else pytorch.patches(self)
        ImportWatcher(patches, self._cannot_patch).install()
        if self._is_worker:
            self._stand_by_as_script()
            return
        if self.settings.verify or debugging:
            from .checks.checks import Checks

            self.checks = Checks(self.settings, self._recorder, self.notify)
            self.checks.install()
            if self.settings.verify:
                self.checks.start()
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
        elif debugging and debugging.single_process:
            self.become_rank(0)
        elif debugging:
            if task_variables(os.environ) != debugging.inherited:
                self._presumed_rank = _number(*_RANK_VARIABLES)
            self._stand_by_as_script()

    def _stand_by_as_script(self) -> None:
        """A child of `multiprocessing` starts with `-c`, and stands by only once it has imported the script again."""
        if sys.argv[0] != "-c":
            self._stand_by()

    @_harmless
    def _stand_by(self, index: int | None = None, never_run: Collection[tuple[str, str]] = ()) -> None:
        if self._attachment:
            owner = _number(OWNER_VARIABLE) if self._is_worker else None
            script = os.path.basename(_script() if sys.argv[0] in ("-c", "-m") else sys.argv[0])
            with contextlib.suppress(OSError):  # The session is over.
                self._attachment.stand_by(messages.CompanionArrival(owner, index, script), never_run)

    def _become_presumed_rank(self) -> None:
        """A task of srun or mpirun may be a launcher, so it counts as a rank only once it has to be shown."""
        if self._presumed_rank is not None:
            self.become_rank(self._presumed_rank)

    @property
    def is_rank(self) -> bool:
        return self._rank is not None

    @property
    def is_debugged(self) -> bool:
        return self.is_rank and self._attachment is not None and self._attachment.debugger is not None

    def notify(self, text: str) -> None:
        link.tell(self.settings, messages.Notice(text))

    def _cannot_patch(self, module: str, error: Exception) -> None:
        self.notify(f"This version of {module} is not as Rankwise expects, so it may see less: {error!r}")

    @_harmless
    def become_rank(self, rank: int, launched: bool = True) -> None:
        if self._rank is not None or self._is_worker:
            return
        self._rank = rank
        os.environ[OWNER_VARIABLE] = str(os.getpid())
        debugging = self.settings.debugging
        debugged = debugging is not None and (debugging.ranks is None or rank in debugging.ranks)
        sizes = _number(*_WORLD_SIZE_VARIABLES), _number(*_LOCAL_SIZE_VARIABLES)
        if "RANK" in os.environ or rank != self._presumed_rank:  # The others would count an outer launcher's tasks.
            sizes = _number("WORLD_SIZE"), _number("LOCAL_WORLD_SIZE")
        elif _number("SLURM_STEP_NUM_NODES") == 1:
            sizes = sizes[0], sizes[1] or sizes[0]
        restarts, marks = _number("TORCHELASTIC_RESTART_COUNT"), tuple(map(os.environ.get, MARKS_OF_A_JOB))
        outlets = (self._outlet(1), self._outlet(2))
        arrival = messages.Arrival(os.getppid(), rank, *sizes, STDLIB, debugged, launched, restarts, marks, outlets)
        receipt = link.tell(self.settings, arrival)
        if receipt is None:
            return
        self._redirect(receipt.pipes, outlets)
        observer = Observer(self._recorder)
        quick: dict[type[messages.Request], Callable[[Any], Any]] = {
            messages.TakeLook: observer.look,
            messages.ListSources: lambda _: stacks.sources(),
            messages.TakeGlimpse: lambda _: observer.glimpse(),
            messages.MeasureSteps: lambda request: self._recorder.steps(request.seconds),
            messages.FindUnused: lambda _: ddp.unused_now(),
            messages.FindModules: lambda request: stacks.files_of(request.names),
        }
        slow: link.Handlers = {messages.Relay: functools.partial(self._answer_visitor, observer)}
        if debugging:
            from .debug.inspector import Inspector

            slow = Inspector().handlers()
        if self.checks and self._attachment:
            from .debug.training import Training

            training = Training(self.settings, self.checks, self._attachment.stop_for)
            quick[messages.SetChecks] = training.set_checks
            slow = {**slow, messages.FingerprintParameter: training.fingerprint}
        self._responder = link.Responder(link.connect(self.settings, "rank"), quick, slow, self._on_job_gone)
        self._record_crashes()
        if self._attachment:
            tensors.has_unfinished_collective = self._recorder.has_unfinished_on_device
            quick[messages.ListAwaitedWorkers] = lambda _: loaders.awaited_workers()
            self._attachment.serve_rank(rank, quick, debugged)

    def _answer_visitor(self, observer: Observer, relay: messages.Relay) -> Any:
        with observer.ignoring_imports():
            from .debug import visiting

            tensors.has_unfinished_collective = self._recorder.has_unfinished_on_device
            return visiting.answer(relay)

    @_harmless
    def join_group(self, rank: int, world_size: int) -> None:
        """`mp.spawn` gives only an index on this node. The process group knows the rank."""
        known = rank if rank >= 0 else _number("RANK")
        if known is None or self._is_worker:
            return
        self.become_rank(known, _has_launcher())
        self._rank, self._in_group, self._last_look = known, True, None
        self._recorder.reopen()
        if self._attachment and self._attachment.debugger:
            self._attachment.debugger.renumber(known, is_rank=True)
        size = world_size if world_size > 0 else _number("WORLD_SIZE")
        link.tell(self.settings, messages.JoinedGroup(known, size, groups.describe()))

    @_harmless
    def create_group(self, name: str, timeout: datetime.timedelta | None) -> None:
        recorder.turn_on(self.settings.recorder_is_ours)
        if timeout:
            groups.timeouts[name] = timeout.total_seconds()

    @_harmless
    def wrap_model(self, model: Any, parameters: Sequence[Any]) -> None:
        ddp.note_wrapping(model, parameters)

    @_harmless
    def leave_group(self, error: Exception | None) -> None:
        if self._rank is None:
            return
        self._last_look = Look(groups=groups.describe(), record=self._recorder.close(_LAST_COLLECTIVES))
        if error is not None and error is not self._reported:
            from . import failure

            link.tell(self.settings, failure.describe(error, self._last_look, True, self.notify))
            self.stop_at(error)

    def _final_look(self) -> Look:
        if self._last_look is None and self._rank is not None and groups.exist():
            return Look(groups=groups.describe(), record=self._recorder.read(_LAST_COLLECTIVES, fresh=True))
        return self._last_look or Look()

    @_harmless
    def become_worker(self, index: int, loop_functions: Collection[tuple[str, str]]) -> None:
        """A rank that waits for its DataLoader is shown with the stacks of the loader's workers."""
        self._is_loader_worker = True
        if self._attachment:
            self._stand_by(index, loop_functions)
        elif (owner := _number(OWNER_VARIABLE)) is not None:
            with contextlib.suppress(OSError):  # The watcher has gone.
                connection = link.connect(self.settings, "worker")
                link.send(connection, messages.WorkerArrival(owner, index))
                self._responder = link.Responder(connection, {messages.TakeLook: look_at_worker}, {}, lambda: None)

    def become_child(self) -> None:
        if self._rank is None:
            self._stand_by()

    @_harmless
    def become_launcher(self, children: int) -> None:
        """A script that spawns the ranks may have been given `RANK` as the number of its node."""
        if self._rank is not None and not self._in_group and "LOCAL_RANK" not in os.environ:
            if self.is_debugged:
                self._stand_by()  # First, so that its debugger has somewhere to go.
            link.tell(self.settings, messages.Deregister())
            if self._responder:
                self._responder.hang_up()
            self._rank = self._presumed_rank = self._responder = None
            del os.environ[OWNER_VARIABLE]
        if self._rank is None and not self._is_worker:
            link.tell(self.settings, messages.Spawning(children))

    def _is_jobs_stream(self, descriptor: int) -> bool:
        with contextlib.suppress(OSError):
            status = os.fstat(descriptor)
            return (status.st_dev, status.st_ino) == self._streams[descriptor - 1]
        return False

    def _outlet(self, descriptor: int) -> str | None:
        with contextlib.suppress(OSError):
            is_piped = stat.S_ISFIFO(os.fstat(descriptor).st_mode) and not self._is_jobs_stream(descriptor)
            if is_piped and self.settings.tethered and sys.platform == "linux":
                return f"/proc/{os.getpid()}/fd/{descriptor}"
        return None

    def _redirect(self, paths: tuple[str, ...], outlets: tuple[str | None, ...]) -> None:
        """Gives the rank pipes of its own, which native code and its workers write to as well."""
        for descriptor, (path, outlet) in enumerate(zip(paths, outlets, strict=False), start=1):
            if path and (outlet or self._is_jobs_stream(descriptor)):
                pipe = os.open(path, os.O_WRONLY)
                os.dup2(pipe, descriptor)
                os.close(pipe)
                if not outlet:
                    status = os.fstat(descriptor)
                    self._streams[descriptor - 1] = (status.st_dev, status.st_ino)

    def _record_crashes(self) -> None:
        """An abort in native code leaves no traceback, and no time to ask."""
        if not faulthandler.is_enabled():
            faulthandler.enable(link.open_crash_log(self.settings))

    def _on_job_gone(self) -> None:
        if self.settings.tethered:
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))

    @_harmless
    def _after_fork(self) -> None:
        self._presumed_rank = None
        if self._rank is None:
            return
        self._rank, self._is_worker = None, True
        if self._responder:
            self._responder.forget()
        self._responder = None

    def _on_uncaught(self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if not self.hand_over(error) or self._print_exception is not sys.__excepthook__:
            stacks.hide_own_frames(error)
            self._print_exception(kind, error, error.__traceback__ or traceback)

    def hand_over(self, error: BaseException) -> bool:
        """Whether the job will show the traceback, in the place where this process would have printed it."""
        self.fail(error)
        return error is self._reported and self._shown_by_job and self._is_jobs_stream(2)

    @_harmless
    def report_lost_item(self, error: Exception) -> None:
        if self._is_loader_worker:
            link.tell(self.settings, messages.LostBatch(Raised(type(error).__name__, str(error))))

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
        from . import failure

        # A launcher's exception only repeats that a rank has failed.
        if self._attachment and (self.is_rank or failure.is_programs_own(error)):
            self._attachment.stop_at(error)

    def stop_in_worker(self, error: BaseException) -> bool:
        with contextlib.suppress(Exception):
            return self._is_loader_worker and self._attachment is not None and self._attachment.stop_at(error)
        return False

    def pass_over(self, error: BaseException) -> None:
        if self._attachment and self._attachment.debugger:
            self._attachment.debugger.pass_over(error)

    def refuse_arguments(self, program: str, message: str, usage: str) -> bool:
        if self._is_worker or _is_launcher():
            return False
        text = f"{usage}{program}: error: {message}\n" if self._is_jobs_stream(2) else None
        return link.tell(self.settings, messages.BadArguments(message, usage, text)) is not None and text is not None

    def _report(self, error: BaseException) -> None:
        if error is self._reported or self._is_worker or not isinstance(error, Exception):
            return
        from . import failure

        self._reported, self._shown_by_job = error, False
        receipt = link.tell(self.settings, failure.describe(error, self._final_look(), False, self.notify))
        self._shown_by_job = receipt is not None and receipt.shown

    @_harmless
    def leave(self) -> None:
        if self.checks:
            self.checks.leave()
        if self._rank is not None:
            link.tell(self.settings, messages.Exit(Look() if self._reported else self._final_look()))
