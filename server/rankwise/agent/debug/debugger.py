"""Fits pydevd, the engine of debugpy, to one process. Only this module and `display` know pydevd's internals.

pydevd's own `justMyCode` would also ignore breakpoints and exceptions in libraries, where a Trainer's loop is. So it
runs unfiltered, and we choose the kind of each step.
"""

import builtins
import contextlib
import dis
import inspect
import os
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from ...runtime.protocol import codec
from ...runtime.protocol.frames import PLUMBING, library_of
from ...runtime.protocol.messages import CatchUp, Follow, Locate, Pause, Release
from ...runtime.protocol.settings import Debugging
from .. import failure, groups, link, stacks
from ..hooks.loaders import held_marker
from . import display, positions
from .conditions import Conditions

pydevd: Any = import_module("pydevd")
_api: Any = import_module("_pydevd_bundle.pydevd_api").PyDevdAPI
_commands: Any = import_module("_pydevd_bundle.pydevd_comm_constants")
_constants: Any = import_module("_pydevd_bundle.pydevd_constants")
_net_command: Any = import_module("_pydevd_bundle.pydevd_net_command")
_Schema: Any = import_module("_pydevd_bundle._debug_adapter.pydevd_base_schema").BaseSchema

_request_step = _api.request_step

_IN_MY_CODE = {
    _commands.CMD_STEP_OVER: _commands.CMD_STEP_OVER_MY_CODE,
    _commands.CMD_STEP_INTO: _commands.CMD_STEP_INTO_MY_CODE,
    _commands.CMD_STEP_RETURN: _commands.CMD_STEP_RETURN_MY_CODE,
}
_ANYWHERE = {mine: plain for plain, mine in _IN_MY_CODE.items()}
_SKIP_UNLESS_STEPPING = 2
_CHANGES_PER_ENGINE = 1 << 20


class _Goal(NamedTuple):
    """Step on until a collective has been started, and the stack is no deeper than `depth`."""

    depth: int
    started: object
    passes: set[tuple[str, int]]
    """Files and rows that the other ranks have stepped through. A breakpoint there has had its turn."""


class _Wakeup(threading.Event):
    """pydevd takes one command each time it is woken, and sleeps 200 ms on those that came meanwhile."""

    def __init__(self, has_work: Callable[[], bool]) -> None:
        super().__init__()
        self._has_work = has_work

    def wait(self, timeout: float | None = None) -> bool:
        return super().wait(0.0005 if self._has_work() else timeout)


