"""Short ways to write what a rank is seen to do."""

from dataclasses import replace

from rankwise.runtime.protocol.collectives import Collective, Group, Record
from rankwise.runtime.protocol.snapshot import Ending, Evidence, Look, Snapshot, Thread


def op(name, number=5, group="0", **rest):
    """Group 0 has all ranks, and group 1 has ranks 0 and 1."""
    return Collective(name, group, number, **rest)


def _snapshot(rank, side, thread, pending=(), finished=()):
    pending, finished = (tuple(replace(each, side=side) for each in part) for part in (pending, finished))
    history = finished + pending
    groups = {"0": Group((), {side: 0}, 600.0), "1": Group((0, 1), {side: 0}, 600.0)}
    record = Record((side,), pending, {each.queue: each.number for each in history}, history)
    return Snapshot(rank, Look(threads=(thread,), groups=groups, record=record))


def waits(rank, collective, *finished, stack=()):
    """On gloo, inside the call."""
    thread = Thread(stack, "collective", replace(collective, number=None))
    return _snapshot(rank, "host", thread, (collective,) if collective.number else (), finished)


def queued(rank, *pending, finished=()):
    """On NCCL, reading a result."""
    return _snapshot(rank, "device", Thread(activity="device"), pending, finished)


def works(rank, side="host", **thread):
    return _snapshot(rank, side, Thread(**thread))


def ended(rank, at=0, raised=None, exit_code=None, orderly=False):
    return Snapshot(rank, presence="exited", ending=Ending(raised, exit_code, orderly, at))


def with_thread(snapshot, thread):
    return replace(snapshot, look=replace(snapshot.look, threads=(*snapshot.look.threads, thread)))


def evidence(*snapshots):
    return Evidence(snapshots, len(snapshots))
