"""What can be learnt from outside about a rank that cannot tell us itself."""

import contextlib
import os
import re
import struct
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from rankwise.runtime.protocol.frames import OWN_FOLDER, Frame, Stack, library_of

_EXIT_CODE_FIELD = 49
# From linux/pidfd.h: the request, the mask and exit code of its structure, and the mask's bit for that code.
_PIDFD_GET_INFO, _PIDFD_INFO, _EXIT = 0xC040FF0B, struct.Struct("Q52xi"), 8


def _stat(pid: int) -> list[bytes]:
    """The fields after the name. Empty if the process has been collected, or this is not Linux."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return []


def is_alive(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.AccessDenied:
        return True
    except psutil.NoSuchProcess:
        return False


@contextlib.contextmanager
def watching(pid: int) -> Iterator[Callable[[], int | None]]:
    """Gives a way to ask for the exit code of a process that is not our child. It says None for 0, or if unknown.

    /proc has the code until the parent collects it. From then on, since Linux 6.15, a pidfd has it.
    """
    descriptor = None
    if sys.platform == "linux":
        with contextlib.suppress(OSError, AttributeError):
            descriptor = os.pidfd_open(pid)

    def exit_code() -> int | None:
        fields = _stat(pid)
        status = int(fields[_EXIT_CODE_FIELD]) if len(fields) > _EXIT_CODE_FIELD else 0
        if not status and descriptor is not None and sys.platform == "linux":
            import fcntl

            with contextlib.suppress(OSError):
                mask, code = _PIDFD_INFO.unpack(fcntl.ioctl(descriptor, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_EXIT, 0)))
                status = code if mask & _EXIT else 0
        return os.waitstatus_to_exitcode(status) if status and not os.WIFSTOPPED(status) else None

    try:
        yield exit_code
    finally:
        if descriptor is not None:
            os.close(descriptor)


def threads_by_name(pid: int) -> dict[str, list[int]]:
    """Native ones too. Empty if this is not Linux."""
    threads: dict[str, list[int]] = {}
    with contextlib.suppress(OSError):
        for folder in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError):
                threads.setdefault((folder / "comm").read_text(errors="replace").strip(), []).append(int(folder.name))
    return threads


def wakings(pid: int, thread: int) -> int:
    """How often a thread has gone to sleep, and so has been awake. 0 if that is not known."""
    with contextlib.suppress(OSError):
        status = Path(f"/proc/{pid}/task/{thread}/status").read_bytes()
        if found := re.search(rb"^voluntary_ctxt_switches:\s*(\d+)", status, re.MULTILINE):
            return int(found[1])
    return 0


def stack_of(frames: list[tuple[str, str, str]], stdlib: str) -> Stack:
    return tuple(
        Frame(filename, int(row), function, library_of(filename, stdlib))
        for filename, row, function in frames
        if not filename.startswith(OWN_FOLDER)
    )
