"""Passes on to a job the signals that were sent to us alone.

A signal for a whole process group, as from a terminal, `timeout` or a scheduler, reaches the job by itself. A second
copy would cut short whatever the job does about the first, such as saving a checkpoint. The kernel does not say whom
a signal was meant for. So a witness stands in our process group: if it has the signal too, so has the job.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

ENDING = {getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT") if hasattr(signal, name)}
_PASSED_ON = ENDING | {getattr(signal, name) for name in ("SIGUSR1", "SIGUSR2") if hasattr(signal, name)}
_ONE_SENDING = 0.25
"""A scheduler signals a job's processes one after the other, and `timeout` first its child and then the group."""


class _Witness:
    """A `cat` that blocks the signals, as the thread that starts it does. Those it has been sent stay pending."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            ["cat"], executable="/bin/cat", stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
        )

    def pending(self) -> set[int]:
        found = re.search(r"^ShdPnd:\s*(\w+)", Path(f"/proc/{self._process.pid}/status").read_text(), re.MULTILINE)
        return {number for number in _PASSED_ON if found and int(found[1], 16) >> (number - 1) & 1}

    def close(self) -> None:
        with self._process:
            self._process.kill()


class Relay:
    def __init__(self, job: subprocess.Popen[bytes], notice: Callable[[int], None]) -> None:
        """Make it before any thread is started, and after the job has been: both inherit the signal mask.

        `notice` hears of each signal, and the job gets it when that returns.
        """
        self._job, self._notice = job, notice
        self._witness: _Witness | None = None
        self._witnessed: set[int] = set()
        self._last_witnessed: dict[int, float] = {}
        self._lock = threading.Lock()
        if sys.platform != "linux":
            for each in _PASSED_ON:
                signal.signal(
                    each, lambda number, _: threading.Thread(target=self._relay_blindly, args=[number]).start()
                )
            return
        heeded = {number for number in _PASSED_ON if signal.getsignal(number) != signal.SIG_IGN}
        signal.pthread_sigmask(signal.SIG_BLOCK, heeded)
        with contextlib.suppress(OSError):
            self._witness = _Witness()
        threading.Thread(target=self._receive, args=[heeded], daemon=True).start()

    def close(self) -> None:
        with self._lock:
            if self._witness:
                self._witness.close()
            self._witness = None

    def _relay_blindly(self, number: int) -> None:
        self._notice(number)
        if not (number == signal.SIGINT and os.isatty(0)):
            self._send(number)

    def _receive(self, heeded: set[int]) -> None:
        while sys.platform == "linux":
            info = signal.sigwaitinfo(heeded)
            number, received_at = info.si_signo, time.monotonic()
            self._notice(number)
            from_terminal = info.si_code > 0 and number != signal.SIGHUP
            if not (self._went_to_the_group(number, received_at) or from_terminal):
                self._send(number)

    def _send(self, number: int) -> None:
        with contextlib.suppress(OSError, ValueError):
            self._job.send_signal(number)

    def _went_to_the_group(self, number: int, received_at: float) -> bool:
        with self._lock, contextlib.suppress(OSError):
            if self._witness is None or os.getpgid(self._job.pid) != os.getpgrp():
                return False
            while number not in self._witnessed | self._witness.pending():
                if time.monotonic() > received_at + _ONE_SENDING:
                    return received_at - self._last_witnessed.get(number, -_ONE_SENDING) < _ONE_SENDING
                time.sleep(0.01)
            # A pending signal cannot be cleared from outside, so another witness takes over.
            used, self._witness = self._witness, _Witness()
            self._witnessed = (self._witnessed | used.pending()) - {number}
            self._last_witnessed[number] = time.monotonic()
            used.close()
            return True
        return False
