"""Labels a rank's output that reaches us through another program, as in `torchrun train.py 2>&1 | tee log`.

The rank writes to a pipe of ours. Each line is noted, and passed on unchanged to where the rank would have written it.
When the same line comes out at the job's end of the pipeline, the note says whose it is.
"""

import collections
import contextlib
import os
import re
import select
import threading
from collections.abc import Callable

_CHUNK = 1 << 16
_PARTIAL_LINE_WAITS = 0.1
_MOST_NOTES = 20_000
_LINE_END = re.compile(rb"[\r\n]+")

Author = Callable[[], str]
"""Gives the rank's name, which may change when it joins its group."""


class Notes:
    def __init__(self) -> None:
        self._authors: dict[str, collections.deque[Author]] = {}
        self._lock = threading.Lock()

    def add(self, data: bytes, author: Author) -> None:
        with self._lock:
            for line in filter(None, _LINE_END.split(data)):
                text = line.decode(errors="replace")
                self._authors.setdefault(text, collections.deque(maxlen=_MOST_NOTES)).append(author)
                if len(self._authors) > _MOST_NOTES:  # As behind `grep`, not every line comes out.
                    del self._authors[next(iter(self._authors))]

    def take(self, line: str) -> Author | None:
        with self._lock:
            authors = self._authors.get(line)
            if authors and len(authors) == 1:
                del self._authors[line]
            return authors.popleft() if authors else None


class Detour:
    def __init__(self, path: str, outlet: str, notes: Notes, author: Author) -> None:
        """Makes a named pipe at `path`. `outlet` is the rank's descriptor, in /proc."""
        self._outlet, self._outlet_path = os.open(outlet, os.O_WRONLY | os.O_NONBLOCK), outlet
        os.set_blocking(self._outlet, True)
        os.mkfifo(path, 0o600)
        self._inlet = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self._placeholders = [os.open(path, os.O_WRONLY)]
        self._notes, self._author = notes, author
        threading.Thread(target=self._pass_on, daemon=True).start()

    def hand_over(self) -> None:
        """The rank has opened the pipe, or never will. From now on it ends when the rank and its children close it."""
        with contextlib.suppress(IndexError):
            os.close(self._placeholders.pop())

    def _pass_on(self) -> None:
        """In whole lines where it can, since other ranks write to the same outlet."""
        partial, poll = b"", select.poll()
        poll.register(self._inlet, select.POLLIN)
        with contextlib.suppress(OSError):  # The reader has gone, and the rank is to find that out as well.
            while True:
                if self._placeholders and not os.path.exists(self._outlet_path):
                    self.hand_over()  # The rank has been killed as it started.
                is_ready = poll.poll(_PARTIAL_LINE_WAITS * 1000 if partial or self._placeholders else None)
                data = os.read(self._inlet, _CHUNK) if is_ready else b""
                whole, end, rest = (partial + data).rpartition(b"\n")
                ready, partial = (whole + end, rest) if data and len(rest) < _CHUNK else (partial + data, b"")
                self._notes.add(ready, self._author)
                for line in ready.splitlines(keepends=True):  # A short write to a pipe is never split.
                    while line:
                        line = line[os.write(self._outlet, line) :]
                if is_ready and not data:
                    break
        os.close(self._inlet)
        os.close(self._outlet)
