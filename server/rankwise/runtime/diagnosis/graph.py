"""The waits-for graph of a job, over all its groups and threads, and what kind of hang it shows.

A rank points at the exchanges that its threads wait in. An exchange points at the ranks that have not done their part,
or, if all have, at the earlier collectives that it is queued behind. For example:

    rank 0: all_reduce (world), all_gather (mesh)        rank 0 -> all_reduce -> rank 1 -> all_gather -> rank 0
    rank 1:                     all_gather (mesh)

A deadlock has to be proved, because a job may be ended on it. So a rank counts as *free* if it could ever start another
collective: it is not seen, or has a thread at work, or waits in something that can finish. An exchange can finish if
the ranks that it lacks are free. A thread that still waits when this has spread as far as it goes is stuck for ever.

The suspects are the roots: follow the arrows until they end, at a rank that waits for nobody, at collectives that
do not fit each other, or in a cycle.
"""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import Literal

from rankwise.runtime.diagnosis.exchanges import Exchange, Exchanges
from rankwise.runtime.diagnosis.nodes import lost_ranks
from rankwise.runtime.diagnosis.waits import Wait, actors, may_wait_unseen, waits_of, working_threads
from rankwise.runtime.protocol.collectives import UNKNOWN, Collective
from rankwise.runtime.protocol.snapshot import Evidence, Snapshot, Thread

Hang = Literal["deadlock", "straggler", "transport", "stall"]
_Node = int | Exchange


