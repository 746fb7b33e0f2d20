"""The session's breakpoints, which every rank gets: those that run now, and those that attach later."""

import asyncio
import itertools
import os

from rankwise.dap.editor import Editor
from rankwise.dap.member import Member
from rankwise.dap.wire import Message, RequestError

FILTERS = [
    {"filter": "raised", "label": "Raised Exceptions", "default": False},
    {"filter": "uncaught", "label": "Uncaught Exceptions", "default": True},
    {"filter": "userUnhandled", "label": "User Uncaught Exceptions", "default": False},
]

_Key = tuple[str, str | None]
"""The request that sets some breakpoints, and their file."""

_CONFIRMED_WITHIN = 2.0


class Breakpoints:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._requests: dict[_Key, Message] = {("setExceptionBreakpoints", None): {"filters": ["uncaught"]}}
        self._shown: dict[_Key, list[Message]] = {}
        self._numbers = itertools.count(1)
        self._ours: dict[Member, dict[int, int]] = {}
        """For each rank that is told of changes, our ids by its own."""

    async def set(self, command: str, arguments: Message) -> Message:
        path = arguments["source"].get("path") if command == "setBreakpoints" else None
        if command == "setBreakpoints" and not path:
            raise RequestError("Breakpoints can only be set in a file.")
        key = (command, path)
        wanted = arguments.get("breakpoints") or []
        # No rank may be there yet to ask. The first that is corrects this.
        exists = (
            {"verified": True}
            if path is None or os.path.isfile(path)
            else {"verified": False, "message": "No such file."}
        )
        shown = [{"id": next(self._numbers), **exists, **({"line": each["line"]} if path else {})} for each in wanted]
        self._requests[key], self._shown[key] = arguments, shown
        if sent := [self._send(member, key, announce=False) for member in self._ours]:
            # A rank whose GIL is held takes them when it can.
            await asyncio.wait(sent, timeout=_CONFIRMED_WITHIN)
        return {} if command == "setExceptionBreakpoints" else {"breakpoints": shown}

    def give_to(self, member: Member) -> None:
        self._ours[member] = {}
        for key in self._requests:
            self._send(member, key, announce=True)

    def forget(self, member: Member) -> None:
        self._ours.pop(member, None)

    def hit(self, member: Member, native_ids: list[int]) -> list[int]:
        ours = self._ours.get(member, {})
        return [ours[each] for each in native_ids if each in ours]

    def _send(self, member: Member, key: _Key, announce: bool) -> asyncio.Future[Message]:
        shown, ours = self._shown.get(key, []), self._ours[member]

        def confirm(response: asyncio.Future[Message]) -> None:
            for mine, theirs in zip(shown, (response.result().get("body") or {}).get("breakpoints", ()), strict=False):
                ours[theirs["id"]] = mine["id"]
                facts = {name: theirs[name] for name in ("verified", "line", "message") if theirs.get(name) is not None}
                if not facts.items() <= mine.items():
                    mine |= facts
                    if announce:
                        self._editor.event("breakpoint", reason="changed", breakpoint=mine)

        response = member.send(key[0], **self._requests[key])
        response.add_done_callback(confirm)
        return response
