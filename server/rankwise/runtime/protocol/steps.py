"""Finds the steps of training in a flight recorder's entries: each repeats the same collectives from the same line."""

import itertools
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from .collectives import Group
from .entries import Entry
from .pace import Steps

_FEWEST = 6
"""So many are looked at, even if they go further back than was asked."""
_FEWEST_TRANSFERS = 4
"""In the whole run, since it is not known when they were."""
_OUTLIER = 1.5
"""Times the usual step."""


def steps_in(entries: Sequence[Entry], groups: Mapping[str, Group], seconds: float, now: int) -> Steps:
    """Those of the last so many seconds. `entries` are of one recorder, oldest first, and `now` is in nanoseconds."""
    since = now - seconds * 1e9
    recent = [each for each in entries if each["time_created_ns"] >= since]
    if not recent:
        return Steps()
    site = _site_of_a_step(recent)
    own = [each for each in reversed(entries) if _site(each) == site]
    calls = [repr((each["profiling_name"], _group(each), each.get("input_sizes"))) for each in own]
    period = _period(calls, covering=sum(each["time_created_ns"] >= since for each in own) // 2)
    ends = [now, *(each["time_created_ns"] for each in own[::period])]
    # The latest first. That one is still under way.
    durations = [(later - earlier) / 1e9 for later, earlier in itertools.pairwise(ends)]
    within = sum(end >= since for end in ends)
    finished = durations[1 : max(_FEWEST + 1, within)]
    usual = sorted(finished)[len(finished) // 3] if finished else 0.0
    members = [groups[name].members for name in {_group(each) for each in recent} if name in groups]
    return Steps(
        len(finished),
        usual,
        sum(each - usual for each in durations[:within] if each > _OUTLIER * usual),
        any(each.get("is_p2p") for each in recent) or _unrecorded(entries, groups) >= _FEWEST_TRANSFERS,
        all(map(_is_barrier, recent)),
        tuple(sorted({rank for each in members for rank in each})) if all(members) else (),
    )


def _group(entry: Entry) -> str:
    return str(entry["process_group"][0])


def _site(entry: Entry) -> Hashable:
    """None for `backward`. On a GPU, what that starts has no Python frames."""
    frames = tuple((each["filename"], each["line"], each["name"]) for each in entry.get("frames", ()))
    return frames if frames and all(name != "_engine_run_backward" for _, _, name in frames) else None


def _site_of_a_step(entries: Sequence[Entry]) -> Hashable:
    sites = Counter(map(_site, entries))
    return None if None in sites else sites.most_common(1)[0][0]


def _period(calls: Sequence[str], covering: int) -> int:
    """Many of DDP's buckets are alike, so the step is the period that holds furthest. 1 if none holds that far."""
    # The Z algorithm: `same[shift]` is for how long the calls agree with themselves, when shifted by so many.
    same, start, end = [0] * len(calls), 0, 0
    for shift in range(1, len(calls)):
        length = min(end - shift, same[shift - start]) if shift < end else 0
        while shift + length < len(calls) and calls[length] == calls[shift + length]:
            length += 1
        same[shift] = length
        if shift + length > end:
            start, end = shift, shift + length
    periods = (each for each in range(1, len(calls)) if same[each] >= max(2 * each, covering - each))
    return max(periods, key=lambda each: each + same[each], default=1)


def _is_barrier(entry: Entry) -> bool:
    return "barrier" in entry["profiling_name"] or any(
        each["name"] == "barrier" for each in entry.get("frames", ())[:1]
    )


def _unrecorded(entries: Sequence[Entry], groups: Mapping[str, Group]) -> int:
    """gloo counts sends and receives, and leaves them out of its recorder. `groups` were read before the entries."""
    if not entries[-1]["profiling_name"].startswith("gloo"):
        return 0
    recorded = {_group(each): each["collective_seq_id"] for each in entries}
    counted = {name: group.started.get("host", 0) for name, group in groups.items() if group.timeout}
    is_whole = entries[0].get("record_id") == 0
    return sum(max(count - recorded.get(name, 0), 0) for name, count in counted.items() if is_whole or name in recorded)
