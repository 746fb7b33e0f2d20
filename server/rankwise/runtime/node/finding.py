"""Finds the jobs that run on this machine, from what the system tells of each process. It reads no process's memory."""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from rankwise.runtime.diagnosis.labels import grouped
from rankwise.runtime.node.procfs import is_alive, threads_by_name
from rankwise.runtime.protocol.settings import JOB_VARIABLE, Settings

_RANK = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "LOCAL_RANK", "SLURM_PROCID")
_WORLD_SIZE = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_MARKS = ("TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT", "SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE")
_LAUNCHER = re.compile(
    r"(.*/)?(torchrun|accelerate(-launch)?|deepspeed|mpirun|mpiexec)$"
    r"|torch\.distributed\.(run|launch)$|accelerate\.commands\.|deepspeed\.launcher\."
)
_PYTHON = re.compile(r"(?i)python|pypy")
_GROUP_THREADS = ("pt_gloo_", "gloo_", "pt_nccl_")


class Seen:
    """One process. What the system will not tell of it is empty."""

    def __init__(self, process: psutil.Process, parent: int, table: Mapping[int, "Seen"]) -> None:
        self.process, self.pid, self._parent, self._table = process, process.pid, parent, table

    @property
    def parent(self) -> "Seen | None":
        return self._table.get(self._parent) if self._parent != self.pid else None

    @property
    def ancestors(self) -> list["Seen"]:
        return [self.parent, *self.parent.ancestors] if self.parent else []

    @property
    def descendants(self) -> list["Seen"]:
        return [each for each in self._table.values() if self in each.ancestors]

    @functools.cached_property
    def words(self) -> list[str]:
        with contextlib.suppress(psutil.Error):
            return self.process.cmdline()
        return []

    @functools.cached_property
    def environment(self) -> Mapping[str, str]:
        """As it was started with."""
        with contextlib.suppress(psutil.Error, OSError):
            return self.process.environ()
        return {}

    @property
    def is_hidden(self) -> bool:
        try:
            self.process.environ()
        except psutil.Error as error:
            return isinstance(error, psutil.AccessDenied)
        return False

    @functools.cached_property
    def is_python(self) -> bool:
        names = self.words[:1]
        with contextlib.suppress(psutil.Error):
            names.append(self.process.exe())
        return any(_PYTHON.match(os.path.basename(name)) for name in names) and is_alive(self.pid)

    @property
    def _program(self) -> str:
        """For Python, its script or module."""
        pairs = list(itertools.pairwise(["", *self.words]))[self.is_python :]
        return next((word for before, word in pairs if not word.startswith("-") and before not in ("-X", "-W")), "")

    @property
    def is_launcher(self) -> bool:
        return bool(_LAUNCHER.match(self._program))

    @property
    def is_rankwise(self) -> bool:
        return bool(re.search(r"(^|[/\\])(rankwise(\.exe)?|bundled[/\\]libs)$", self._program))

    @functools.cached_property
    def _libraries(self) -> str:
        with contextlib.suppress(OSError):
            return Path(f"/proc/{self.pid}/maps").read_text(errors="replace")
        return ""

    @property
    def has_torch(self) -> bool:
        return "/libtorch" in self._libraries

    @property
    def uses_gpu(self) -> bool:
        return "/dev/nvidia" in self._libraries or "/dev/kfd" in self._libraries

    @functools.cached_property
    def has_group(self) -> bool:
        """torch 2.4 does not name its threads. There, a child of `mp.spawn` shows by the port that it listens on."""
        if any(name.startswith(_GROUP_THREADS) for name in threads_by_name(self.pid)):
            return True
        parent = self.parent
        return self.has_torch and parent is not None and parent.has_torch and bool(self._ports - parent._ports)

    @functools.cached_property
    def _ports(self) -> set[Hashable]:
        with contextlib.suppress(psutil.Error):
            return {each.laddr for each in self.process.net_connections("tcp") if each.status == psutil.CONN_LISTEN}
        return set()

    @functools.cached_property
    def talks_to_other_hosts(self) -> bool:
        with contextlib.suppress(psutil.Error):
            ends = [(each.laddr[0], each.raddr[0]) for each in self.process.net_connections("tcp") if each.raddr]
            return any(own != other and not re.match(r"(::ffff:)?127\.", other) for own, other in ends)
        return False

    def number_in(self, *names: str) -> int | None:
        """From the first of these variables that holds one."""
        return next((int(text) for name in names if (text := self.environment.get(name, "")).isdecimal()), None)

    @property
    def rank(self) -> int | None:
        return self.number_in(*_RANK)

    @property
    def world_size(self) -> int | None:
        return self.number_in(*_WORLD_SIZE)

    def has_rank_of(self, other: "Seen") -> bool:
        return all(self.environment.get(name) == other.environment.get(name) for name in _RANK)

    @functools.cached_property
    def settings(self) -> Settings | None:
        """If it descends from a watcher that is still there."""
        with contextlib.suppress(KeyError, ValueError):
            settings = Settings.decode(self.environment[JOB_VARIABLE])
            return settings if self.watcher and os.path.isdir(settings.folder) else None
        return None

    @property
    def watcher(self) -> "Seen | None":
        own = self.environment.get(JOB_VARIABLE)
        first = next((each for each in self.ancestors if each.environment.get(JOB_VARIABLE) != own), None)
        return first if own and first and first.is_python else None