class WaitGraph:
    def __init__(self, evidence: Evidence, patience: float = 0.0) -> None:
        """Ranks are not seen at one instant. So a proof counts only threads that have stood for `patience` seconds."""
        self.evidence, self._patience = evidence, patience
        self.snapshots = {snapshot.rank: snapshot for snapshot in evidence.snapshots}
        self.waits = {rank: waits_of(snapshot) for rank, snapshot in self.snapshots.items()}
        self.exchanges = Exchanges(evidence, self.waits)
        for rank, snapshot in self.snapshots.items():
            self.waits[rank] = self.waits[rank] or self._unrecorded_waits(snapshot)
        self.working = {rank: working_threads(each.look, self.waits[rank]) for rank, each in self.snapshots.items()}
        self._free = {rank for rank in range(evidence.world_size) if self._is_free(rank)}
        self._free_on_host = {rank for rank, waits in self.waits.items() if any(w.certainty == "stream" for w in waits)}
        self._can_finish: set[Exchange] = set()
        self._spread_freedom()
        self.stuck = {
            rank: [wait for wait in waits if self._is_stuck(rank, wait)] for rank, waits in self.waits.items()
        }

    def awaited_by(self, rank: int) -> set[int]:
        """The ranks that have yet to do their part of what this one waits in."""
        return {peer for wait in self.waits[rank] for each in self._of(rank, wait) for peer in each.awaited} - {rank}

    def verdict(self) -> tuple[Hang, list[int]]:
        """For a job that stands still: the kind of hang, and the suspects."""
        hang, suspects = self._verdict_on_waits()
        lost = lost_ranks(self.evidence)
        if hang == "deadlock" or not lost:
            return hang, suspects
        # A node that has gone silent is a suspect whoever waits for it, and explains more than any that answers.
        return hang, sorted({*lost, *(suspects if hang == "straggler" else ())})

    def _verdict_on_waits(self) -> tuple[Hang, list[int]]:
        # The program can end without a daemon thread.
        doomed = [
            rank
            for rank, waits in self.stuck.items()
            if any(rank not in self._free or not wait.thread.daemon for wait in waits)
        ]
        if doomed:
            roots = _roots(doomed, self._stuck_on)
            return "deadlock", sorted({rank for root in roots for rank in self._to_blame(root)})
        waiting = [rank for rank, waits in self.waits.items() if waits]
        if not waiting:
            living = [snapshot for snapshot in self.snapshots.values() if not snapshot.ended]
            return "stall", [snapshot.rank for snapshot in living if not is_busy(snapshot)]
        roots = _roots(waiting, self._waits_on)
        ends = [root[0] for root in roots if len(root) == 1]
        in_flight = [end for end in ends if isinstance(end, Exchange)]
        # An exchange that most ranks have finished points at those that cannot.
        lagging = {rank for each in in_flight if len(each.present) <= len(each.done) for rank, _ in each.present}
        if late := {end for end in ends if isinstance(end, int) and not self._has_ended(end)}:
            doubtful = all(rank in self.snapshots and self._may_wait_for_gpu(rank) for rank in late)
            return "stall" if doubtful else "straggler", sorted(late | lagging)
        if in_flight and all(_is_known_to_be_in_step(each.collective) for each in in_flight):
            return "transport", sorted(lagging)
        circling = [rank for root in roots for rank in root if isinstance(rank, int)]
        circling += [rank for each in in_flight for rank, _ in each.present]
        return "stall", sorted({rank for rank in circling if self.working[rank]} or set(circling))

    def _has_ended(self, rank: int) -> bool:
        return rank in self.snapshots and self.snapshots[rank].ended

    def _may_wait_for_gpu(self, rank: int) -> bool:
        snapshot = self.snapshots[rank]
        return may_wait_unseen(snapshot) and any(each.started.get("device") for each in snapshot.look.groups.values())

    def _unrecorded_waits(self, snapshot: Snapshot) -> list[Wait]:
        record = snapshot.look.record
        if snapshot.ended or snapshot.presence != "answering" or record is None or "device" in record.covers:
            return []
        threads = [thread for thread in actors(snapshot.look) if thread.activity in ("device", "handle", "backward")]
        guesses = self.exchanges.perhaps_unfinished(snapshot.rank) if threads else ()
        return [Wait(thread, guesses, "guess") for thread in threads if guesses]

    def _of(self, rank: int, wait: Wait) -> list[Exchange]:
        return [self.exchanges.of(rank, collective) for collective in wait.candidates]

    def _has_stood(self, thread: Thread) -> bool:
        return thread.still_for >= self._patience

    def _is_free(self, rank: int) -> bool:
        if rank not in self.snapshots:
            return True
        waits = self.waits[rank]
        doubtful = any(wait.certainty == "guess" or not self._has_stood(wait.thread) for wait in waits)
        return not self._has_ended(rank) and (not waits or doubtful or bool(self.working[rank]))

    def _spread_freedom(self) -> None:
        waited_in = {
            rank: [each for wait in waits for each in self._of(rank, wait)] for rank, waits in self.waits.items()
        }
        undecided = list(dict.fromkeys(each for exchanges in waited_in.values() for each in exchanges))
        known = set(undecided)
        for exchange in undecided:  # It grows meanwhile.
            undecided += (earlier := [each for each in self._ahead_of(exchange) if each not in known])
            known.update(earlier)
        while finishing := {each for each in undecided if self._may_finish(each)}:
            self._can_finish |= finishing
            undecided = [each for each in undecided if each not in finishing]
            self._free |= {rank for rank, exchanges in waited_in.items() if not finishing.isdisjoint(exchanges)}

    def _ahead_of(self, exchange: Exchange) -> list[Exchange]:
        return list(dict.fromkeys(self.exchanges.of(rank, collective) for rank, collective in exchange.behind))

    def _free_for(self, exchange: Exchange) -> set[int]:
        on_host = exchange.collective.side == "host" or exchange.collective.connecting
        return self._free | self._free_on_host if on_host else self._free

    def _may_finish(self, exchange: Exchange) -> bool:
        if exchange.clashing:
            return False
        if exchange.absent and exchange.needs_all:
            return exchange.absent <= self._free_for(exchange)
        if exchange.maybe or not (exchange.absent or exchange.behind):
            return True
        ahead = self._ahead_of(exchange)
        return not exchange.absent.isdisjoint(self._free_for(exchange)) or not self._can_finish.isdisjoint(ahead)

    def _is_stuck(self, rank: int, wait: Wait) -> bool:
        exchanges = self._of(rank, wait)
        hopeless = wait.certainty != "guess" and self._can_finish.isdisjoint(exchanges)
        return self._has_stood(wait.thread) and (hopeless or any(each.clashing for each in exchanges))

    def _stuck_on(self, node: _Node) -> Sequence[_Node]:
        if isinstance(node, Exchange):
            if node.clashing:
                return []
            return (
                self.exchanges.head_on(node) or sorted(node.absent - self._free_for(node)) or self._queued_behind(node)
            )
        waits = self.stuck.get(node, [])
        clashing = [each for wait in waits for each in self._of(node, wait) if each.clashing]
        return clashing[:1] or [self.exchanges.of(node, each) for wait in waits for each in wait.likeliest]

    def _waits_on(self, node: _Node) -> Sequence[_Node]:
        if isinstance(node, Exchange):
            return sorted(node.absent | node.clashing) or self._queued_behind(node) or sorted(node.maybe)
        return [self.exchanges.of(node, each) for wait in self.waits.get(node, []) for each in wait.likeliest]

    def _queued_behind(self, exchange: Exchange) -> Sequence[_Node]:
        return [*self._ahead_of(exchange), *{rank for rank, _ in exchange.behind if self.waits[rank]}]

    def _to_blame(self, root: Sequence[_Node]) -> list[int]:
        """If most ranks do the same, it is the others that have gone astray."""
        if isinstance(root[0], Exchange) and root[0].clashing:
            return odd_ones(root[0].versions) or list(root[0].versions)
        ranks = [node for node in root if isinstance(node, int)]
        if len(root) == 1 or not ranks or not all(self.stuck.get(rank) for rank in ranks):
            exchanges = [node for node in root if isinstance(node, Exchange)]
            return ranks or sorted({rank for each in exchanges for rank, _ in each.behind or each.present})
        if few := self._minority_in(set(root)):
            return few
        ranks = self._out_of_order_in(root) or ranks
        doing = {rank: self.stuck[rank][0].collective for rank in ranks}
        if any(collective.is_p2p for collective in doing.values()):
            return ranks
        exactly = odd_ones({rank: (each.queue, each.number, each.signature) for rank, each in doing.items()})
        return exactly or odd_ones({rank: each.signature for rank, each in doing.items()}) or ranks

    def _out_of_order_in(self, cycle: Sequence[_Node]) -> list[int]:
        """The ranks whose queues hold each other up, whatever their threads do.

        Those threads have run on, and wait for other ranks by now, which draws these into the cycle.
        """
        queued = [each for each in cycle if isinstance(each, Exchange) and each.behind and not each.absent]
        knots = _roots(queued, lambda node: self._ahead_of(node) if isinstance(node, Exchange) else [])
        tied = [each for knot in knots if len(knot) > 1 for each in knot if isinstance(each, Exchange)]
        return sorted({rank for each in tied for rank, _ in each.behind if rank in cycle})

    def _minority_in(self, cycle: set[_Node]) -> list[int]:
        """The fewest ranks that hold up a collective or a batch for which most of its ranks are ready.

        If they wait in a send or receive, the fault may as well be the other end's, so that is a suspect too, unless
        it would take more ranks to be at fault there.
        """
        minorities = []
        for exchange in cycle:
            if isinstance(exchange, Exchange) and (exchange.needs_all or exchange.collective.parts):
                instead = self._held_up_by(exchange, cycle)
                if 0 < 2 * len(instead) < len(exchange.unfinished_on | exchange.done):
                    peers = {
                        part.peer
                        for rank, each in instead.items()
                        for part in each.parts or (each,)
                        if part.peer in cycle and part.peer in self.exchanges.of(rank, each).unfinished_on
                    } - instead.keys()
                    minorities.append(sorted({*instead, *(peers if len(peers) <= len(instead) else ())}))
        return min(minorities, key=lambda ranks: (len(ranks), ranks), default=[])

    def _held_up_by(self, exchange: Exchange, cycle: set[_Node]) -> dict[int, Collective]:
        """For each rank that is not ready for it, the first thing that it does instead.

        That is in the cycle, or takes the exchange's place on its communicator.
        """
        waited_in = [
            (rank, each) for rank in exchange.absent for wait in self.stuck.get(rank, []) for each in wait.likeliest
        ]
        instead = {rank: each for rank, each in self.exchanges.in_place_of(exchange) if rank in cycle}
        for rank, each in self.exchanges.earlier(exchange) + waited_in:
            if self.exchanges.of(rank, each) in cycle:
                instead.setdefault(rank, each)
        own = {rank: each for rank, each in instead.items() if not self._only_waits(rank, each, instead)}
        return own or instead

    def _only_waits(self, rank: int, collective: Collective, suspects: Collection[int]) -> bool:
        """Whether all its ranks have started it, and other suspects have queued it behind what is not this rank's."""
        exchange = self.exchanges.of(rank, collective)
        if exchange.awaited or not exchange.behind or any(each not in suspects for each, _ in exchange.behind):
            return False
        return all(rank not in each.unfinished_on for each in self._ahead_of(exchange))


