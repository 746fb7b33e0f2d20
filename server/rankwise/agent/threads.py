"""Describes each thread of a rank: where it is, whether it has moved, and whether it could communicate."""

import ast
import contextlib
import functools
import itertools
import linecache
import math
import re
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import CodeType, FrameType, ModuleType

from ..runtime.protocol import frames
from ..runtime.protocol.activity import Activity, activity_of
from ..runtime.protocol.collectives import HANDLE, Collective
from ..runtime.protocol.snapshot import Thread
from . import callbacks, groups, inert, polling, stacks

_LOOKS_KEPT, _MOVES_OF_THE_BUSY = 6, 3
_SLEEPERS_CPU_TIME = 0.002
_SHORTEST_NAP = 0.04
_TIMED_WAIT = re.compile(r"\.wait\((?!\))")


@dataclass
class _Trail:
    """What earlier looks have seen of one thread."""

    position: object = None
    still_since: float = 0.0
    place: object = None
    placed_since: float = 0.0
    stack: frames.Stack | None = None
    moves: deque[bool] = field(default_factory=lambda: deque(maxlen=_LOOKS_KEPT))
    polls: deque[bool] = field(default_factory=lambda: deque(maxlen=_LOOKS_KEPT))
    moved_on_at: float = -math.inf
    cpu_time: float | None = None
    seen_at: float = 0.0
    asleep: bool = False


class Threads:
    def __init__(self) -> None:
        self._trails: dict[int, _Trail] = {}

    def forget(self) -> None:
        """The rank has advanced, so its threads have not stood still, even if they are on the same lines again."""
        self._trails.clear()

    def describe(self) -> tuple[Thread, ...]:
        # Not `threading.enumerate`, which pydevd patches on some Pythons so as to hide its own threads.
        known: dict[int, threading.Thread] = vars(threading)["_active"].copy()
        held, main = stacks.held.copy(), stacks.main_thread()
        running = {ident: stacks.from_frame(top) for ident, top in stacks.innermost_frames().items()}
        first = main if main in held else next(iter(held), main)
        idents = sorted((ident for ident, stack in running.items() if stack), key=lambda ident: ident != first)
        self._trails = {ident: self._trails.get(ident) or _Trail() for ident in idents}
        return tuple(
            self._describe(self._trails[ident], known.get(ident), running[ident], held.get(ident), running)
            for ident in idents
            if not getattr(known.get(ident), "is_pydev_daemon_thread", False)
        )

    def _describe(
        self,
        trail: _Trail,
        thread: threading.Thread | None,
        running: stacks.Stack,
        held: stacks.Stack | None,
        others: dict[int, stacks.Stack],
    ) -> Thread:
        now, stack = time.monotonic(), stacks.describe(running)
        position = [(id(frame.f_code), frame.f_lasti) for frame, _ in running]
        if position != trail.position:
            trail.position, trail.still_since = position, now
        if (place := [frame for frame in stack if frame.library is None]) != trail.place:
            trail.place, trail.placed_since = place, now
        trail.moves.append(trail.stack not in (None, stack))
        trail.polls.append(polling.is_polling(running, stack))
        if trail.moves[-1] and not trail.polls[-1]:
            trail.moved_on_at = now
        trail.stack = stack
        if now - trail.seen_at > _SHORTEST_NAP:
            before, trail.cpu_time, trail.seen_at = trail.cpu_time, _cpu_time(thread), now
            trail.asleep = before is not None and (trail.cpu_time or 0) - before < _SLEEPERS_CPU_TIME
        activity = _waits_for_thread(running, others) or activity_of(stack, calling(running[0][0]))
        call = groups.call_in(running) if activity == "collective" else None
        if activity == "handle" and _holds_work(running[0][0]):
            call = Collective(HANDLE)
        is_main = thread is threading.main_thread()
        return Thread(
            stacks.describe(held) if held else stack,
            activity,
            call,
            name=None if is_main else thread.name if thread else "(native)",
            daemon=thread is None or thread.daemon,
            bystander=activity != "collective" and not _may_communicate(thread, running),
            still_for=now - trail.still_since,
            at_place_for=now - trail.placed_since,
            busy=sum(trail.moves) >= _MOVES_OF_THE_BUSY,
            polling=all(trail.polls),
            idle_for=now - trail.moved_on_at,
            timed=activity == "handle" and bool(_TIMED_WAIT.search(_line(running[0][0]))),
            asleep=trail.asleep,
        )


