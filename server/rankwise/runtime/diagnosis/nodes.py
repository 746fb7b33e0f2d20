"""What a report says of the nodes of a job that has several."""

from collections.abc import Iterable, Iterator

from rankwise.runtime.diagnosis.causes import Cause
from rankwise.runtime.diagnosis.labels import grouped, ranks_label
from rankwise.runtime.protocol.snapshot import Evidence, Snapshot

_HOSTS_NAMED = 8


def lost_ranks(evidence: Evidence) -> list[int]:
    return [snapshot.rank for snapshot in evidence.snapshots if snapshot.presence == "lost"]


def on_their_hosts(ranks: Iterable[int], evidence: Evidence) -> str:
    """`ranks 2-3 on node1, rank 9 on node4`"""
    wanted = set(ranks)
    hosts = grouped((each for each in evidence.snapshots if each.rank in wanted), lambda each: each.host)
    rest = [each for host in hosts[_HOSTS_NAMED:] for each in host]
    named = [f"{_label(host)} on {host[0].host or 'an unknown host'}" for host in hosts[:_HOSTS_NAMED]]
    return ", ".join(named) + (f", and {_label(rest)} elsewhere" if rest else "")


def _label(snapshots: list[Snapshot]) -> str:
    return ranks_label(snapshot.rank for snapshot in snapshots)


def whereabouts(suspects: Iterable[int], evidence: Evidence) -> Iterator[str]:
    """A line that names the suspects' hosts, if there is a choice."""
    if len({each.host for each in evidence.snapshots} - {None}) > 1 and (text := on_their_hosts(suspects, evidence)):
        yield f"Look at {text}."


def node_lost(evidence: Evidence) -> Cause:
    return Cause(
        "node-lost",
        f"Nothing is heard of {on_their_hosts(lost_ranks(evidence), evidence)}: the node has died or been cut off, "
        "or its `rankwise run` has, or it cannot reach the shared folder.",
        "Look at that node: its state in the scheduler (sinfo -R, sacct), dmesg, and its own log. If it has failed, "
        "start the job again without it.",
    )