@dataclass
class FoundJob:
    ranks: list[Seen] = field(default_factory=list)

    @property
    def watchers(self) -> list[Settings]:
        """Under srun, each rank may have its own."""
        return list({each.settings.folder: each.settings for each in self.ranks if each.settings}.values())

    @property
    def is_watched(self) -> bool:
        return all(each.settings and not each.settings.tethered for each in self.ranks)

    @property
    def head(self) -> Seen:
        """The process that stands for it: its watcher, its launcher, or its first rank."""
        first = self.ranks[0]
        if self.is_watched and first.watcher:
            return first.watcher
        launcher = next((each for each in first.ancestors[:2] if each.is_launcher), None)
        # `mp.spawn` sets no variables. A parent that does, such as a notebook, may have started other jobs too.
        spawner = first.parent if first.parent and first.parent.has_torch and first.has_rank_of(first.parent) else None
        return launcher or spawner or first

    def has(self, process: Seen) -> bool:
        return any(process in (each, *each.ancestors) or each in process.ancestors for each in self.ranks)


def all_processes() -> dict[int, Seen]:
    table: dict[int, Seen] = {}
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            table[process.pid] = Seen(process, process.ppid(), table)
    return table


def own_processes() -> Iterator[Seen]:
    user = psutil.Process().username()
    for each in all_processes().values():
        with contextlib.suppress(psutil.Error):
            if each.process.username() == user:
                yield each


def jobs_among(processes: list[Seen]) -> list[FoundJob]:
    programs = [each for each in processes if each.is_python and not each.is_launcher and not each.is_rankwise]
    in_group = {each for each in programs if each.has_group}
    numbered = {each for each in programs if each.rank is not None and _may_be_rank(each)}
    # A rank's children inherit its variables. So do those of a script that is given its node's number, and spawns.
    numbered -= {each for each in numbered if any(one in numbered and each.has_rank_of(one) for one in each.ancestors)}
    numbered -= {one for each in in_group for one in each.ancestors if each.has_rank_of(one)}
    ranks = in_group | numbered
    ranks |= {
        each.parent for each in ranks if each.parent in programs and each.parent and _is_first(each.parent, ranks)
    }
    ordered = sorted(ranks, key=lambda each: each.pid)
    jobs = [FoundJob(job) for marked in grouped(ordered, lambda each: _mark(each, ranks)) for job in _apart(marked)]
    return sorted(jobs, key=lambda job: job.head.pid)


def _may_be_rank(process: Seen) -> bool:
    """A cluster may set `RANK` for everything in a pod, and SLURM sets its variables for any program."""
    if process.has_torch:
        return True
    inherited = process.parent is not None and process.has_rank_of(process.parent) and not process.settings
    return "RANK" in process.environment and not inherited


def _is_first(parent: Seen, ranks: set[Seen]) -> bool:
    """Under Lightning, rank 0 starts the others."""
    numbers = [each.environment.get("LOCAL_RANK") for each in ranks if each.parent is parent]
    return parent.has_torch and "1" in numbers and "0" not in numbers


def _mark(process: Seen, ranks: set[Seen]) -> Hashable:
    """The same for the ranks of one job."""
    if process.parent and process.parent in ranks:
        return _mark(process.parent, ranks)
    marks = tuple(map(process.environment.get, _MARKS))
    if any(marks) and process.rank is not None:
        return marks
    if any(each.parent is process for each in ranks):
        return process.pid
    return process.settings.folder if process.settings else process.parent and process.parent.pid


def _apart(ranks: list[Seen]) -> list[list[Seen]]:
    """Two jobs with the same variables have ranks with the same number."""
    numbers = [each.rank for each in ranks if each.rank is not None]
    if len(set(numbers)) == len(numbers):
        return [ranks]
    families = grouped(ranks, lambda each: each.parent)
    return [job for family in families for job in _apart(family)] if len(families) > 1 else [[each] for each in ranks]
