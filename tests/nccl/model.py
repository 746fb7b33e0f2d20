"""A model of one rank's GPU under torch's NCCL backend, written from reading ProcessGroupNCCL. It needs no torch.

- Starting an operation returns at once. It runs when those before it on its communicator, and on the stream of the
  thread that started it, have finished. Each thread has a stream of its own.
- Collectives pair by position and size, not by line. A barrier is an all-reduce of one float. A mismatch never ends.
- A communicator is made at first use, before anything is recorded, and needs all its ranks.
- The recorder's entries have the form of the release that the profile names.

Ranks meet on a board: any mapping that they share.
"""

import math
import time
from collections import Counter
from dataclasses import dataclass, field

PROFILES = ("2.13", "2.4", "2.3", "off", "blocking")
"""The last two are 2.13, with the recorder turned off by the user and with TORCH_NCCL_BLOCKING_WAIT=1."""
VARIABLES = {"off": {"TORCH_FR_BUFFER_SIZE": "0"}, "blocking": {"TORCH_NCCL_BLOCKING_WAIT": "1"}}


@dataclass(eq=False)
class Operation:
    name: str
    group: str
    members: tuple[int, ...]
    shape: tuple[int, ...] = (1,)
    dtype: str = "Float"
    peer: int | None = None
    parts: list["Operation"] = field(default_factory=list)
    payload: object = None
    on_finish: object = None
    """Gets the payloads of all members, or of the sender."""
    frames: list[dict] = field(default_factory=list)
    position: int = 0
    after: list["Operation"] = field(default_factory=list)
    posted: bool = False
    finished: bool = False
    started_at: float = 0.0

    @property
    def signature(self):
        name = "all_reduce" if self.name == "barrier" else self.name
        return name, math.prod(self.shape), self.dtype


