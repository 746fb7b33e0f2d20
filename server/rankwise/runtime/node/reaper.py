"""Runs a command, and ends everything that it started once it exits or our standard input closes.

A program of its own, run by path, because it has to outlive an adapter that is killed. A process group would not do:
torchrun gives each rank its own.

    reaper.py PACKAGES FOLDER COMMAND...

PACKAGES is the folder that holds psutil, since Python is started without any of the user's.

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

if __name__ == "__main__":
    sys.path.append(sys.argv[1])

import psutil

PACKAGES = os.path.dirname(os.path.dirname(psutil.__file__))
_PR_SET_CHILD_SUBREAPER = 36


def _family(known: Collection[psutil.Process]) -> set[psutil.Process]:
    """Those that live, with their descendants and ours. psutil tells a process from a later one with its number."""
    family = set(psutil.Process().children(recursive=True))
    for process in set(known) - family:
        with contextlib.suppress(psutil.Error):
            family |= {process, *process.children(recursive=True)}
    return set(filter(_lives, family))


def _lives(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1))
    except psutil.Error:
        return False


def end_descendants(grace: float, strays: Collection[int] = ()) -> None:
    """Asks, then kills. `strays` are processes of the job that may no longer descend from this one."""
    known = []
    for pid in strays:
        with contextlib.suppress(psutil.Error):
            known.append(psutil.Process(pid))
    family = _family(known)
    for end, patience in ((psutil.Process.terminate, grace), (psutil.Process.kill, 10.0)):
        deadline = time.monotonic() + patience
        told: set[psutil.Process] = set()
        while family and time.monotonic() < deadline:
            for process in family - told:
                with contextlib.suppress(psutil.Error):
                    end(process)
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
    sys.exit(main(sys.argv[2], sys.argv[3:]))
