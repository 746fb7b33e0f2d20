"""What can be learnt from outside about a rank that cannot tell us itself."""

import asyncio
import contextlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from rankwise.agent.stacks import hidden_folders, library_of
from rankwise.job.status import Frame, Stack

_CRASH_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)


def exit_code(pid: int) -> int | None:
    """Of a process that is not our child, on Linux, if its parent has not yet collected it."""
    try:
        status = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[49])
        return os.waitstatus_to_exitcode(status) if status else None
    except (OSError, ValueError, IndexError):
        return None


def is_alive(pid: int) -> bool:
    """Only Linux is asked. Elsewhere a closed connection has to do as proof of death."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z"
    except (OSError, IndexError):
        return False


def crash_stack(folder: str, pid: int, stdlib: str) -> Stack:
    """The main thread's stack, as `faulthandler` wrote it on a fatal signal."""
    try:
        text = Path(folder, f"crash-{pid}").read_text(errors="replace")
    except OSError:
        return ()
    # Threads come newest first.
    threads = [frames for block in text.split("\n\n") if (frames := _CRASH_FRAME.findall(block))]
    return _stack(threads[-1] if threads else [], stdlib)


async def spy(pid: int, stdlib: str) -> Stack:
    """py-spy reads a stack without the GIL."""
    if program := shutil.which("py-spy"):
        command = [program, "dump", "--json", "--nonblocking", "--full-filenames", "--pid", str(pid)]
        with contextlib.suppress(OSError, ValueError, KeyError, IndexError, subprocess.SubprocessError):
            output = await asyncio.to_thread(subprocess.check_output, command, stderr=subprocess.DEVNULL, timeout=5)
            threads = json.loads(output)
            main = next((thread for thread in threads if thread.get("thread_name") == "MainThread"), threads[-1])
            return _stack([(frame["filename"], frame["line"], frame["name"]) for frame in main["frames"]], stdlib)
    return ()


def _stack(frames: list[tuple[str, str, str]], stdlib: str) -> Stack:
    return tuple(
        Frame(filename, int(row), function, library_of(filename, stdlib))
        for filename, row, function in frames
        if not filename.startswith(hidden_folders[0])
    )
