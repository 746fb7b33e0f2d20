"""Turns torch's flight recorder on, and reads it. All of this is private API, so a failure only costs evidence."""

import contextlib
import functools
import linecache
import os
import pickle
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from ..runtime.protocol.collectives import Collective, Record, Side
from ..runtime.protocol.entries import Entry, read_entries
from ..runtime.protocol.frames import PLUMBING, Frame, Stack, library_of, without_plumbing
from ..runtime.protocol.pace import Steps
from ..runtime.protocol.settings import OLD_RECORDER_VARIABLE, RECORDER_SIZE, RECORDER_VARIABLE
from ..runtime.protocol.steps import steps_in
from . import groups, stacks

_DUMPS: dict[Side, str] = {"host": "_dump_fr_trace", "device": "_dump_nccl_trace"}
_BLOCKING_WAIT = ("TORCH_NCCL_BLOCKING_WAIT", "NCCL_BLOCKING_WAIT")
_NATIVE_STACKS = ("TORCH_FR_CPP_STACK", "TORCH_NCCL_TRACE_CPP_STACK")
_FRESH_FOR = 1.0
_FRAMES_KEPT = 5
_LONGEST_CALL = 8
_ASYNCHRONOUS = re.compile(r"async_op(?!\s*=\s*False)|\bi(send|recv)\b|batch_isend_irecv")


def _native() -> Any:
    return sys.modules["torch"]._C._distributed_c10d


def _is_set(names: tuple[str, ...]) -> bool:
    return any(os.environ.get(name, "").lower() in ("1", "y", "yes", "t", "true") for name in names)


def turn_on(is_ours: bool) -> None:
    """As a group is made, by when a script has made its own choice. `is_ours`: the watcher has set the old variable."""
    ours = is_ours and os.environ.get(OLD_RECORDER_VARIABLE) == str(RECORDER_SIZE)
    if ours and (RECORDER_VARIABLE in os.environ or hasattr(_native(), _DUMPS["host"])):
        os.environ.setdefault(RECORDER_VARIABLE, os.environ.pop(OLD_RECORDER_VARIABLE))


@contextlib.contextmanager
def _without_the_compiler() -> Iterator[None]:
    """To name an entry's frames, torch asks for `torch._inductor`, which would import 800 modules into the program."""
    namespace, reader = vars(sys.modules["torch"]), (os.getpid(), threading.get_ident())
    lazily = namespace.get("__getattr__")
    if lazily is None:
        yield
        return

    def only_for_the_program(name: str) -> Any:
        if (os.getpid(), threading.get_ident()) == reader:
            raise AttributeError(name)
        return lazily(name)

    namespace["__getattr__"] = only_for_the_program
    try:
        yield
    finally:
        namespace["__getattr__"] = lazily


@functools.lru_cache(maxsize=1024)
def _site(frames: tuple[tuple[str, int, str], ...]) -> tuple[Stack, bool, bool]:
    """Where a collective was started, whether it may be asynchronous, and whether the call was `barrier`."""
    hidden = tuple(stacks.hidden_folders)
    stack = tuple(
        Frame(name if name.startswith("<") else os.path.abspath(name), row, function, library_of(name))
        for name, row, function in frames
        if not name.startswith(hidden)
    )
    inside = next((index for index, frame in enumerate(stack) if "c10d" not in frame.in_torch), len(stack))
    statement = _statement(stack[inside]) if inside < len(stack) else ""
    overlapped = bool(_ASYNCHRONOUS.search(statement)) or any("functional_coll" in each.in_torch for each in stack[:3])
    outside = without_plumbing(stack)
    kept = [frame for index, frame in enumerate(outside) if frame.library is None or not index]
    is_barrier = bool(inside) and stack[0].function == "barrier"
    return tuple(frame for frame in kept if frame.library not in PLUMBING)[:_FRAMES_KEPT], overlapped, is_barrier


def _statement(frame: Frame) -> str:
    text = ""
    for row in range(frame.row, frame.row + _LONGEST_CALL):
        text += linecache.getline(frame.filename, row)
        if text.count("(") <= text.count(")"):
            break
    return text


def _locate(collective: Collective, entry: Entry) -> Collective:
    if "frames" not in entry:
        return replace(collective, overlapped=True)
    frames = tuple((frame["filename"], frame["line"], frame["name"]) for frame in entry["frames"])
    stack, overlapped, is_barrier = _site(frames)
    if is_barrier:  # Older releases record NCCL's barrier as the all-reduce that it is.
        collective = replace(collective, name="barrier", shape=None, dtype=None)
    return replace(collective, stack=stack, overlapped=overlapped)


