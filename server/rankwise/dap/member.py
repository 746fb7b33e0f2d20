"""One process as a member of the session: its debugger, and its suspended threads."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from rankwise.dap import wire
from rankwise.dap.latecomers import Departure
from rankwise.dap.wire import Message, RequestError
from rankwise.runtime.diagnosis.labels import grouped, numbers, ranks_label
from rankwise.runtime.node.companion import Companion
from rankwise.runtime.node.rank import Rank
from rankwise.runtime.protocol.codec import decode
from rankwise.runtime.protocol.frames import PLUMBING, Frame, Stack, place_of
from rankwise.runtime.protocol.positions import Position

OBSERVATION_FILTERS = {"non-finite": "Non-finite values", "replicas-diverged": "Replicas diverge"}
"""The kinds of observation that ranks can stop for. Each is the id of an exception filter, and a stop's reason."""


@dataclass(eq=False)
class Stop:
    """A thread that pydevd has suspended."""

    member: "Member"
    native_id: int
    thread_id: int
    """As the editor knows it."""
    thread_name: str | None
    """None for the main thread."""
    stack: Stack
    event: Message
    position: Position = field(default_factory=Position)
    frames: list[Message] | None = None
    """pydevd's, once asked for."""
    announced: bool = False
    """The editor has been shown it, though a step by other ranks may hide it for a while."""

    @property
    def reason(self) -> str:
        return str(self.event["reason"])

    @property
    def is_for_observation(self) -> bool:
        return self.reason in OBSERVATION_FILTERS


