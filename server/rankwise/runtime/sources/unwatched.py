"""Evidence from the ranks of a job that has no agents, read with py-spy.

There are no counters and no recorder. Whether a thread has moved between two looks is told from its stack, its local
variables, and what the kernel has counted for it.
"""

import asyncio
import contextlib
import linecache
import os
import re
import socket
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import psutil

from rankwise.runtime.node import procfs, spy
from rankwise.runtime.node.finding import Seen
from rankwise.runtime.node.spy import SpiedThread, SpyError
from rankwise.runtime.protocol.activity import SETUP_CALLS, Activity, activity_of, collective_call
from rankwise.runtime.protocol.collectives import SETUP, Collective, Group, Record, Side
from rankwise.runtime.protocol.frames import Stack
from rankwise.runtime.protocol.snapshot import Ending, Evidence, Look, Snapshot, Thread, Worker

_DEFAULT_GROUP = "0"
_MOVES_OF_THE_BUSY = 2
_SHARE_OF_THE_BUSY, _SHARE_OF_THE_IDLE = 0.1, 0.02
"""Of the time, spent on a CPU."""
_HARMLESS_IN_TORCH = ("utils/data/", "_inductor/compile_worker/", "utils/tensorboard/")
_RUNS_CALLBACKS = re.compile(r"[/\\](asyncio|concurrent|socketserver|sched)\b")
_ENDS = {"send": "dst", "reduce": "dst", "gather": "dst", "recv": "src", "broadcast": "src", "scatter": "src"}
_SPAWN = "multiprocessing/spawn.py"


@dataclass
class _Trail:
    """What the looks so far have seen of one thread."""

    since: float
    position: object = None
    moves: int = 0
    first_cpu: tuple[float, float] | None = None
    cpu_share: float = 0.0


@dataclass
class _Target:
    seen: Seen
    threads: list[SpiedThread] = field(default_factory=list)
    trails: dict[int, _Trail] = field(default_factory=dict)
    described: tuple[Thread, ...] = ()
    workers: tuple[Worker, ...] = ()
    wakings: int | None = None
    beat: int = 0
    advanced_at: float | None = None
    first_cpu: tuple[float, float] | None = None
    error: SpyError | None = None
    may_have_unseen_peers: bool = False
    """The job's size is not known, and it may not be on this machine alone."""


class UnwatchedJob:
    def __init__(self, ranks: Sequence[Seen]) -> None:
        unsure = not any(each.world_size for each in ranks) and any(each.talks_to_other_hosts for each in ranks)
        self._targets = [_Target(each, may_have_unseen_peers=unsure) for each in ranks]
        self.remarks: list[str] = []

    async def look(self, closely: bool = False) -> Evidence:
        """Raises `SpyError` if no rank can be read."""
        await asyncio.gather(*map(_look_at, self._targets))
        if closely:
            await asyncio.gather(*map(_look_at_workers, self._targets))
        errors = [each.error for each in self._targets if each.error and not each.threads]
        if not any(each.threads for each in self._targets):
            raise errors[0] if errors else SpyError("The job has ended.")
        numbers, are_known = _numbers(self._targets)
        self.remarks = [str(error) for error in errors[:1]]
        if not are_known and len(numbers) > 1:
            self.remarks.append("The ranks' numbers are not known, so they are counted in the order of their pids.")
        if self._targets[0].may_have_unseen_peers:
            self.remarks.append(
                "The job may have ranks on other nodes too. If so, the numbers here are this node's own."
            )
        snapshots = sorted(map(_snapshot, self._targets, numbers), key=lambda snapshot: snapshot.rank)
        sizes = [each.seen.world_size or 0 for each in self._targets] if are_known else []
        readable = tuple(each for each in snapshots if each.look.threads or each.ended)
        return Evidence(readable, max([*sizes, snapshots[-1].rank + 1]))

    async def files(self) -> list[str]:
        stacks = [thread.stack for each in self._targets for thread in each.threads]
        return [frame.filename for stack in stacks for frame in stack if frame.library is None]