def _cpu_time(thread: threading.Thread | None) -> float | None:
    # `pthread_getcpuclockid` may crash on a thread that has just ended. This is the number that it gives on Linux.
    if sys.platform == "linux" and thread and thread.native_id:
        with contextlib.suppress(OSError):
            return time.clock_gettime((~thread.native_id << 3) | 6)
    return None


def calling(frame: FrameType) -> str:
    """What the frame is calling, such as `.item(`. Python 3.10 knows only the line."""
    return _call_at(frame.f_code, frame.f_lasti) or _line(frame)


def _line(frame: FrameType) -> str:
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno or 0)


@functools.lru_cache(maxsize=256)
def _call_at(code: CodeType, offset: int) -> str | None:
    positions: Iterable[tuple[int | None, ...]] = getattr(code, "co_positions", tuple)()
    row, end_row, column, end_column = next(itertools.islice(positions, max(offset, 0) // 2, None), (None,) * 4)
    if not (row and end_row and end_column) or column is None:
        return None
    lines = [linecache.getline(code.co_filename, each).encode() for each in range(row, end_row + 1)]
    lines[-1] = lines[-1][:end_column]
    try:
        node = ast.parse(b"(" + b"".join(lines)[column:] + b")", mode="eval").body
    except (SyntaxError, ValueError):
        return None
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return f".{node.func.attr}("
    return f"{node.func.id}(" if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None


def _waits_for_thread(stack: stacks.Stack, others: dict[int, stacks.Stack]) -> Activity | None:
    top = stack[0][0]
    name = top.f_code.co_name
    if stacks.module_of(top) != "threading" or name not in ("wait", "join", "_wait_for_tstate_lock", "_shutdown"):
        return None
    if top.f_locals.get("timeout") not in (None, -1):
        return None
    if name == "wait":
        return "parked"
    # A thread that cannot communicate is not judged, and may end at any time.
    awaited = top.f_locals.get("self")
    return "joining" if awaited is None or _may_communicate(awaited, others.get(awaited.ident, [])) else "host"


def _holds_work(frame: FrameType) -> bool:
    """Whether a frame waits on a handle of torch's, such as that of an `isend` or `irecv`."""
    work = getattr(sys.modules.get(groups.C10D), "Work", None)
    line = _line(frame)
    if work is None or ".wait(" not in line:
        return False
    variables = frame.f_locals
    named = (*frame.f_code.co_varnames, *frame.f_code.co_names)
    values = [variables.get(name) for name in named if f"{name}.wait(" in line or f"{name}[" in line]
    values += [value[0] for value in values if type(value) in (list, tuple) and value]
    return "isend(" in line or "irecv(" in line or any(issubclass(type(value), work) for value in values)


def _may_communicate(thread: threading.Thread | None, stack: stacks.Stack) -> bool:
    """A wrong no could get a healthy job ended, so any doubt is a yes."""
    if thread is None or isinstance(thread, threading.Timer):
        return True  # Such as autograd's thread for a GPU.
    awaited = callbacks.namespaces(stack)
    if awaited is None or any(map(_may_call_torch, awaited)):
        return True
    code = [frame for frame, _ in stack if stacks.library_of_frame(frame) != "stdlib"]
    if not code:
        return False
    if all(stacks.library_of_frame(frame) for frame in code):
        return any(_knows_torch(frame.f_globals) for frame in code)
    # A pool's thread goes on to other tasks, and the main thread to the rest of the program.
    dedicated = thread is not threading.main_thread() and not any(
        stacks.module_of(frame).startswith(("concurrent.", "multiprocessing.", "asyncio.", "sched"))
        for frame, _ in stack
    )
    return not (dedicated and inert.is_inert(code[-1].f_code, code[-1].f_globals))


def _may_call_torch(namespace: callbacks.Namespace) -> bool:
    if str(namespace.get("__name__")).partition(".")[0] in sys.stdlib_module_names:
        return False
    return frames.library_of(str(namespace.get("__file__"))) is None or _knows_torch(namespace)


def _knows_torch(namespace: callbacks.Namespace) -> bool:
    """Whether a library's module, given by its globals, could start a collective."""
    module = str(namespace.get("__name__"))
    if module.startswith("torch."):
        return not module.startswith(
            ("torch.utils.data.", "torch._inductor.compile_worker.", "torch.utils.tensorboard")
        )
    imported = (vars(value) for value in list(namespace.values()) if type(value) is ModuleType)
    return any(str(each.get("__name__")).partition(".")[0] == "torch" for each in imported)
