"""The client's end of the session."""

import contextlib
import itertools
from typing import Any, BinaryIO

from rankwise.dap import wire
from rankwise.dap.wire import Message


class Editor:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._numbers = itertools.count(1)

    def event(self, event: str, /, **body: Any) -> None:
        self._send({"type": "event", "event": event, "body": body})

    def output(self, category: str, text: str) -> None:
        self.event("output", category=category, output=text)

    def answer(self, request: Message, body: Message | None) -> None:
        self._respond(request, success=True, body=body or {})

    def refuse(self, request: Message, reason: str) -> None:
        self._respond(request, success=False, message=reason, body={})

    def _respond(self, request: Message, **rest: Any) -> None:
        self._send({"type": "response", "request_seq": request["seq"], "command": request.get("command"), **rest})

    def _send(self, message: Message) -> None:
        # If the editor has gone, our standard input says so too, and that ends the session.
        with contextlib.suppress(OSError):
            self._stream.write(wire.encode({"seq": next(self._numbers), **message}))
            self._stream.flush()
