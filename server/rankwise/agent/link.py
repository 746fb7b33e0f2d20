"""The agent's connections to the job. It only ever connects out, and each line is one JSON object."""

import _thread
import contextlib
import json
import os
import queue
import socket
import threading
from collections.abc import Callable, Mapping
from typing import Any

from .settings import Settings

Message = dict[str, Any]
Handlers = Mapping[str, Callable[..., Any]]

_PATIENCE = 5.0
# A script may have restored SIGPIPE's default action, and must survive our going away.
_NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)


def connect(settings: Settings, channel: str, **details: Any) -> socket.socket:
    address = settings.address
    connection = socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET)
    try:
        connection.settimeout(None if settings.tethered else _PATIENCE)
        if isinstance(address, str):
            connection.connect(address)
        else:
            connection.connect(("127.0.0.1", address))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _send(connection, {"token": settings.token, "channel": channel, "pid": os.getpid(), **details})
    except BaseException:
        connection.close()
        raise
    return connection


def tell(settings: Settings, event: str, **details: Any) -> Message:
    """Sends one event and returns the answer, which is empty if nobody listens any more."""
    try:
        with connect(settings, "event", event=event, **details) as connection, connection.makefile("rb") as lines:
            answer: Message = json.loads(lines.readline())
            return answer
    except (OSError, ValueError):
        return {}


def _send(connection: socket.socket, message: Message) -> None:
    connection.sendall(json.dumps(message).encode() + b"\n", _NO_SIGNAL)


def _start_untraced(name: str, target: Callable[[], None]) -> None:
    thread = threading.Thread(name=name, target=target, daemon=True)
    vars(thread).update(pydev_do_not_trace=True, is_pydev_daemon_thread=True)
    thread.start()


class Responder:
    """Answers the job's requests from threads of its own, so it works while the program waits in native code.

    `slow` handlers run the program's code, which may never return. They get a second thread, and exist only
    in a debug session.
    """

    def __init__(self, connection: socket.socket, quick: Handlers, slow: Handlers, on_close: Callable[[], None]):
        connection.settimeout(None)
        self._connection = connection
        self._quick, self._slow, self._on_close = quick, slow, on_close
        self._backlog: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._sending = threading.Lock()
        if slow:
            _start_untraced("rankwise", self._read)
            _start_untraced("rankwise-values", self._work)
        else:
            # Unknown to `threading`, since a program may join every thread that it lists. pydevd hides those above.
            _thread.start_new_thread(self._read, ())

    def hang_up(self) -> None:
        self._on_close = lambda: None
        self._connection.shutdown(socket.SHUT_RDWR)

    def forget(self) -> None:
        """In a forked child: lets go of the socket, so that it closes when the rank itself ends."""
        os.close(self._connection.detach())

    def _read(self) -> None:
        # Not `makefile`: a forked child would inherit its lock, held.
        unread = b""
        with contextlib.suppress(OSError):
            while received := self._connection.recv(1 << 16):
                *lines, unread = (unread + received).split(b"\n")
                for request in map(json.loads, lines):
                    if request["command"] in self._slow:
                        self._backlog.put(request)
                    else:
                        self._answer(request, self._quick)
        self._on_close()

    def _work(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                self._answer(self._backlog.get(), self._slow)

    def _answer(self, request: Message, handlers: Handlers) -> None:
        try:
            answer = {"result": handlers[request["command"]](**request["arguments"])}
        except BaseException as error:
            answer = {"error": f"{type(error).__name__}: {error}"}
        with self._sending:
            _send(self._connection, {"id": request["id"], **answer})