class Recorder:
    def __init__(self, notify: Callable[[str], None]) -> None:
        self._notify = notify
        self._reading = threading.RLock()
        """The agent's thread reads, and so does the program's as it ends."""
        self._broken: set[Side] = set()
        self._earlier: dict[Side, int] = {}
        """The last entry of a default group that has since been destroyed."""
        self._closed: dict[Side, int] = {}
        self._entries: dict[Side, list[Entry]] = {}
        self._record: Record | None = None
        self._counters: object = None
        self._read_at = 0.0
        self.counts_unfinished: bool | None = None
        """Whether the last counters showed an unfinished collective on the GPU. None if there are none for it."""

    def _readable(self) -> list[Side]:
        # The recorder reads its settings on first use, which has to be the program's.
        if not groups.exist() or os.environ.get(RECORDER_VARIABLE, os.environ.get(OLD_RECORDER_VARIABLE)) == "0":
            return []
        # With blocking waits nothing retires NCCL's entries, and they point at CUDA events that have been freed or
        # reused. Reading them could crash the rank. Such a rank waits inside the call, so its stack says enough.
        unsafe = {"device"} if _is_set(_BLOCKING_WAIT) else set()
        return [side for side, name in _DUMPS.items() if hasattr(_native(), name) and side not in self._broken | unsafe]

    @contextlib.contextmanager
    def _giving_up_on_error(self, side: Side) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if stacks.is_raised_by_program(error):  # By a signal handler.
                raise
            self._broken.add(side)
            self._notify(
                f"Cannot read the flight recorder of torch {sys.modules['torch'].__version__} ({error!r}), so hangs "
                "are judged from stacks alone. Rankwise supports torch 2.4 and newer."
            )

    def _dump(self, side: Side, entries: bool) -> dict[str, Any]:
        # Naming native frames can take minutes.
        with_frames = entries and not _is_set(_NATIVE_STACKS)
        with _without_the_compiler() if with_frames else contextlib.nullcontext():
            dump: dict[str, Any] = pickle.loads(getattr(_native(), _DUMPS[side])(entries, with_frames, False))
        return dump

    def counters(self) -> list[int]:
        """These change whenever a collective starts or finishes here. Empty if torch does not keep them."""
        counters: list[int] = []
        unfinished = []
        for side in self._readable():
            with self._giving_up_on_error(side):
                for status in self._dump(side, entries=False).get("pg_status", {}).values():
                    counters += [int(status["last_enqueued_collective"]), int(status["last_completed_collective"])]
                    unfinished += [counters[-2] != counters[-1]] if side == "device" else []
        self.counts_unfinished = any(unfinished) if unfinished else None
        return counters

    @property
    def is_on(self) -> bool:
        readable = self._readable()
        return "device" in readable if groups.any_queues() else "host" in readable

    def steps(self, seconds: float) -> Steps | None:
        """Of the last so many seconds. None without a recorder."""
        with self._reading:
            described, recorders = groups.describe(), []
            for side in self._readable():
                with self._giving_up_on_error(side):
                    entries = self._dump(side, entries=True).get("entries", [])
                    recorders.append([each for each in entries if each["record_id"] > self._earlier.get(side, -1)])
            busiest = max(recorders, key=len, default=None)
            return (
                steps_in(busiest, described, seconds, time.time_ns()) if busiest and "frames" in busiest[-1] else None
            )

    def has_unfinished_on_device(self) -> bool:
        return any(each.side == "device" for each in self.read(0).pending) if "device" in self._readable() else False

    @property
    def fingerprint(self) -> object:
        """Of the last reading. Where there are no counters, only this shows that sends or receives have gone on."""
        last = [entries[-1].get("record_id") for entries in self._entries.values() if entries]
        return None if self._record is None else (last, len(self._record.pending))

    def read(self, history: int, fresh: bool = False) -> Record:
        """A dump holds the GIL for some 50 ms, so it is repeated only when it may have changed."""
        with self._reading:
            self._record = None if fresh else self._record
            return self._read(history)

    def _read(self, history: int) -> Record:
        counters = self.counters()
        # An entry is retired a moment apart from the counters' change, so a pending one is not trusted for long.
        doubtful = not counters or (self._record is not None and bool(self._record.pending))
        old = time.monotonic() - self._read_at > _FRESH_FOR
        if self._record is None or (groups.started(), counters) != self._counters or (doubtful and old):
            self._counters, self._read_at = (groups.started(), counters), time.monotonic()
            self._entries, self._record = {}, None
            for side in self._readable():
                with self._giving_up_on_error(side):
                    self._entries[side] = self._dump(side, entries=True).get("entries", [])
        if self._record is None or history:
            record = self._parse(history)
            self._record = replace(record, history=())
            return record
        return self._record

    def _parse(self, history: int) -> Record:
        described, record = groups.describe(), Record()
        for side, entries in self._entries.items():
            with self._giving_up_on_error(side):
                current = [entry for entry in entries if entry["record_id"] > self._earlier.get(side, -1)]
                # One collective can be under way with no entry yet. Any more, and the recorder is off after all.
                if entries or all(group.started.get(side, 0) <= 1 for group in described.values() if group.timeout):
                    record += Record(covers=(side,)) + read_entries(current, described, history, _locate)
        return record

    def close(self, history: int) -> Record:
        """The last reading before the groups are destroyed. Their successors will have the same names."""
        with self._reading:
            record = self.read(history, fresh=True)
            self._closed = {side: entries[-1]["record_id"] for side, entries in self._entries.items() if entries}
            return record

    def reopen(self) -> None:
        """A new default group is being made."""
        with self._reading:
            self._earlier, self._closed, self._record = self._earlier | self._closed, {}, None
