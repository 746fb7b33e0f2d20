"""Whether ranks are at the same point of their program. Two on one line may be in different iterations."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from rankwise.runtime.protocol.positions import Position

Who = TypeVar("Who")


def since(position: Position, baseline: Mapping[str, int] | None) -> Position:
    """With its passes counted from a moment when the ranks were together, or with none if there was no such moment."""
    counts = {} if baseline is None else {site: n - baseline.get(site, 0) for site, n in position.passes.items()}
    return replace(position, passes={site: count for site, count in counts.items() if count})


def differences(positions: Mapping[Who, Position]) -> dict[Who, str]:
    """For ranks that are known to be apart, how far each has come, such as `step = 3`. Otherwise it is empty."""
    return _by_counters(positions) or _by_passes(positions) or _by_collectives(positions)


def is_same_pass(mine: Position, theirs: Position) -> bool:
    """Whether two ranks have come to one line by the same calls, and nothing shows that it is another iteration."""
    pair = {0: mine, 1: theirs}
    return mine.site == theirs.site and not differences(pair) and not _collectives_apart(pair)


def has_passed(mine: Position, theirs: Position) -> bool:
    """Whether a rank has gone by the breakpoint at which another stands, since the condition did not hold for it."""
    return 0 < theirs.passes.get(theirs.site or "", 0) <= mine.passes.get(theirs.site or "", 0)


def _by_counters(positions: Mapping[Who, Position]) -> dict[Who, str]:
    values: dict[tuple[str, str], dict[Who, int]] = {}
    for who, position in positions.items():
        for counter in position.counters:
            values.setdefault((counter.loop, counter.name), {})[who] = counter.value
    texts: dict[Who, list[str]] = {}
    for (_, name), each in values.items():
        for who, value in each.items() if len(set(each.values())) > 1 else ():
            texts.setdefault(who, []).append(f"iteration {value + 1}" if name == "_" else f"{name} = {value}")
    return {who: ", ".join(texts[who]) for who in positions if who in texts}


def _by_passes(positions: Mapping[Who, Position]) -> dict[Who, str]:
    """A rank that stands elsewhere, with fewer passes, may have no reason to come here at all."""
    for site in dict.fromkeys(each.site or "" for each in positions.values() if not each.counted):
        counts = {who: each.passes.get(site, 0) for who, each in positions.items()}
        least = min(count for who, count in counts.items() if positions[who].site == site) if site else 0
        if least and max(counts.values()) > least:
            return {who: f"pass {count} of the breakpoint" for who, count in counts.items() if count >= least}
    return {}


def _by_collectives(positions: Mapping[Who, Position]) -> dict[Who, str]:
    for site in dict.fromkeys(each.site for each in positions.values() if not each.counted):
        if apart := _collectives_apart({who: each for who, each in positions.items() if each.site == site}):
            return {who: f"after {count} collectives" for who, count in apart.items()}
    return {}


def _collectives_apart(positions: Mapping[Who, Position]) -> dict[Who, int]:
    """The counts of the first group in which they differ."""
    for group in dict.fromkeys(name for each in positions.values() for name in each.collectives):
        counts = {who: each.collectives[group] for who, each in positions.items() if group in each.collectives}
        if len(set(counts.values())) > 1:
            return counts
    return {}
