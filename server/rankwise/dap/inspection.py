"""Stacks and variables. pydevd answers for a suspended thread, and the agent for a rank that cannot be suspended."""

import asyncio
import itertools
import os
from dataclasses import dataclass
from typing import Any

from rankwise.dap.member import Member, Stop
from rankwise.dap.threads import Threads
from rankwise.dap.wire import Message, RequestError
from rankwise.runtime.node.link import wait_for
from rankwise.runtime.protocol.frames import OWN_FOLDER, Frame, Stack, without_plumbing
from rankwise.runtime.protocol.messages import ListChildren, ListScope, Request

_SCOPES = ("Locals", "Globals")
_READ_WITHIN = 20.0


@dataclass(frozen=True)
class FrameHandle:
    member: Member
    frame: Frame
    depth: int
    """From the outermost frame, which is 1. The agent finds frames by it."""
    native_id: int | None
    """pydevd's, if the thread is suspended."""


@dataclass(frozen=True)
class _Native:
    """Variables that pydevd holds."""

    member: Member
    reference: int


@dataclass(frozen=True)
class _ReadOnly:
    """Variables that the agent lists for this request."""

    member: Member
    request: Request


class Inspection:
    def __init__(self, threads: Threads, just_my_code: bool) -> None:
        self._threads, self._just_my_code = threads, just_my_code
        self._numbers = itertools.count(1)

    def remember(self, member: Member, value: object) -> int:
        member.values[number := next(self._numbers)] = value
        return number

    def _recall(self, number: int) -> Any:
        for member in self._threads.everyone:
            if number in member.values:
                return member.values[number]
        raise RequestError("The rank has moved on since that was shown.")

    def frame(self, frame_id: int) -> FrameHandle:
        handle = self._recall(frame_id)
        if not isinstance(handle, FrameHandle):
            raise RequestError(f"There is no frame {frame_id}.")
        return handle

    async def frames_of(self, member: Member, stop: Stop | None) -> list[tuple[FrameHandle, Message]]:
        """Innermost first, each with what the editor is told of it."""
        if stop is None:
            return await self._frames_from_agent(member)
        if stop.frames is None:
            stop.frames = (await member.request("stackTrace", threadId=stop.native_id))["stackFrames"]
        found, unmatched = [], list(enumerate(stop.stack))
        for shown in stop.frames:
            path = shown["source"]["path"]
            # pydevd leaves some frames out, and adds those of chained exceptions, which the agent does not have.
            matches = (each for each in unmatched if each[1].row == shown["line"] and each[1].function in shown["name"])
            index, frame = next(matches, (len(stop.stack), Frame(path, shown["line"], shown["name"])))
            unmatched = [each for each in unmatched if each[0] != index]
            found.append((FrameHandle(member, frame, len(stop.stack) - index, shown["id"]), shown))
        return _own(member, [each for each in found if not each[1]["source"]["path"].startswith(OWN_FOLDER)])

    async def _frames_from_agent(self, member: Member) -> list[tuple[FrameHandle, Message]]:
        if self._threads.shown.get(member.thread_id) is not member:
            await member.rank.observe("stacks")
        stack: Stack = member.rank.last_stack if member.rank.silent else member.rank.stack
        stack = without_plumbing(stack) if self._just_my_code and member.place else stack
        frames = [
            (
                FrameHandle(member, frame, len(stack) - index, None),
                {"name": frame.function, "line": frame.row, "column": 1, "source": {"path": frame.filename}},
            )
            for index, frame in enumerate(stack)
        ]
        return _own(member, frames)

    async def stack_trace(self, arguments: Message) -> Message:
        member, stop = self._threads.find(arguments["threadId"])
        frames = await self.frames_of(member, stop)
        start, levels = arguments.get("startFrame") or 0, arguments.get("levels") or len(frames)
        shown = []
        for index, (handle, frame) in list(enumerate(frames))[start : start + levels]:
            path, reference = frame["source"]["path"], frame["source"].get("sourceReference")
            source = {"name": os.path.basename(path), "path": path}
            if reference:
                source["sourceReference"] = self.remember(member, _Native(member, reference))
            # VS Code would not open a subtle frame, not even where an exception was raised.
            is_passed_over = index > 0 or (stop is not None and stop.is_for_observation and self._just_my_code)
            hint = "subtle" if handle.frame.library and is_passed_over else "normal"
            shown.append(frame | {"id": self.remember(member, handle), "source": source, "presentationHint": hint})
        return {"stackFrames": shown, "totalFrames": len(frames)}

    async def scopes(self, arguments: Message) -> Message:
        handle = self.frame(arguments["frameId"])
        member = handle.member
        if handle.native_id is not None:
            scopes = (await member.request("scopes", frameId=handle.native_id))["scopes"]
            return {"scopes": [self.adopt(member, scope) for scope in scopes]}
        listings = [_ReadOnly(member, ListScope(handle.depth, name)) for name in _SCOPES]
        scopes = [
            {"name": name, "variablesReference": self.remember(member, listing), "expensive": False}
            for name, listing in zip(_SCOPES, listings, strict=True)
        ]
        return {"scopes": [scopes[0] | {"presentationHint": "locals"}, *scopes[1:]]}

    async def variables(self, arguments: Message) -> Message:
        handle = self._recall(arguments["variablesReference"])
        if isinstance(handle, list):
            return {"variables": handle}
        if isinstance(handle, FrameHandle):
            raise RequestError(f"There are no variables {arguments['variablesReference']}.")
        if isinstance(handle, _ReadOnly):
            listed = await ask_agent(handle.member, handle.request)
            return {"variables": [self.adopt_read_only(handle.member, variable) for variable in listed]}
        body = await handle.member.request("variables", **arguments | {"variablesReference": handle.reference})
        return {"variables": [self.adopt(handle.member, variable) for variable in body["variables"]]}

    async def set_variable(self, arguments: Message) -> Message:
        handle = self._recall(arguments["variablesReference"])
        if not isinstance(handle, _Native):
            raise RequestError("This is read-only: only a rank that is stopped can be changed.")
        body = await handle.member.request("setVariable", **arguments | {"variablesReference": handle.reference})
        return self.adopt(handle.member, body)

    async def in_frame(self, command: str, arguments: Message) -> Message:
        """Any request that names a frame, and that only pydevd can answer."""
        handle = self.frame(arguments["frameId"]) if arguments.get("frameId") is not None else None
        if handle is None or handle.native_id is None:
            if command == "completions":
                return {"targets": []}
            raise RequestError("This is read-only: only a rank that is stopped can be changed.")
        return self.adopt(
            handle.member, await handle.member.request(command, **arguments | {"frameId": handle.native_id})
        )

    async def exception_info(self, arguments: Message) -> Message:
        member, stop = self._threads.find(arguments["threadId"])
        if stop is None or stop.reason != "exception":
            raise RequestError(f"{member.name} is not stopped at an exception.")
        body = await member.request("exceptionInfo", threadId=stop.native_id)
        return body | {"description": self._threads.describe_exception(stop, body.get("description", ""))}

    async def source(self, arguments: Message) -> Message:
        reference = (arguments.get("source") or {}).get("sourceReference") or arguments.get("sourceReference")
        if not reference or not isinstance(handle := self._recall(reference), _Native):
            raise RequestError("The source of this frame is not available.")
        return await handle.member.request("source", sourceReference=handle.reference)

    def adopt(self, member: Member, body: Message) -> Message:
        """Every pydevd numbers its variables from 1."""
        reference = body.get("variablesReference")
        return body | {"variablesReference": self.remember(member, _Native(member, reference))} if reference else body

    def adopt_read_only(self, member: Member, variable: Message) -> Message:
        reference = variable["variablesReference"]
        listing = _ReadOnly(member, ListChildren(reference))
        return variable | {"variablesReference": self.remember(member, listing)} if reference else variable


def _own(member: Member, frames: list[tuple[FrameHandle, Message]]) -> list[tuple[FrameHandle, Message]]:
    """Without the line that `multiprocessing` starts Python with, or a forked companion's copy of its parent."""
    start = max((each.depth for each, _ in frames if each.frame.starts_child), default=0)
    if member.companion:
        return [each for each in frames if not 0 < each[0].depth < start]
    return [each for each in frames if not (0 < each[0].depth < start and each[0].frame.is_generated)]


async def ask_agent(member: Member, request: Request, within: float = _READ_WITHIN) -> Any:
    if member.rank.silent:
        raise RequestError(f"{member.name} cannot be read: native code holds the GIL.")
    try:
        return await wait_for(member.rank.ask(request), within)
    except asyncio.TimeoutError as error:
        raise RequestError(f"{member.name} did not answer within {within:.0f} s.") from error