class Debugger:
    def __init__(self, settings: Debugging, folder: str, on_exception: Callable[[BaseException], None]) -> None:
        self.just_my_code, self._stop_on_entry = settings.just_my_code, settings.stop_on_entry
        self.conditions = Conditions(lambda number, error: self._send("condition", {"id": number, "error": error}))
        self._marker, self._on_exception = held_marker(folder, os.getpid()), on_exception
        self._engine: Any = None
        self._is_rank = False
        self._goal: _Goal | None = None
        self._pausing = False
        self._leaving: set[int] = set()
        """The threads that are stepping out into a library, to stop at whatever user code comes next."""
        self._stopped_at: BaseException | None = None
        self._passed_over: BaseException | None = None
        self._idents: dict[str, int] = {}
        """Python's ids of suspended threads, by pydevd's."""
        self._observations: dict[int, str] = {}
        """What each thread is about to stop for, by Python's id."""

    def handlers(self) -> link.Handlers:
        return {
            Pause: lambda _: self.pause(),
            Follow: lambda request: self.follow(request.depth, request.out),
            CatchUp: self.catch_up,
            Release: lambda _: self.release(),
            Locate: lambda request: positions.passes() if request.running else positions.of(stacks.standing()),
        }

    def renumber(self, rank: int | None, is_rank: bool) -> None:
        vars(builtins)["__rank__"], self._is_rank = rank, is_rank

    def attach(self, connection: socket.socket) -> None:
        """Returns once the adapter has sent the breakpoints."""
        self.connection = connection
        display.install()
        _api.request_step = lambda api, engine, thread, command: _request_step(
            api, engine, thread, self._step_of(self._idents.get(thread, 0), command)
        )
        _Engine.debugger, pydevd.PyDB = self, _Engine
        # pydevd numbers threads without a lock, so this one gets its number before the engine's threads start.
        _Schema._translate_id_to_dap(pydevd.get_current_thread_id(threading.current_thread()))
        pydevd.settrace(
            host="adapter",
            suspend=False,
            notify_stdin=False,
            dont_trace_start_patterns=tuple(stacks.hidden_folders),
        )
        self._engine = pydevd.get_global_debugger()
        if self._stop_on_entry and self._is_rank:
            _api().stop_on_entry()

    def enter(self, frame: FrameType) -> Any:
        """For a function whose call has brought the debugger in, and which pydevd has therefore not seen start."""
        if not pydevd.PYDEVD_USE_SYS_MONITORING:
            return self._engine.trace_dispatch(frame, "call", None)
        self._engine.set_trace_for_frame_and_parents(threading.get_ident(), frame)
        breakpoint = self._engine.function_breakpoint_name_to_breakpoint.get(frame.f_code.co_name)
        if breakpoint and (not breakpoint.has_condition or self.conditions.holds(breakpoint, frame)):
            self.stop_after_call(frame)
        return None

    def stop_after_call(self, frame: FrameType) -> None:
        """For `breakpoint()` in that frame."""
        pydevd.settrace(suspend=True, trace_only_current_thread=True, stop_at_frame=frame)

    def detach(self) -> None:
        pydevd.stoptrace()

    def forget(self) -> None:
        """In a forked child, which lacks the engine's threads. It can get a debugger of its own afterwards."""
        _constants.after_fork()
        # Or pydevd renews the id later, perhaps between our `arrived` and its `stopped`, which then do not match.
        _constants.clear_cached_thread_id(threading.current_thread())
        stacks.held.clear()
        if self._engine is not None:
            self._engine.pydb_disposed = True
        _constants.set_global_debugger(None)
        pydevd.stoptrace()
        vars(threading.current_thread())["additional_info"] = None
        pydevd.custom_frames_container_init()
        if pydevd.PYDEVD_USE_SYS_MONITORING:
            pydevd.pydevd_sys_monitoring.reset_thread_local_info()
        os.close(self.connection.detach())

    def pass_over(self, error: BaseException) -> None:
        self._passed_over = error

    def stop_at(self, error: BaseException) -> None:
        if stacks.from_traceback(error.__traceback__):
            self._engine.trigger_exception_handler((type(error), error, error.__traceback__), as_uncaught=False)

    def stop_for(self, observation: str) -> None:
        """Suspends the calling thread where it is, in the frame that has called into torch."""
        thread, stack = threading.current_thread(), stacks.from_frame(sys._getframe())
        frame = next((each for each, _ in stack if stacks.library_of_frame(each) not in PLUMBING), stack[0][0])
        info = pydevd.set_additional_thread_info(thread)
        self.release()
        self._leaving.discard(threading.get_ident())
        self._observations[threading.get_ident()] = observation
        # Or what the user evaluates meanwhile would be traced, and would stop again.
        was_monitored = (
            pydevd.PYDEVD_USE_SYS_MONITORING and pydevd.pydevd_sys_monitoring.suspend_current_thread_tracing()
        )
        info.is_tracing += 1
        try:
            self._engine.set_suspend(thread, _commands.CMD_THREAD_SUSPEND)
            self._engine.do_wait_suspend(thread, frame, "line", None)
        finally:
            info.is_tracing -= 1
            if was_monitored:
                pydevd.pydevd_sys_monitoring.resume_current_thread_tracing()
        if info.pydev_step_cmd != -1:  # pydevd has prepared the step while nothing was traced.
            self._engine.set_trace_for_frame_and_parents(thread.ident, frame)
            _renew_monitoring()

    def pause(self) -> None:
        """As a step, not as pydevd's pause: that would hide a breakpoint on the next line if the user changes mind."""
        if not _is_suspended(threading.main_thread()):
            self._goal, self._pausing = None, True
            self._step_from_outside(_commands.CMD_STEP_INTO, None)

    def follow(self, depth: int, out: bool) -> None:
        """Makes a rank that is not suspended stop as if it had stepped over, or out of, its frame at that depth."""
        if not _is_suspended(threading.main_thread()):
            self.release()
            self._step_from_outside(_commands.CMD_STEP_RETURN if out else _commands.CMD_STEP_OVER, depth)

    def _step_of(self, ident: int, command: int) -> int:
        """The kind of step for a suspended thread, given the one that pydevd has chosen."""
        stack = stacks.held.get(ident)
        if not stack or not self._engine.in_project_scope(stack[0][0]):
            return int(_ANYWHERE.get(command, command))
        if command == _commands.CMD_STEP_RETURN_MY_CODE and self._is_called_back(stack):
            self._leaving.add(ident)
            return int(_commands.CMD_STEP_RETURN)
        return command

    def _is_called_back(self, stack: stacks.Stack) -> bool:
        """Whether a library's own loop calls the function, as Trainer's does. The user's call below ends much later."""
        for frame, _ in stack[1:]:
            if self._engine.in_project_scope(frame):
                return False
            if stacks.library_of_frame(frame) not in (*PLUMBING, None) or stacks.starts_child(frame):
                return True
        return False

    def catch_up(self, request: CatchUp) -> None:
        """Applies to the next step."""
        self._goal = _Goal(request.depth, _communicated(), {(frame.filename, frame.row) for frame in request.passes})

    def release(self) -> None:
        self._goal, self._pausing = None, False

    def _step_from_outside(self, command: int, depth: int | None) -> None:
        thread = threading.main_thread()
        stack = stacks.running(stacks.main_thread())
        frame = stack[-min(depth, len(stack))][0] if depth and stack else None
        leaves = (
            command == _commands.CMD_STEP_RETURN and self.just_my_code and self._is_called_back(stack[-(depth or 0) :])
        )
        if leaves:
            self._leaving.add(stacks.main_thread())
        self._set_step(thread, command, frame, stack[0][0] if stack else None, as_given=leaves)
        _renew_monitoring()

    def _set_step(
        self,
        thread: threading.Thread,
        command: int,
        frame: FrameType | None,
        top: FrameType | None,
        as_given: bool = False,
    ) -> None:
        if frame is not None and self.just_my_code and not as_given and self._engine.in_project_scope(frame):
            command = _IN_MY_CODE[command]
        info = pydevd.set_additional_thread_info(thread)
        info.pydev_step_stop = frame
        info.pydev_original_step_cmd = info.pydev_step_cmd = command
        info.update_stepping_info()
        self._engine.set_trace_for_frame_and_parents(thread.ident, top)

    def goes_on(self, thread: Any, frame: FrameType) -> bool:
        """Called when pydevd is about to suspend a thread. Sets the next step instead, if it is not there yet."""
        step: tuple[int, FrameType | None] | None = None
        if thread.ident in self._leaving:
            self._leaving.remove(thread.ident)
            if thread.stop_reason in _IN_MY_CODE and not self._engine.in_project_scope(frame):
                step = _commands.CMD_STEP_INTO_MY_CODE, None
        if step is None and thread.ident == stacks.main_thread() and (self._goal or self._pausing):
            step = self._next_step(thread.stop_reason, stacks.from_frame(frame))
            if step is None:
                self.release()
        if step is None:
            return False
        pydevd.set_additional_thread_info(thread).pydev_state = _constants.STATE_RUN
        self._set_step(thread, *step, frame)
        return True

    def _next_step(self, reason: int, stack: stacks.Stack) -> tuple[int, FrameType | None] | None:
        stepped, goal = reason in _IN_MY_CODE or reason in _ANYWHERE, self._goal
        if goal and stack:
            waited = _communicated() != goal.started
            passed = reason == _commands.CMD_SET_BREAK and (stacks.filename_of(stack[0][0]), stack[0][1]) in goal.passes
            if (stepped or passed) and not (waited and len(stack) <= goal.depth):
                return _commands.CMD_STEP_OVER, stack[-min(goal.depth, len(stack))][0]
        elif stepped and self.just_my_code:
            place = next((frame for frame, _ in stack if stacks.library_of_frame(frame) not in PLUMBING), None)
            if place is not None and place is not stack[0][0]:
                mine = self._engine.in_project_scope(place)
                return (_commands.CMD_STEP_INTO_MY_CODE, None) if mine else (_commands.CMD_STEP_OVER, place)
        return None

    @contextlib.contextmanager
    def holding(self, thread: Any, stack: stacks.Stack) -> Iterator[None]:
        """Tells the adapter where the thread is, just before pydevd's `stopped`, which saves it asking."""
        identifier, info = pydevd.get_current_thread_id(thread), pydevd.set_additional_thread_info(thread)
        stacks.held[thread.ident], self._idents[identifier] = stack, thread.ident
        if not self._is_rank:
            with contextlib.suppress(OSError):
                Path(self._marker).touch()
        body = {
            "threadId": _Schema._translate_id_to_dap(identifier),
            "name": None if thread is threading.main_thread() else thread.name,
            "stack": codec.encode(stacks.describe(stack)),
            "position": codec.encode(positions.of(stack, self._is_rank)),
            "written": info.pydev_original_step_cmd == _commands.CMD_SET_BREAK,
            "observation": self._observations.pop(thread.ident, None),
        }
        self._send("arrived", body)
        try:
            yield
        finally:
            stacks.held.pop(thread.ident, None)
            display.results.clear()
            if not self._is_rank and info.pydev_step_cmd == -1:
                Path(self._marker).unlink(missing_ok=True)

    def _send(self, event: str, body: dict[str, Any]) -> None:
        message = {"type": "event", "event": event, "body": body}
        pydevd.get_global_debugger().writer.add_command(
            _net_command.NetCommand(_commands.CMD_RETURN, 0, message, is_json=True)
        )

    def is_new(self, thread: Any, error: BaseException) -> bool:
        """An exception is seen in up to three places on its way out, and stops at the first."""
        # torch's launcher ends a forked rank with a SignalException.
        if error is self._stopped_at or not isinstance(error, Exception) or type(error).__name__ == "SignalException":
            return False
        self._stopped_at = error
        if error is self._passed_over or not (self._is_rank or failure.is_programs_own(error)):
            return False
        if thread is threading.main_thread():
            self._on_exception(error)
        return True