class Member:
    """`rank` is its process, which may be a `Companion`, and may change from the one to the other."""

    def __init__(self, rank: Rank, thread_id: int, new_thread_id: Callable[[], int]) -> None:
        self.rank, self.thread_id = rank, thread_id
        self.stops: dict[int, Stop] = {}
        """By pydevd's id of the thread."""
        self.ready = False
        """Its debugger has our breakpoints."""
        self.expected = False
        """We have asked it to stop, by a step or a pause, and it has not yet."""
        self.blocked: str | None = None
        """What it waits in, once that is sure."""
        self.coming: str | None = None
        """`on its way`, or `running`, while a stop is shown without it."""
        self.seen_at: Position | None = None
        """At the last look, if it is not stopped."""
        self.missed: list[Departure] = []
        """How the others have left the stops that it has yet to reach."""
        self.baseline: Mapping[str, int] | None = {}
        """Its passes when the ranks were last together. None if the breakpoints have changed since."""
        self.values: dict[int, Any] = {}
        """What the numbers mean that the editor was given for frames and variables, until the rank moves."""
        self._new_thread_id = new_thread_id
        self._thread_ids: dict[int, int] = {}
        self._writer: asyncio.StreamWriter | None = None
        self._numbers = itertools.count(1)
        self._responses: dict[int, asyncio.Future[Message]] = {}
        self._callbacks: dict[int, Callable[[Message], None]] = {}
        self._arrivals: dict[int, Message] = {}

    @property
    def number(self) -> int:
        """A companion has its rank's, or else -1."""
        return ((self.companion and self.companion.owner) or self.rank).number

    @property
    def companion(self) -> Companion | None:
        return self.rank if isinstance(self.rank, Companion) else None

    @property
    def name(self) -> str:
        return self.rank.name

    @property
    def order(self) -> tuple[int, int, int]:
        """Each rank comes before its workers."""
        companion = self.companion
        return (
            self.number,
            -2 if companion is None else -1 if companion.index is None else companion.index,
            self.thread_id,
        )

    @property
    def position(self) -> Position | None:
        return self.stop.position if self.stop else self.seen_at

    @property
    def stop(self) -> Stop | None:
        """The one that the agent too takes for the rank's place: the main thread's, else the first."""
        return min(self.stops.values(), key=lambda stop: stop.thread_name is not None, default=None)

    @property
    def stack(self) -> Stack:
        return self.stop.stack if self.stop else self.rank.stack

    @property
    def place(self) -> Frame | None:
        """Where it was last seen, if it is not stopped."""
        stack = self.stack or self.rank.last_stack
        if self.companion:  # If it was forked, its parent's frames lie below its own.
            stack = tuple(itertools.takewhile(lambda frame: not frame.starts_child, stack))
            return next((frame for frame in stack if frame.library not in PLUMBING), None)
        return place_of(stack)

    def connect(self, writer: asyncio.StreamWriter) -> None:
        self._writer = writer

    def send(self, command: str, /, **arguments: Any) -> asyncio.Future[Message]:
        """Sends at once, so requests keep their order. The future holds the whole response, even a failed one."""
        return self.send_then(None, command, arguments)

    def send_then(
        self, callback: Callable[[Message], None] | None, command: str, arguments: Message
    ) -> asyncio.Future[Message]:
        """`callback` gets the response before any later message is handled."""
        number = next(self._numbers)
        response: asyncio.Future[Message] = asyncio.get_running_loop().create_future()
        if self._writer is None or self._writer.is_closing():
            response.set_result(self._gone())
        else:
            self._responses[number] = response
            self._callbacks |= {number: callback} if callback else {}
            self._writer.write(
                wire.encode({"seq": number, "type": "request", "command": command, "arguments": arguments})
            )
        return response

    async def request(self, command: str, /, **arguments: Any) -> Message:
        response = await self.send(command, **arguments)
        body: Message = response.get("body") or {}
        if not response["success"]:
            raise RequestError(response.get("message") or body.get("result") or f"{command} failed")
        return body

    def _gone(self) -> Message:
        return {"success": False, "message": f"{self.name} has exited"}

    async def listen(
        self, reader: asyncio.StreamReader, on_stop: Callable[[Stop], None], on_event: Callable[[Message], None]
    ) -> None:
        try:
            with contextlib.suppress(wire.MalformedMessageError, wire.BrokenStreamError):
                while message := await wire.read(reader):
                    if message["type"] == "response":
                        self._callbacks.pop(message["request_seq"], lambda _: None)(message)
                        response = self._responses.pop(message["request_seq"], None)
                        if response and not response.done():
                            response.set_result(message)
                    elif message.get("event") == "arrived":
                        self._arrivals[message["body"]["threadId"]] = message["body"]
                    elif message.get("event") == "stopped" and message["body"]["threadId"] in self._arrivals:
                        on_stop(self._record_stop(message["body"]))
                    else:
                        on_event(message)
        finally:
            self._writer, self.ready = None, False
            for response in self._responses.values():
                if not response.done():
                    response.set_result(self._gone())

    def _record_stop(self, event: Message) -> Stop:
        native_id = event["threadId"]
        arrival = self._arrivals.pop(native_id)
        if arrival["written"]:
            event["reason"] = "breakpoint"  # pydevd carries out `breakpoint()` as a step.
        if kind := arrival["observation"]:
            event = {
                "reason": kind,
                "description": f"Paused: {OBSERVATION_FILTERS[kind].lower()}",
                "threadId": native_id,
            }
        if arrival["name"] is not None and native_id not in self._thread_ids:
            self._thread_ids[native_id] = self._new_thread_id()
        thread_id = self._thread_ids.get(native_id, self.thread_id)
        stack = tuple(decode(Frame, frame) for frame in arrival["stack"])
        position = decode(Position, arrival["position"])
        self.stops[native_id] = Stop(self, native_id, thread_id, arrival["name"], stack, event, position)
        return self.stops[native_id]


def label(members: Iterable[Member]) -> str:
    """`ranks 0-1`, or `ranks 0-1, worker 0; rank 1, worker 1`"""
    members = sorted(members, key=lambda member: member.order)
    ranks = [member.number for member in members if not member.companion]
    indices: dict[int, list[int]] = {}
    others = []
    for member in members:
        if member.companion and member.companion.owner and member.companion.index is not None:
            indices.setdefault(member.number, []).append(member.companion.index)
        elif member.companion:
            others.append(member.name)
    workers = [
        f"{ranks_label(alike)}, worker{'s' * (len(set(indices[alike[0]])) > 1)} {numbers(indices[alike[0]])}"
        for alike in grouped(indices, lambda number: frozenset(indices[number]))
    ]
    return "; ".join([*([ranks_label(ranks)] if ranks else []), *workers, *others])