class Device:
    def __init__(self, rank, board, profile="2.13", size=2000):
        self.rank, self.board, self.profile, self.size = rank, board, profile, size
        self.unfinished = []
        self.collectives, self._transfers, self._positions, self._operations = (
            Counter(),
            Counter(),
            Counter(),
            Counter(),
        )
        self._streams, self._last = {}, {}
        self._entries, self._recorded, self._status = [], 0, {}

    @property
    def is_old(self):
        return self.profile in ("2.3", "2.4")

    def communicator(self, operation):
        pair = operation.peer is not None and tuple(sorted((self.rank, operation.peer)))
        return operation.group, pair or operation.members, bool(pair)

    def count(self, operation):
        """torch does this before it connects. Older releases count a batch of sends and receives as a collective."""
        is_p2p = operation.peer is not None or (operation.parts and not self.is_old)
        (self._transfers if is_p2p else self.collectives)[operation.group] += 1

    def connect(self, operation):
        """Returns whether the communicator is made. Until then the caller blocks."""
        communicator = self.communicator(operation)
        if ("connect", communicator, self.rank) not in self.board:
            self.board["connect", communicator, self.rank] = True
        return not self.unconnected(operation)

    def unconnected(self, operation):
        communicator = self.communicator(operation)
        return [rank for rank in communicator[1] if ("connect", communicator, rank) not in self.board]

    def start(self, operation, thread, asynchronous):
        for part in operation.parts or [operation]:
            queue = (part.group, part.name, part.peer) if part.peer is not None else part.group
            self._positions[queue] += 1
            part.position = self._positions[queue]
            self._operations[operation.group] += 1
            self._record(part, part if part is operation else None)
        if operation.parts:
            self._record(operation, operation)
        communicator = self.communicator(operation)
        operation.after = [*self._streams.get(thread, ()), *self._last.get(communicator, ())]
        operation.started_at, self._last[communicator] = time.monotonic(), [operation]
        if not asynchronous:
            self._streams[thread] = [operation]
        self.unfinished.append(operation)

    def wait(self, operation, thread):
        """`work.wait()` makes the stream wait, not the thread."""
        self._streams[thread] = [*self.awaited_by(thread), operation]

    def awaited_by(self, thread):
        """What has to finish before the thread can read from the GPU."""
        return [operation for operation in self._streams.get(thread, ()) if not operation.finished]

    def _key(self, part, rank):
        if part.peer is None:
            return part.group, part.position, rank
        ends = (self.rank, part.peer) if part.name == "send" else (part.peer, self.rank)
        return part.group, *ends, part.position, rank

    def lacks(self, operation):
        """The ranks that have not put their side on the board, and those that have put something else."""
        absent, clashing = set(), set()
        for part in operation.parts or [operation]:
            for rank in part.members if part.peer is None else [part.peer]:
                if self._key(part, rank) not in self.board:
                    absent.add(rank)
                elif (
                    self.board[self._key(part, rank)][0][part.peer is not None :]
                    != part.signature[part.peer is not None :]
                ):
                    clashing.add(rank)
        return absent - {self.rank}, clashing

    def counterpart(self, operation, rank):
        """What is unfinished here that pairs with an operation of that other rank."""
        opposite = {"send": "recv", "recv": "send"}
        wanted = {
            (part.group, part.position, *((None, None) if part.peer is None else (opposite[part.name], rank)))
            for part in operation.parts or [operation]
            if part.peer in (None, self.rank)
        }
        for own in self.unfinished:
            for part in own.parts or [own]:
                if (part.group, part.position, None if part.peer is None else part.name, part.peer) in wanted:
                    return own
        return None

    def advance(self):
        """Returns whether anything has happened."""
        moved = False
        for operation in list(self.unfinished):
            if not all(earlier.finished for earlier in operation.after):
                continue
            if not operation.posted:
                for part in operation.parts or [operation]:
                    self.board[self._key(part, self.rank)] = (part.signature, part.payload and part.payload())
                operation.posted = moved = True
            if not any(self.lacks(operation)):
                self._finish(operation)
                moved = True
        return moved

    def _finish(self, operation):
        for part in operation.parts or [operation]:
            if part.on_finish:
                ranks = part.members if part.peer is None else [part.peer]
                part.on_finish([self.board[self._key(part, rank)][1] for rank in ranks])
        operation.finished, operation.after = True, []
        self.unfinished.remove(operation)
        if status := self._status.get(operation.group):
            status["last_completed_collective"] += 1

    def _record(self, operation, completes_with):
        if not self.size:
            return
        name, group = operation.name, operation.group
        if operation.peer is not None:
            arrow = "->" if name == "send" else "<-"
            name = f"{name} {operation.members.index(self.rank)}{arrow}{operation.members.index(operation.peer)}"
        elif name == "barrier":
            name = "all_reduce" if self.is_old else "all_reduce_barrier"
        entry = {
            "record_id": self._recorded,
            "pg_id": int(group),
            "process_group": (group, "default_pg" if group == "0" else "undefined"),
            "collective_seq_id": self.collectives[group],
            "p2p_seq_id": self._transfers[group],
            "op_id": self._operations[group],
            "profiling_name": f"nccl:{name}",
            "time_created_ns": time.time_ns(),
            "input_sizes": [] if operation.parts else [list(operation.shape)],
            "input_dtypes": [] if operation.parts else [operation.dtype],
            "is_p2p": operation.peer is not None,
            "frames": operation.frames,
        }
        self._recorded += 1
        self._entries = [*self._entries, (entry, completes_with)][-self.size :]
        if self.profile != "blocking" and completes_with:
            status = self._status.setdefault(group, {"last_enqueued_collective": 0, "last_completed_collective": 0})
            status["last_enqueued_collective"] += 1

    def dump(self, with_entries=True, with_frames=True):
        dump = {"version": "2.1" if self.is_old else "2.10"}
        if not self.is_old:
            dump["pg_status"] = {group: dict(status) for group, status in list(self._status.items())}
        if with_entries:
            dump["entries"] = [self._entry(entry, operation, with_frames) for entry, operation in self._entries]
        return dump

    def _entry(self, entry, operation, with_frames):
        finished = operation is not None and operation.finished
        state = {"state": "completed" if finished else "scheduled", "retired": finished and self.profile != "blocking"}
        return {key: value for key, value in entry.items() if with_frames or key != "frames"} | state
