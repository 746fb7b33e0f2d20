"""Reads the stacks of a Python process from outside, with py-spy. It needs no GIL, and never pauses the process."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from rankwise.runtime.protocol.frames import OWN_FOLDER, STDLIB, Frame, Stack, library_of

_ANSWERS_WITHIN = 20.0
_TRIES = 3
"""Without a pause, a stack can change while it is read."""
_FORBIDDEN = re.compile(r"permission denied|not permitted|requires root|access is denied", re.IGNORECASE)
_STDLIB = re.compile(r".*?[/\\](lib(64)?/python3\.\d+t?|Lib)[/\\]")
_CAP_SYS_PTRACE = 19


class SpyError(Exception):
    """The text is for the user."""


class Forbidden(SpyError):
    """The system does not let us read the process."""


@dataclass(frozen=True)
class SpiedThread:
    ident: int
    name: str | None
    """None for the main thread."""
    native_id: int | None
    stack: Stack
    variables: tuple[Mapping[str, str], ...]
    """For each frame, its locals as py-spy prints them. It shows none for a module's."""


def _program() -> str:
    """The extension's copy, or else that of our environment, which an editor does not put on PATH."""
    own = os.path.join(os.path.dirname(os.path.dirname(OWN_FOLDER)), "bin")
    schemes = (sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user"))
    folders = [own, os.path.dirname(sys.executable), *(sysconfig.get_path("scripts", each) for each in schemes)]
    if program := shutil.which("py-spy", path=os.pathsep.join([*folders, *os.get_exec_path()])):
        return program
    raise SpyError("py-spy is missing from Rankwise's installation. Install it with: pip install py-spy")


async def threads_of(pid: int, variables: bool = False) -> list[SpiedThread]:
    """The main thread comes first. Raises `SpyError`."""
    command = [_program(), "dump", "--json", "--nonblocking", "--full-filenames", "--pid", str(pid)]
    command += ["--locals"] if variables else []
    for _ in range(_TRIES):
        try:
            ran = await asyncio.to_thread(subprocess.run, command, capture_output=True, timeout=_ANSWERS_WITHIN)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise SpyError(f"py-spy cannot be run: {error}") from error
        complaint = ran.stderr.decode(errors="replace").strip()
        if not ran.returncode:
            return _parse(pid, json.loads(ran.stdout))
        if _FORBIDDEN.search(complaint):
            raise Forbidden(why_forbidden(pid))
    raise SpyError(f"py-spy cannot read process {pid}: {complaint.partition(chr(10))[0].removeprefix('Error: ')}")


async def main_stack(pid: int) -> Stack:
    """Empty if it cannot be read."""
    try:
        return next((thread.stack for thread in await threads_of(pid)), ())
    except SpyError:
        return ()


def _parse(pid: int, threads: list[dict[str, Any]]) -> list[SpiedThread]:
    def is_main(thread: dict[str, Any]) -> bool:
        return bool(thread["thread_name"] == "MainThread" or thread["os_thread_id"] == pid)

    main = next(filter(is_main, threads), threads[-1] if threads else None)  # The oldest comes last.
    parsed = []
    for thread in sorted(threads, key=lambda each: each is not main):
        frames = [frame for frame in thread["frames"] if not _is_agents(frame["filename"])]
        stack = tuple(_frame(pid, frame) for frame in frames)
        variables = tuple({each["name"]: each["repr"] or "" for each in frame["locals"] or ()} for frame in frames)
        name, native_id = (
            (None, pid) if thread is main else (thread["thread_name"] or "(native)", thread["os_thread_id"])
        )
        if stack:
            parsed.append(SpiedThread(thread["thread_id"], name, native_id, stack, variables))
    return parsed


def _is_agents(filename: str) -> bool:
    """The job may be watched by another copy of Rankwise."""
    return filename.startswith(OWN_FOLDER) or "/rankwise/agent/" in filename


def _frame(pid: int, frame: dict[str, Any]) -> Frame:
    filename = frame["filename"]
    if not (filename.startswith("<") or os.path.isabs(filename)):
        filename = os.path.normpath(os.path.join(os.path.realpath(f"/proc/{pid}/cwd"), filename))
    stdlib = _STDLIB.match(filename)
    function = frame["name"].rpartition(".")[2]
    return Frame(filename, frame["line"], function, library_of(filename, stdlib[0] if stdlib else STDLIB))


def why_forbidden(pid: int) -> str:
    """The rule that stands in the way, and the command that gets round it."""
    again = f"sudo {sys.executable} {_own_command()} inspect {pid}"
    scope, status = _read("/proc/sys/kernel/yama/ptrace_scope").strip(), _read("/proc/self/status")
    bounding = re.search(r"^CapBnd:\s*(\w+)", status, re.MULTILINE)
    if sys.platform == "win32":
        reason = "Run this command again in a terminal that was opened with Run as administrator."
    elif sys.platform != "linux":
        reason = f"On macOS only root may. Run: {again}"
    elif scope == "3":
        reason = "kernel.yama.ptrace_scope is 3, which binds root too, until the machine is restarted."
    elif bounding and not int(bounding[1], 16) >> _CAP_SYS_PTRACE & 1:
        reason = (
            "This container lacks SYS_PTRACE. Start it with docker run --cap-add SYS_PTRACE, or in Kubernetes add "
            "SYS_PTRACE to securityContext.capabilities.add."
        )
    elif (owner := _other_owner(pid)) is not None:
        reason = f"It belongs to {owner}. Run this command as that user, or: {again}"
    elif scope in ("1", "2"):
        reason = f"kernel.yama.ptrace_scope is {scope}. Run: {again}\nOr: sudo sysctl kernel.yama.ptrace_scope=0"
    else:
        reason = f"It is protected, as a process is that has changed its user, or by a security module. Run: {again}"
    return (
        f"The system forbids reading process {pid}. {reason}\n"
        "A job that is started with `rankwise run -- COMMAND` can be inspected by its owner with no such right."
    )


def _own_command() -> str:
    """sudo does not keep PATH. The extension's copy is run by its folder."""
    folder = os.path.dirname(os.path.dirname(OWN_FOLDER))
    return folder if os.path.isfile(os.path.join(folder, "__main__.py")) else "-m rankwise"


def _other_owner(pid: int) -> str | None:
    try:
        owner = psutil.Process(pid).username()
    except psutil.Error:
        return None
    return None if owner == psutil.Process().username() else owner


def _read(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""
