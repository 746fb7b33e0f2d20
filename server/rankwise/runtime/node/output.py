"""Turns the bytes of a pipe into whole lines, each marked with the rank that wrote it."""

import asyncio
import codecs
import os
import re
import threading
from collections.abc import Callable

_PARTIAL_LINE_WAITS = 0.5
_CHUNK = 1 << 16
# torch marks a rank's tracebacks and log lines itself.
_TORCH_MARK = re.compile(r"^\[rank\d+\]: ?")
_LINE_END = re.compile(r"\r\n|\r|\n")


def labelled(text: str, name: str) -> str:
    return "".join(f"[{name}] {_TORCH_MARK.sub('', line)}\n" for line in text.removesuffix("\n").split("\n"))


class Pipe:
    """Owns the reading end of a pipe."""

    def __init__(self, descriptor: int, deliver: Callable[[str], None]) -> None:
        self._descriptor, self._deliver = descriptor, deliver
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._partial = ""
        self._timer: asyncio.TimerHandle | None = None
        self._loop = asyncio.get_running_loop()
        if os.name == "posix":
            os.set_blocking(descriptor, False)
            self._loop.add_reader(descriptor, self._read)
        else:
            threading.Thread(target=self._read_blocking, daemon=True).start()

    def drain(self) -> None:
        """Delivers all that has been written so far, so that it comes before whatever we say next."""
        for _ in range(16):  # A rank that still runs may never stop writing.
            if os.name != "posix" or not self._read():
                break
        self._flush()

    def close(self) -> None:
        self.drain()
        if os.name == "posix":
            self._loop.remove_reader(self._descriptor)
            os.close(self._descriptor)

    def _read(self) -> bool:
        try:
            data = os.read(self._descriptor, _CHUNK)
        except BlockingIOError:
            return False
        if not data:
            self._loop.remove_reader(self._descriptor)
        self._take(data)
        return bool(data)

    def _read_blocking(self) -> None:
        with open(self._descriptor, "rb", buffering=0) as pipe:
            while data := pipe.read(_CHUNK):
                self._loop.call_soon_threadsafe(self._take, data)

    def _take(self, data: bytes) -> None:
        text = self._partial + self._decoder.decode(data)
        # A progress bar redraws itself after a carriage return, which a debug console cannot do.
        *lines, self._partial = _LINE_END.split(re.sub(r"(?:^|(?<=\n))\r(?!\n)", "", text))
        if lines:
            self._cancel_timer()
            self._deliver("\n".join(lines) + "\n")
        if self._partial and self._timer is None:
            self._timer = self._loop.call_later(_PARTIAL_LINE_WAITS, self._flush)

    def _flush(self) -> None:
        self._cancel_timer()
        if self._partial:
            text, self._partial = self._partial, ""
            self._deliver(text + "\n")

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
