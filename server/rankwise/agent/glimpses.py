"""Says at a glance whether the rank works or waits for others. It is asked in healthy jobs, so it reads very little."""

import contextlib
import itertools
import threading
import time
from types import FrameType

from ..runtime.protocol.activity import Activity, activity_of, collective_call
from ..runtime.protocol.collectives import BATCH
from ..runtime.protocol.frames import PLUMBING
from ..runtime.protocol.pace import Doing, Glimpse
from . import groups, stacks, threads
from .recorder import Recorder

_INNERMOST = 10
"""Frames. They tell what kind of thing a thread does."""
_TRANSFERS = ("send", "recv", "isend", "irecv", BATCH)


class Glimpses:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._at = self._awake = 0.0

    def take(self, started: int, with_stack: bool) -> Glimpse | None:
        """The recorder's counters have just been read."""
        ident, top = _training_thread()
        if (
            top is None
            or not groups.exist()
            or not (stack := stacks.from_frame(top, None if with_stack else _INNERMOST))
        ):
            return None
        described, now = stacks.describe(stack), time.monotonic()
        activity = activity_of(described, threads.calling(stack[0][0]))
        running, starved = _times(vars(threading)["_active"].get(ident))
        is_asleep = running + starved - self._awake < (now - self._at) / 2
        self._at, self._awake = now, running + starved
        call, queues = collective_call(described), groups.any_queues()
        transfers = (call is not None and call[1] in _TRANSFERS) or any(
            frame.in_torch.startswith("distributed/pipelining/") for frame in described
        )
        if with_stack and not self._recorder.is_on:  # A send may be over too soon to be seen.
            transfers = transfers or any(_names_transfer(frame) for frame, _ in stack)
        doing = _doing(activity, is_asleep, queues, self._recorder.counts_unfinished)
        shown = described if with_stack and doing == "works" else ()
        return Glimpse(doing, now, started, queues, starved, transfers, activity == "loader", shown)


def _doing(activity: Activity, is_asleep: bool, queues: bool, unfinished: bool | None) -> Doing:
    if unfinished or activity in ("collective", "handle"):
        return "waits"
    if not queues:
        return "waits" if activity == "backward" and is_asleep else "works"
    if unfinished is not None or activity in ("host", "loader"):
        return "works"
    # Without counters. Once the GPU's queue is full, any use of it may be a wait.
    return "waits" if activity in ("device", "backward") else "unclear"


def _names_transfer(frame: FrameType) -> bool:
    return stacks.library_of_frame(frame) not in PLUMBING and not set(_TRANSFERS).isdisjoint(frame.f_code.co_names)


def _training_thread() -> tuple[int, FrameType | None]:
    """The main thread, unless that only waits for another, as under Ray Train."""
    tops, main = stacks.innermost_frames(), stacks.main_thread()
    if (
        main in tops
        and stacks.module_of(tops[main]) == "threading"
        and not _has_frame_of(tops[main], "torch.utils.data")
    ):
        others = (ident for ident, top in tops.items() if ident != main and _runs_users_code(top))
        main = next(others, main)
    return main, tops.get(main)


def _has_frame_of(top: FrameType, package: str) -> bool:
    return any(stacks.module_of(frame).startswith(package) for frame, _ in stacks.from_frame(top, _INNERMOST))


def _runs_users_code(top: FrameType) -> bool:
    return any(stacks.library_of_frame(frame) is None for frame, _ in stacks.from_frame(top))


def _times(thread: threading.Thread | None) -> tuple[float, float]:
    """For how long it has run, and for how long it has waited for a CPU. Only Linux tells."""
    with contextlib.suppress(OSError, ValueError):
        with open(f"/proc/self/task/{thread and thread.native_id}/schedstat", "rb", buffering=0) as file:
            running, starved = (int(each) / 1e9 for each in itertools.islice(file.read(128).split(), 2))
        return running, starved
    return 0.0, 0.0