async def ranks_among(programs: Sequence[Seen]) -> list[Seen]:
    """For processes that show no sign of being ranks: the children of `mp.spawn`, or else the first alone."""
    stacks = await asyncio.gather(*(spy.main_stack(each.pid) for each in programs))
    spawned = [each for each, stack in zip(programs, stacks, strict=True) if _spawn_frame(stack) is not None]
    return [each for each in spawned if not set(each.ancestors) & set(spawned)] or list(programs[:1])


def _spawn_frame(stack: Stack) -> int | None:
    return next(
        (index for index, each in enumerate(stack) if (each.in_torch, each.function) == (_SPAWN, "_wrap")), None
    )


def _numbers(targets: list[_Target]) -> tuple[list[int], bool]:
    """And whether they are known."""

    def local(target: _Target) -> int | None:
        for thread in target.threads[:1]:
            if (index := _spawn_frame(thread.stack)) is not None:
                return _integer(thread.variables[index].get("i"))
        starts_the_rest = any(each.seen.parent is target.seen for each in targets)
        return 0 if starts_the_rest else target.seen.number_in("LOCAL_RANK")

    node = max(each.seen.number_in("NODE_RANK", "GROUP_RANK") or 0 for each in targets)
    for numbers in (
        [each.seen.number_in("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK") for each in targets],
        [each.seen.number_in("SLURM_PROCID") for each in targets],
        [None if (index := local(each)) is None else node * len(targets) + index for each in targets],
    ):
        if len(known := list(dict.fromkeys(each for each in numbers if each is not None))) == len(targets):
            return known, True
    return list(range(len(targets))), False


