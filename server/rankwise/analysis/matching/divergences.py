"""Finds where the ranks' sequences of collectives part, and why. One cause gives one divergence."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rankwise.analysis import heuristics, limits
from rankwise.analysis.domain.lanes import MAIN, RANKS, Lanes, each
from rankwise.analysis.domain.paths import Decision, guards
from rankwise.analysis.domain.taint import Topic
from rankwise.analysis.facts import Collective, Facts, Site
from rankwise.analysis.matching.agreement import always_agree
from rankwise.analysis.matching.causes import Divergence, Kind, causes_of, skipping
from rankwise.analysis.matching.repetitions import loop_faults, without_done
from rankwise.analysis.matching.sequences import Step, first_difference
from rankwise.libraries.vocabulary import Trait


@dataclass(eq=False)
class Matching:
    divergences: list[Divergence] = field(default_factory=list)
    staggered: list[tuple[Site, Site]] = field(default_factory=list)
    """Between these two barriers rank 0 goes first, and the others wait."""


def matching(facts: Facts) -> Matching:
    found = facts.memo.get(Matching)
    if not isinstance(found, Matching):
        found = facts.memo[Matching] = _Matcher(facts).match()
    return found


class _Window(list[Collective]):
    """Collectives under several decisions, whose open conditions are taken to agree."""


class _Difference(NamedTuple):
    collective: Collective
    other: Collective | None
    others_may_join: bool


@dataclass(eq=False)
class _Cluster:
    """The collectives, of one group, that hang on one decision."""

    decision: Decision
    members: Lanes
    collectives: list[Collective] = field(default_factory=list)

    def of_kind(self, kind: str) -> list[Collective]:
        return [collective for collective in self.collectives if collective.kind == kind]


def _depends_on_strategy(decision: Decision, difference: _Difference) -> bool:
    """A program that asks how it is run usually lets all ranks in exactly when it needs them."""
    later = (guard.decision for guard in difference.collective.site.guards if guard.decision.serial >= decision.serial)
    return any(each.undecided and each.truth.taint.topics & Topic.STRATEGY for each in (decision, *later))


def _is_guesswork(decision: Decision, difference: _Difference) -> bool:
    """The test names no rank. It parts the ranks only by what came before it, and that is not all understood."""
    is_inferred = decision.undecided and not decision.local and not decision.truth.taint.ranked
    return bool(is_inferred) and any(guard.decision.doubt for guard in difference.collective.site.guards)


def _serves(cluster: _Cluster) -> bool:
    """Whether some ranks repeat a collective until the others, through the same operation, tell them to stop."""
    plain = cluster.of_kind("plain")
    waiting = (
        one
        for one in plain
        if any(loop.ends_together and loop.born > cluster.decision.serial for loop in one.site.loops)
    )
    return any(
        other.operation == one.operation and not other.site.lanes & one.site.lanes & RANKS
        for one in waiting
        for other in plain
    )


def _stands_in(cluster: _Cluster, paired: _Cluster, partner: _Cluster) -> bool:
    """Whether it does what `paired` does, on the other side of a test that their partner does not depend on."""
    ours, theirs = cluster.of_kind("plain"), paired.of_kind("plain")
    if [(one.operation, one.site.ranks) for one in ours] != [(one.operation, one.site.ranks) for one in theirs]:
        return False
    sides = {guard.decision: guard.outcome for guard in theirs[0].site.guards if not guard.decision.parts_ranks}
    for guard in partner.of_kind("plain")[0].site.guards:
        sides.pop(guard.decision, None)
    return any(sides.get(guard.decision) == (not guard.outcome) for guard in ours[0].site.guards)


def _with_counterparts(clusters: list[_Cluster]) -> list[_Cluster]:
    """Those for which others may make up: they call the same operation, on a rank that these keep away."""
    callers: defaultdict[str, Lanes] = defaultdict(int)
    for one in (one for cluster in clusters for one in cluster.of_kind("plain")):
        callers[one.operation] |= one.site.ranks
    return [
        cluster
        for cluster in clusters
        if len(clusters) > 1 and any(callers[one.operation] & ~one.site.sure_ranks for one in cluster.of_kind("plain"))
    ]


class _Matcher:
    def __init__(self, facts: Facts) -> None:
        self.all = without_done(
            collective
            for collective in facts.collectives
            if collective.site.ranks & collective.members
            and not any(guard.decision.is_handler for guard in collective.site.guards)
        )
        self.facts = facts
        self.result = Matching()
        self.cause: dict[Collective, Decision] = {}
        self.reported: set[object] = set()

    def match(self) -> Matching:
        self._inside_regions()
        clusters: dict[tuple[Decision, Lanes], _Cluster] = {}
        for collective in self.all:
            for cause in causes_of(collective):
                self.cause.setdefault(collective, cause)
                key = (cause, collective.members)
                clusters.setdefault(key, _Cluster(*key)).collectives.append(collective)
        unbalanced = [cluster for cluster in clusters.values() if self._differs(cluster, cluster.of_kind("plain"))]
        unpaired = self._pair(unbalanced) if unbalanced else set()
        for cluster in clusters.values():
            self._judge(cluster, cluster in unpaired)
        self._around_loops()
        return self.result

    def _report(self, cause: object, divergence: Divergence) -> None:
        # What an assumed call shows may be dropped later, so it does not stand for what another root shows.
        cause = (cause.test, divergence.collective.site.root) if isinstance(cause, Decision) else cause
        if cause not in self.reported and divergence.collective not in self.reported:
            self.reported.update((cause, divergence.collective))
            self.result.divergences.append(divergence)

    def _inside_regions(self) -> None:
        for collective in self.all:
            region = collective.site.within(Trait.MAIN_FIRST)
            is_sharded = (
                region is not None and collective.kind == "save" and any(each.sharded for each in self.facts.strategies)
            )
            is_sure = (
                collective.kind != "opaque" and (collective.is_certain or is_sharded) and collective.members == RANKS
            )
            if region is not None and is_sure and collective.operation != "barrier":
                self._report(region, Divergence("main-first", collective, region=region))

    def _steps(
        self, cluster: _Cluster, collectives: Sequence[Collective], side: Lanes | bool
    ) -> list[tuple[Collective, Step]]:
        """What one rank goes through; or, under a rank-local decision, a rank with that outcome."""
        found = []
        own = set(cluster.collectives)
        for collective in collectives:
            site, cause = collective.site, cluster.decision if collective in own else self.cause.get(collective)
            above = [guard for guard in site.guards if cause is not None and guard.decision.serial >= cause.serial]
            exits = [each for each in skipping(collective) if any(g.decision is cause for g in guards(each.path.guard))]
            if isinstance(side, bool):
                if any(guard.decision is cause and guard.outcome is not side for guard in above):
                    continue
                lane, above = RANKS, [guard for guard in above if guard.decision is not cause]
                exits = [
                    each
                    for each in exits
                    if any(g.decision is cause and g.outcome is side for g in guards(each.path.guard))
                ]
            else:
                lane = side
            if not site.path.lanes & lane:
                continue
            choices: set[tuple[Hashable, bool]] = {
                (guard.decision, guard.outcome) for guard in above if guard.decision.undecided & lane
            }
            # An exit that no guard of the collective accounts for is one more way to miss it.
            decided = {guard.decision for guard in site.guards}
            for departure in exits:
                innermost = departure.path.guard
                if departure.path.lanes & lane and innermost is not None and innermost.decision not in decided:
                    choices.add((departure, False))
            if isinstance(collectives, _Window):
                choices.clear()
            loops = sum(not loop.is_unrolled for loop in site.loops)
            found.append((collective, Step(collective.operation, loops, frozenset(choices))))
        return found

    def _differs(self, cluster: _Cluster, collectives: Sequence[Collective]) -> _Difference | None:
        if not collectives:
            return None
        decision = cluster.decision
        sides: Sequence[Lanes | bool] = (True, False) if decision.local else each(decision.lanes & cluster.members)
        steps = [self._steps(cluster, collectives, side) for side in sides]
        for position, theirs in enumerate(steps[1:], 1):
            ours = steps[0]
            at = first_difference([step for _, step in ours], [step for _, step in theirs])
            if at is None:
                continue
            one, other = (sequence[at][0] if at < len(sequence) else None for sequence in (ours, theirs))
            lacking = sides[position] if len(ours) >= len(theirs) else sides[0]
            if self._steps(cluster, cluster.of_kind("opaque"), lacking):
                continue
            if len(ours) == len(theirs) and one is not None and other is not None and one.operation == other.operation:
                return _Difference(one, None, others_may_join=True)
            return _blame(ours, theirs, at)
        return None

    def _pair(self, clusters: list[_Cluster]) -> set[_Cluster]:
        """Collectives pair by count, so what one guard leaves open a later one may close. Gives those left over."""
        unpaired: set[_Cluster] = set()
        for members in {cluster.members for cluster in clusters}:
            group = [cluster for cluster in clusters if cluster.members == members]
            unpaired.update(cluster for cluster in group if cluster.decision.local)
            plain = [one for one in self.all if one.kind == "plain" and one.members == members]
            ranked = [cluster for cluster in group if not cluster.decision.local]
            roots = {cluster.collectives[0].site.root for cluster in ranked}
            proved = {
                root for root in roots if always_agree([each for each in plain if each.site.root is root], members)
            }
            self._windows(
                [cluster for cluster in ranked if cluster.collectives[0].site.root in proved], plain, report=False
            )
            ranked = [cluster for cluster in ranked if cluster.collectives[0].site.root not in proved]
            # A decision that only may keep ranks away has nothing to pair with.
            unpaired.update(
                cluster
                for cluster in ranked
                if cluster.of_kind("plain")[0].site.lanes & members == members and cluster.decision.undecided
            )
            ranked = [cluster for cluster in ranked if cluster not in unpaired]
            left = self._windows(ranked, plain)
            open_ones = _with_counterparts(left)
            unpaired.update(left if open_ones and self._differs(open_ones[0], plain) else set(left) - set(open_ones))
        return unpaired

    def _windows(self, clusters: list[_Cluster], plain: list[Collective], report: bool = True) -> list[_Cluster]:
        positions = {collective: position for position, collective in enumerate(plain)}
        left: list[_Cluster] = []
        pairs: list[tuple[_Cluster, _Cluster]] = []
        start = 0
        while start < len(clusters):
            opening = clusters[start]
            first = opening.of_kind("plain")[0]
            later = clusters[start + 1 : start + limits.MATCHING_WINDOW]
            for count, closing in enumerate(later, 1):
                last = closing.of_kind("plain")[-1]
                window = plain[positions[first] : positions[last] + 1]
                if first.site.unit.is_script != last.site.unit.is_script or not _with_counterparts([opening, closing]):
                    continue
                if first.site.root is not last.site.root:
                    window = [*opening.of_kind("plain"), *closing.of_kind("plain")]
                if not self._differs(opening, _Window(window)):
                    self.result.staggered.append((first.site, last.site))
                elif report and self._encloses(opening, closing, window):
                    left += later[: count - 1]
                else:
                    continue
                pairs += [(opening, closing), (closing, opening)]
                start += count
                break
            else:
                left.append(opening)
            start += 1
        return [cluster for cluster in left if not any(_stands_in(cluster, *pair) for pair in pairs)]

    def _encloses(self, opening: _Cluster, closing: _Cluster, window: list[Collective]) -> bool:
        """Whether two barriers let rank 0 go first, and something between them is what goes wrong."""
        pair = [*opening.of_kind("plain"), *closing.of_kind("plain")]
        if (
            any(collective.operation != "barrier" for collective in pair)
            or pair[0].site.lanes & MAIN
            or self._differs(opening, _Window(pair))
        ):
            return False
        self.result.staggered.append((pair[0].site, pair[-1].site))
        for collective in window:
            if collective.operation != "barrier" and collective not in self.cause:
                self._report(opening.decision, Divergence("main-first", collective, opening.decision))
        return True

    def _judge(self, cluster: _Cluster, is_unpaired: bool) -> None:
        decision = cluster.decision
        plain = self._differs(cluster, cluster.of_kind("plain")) if is_unpaired else None
        if (
            plain is not None
            and plain.collective.operation == "barrier"
            and self._may_pair_unseen(cluster, plain.collective)
        ):
            plain = None
        if plain is not None and (
            _depends_on_strategy(decision, plain) or _serves(cluster) or _is_guesswork(decision, plain)
        ):
            plain = None
        trains = any(collective.operation == "backward" for collective in cluster.collectives)
        candidates: list[tuple[Kind, _Difference | None]] = [("save", self._differs(cluster, cluster.of_kind("save")))]
        if decision.is_ranked and not trains:
            candidates.append(("forward", self._differs(cluster, cluster.of_kind("forward"))))
        found = [(kind, difference) for kind, difference in candidates if difference and not difference.others_may_join]
        if plain is not None:
            is_diverged = decision.local is not None or (decision.undecided and not decision.truth.taint.ranked)
            kind: Kind = "local" if is_diverged else "order" if plain.other else "guarded"
            found.insert(sum(difference.collective.is_certain for _, difference in found), (kind, plain))
        # What surely hangs comes first, and of the rest a forward pass, which needs no special set-up to hang.
        found.sort(
            key=lambda pair: (
                not pair[1].collective.is_certain,
                pair[0] == "save" and not pair[1].collective.is_certain,
            )
        )
        for kind, (collective, other, may_join) in found[:1]:
            exits = [
                each for each in collective.site.pending if any(g.decision is decision for g in guards(each.path.guard))
            ]
            self._report(
                decision,
                Divergence(
                    kind, collective, decision, None, exits[0] if exits else None, other, others_may_join=may_join
                ),
            )

    def _may_pair_unseen(self, cluster: _Cluster, barrier: Collective) -> bool:
        """A barrier's partner may be in code that is not followed, or behind a test that is not understood."""
        source = barrier.site.source
        # A line that does not parse has no tree to ask.
        if any(heuristics.may_communicate(source.lines[each.span.line - 1]) for each in source.problems):
            return True
        for other in self.all:
            if other.site.root is not barrier.site.root or other in cluster.collectives:
                continue
            if other.kind == "opaque" and not other.site.lanes & barrier.site.lanes & RANKS:
                return True
            if other.operation == "barrier" and any(guard.decision.doubt for guard in other.site.guards):
                return True
        return False

    def _around_loops(self) -> None:
        for collective in self.all:
            if collective.kind == "plain" and len(each(collective.site.ranks & collective.members)) > 1:
                for cause, divergence in loop_faults(collective, self.all[-1]):
                    self._report(cause, divergence)


def _blame(ours: list[tuple[Collective, Step]], theirs: list[tuple[Collective, Step]], at: int) -> _Difference:
    """Of two sides that differ at a position: a collective that one has too many, or else the two that clash."""
    longer, shorter = (ours, theirs) if len(ours) >= len(theirs) else (theirs, ours)
    remaining = iter(step.operation for _, step in longer[at:])
    is_extra = len(longer) > len(shorter) and all(step.operation in remaining for _, step in shorter[at:])
    if not is_extra:
        return _Difference(ours[at][0], theirs[at][0], others_may_join=False)
    shared = {collective for collective, _ in shorter}
    own = [collective for collective, _ in longer if collective not in shared]
    culprit = longer[at][0]
    return _Difference(own[0] if culprit in shared and own else culprit, None, others_may_join=False)