class _Engine(pydevd.PyDB):  # type: ignore[misc]
    debugger: Debugger
    _made = 0

    def __init__(self) -> None:
        self._wakeups: dict[str, _Wakeup] = {}
        super().__init__()
        self._py_db_command_thread_event = _Wakeup(lambda: not self._cmd_queue["*"].empty())
        # The adapter has no use for `continued`, and on many ranks each message of a step counts.
        self.cmd_factory.make_thread_run_message = lambda *_: _net_command.NULL_NET_COMMAND
        # pydevd's caches, which a forked child inherits, are valid for one value of this.
        self.mtime, _Engine._made = _Engine._made * _CHANGES_PER_ENGINE, _Engine._made + 1

    def connect(self, host: str, port: int) -> None:
        self._client_socket = self.debugger.connection
        self.initialize_network(self.debugger.connection)

    def get_use_libraries_filter(self) -> bool:
        """Asked to choose the kind of a step, and whether "Raised Exceptions" looks into libraries."""
        return self.debugger.just_my_code

    def get_file_type(self, frame: FrameType, paths: tuple[str, str, str] | None = None) -> Any:
        """Before Python 3.12, unfiltered, pydevd traces every generator, which slows small training steps."""
        code = frame.f_code
        in_library = paths and code.co_flags & inspect.CO_GENERATOR and library_of(paths[0])
        if paths and in_library and not self.breakpoints.get(paths[1]):
            catching = self.break_on_caught_exceptions or self.break_on_user_uncaught_exceptions
            if not catching and code.co_name not in self.function_breakpoint_name_to_breakpoint:
                pydevd.global_cache_skips.setdefault(code, _SKIP_UNLESS_STEPPING)
        return super().get_file_type(frame, paths)

    def get_internal_queue_and_event(self, thread_id: str) -> tuple[Any, Any]:
        queue, _ = super().get_internal_queue_and_event(thread_id)
        wakeup = _Wakeup(lambda: not queue.empty() or not _is_suspended(threading.current_thread()))
        return queue, self._wakeups.setdefault(thread_id, wakeup)

    def post_internal_command(self, command: Any, thread_id: str) -> None:
        display.guard_command(command)
        super().post_internal_command(command, thread_id)

    def handle_breakpoint_condition(self, info: Any, breakpoint: Any, frame: FrameType) -> Any:
        if not hasattr(breakpoint, "hit_condition"):  # It is on an exception.
            return super().handle_breakpoint_condition(info, breakpoint, frame)
        return self.debugger.conditions.holds(breakpoint, frame)

    def do_wait_suspend(self, thread: Any, frame: FrameType, event: str, arg: Any, exception_type: Any = None) -> None:
        if self.debugger.goes_on(thread, frame):
            return
        raised = event == "exception" and arg is not None and arg[2] is not None
        with self.debugger.holding(thread, stacks.from_traceback(arg[2]) if raised else stacks.from_frame(frame)):
            # Told that it is uncaught, pydevd would add a note on its outermost frame to the exception's name.
            uncaught = exception_type == _constants.EXCEPTION_TYPE_UNHANDLED
            super().do_wait_suspend(thread, frame, event, arg, None if uncaught else exception_type)

    def do_stop_on_unhandled_exception(self, thread: Any, frame: FrameType, frames_by_id: Any, arg: Any) -> None:
        if self.break_on_uncaught_exceptions and not _ends_normally() and self.debugger.is_new(thread, arg[1]):
            innermost = stacks.from_traceback(arg[2])[0][0]
            super().do_stop_on_unhandled_exception(thread, innermost, frames_by_id, arg)


def _ends_normally() -> bool:
    """Whether the thread's outermost frame is returning.

    Before Python 3.12, pydevd takes the last exception seen there for uncaught, even the one that has ended a `for`.
    """
    frame = sys._getframe()
    while frame.f_back is not None:
        frame = frame.f_back
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] == "RETURN_VALUE"


def _renew_monitoring() -> None:
    if pydevd.PYDEVD_USE_SYS_MONITORING:
        pydevd.pydevd_sys_monitoring.update_monitor_events(suspend_requested=True)
        pydevd.pydevd_sys_monitoring.restart_events()


def _communicated() -> object:
    """Changes whenever the rank starts a collective, sends or receives. NCCL's own count leaves the last two out."""
    return groups.started(), groups.transfers


def _is_suspended(thread: threading.Thread) -> bool:
    return bool(pydevd.set_additional_thread_info(thread).pydev_state == _constants.STATE_SUSPEND)
