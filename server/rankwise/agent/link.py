"""The agent's connections to the watcher. It only ever connects out."""

import _thread
import contextlib
import os
import queue
import socket
import struct
import threading
from collections.abc import Callable, Mapping
from typing import Any

from ..runtime.protocol import codec
from ..runtime.protocol.messages import (
    Answer,
    Channel,
    Event,
    Hello,
    Message,
    ProcessId,
    Receipt,
    Relay,
    Request,
    from_line,
    to_line,
)
from ..runtime.protocol.settings import Settings

Handlers = Mapping[type[Request], Callable[[Any], Any]]
"""Each takes a request of its type."""

_PATIENCE = 5.0
# A script may have restored SIGPIPE's default action, and must survive our going away.
NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)
_HOST = socket.gethostname()


def connect(settings: Settings, channel: Channel) -> socket.socket:
    address = settings.address
    connection = socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET)
    try:
        connection.settimeout(None if settings.tethered else _PATIENCE)
        if isinstance(address, str):
            connection.connect(address)
        else:
            connection.connect(("127.0.0.1", address))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        send(connection, Hello(codec.VERSION, settings.token, channel, ProcessId(_HOST, os.getpid())))
    except BaseException:
        connection.close()
        raise
    return connection


def open_crash_log(settings: Settings) -> int:
    """A descriptor for `faulthandler`. Writes to it block until the watcher reads, each for two seconds at most."""
    if not isinstance(settings.address, str):
        return os.open(os.path.join(settings.folder, f"crash-{os.getpid()}"), os.O_WRONLY | os.O_CREAT, 0o600)
    connection = connect(settings, "crash")
    connection.settimeout(None)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", 2, 0))
    return connection.detach()


def tell(settings: Settings, event: Event) -> Receipt | None:
    """None if nobody listens any more."""
    try:
        with connect(settings, "event") as connection, connection.makefile("rb") as lines:
            send(connection, event)
            return from_line(lines.readline(), Receipt)[0]
    except (OSError, codec.ProtocolError):
        return None


def send(connection: socket.socket, message: Message, number: int = 0) -> None:
    connection.sendall(to_line(message, number), NO_SIGNAL)


def _start_untraced(name: str, target: Callable[[], None]) -> None:
    thread = threading.Thread(name=name, target=target, daemon=True)
    vars(thread).update(pydev_do_not_trace=True, is_pydev_daemon_thread=True)
    thread.start()


class Responder:
    """Answers the watcher's requests from threads of its own, so it works while the program waits in native code.

    `slow` handlers run the program's code, which may never return. They get a second thread. Outside a debug
    session it is started only when an editor attaches.
    """

    def __init__(self, connection: socket.socket, quick: Handlers, slow: Handlers, on_close: Callable[[], None]):
        connection.settimeout(None)
        self._connection = connection
        self._quick, self._slow, self._on_close = quick, slow, on_close
        self._backlog: queue.SimpleQueue[tuple[Request, int]] = queue.SimpleQueue()
        self._sending = threading.Lock()
        self._has_worker = bool(slow) and Relay not in slow
        if self._has_worker:
            _start_untraced("rankwise", self._read)
            _start_untraced("rankwise-values", self._work)
        else:
            # Unknown to `threading`, since a program may join every thread that it lists. pydevd hides those above.
            _thread.start_new_thread(self._read, ())

    def hang_up(self) -> None:
        self._on_close = lambda: None
        with contextlib.suppress(OSError):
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
                for request, number in (from_line(line, Request) for line in lines):
                    if type(request) in self._slow:
                        self._backlog.put((request, number))
                        if not self._has_worker:
                            self._has_worker = True
                            _thread.start_new_thread(self._work, ())
                    else:
                        self._answer(request, number, self._quick)
        self._on_close()

    def _work(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                self._answer(*self._backlog.get(), self._slow)

    def _answer(self, request: Request, number: int, handlers: Handlers) -> None:
        try:
            answer = Answer(codec.encode(handlers[type(request)](request)))
        except BaseException as error:
            answer = Answer(error=f"{type(error).__name__}: {error}")
        with self._sending:
            send(self._connection, answer, number)
