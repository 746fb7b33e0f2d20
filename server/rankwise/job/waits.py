"""Who waits for whom, and what kind of hang that makes."""

from collections.abc import Mapping
from typing import Literal

from rankwise.job.status import Collective, Snapshot, Status

Hang = Literal["deadlock", "straggler", "transport"]

_POINT_TO_POINT = ("send", "recv", "wait", "coalesced", "batch_isend_irecv")


def awaited_by(rank: int, snapshots: Mapping[int, Snapshot], world_size: int) -> set[int]:
    """The ranks that have not done their part of what this one waits in. Those that we cannot see count as such."""
    collective = snapshots[rank].collective
    if collective is None:
        return set()
    peers = {collective.peer} if collective.peer is not None else set(collective.members or range(world_size))
    peers.discard(rank)
    absent = {peer for peer in peers if not _takes_part(snapshots.get(peer, Snapshot()), collective, rank)}
    # With no peer named, as in `recv` from any rank, one partner is enough.
    return set() if collective.name in _POINT_TO_POINT and absent != peers else absent


def _takes_part(peer: Snapshot, collective: Collective, rank: int) -> bool:
    if collective.group is not None and collective.number is not None:
        position = (collective.group, collective.number)
        known = [each for each in (peer.collective, *peer.recent) if each and (each.group, each.number) == position]
        if known:
            return collective.pairs_with(known[0])
        if peer.entered is not None and peer.entered.get(collective.group, 0) >= collective.number:
            return True
    theirs = peer.collective
    if theirs is None:
        return False
    if collective.name in _POINT_TO_POINT:
        same_direction = collective.name == theirs.name and theirs.name in ("send", "recv")
        return theirs.name in _POINT_TO_POINT and theirs.peer in (None, rank) and not same_direction
    return None in (collective.number, theirs.number) and collective.name == theirs.name


def waiting_snapshots(statuses: list[Status]) -> dict[int, Snapshot]:
    """A rank that has exited completes nothing, and one that is passing through a collective does not wait in it."""
    return {
        status.rank: Snapshot(
            collective=status.waits_in, recent=status.snapshot.recent, entered=status.snapshot.entered
        )
        for status in statuses
        if status.state != "exited"
    }


def has_clash(statuses: list[Status]) -> bool:
    """Whether two ranks wait at one position of one group in collectives that do not pair. No waiting cures that."""
    numbered = [each for status in statuses if (each := status.waits_in) and each.number is not None]
    first = {(each.group, each.number): each for each in numbered}
    return any(not each.pairs_with(first[each.group, each.number]) for each in numbered)


def classify(statuses: list[Status], world_size: int) -> Hang | None:
    waiting = [status for status in statuses if status.waits_in]
    if not waiting or any(status.state == "stopped" for status in statuses):
        return None
    if len(statuses) < world_size or any(status.state != "exited" and not status.waits_in for status in statuses):
        return "straggler"
    snapshots = waiting_snapshots(statuses)
    if any(not awaited_by(status.rank, snapshots, world_size) for status in waiting):
        return "transport"
    return "deadlock"