def _integer(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() else None


def _snapshot(target: _Target, number: int) -> Snapshot:
    seen, now = target.seen, time.monotonic()
    snapshot = Snapshot(number, host=socket.gethostname(), pid=seen.pid, workers=target.workers)
    if not procfs.is_alive(seen.pid):
        return replace(snapshot, presence="exited", ending=Ending(at=now))
    side: Side = "device" if seen.uses_gpu else "host"
    # No group's count is known. This one only says which kind of backend is in use.
    groups = {"any": Group(started={side: 1})} if seen.has_torch else {}
    quiet_for = now - (target.advanced_at or now)
    return replace(snapshot, look=Look(quiet_for, target.described, groups, Record(), beat=target.beat))


async def _look_at(target: _Target) -> None:
    pid = target.seen.pid
    try:
        target.threads = await spy.threads_of(pid, variables=True)
    except SpyError as error:
        target.error = error if procfs.is_alive(pid) else None
        return
    now = time.monotonic()
    # gloo's workers sleep unless they are given a collective.
    wakings = sum(procfs.wakings(pid, each) for each in procfs.threads_by_name(pid).get("pt_gloo_runloop", ()))
    if wakings != target.wakings:
        target.beat += target.wakings is not None
        target.wakings, target.advanced_at, target.trails = wakings, now, {}
    with contextlib.suppress(psutil.Error):
        cpu = {each.id: each.user_time + each.system_time for each in target.seen.process.threads()}
        target.first_cpu = target.first_cpu or (now, sum(cpu.values()))
        is_idle = _share(target.first_cpu, now, sum(cpu.values())) < _SHARE_OF_THE_IDLE
        target.described = tuple(
            _describe(target, thread, cpu.get(thread.native_id or 0), is_idle, now) for thread in target.threads
        )


def _share(first: tuple[float, float], now: float, cpu: float) -> float:
    return (cpu - first[1]) / (now - first[0]) if now > first[0] else 0.0


def _describe(target: _Target, thread: SpiedThread, cpu: float | None, process_is_idle: bool, now: float) -> Thread:
    stack, on_gpu = thread.stack, target.seen.uses_gpu
    activity = _waits_for_thread(thread) or activity_of(stack, linecache.getline(stack[0].filename, stack[0].row))
    call = _call_in(thread, "device" if on_gpu else "host")
    if call and target.may_have_unseen_peers:
        call = replace(call, group=None, peer=None, root=None) if call.group != SETUP else None
    # A thread that waits on gloo is never woken. One that is, and is found in the same call, has gone round.
    sleeps = call is not None and call.group != SETUP and not on_gpu and thread.native_id is not None
    wakings = procfs.wakings(target.seen.pid, thread.native_id or 0) if sleeps else None
    # What a library does below the user's line, as when it polls for a batch, is no move of the program's.
    own = [index for index, frame in enumerate(stack) if frame.library is None]
    start = own[0] if own and (activity == "loader" or (call and not sleeps)) else 0
    position = (stack[start:], thread.variables[start:], wakings)
    trail = target.trails.setdefault(thread.ident, _Trail(now, position))
    if position != trail.position:
        trail.position, trail.since, trail.moves = position, now, trail.moves + 1
    if cpu is not None:
        trail.first_cpu = trail.first_cpu or (now, cpu)
        trail.cpu_share = _share(trail.first_cpu, now, cpu)
    # A wait for the GPU spins, so there the use of a CPU shows nothing.
    computes = trail.cpu_share > _SHARE_OF_THE_BUSY and not on_gpu and call is None
    # With its group unknown, a collective may be whole and under way. On a GPU, so may any that was queued before.
    unproved = call is not None and (on_gpu or target.may_have_unseen_peers or not (call.group or process_is_idle))
    return Thread(
        stack,
        activity,
        call,
        thread.name,
        daemon=thread.name is not None,
        bystander=thread.name is not None and call is None and not _may_communicate(stack),
        still_for=0.0 if unproved else now - trail.since,
        at_place_for=now - trail.since,
        busy=trail.moves >= _MOVES_OF_THE_BUSY or computes,
        asleep=cpu is not None and trail.cpu_share < _SHARE_OF_THE_IDLE and trail.moves < _MOVES_OF_THE_BUSY,
    )


def _waits_for_thread(thread: SpiedThread) -> Activity | None:
    top, timeout = thread.stack[0], thread.variables[0].get("timeout", "None")
    if top.library != "stdlib" or os.path.basename(top.filename) != "threading.py" or timeout not in ("None", "-1"):
        return None
    joins = top.function in ("join", "_wait_for_tstate_lock", "_shutdown")
    return "parked" if top.function == "wait" else "joining" if joins else None


def _may_communicate(stack: Stack) -> bool:
    return any(
        frame.library is None
        or (frame.library == "torch" and not frame.in_torch.startswith(_HARMLESS_IN_TORCH))
        or (frame.library == "stdlib" and _RUNS_CALLBACKS.search(frame.filename))
        for frame in stack
    )


def _call_in(thread: SpiedThread, side: Side) -> Collective | None:
    if not (found := collective_call(thread.stack)):
        return None
    index, name = found
    if name in SETUP_CALLS:
        return Collective(name, SETUP)
    name, arguments = name.removeprefix("i"), thread.variables[index]
    group = _DEFAULT_GROUP if _uses_default_group(arguments, *thread.variables[index + 1 : index + 2]) else None
    call, end = Collective(name, group, side=side), _integer(arguments.get(_ENDS.get(name, "")))
    if not call.is_p2p:
        return replace(call, root=end)
    return replace(call, peer=end, tag=_integer(arguments.get("tag")) or 0)


def _uses_default_group(arguments: Mapping[str, str], caller: Mapping[str, str] | None = None) -> bool:
    """torch's functions replace a `group` of None with the default one. Their decorator keeps what was passed."""
    passed = "".join(caller.get(name, "...") for name in ("args", "kwargs")) if caller else "..."
    return arguments.get("group") == "None" or ("group" in arguments and not re.search(r"Group|\.\.\.", passed))


async def _look_at_workers(target: _Target) -> None:
    if any(thread.activity == "loader" for thread in target.described):
        children = [each for each in target.seen.descendants if each.is_python]
        workers = await asyncio.gather(*(_worker(each.pid) for each in children))
        target.workers = tuple(sorted(filter(None, workers), key=lambda worker: worker.index))


async def _worker(pid: int) -> Worker | None:
    with contextlib.suppress(SpyError):
        for thread in (await spy.threads_of(pid, variables=True))[:1]:
            for frame, variables in zip(thread.stack, thread.variables, strict=True):
                if frame.function == "_worker_loop":
                    return Worker.at(_integer(variables.get("worker_id")) or 0, pid, thread.stack)
    return None
