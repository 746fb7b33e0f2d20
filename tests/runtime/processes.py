"""Finds the processes of one test by a mark in their environment, which survives `setsid` and orphaning."""

import contextlib
import os
import signal
import uuid
from pathlib import Path


def row_of(script, mark):
    """The line that ends in `# @mark`."""
    lines = Path(script).read_text().splitlines()
    return next(row for row, line in enumerate(lines, start=1) if line.endswith(f"# @{mark}"))


class Marked:
    def __init__(self):
        self.variables = {"RANKWISE_TEST_MARK": uuid.uuid4().hex}

    def pids(self):
        mark, found = f"RANKWISE_TEST_MARK={self.variables['RANKWISE_TEST_MARK']}".encode(), []
        for path in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if mark in path.read_bytes():
                    found.append(int(path.parent.name))
        return found

    def listening_ports(self, pid):
        rows = [line.split() for name in ("tcp", "tcp6") for line in _lines(f"/proc/{pid}/net/{name}")[1:]]
        ports = {f"socket:[{row[9]}]": int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == "0A"}
        return [ports[link] for link in _links(pid) if link in ports]

    def kill(self):
        for pid in self.pids():
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)


def _lines(path):
    return Path(path).read_text().splitlines() if os.path.exists(path) else []


def _links(pid):
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            yield os.readlink(path)
