"""What each thread of one rank waits in, from its stack and the rank's recorder.

On gloo a call blocks, so the stack names the collective. On NCCL a call returns at once, and the thread blocks later,
when it needs a result from the GPU. It may then be waiting for any unfinished collective, in any group.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from rankwise.runtime.protocol.collectives import HANDLE, SETUP, Collective, Record, Side
from rankwise.runtime.protocol.snapshot import Look, Snapshot, Thread

Certainty = Literal["thread", "stream", "guess"]
"""
- `thread`: the thread cannot go on until one of the collectives finishes.
- `stream`: it may be at work on the CPU, but whatever it queues on the GPU next has to wait.
- `guess`: it may just as well be working, or give up waiting.
"""

_UNRECORDED_ON_HOST = ("send", "recv", "monitored_barrier")
_PASSIVE = ("parked", "joining")


@dataclass(frozen=True)
class Wait:
    thread: Thread
    candidates: tuple[Collective, ...]
    """It waits for at least one of these. Oldest first."""
    certainty: Certainty = "thread"

    @property
    def likeliest(self) -> tuple[Collective, ...]:
        return tuple(each for each in self.candidates if not each.overlapped)[:1] or self.candidates

    @property
    def collective(self) -> Collective:
        return self.likeliest[0]


def oldest_of_each_queue(collectives: Iterable[Collective]) -> list[Collective]:
    """A rank takes part only in these: the rest are queued behind them."""
    heads: dict[str, Collective] = {}
    for collective in collectives:
        heads.setdefault(collective.queue, collective)
    return list(heads.values())


def actors(look: Look) -> list[Thread]:
    """The threads that could start a collective."""
    return [thread for thread in look.threads if not thread.bystander] or list(look.threads[:1])


def waits_of(snapshot: Snapshot) -> list[Wait]:
    look = snapshot.look
    if snapshot.ended or snapshot.presence != "answering":
        return []
    record = look.record or Record()
    heads = oldest_of_each_queue(record.pending)
    if not look.threads:  # As in a dump.
        return [Wait(Thread(), tuple(heads))] if heads else []
    waits = (_wait_of(thread, look, record, heads) for thread in actors(look))
    return [wait for wait in waits if wait and wait.candidates]


def working_threads(look: Look, waits: list[Wait]) -> list[Thread]:
    """Those that may yet start a collective, though the rank's other threads wait in `waits`."""
    # A library's thread, such as one of a pool that downloads, can wake a thread that is parked.
    wakers = any(thread.bystander and thread.activity not in _PASSIVE and not _ticks(thread) for thread in look.threads)
    passive = () if not waits else ("joining",) if wakers else _PASSIVE
    free = [thread for thread in actors(look) if all(wait.thread is not thread for wait in waits)]
    return [thread for thread in free if thread.activity not in passive]


def may_wait_unseen(snapshot: Snapshot) -> bool:
    """Whether it stands where a rank can wait for a collective, and has no recorder to say if one is unfinished."""
    look = snapshot.look
    if snapshot.ended or look.record is None or _sides_in_use(look).issubset(look.record.covers):
        return False
    blocking = ("collective", "device", "handle", "backward")
    return any(thread.activity in blocking and not thread.busy for thread in actors(look))


def _sides_in_use(look: Look) -> set[Side]:
    return {side for name, group in look.groups.items() if name != SETUP for side in group.started}


def _ticks(thread: Thread) -> bool:
    """tqdm's monitor runs in most jobs, and wakes nobody."""
    return any(frame.library == "tqdm" for frame in thread.stack)


def _wait_of(thread: Thread, look: Look, record: Record, heads: list[Collective]) -> Wait | None:
    on_host = tuple(each for each in heads if each.side == "host")
    on_device = tuple(each for each in heads if each.side == "device")
    call = thread.call
    if call and thread.activity == "collective":
        return Wait(thread, _in_call(call, record, on_host, on_device))
    if thread.activity == "handle":
        transfers = (Collective(HANDLE),) if call and _may_have_unrecorded_work(look, record) else ()
        return Wait(thread, on_host + on_device + transfers, "guess" if thread.timed else "thread")
    if thread.activity == "backward" and thread.asleep and not on_device:
        return Wait(thread, on_host if "host" in record.covers else _gradients(look))
    if thread.activity == "device":
        return Wait(thread, on_device)
    if thread.activity in ("backward", "native") and not thread.busy:
        return Wait(thread, on_device, "guess" if all(each.overlapped for each in on_device) else "stream")
    return None


def _in_call(
    call: Collective, record: Record, on_host: tuple[Collective, ...], on_device: tuple[Collective, ...]
) -> tuple[Collective, ...]:
    unrecorded = call.group == SETUP or (call.side == "host" and call.name in _UNRECORDED_ON_HOST)
    if unrecorded:
        return (call,)
    if call.side == "host":
        own = tuple(each for each in on_host if call.group in (None, each.group))
        return own if "host" in record.covers else (call,)
    if "device" not in record.covers:
        return (call,)
    if call.communicator in record.connected or (call.group is None and on_device):
        return on_device
    return (replace(call, connecting=True),)


def _may_have_unrecorded_work(look: Look, record: Record) -> bool:
    """gloo counts sends and receives, and leaves them out of its recorder."""
    counts = {name: group.started["host"] for name, group in look.groups.items() if "host" in group.started}
    counts.pop(SETUP, None)
    if "host" not in record.covers:
        return bool(counts)
    return any(count != record.entered.get(f"host:{name}", 0) for name, count in counts.items())


def _gradients(look: Look) -> tuple[Collective, ...]:
    """Without a recorder: autograd sleeps on gloo only while DDP waits for its all-reduce, in a group unknown to us."""
    return (Collective("all_reduce"),) if _sides_in_use(look) == {"host"} else ()