def _is_known_to_be_in_step(collective: Collective) -> bool:
    """Without a recorder, ranks in one barrier of NCCL's may be stuck on anything that they have queued before it."""
    unrecorded = collective.side == "device" and collective.number is None and collective.name in ("barrier", UNKNOWN)
    return collective.group is not None and not unrecorded


def is_busy(snapshot: Snapshot) -> bool:
    """Whether its Python code is seen to run, and not only to poll."""
    return snapshot.presence == "answering" and any(each.busy and not each.polling for each in actors(snapshot.look))


def odd_ones(values: dict[int, Hashable]) -> list[int]:
    """The ranks whose value is not the commonest. None if two values tie for that."""
    (usual, count), *others = Counter(values.values()).most_common(2)
    return [rank for rank, value in values.items() if value != usual] if others and count > others[0][1] else []


def _roots(starts: Iterable[_Node], successors: Callable[[_Node], Sequence[_Node]]) -> list[list[_Node]]:
    """The strongly connected components that can be reached and not left. Tarjan's algorithm, without recursion."""
    index: dict[_Node, int] = {}
    lowest: dict[_Node, int] = {}
    edges: dict[_Node, Sequence[_Node]] = {}
    unassigned: dict[_Node, None] = {}
    path: list[tuple[_Node, Iterator[_Node]]] = []
    roots = []

    def enter(node: _Node) -> None:
        index[node] = lowest[node] = len(index)
        edges[node], unassigned[node] = successors(node), None
        path.append((node, iter(edges[node])))

    for start in starts:
        if start not in index:
            enter(start)
        while path:
            node, onward = path[-1]
            following = next(onward, None)
            if following is None:
                path.pop()
                if path:
                    lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[node])
                if lowest[node] == index[node]:
                    component = {unassigned.popitem()[0]: None}
                    while node not in component:
                        component[unassigned.popitem()[0]] = None
                    if all(target in component for member in component for target in edges[member]):
                        roots.append(list(component))
            elif following not in index:
                enter(following)
            elif following in unassigned:
                lowest[node] = min(lowest[node], index[following])
    return roots
