"""Runs a command, and ends everything that it started once it exits or our standard input closes.

A program of its own, run by path, because it has to outlive an adapter that is killed. A process group would not do:
torchrun gives each rank its own.

    keeper.py FOLDER COMMAND...

An adapter that ends the job on purpose writes a byte first. Otherwise it has died, and FOLDER is removed for it.
"""

import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Collection

_PR_SET_CHILD_SUBREAPER = 36


def _parents() -> dict[int, int]:
    """Of every living process."""
    if not os.path.exists("/proc/self/stat"):
        with subprocess.Popen(["ps", "-A", "-o", "pid=,ppid=,stat="], stdout=subprocess.PIPE) as listing:
            rows = [line.split() for line in listing.communicate()[0].splitlines()]
        return {int(pid): int(parent) for pid, parent, state in rows if state[:1] != b"Z" and int(pid) != listing.pid}
    parents = {}
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as file:
            state, parent = file.read().rpartition(b")")[2].split()[:2]
            if state != b"Z":
                parents[int(name)] = int(parent)
    return parents


def _family(known: set[int]) -> set[int]:
    parents = _parents()
    family = {os.getpid()} | (known & parents.keys())
    while children := {pid for pid, parent in parents.items() if parent in family} - family:
        family |= children
    return family - {os.getpid()}


def end_descendants(grace: float, strays: Collection[int] = ()) -> None:
    """Asks, then kills. `strays` are processes of the job that may no longer descend from this one."""
    if sys.platform == "win32":
        for pid in strays:
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True, check=False)
        return
    family = _family(set(strays))
    for number, patience in ((signal.SIGTERM, grace), (signal.SIGKILL, 10.0)):
        deadline = time.monotonic() + patience
        told: set[int] = set()
        while family and time.monotonic() < deadline:
            for pid in family - told:
                with contextlib.suppress(OSError):
                    os.kill(pid, number)
            told |= family
            time.sleep(0.02)
            family = _family(family)


def main(folder: str, command: list[str]) -> int:
    if sys.platform == "linux":
        # Orphans become our children, so that we still find them.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        job = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    except OSError as error:
        print(f"Cannot start {command[0]}: {error.strerror}.", file=sys.stderr)
        return 127
    over, orphaned = threading.Event(), threading.Event()

    def watch_adapter() -> None:
        if not os.read(0, 1):
            orphaned.set()
        over.set()

    def collect_children() -> None:
        with contextlib.suppress(ChildProcessError):
            while sys.platform != "win32":
                pid, status = os.wait()
                if pid == job.pid:
                    job.returncode = os.waitstatus_to_exitcode(status)
                    over.set()
        job.wait()
        over.set()

    collector = threading.Thread(target=collect_children, daemon=True)
    collector.start()
    threading.Thread(target=watch_adapter, daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: over.set())
    over.wait()
    end_descendants(grace=1.0, strays=[job.pid] if job.returncode is None else [])
    collector.join(timeout=1.0)
    if orphaned.is_set():
        shutil.rmtree(folder, ignore_errors=True)
    code = 1 if job.returncode is None else job.returncode
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
