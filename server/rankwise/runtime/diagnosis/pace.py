"""Finds the ranks that slow a job down step after step, from what all ranks were seen to do over the same seconds."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Sequence

from rankwise.runtime.diagnosis.labels import ranks_label
from rankwise.runtime.protocol.frames import Frame, Stack, place_of
from rankwise.runtime.protocol.observations import Observation
from rankwise.runtime.protocol.pace import Glimpse, Profile

SLOW = 0.5
"""The share of the time that the others lose. Steps then take twice as long as they need to."""

_MOSTLY = 0.6
_FEWEST_GLIMPSES = 12
_FEWEST_STEPS, _FEWEST_ADVANCES = 5, 3
_LONGEST_PAUSE = 0.45
"""The share of the time that one pause may take."""
_OUTLIERS = 0.25
"""The share of the time that a few long steps may take, such as those with a checkpoint."""
_LEAST_CPU = 0.25
"""The share of the time in which a rank could run. With less, the samples are too coarse to tell."""
_FRAMEWORKS = ("transformers", "lightning", "pytorch_lightning", "lightning_fabric", "trl", "deepspeed")


def profile_of(rank: int, glimpses: Sequence[Glimpse]) -> Profile | None:
    """Each glimpse stands for the time since the one before: native code that holds the GIL delays it."""
    if len(glimpses) < _FEWEST_GLIMPSES:
        return None
    first, last = glimpses[0], glimpses[-1]
    seconds, pairs = last.at - first.at, list(itertools.pairwise(glimpses))
    shares = [(glimpse, (glimpse.at - before.at) / seconds) for before, glimpse in pairs]
    work = [(glimpse, share) for glimpse, share in shares if glimpse.doing == "works"]
    works = sum(share for _, share in work)
    return Profile(
        rank,
        seconds,
        works,
        sum(share for glimpse, share in shares if glimpse.doing == "waits"),
        max(last.starved - first.starved, 0.0) / seconds,
        last.started - first.started,
        sum(glimpse.started != before.started for before, glimpse in pairs),
        max(sum(share for _, share in run) for _, run in itertools.groupby(shares, lambda each: each[0].started)),
        any(glimpse.transfers for glimpse in glimpses),
        _place([(glimpse.stack, share) for glimpse, share in work], _MOSTLY * works),
        sum(share for glimpse, share in work if glimpse.loads) >= _MOSTLY * works > 0,
    )


def _place(stacks: Sequence[tuple[Stack, float]], enough: float) -> Frame | None:
    """The usual line of the innermost function that has that share of the time."""
    functions: dict[tuple[str, str], defaultdict[Frame, float]] = {}
    depths: dict[tuple[str, str], int] = {}
    for stack, share in stacks:
        named = {(frame.filename, frame.function): (depth, frame) for depth, frame in enumerate(_nameable(stack))}
        for function, (depth, frame) in named.items():
            functions.setdefault(function, defaultdict(float))[frame] += share
            depths[function] = max(depths.get(function, 0), depth)
    deepest = max(
        (each for each, rows in functions.items() if sum(rows.values()) >= enough), key=depths.__getitem__, default=None
    )
    return max(functions[deepest], key=functions[deepest].__getitem__) if deepest else None


def _nameable(stack: Stack) -> list[Frame]:
    """Outermost first. Under Trainer's loop, the user's own frame would only say `train()`."""
    inner = list(itertools.takewhile(lambda frame: frame.library is not None, stack))
    own = [frame for frame in stack if frame.library is None and not frame.is_generated]
    framework = [frame for frame in inner if frame.library in _FRAMEWORKS]
    named = [*framework, *own] or list(filter(None, [place_of(stack)]))
    return [frame for frame in reversed(named) if frame.function == "<module>" or not frame.function.startswith("<")]


def slow_ranks(profiles: Sequence[Profile], world_size: int) -> Observation | None:
    """A job that sends and receives is not judged: the stages of a pipeline are meant to wait for each other."""
    if any(each.transfers or (each.steps and each.steps.transfers) for each in profiles):
        return None
    taking_part = [each for each in profiles if each.collectives > 0]
    slow = [each for each in taking_part if each.works > SLOW]
    others = [each for each in taking_part if each.works <= SLOW]
    if not slow or len(slow) > len(others):
        return None
    least = min(each.waits for each in others)
    if not all(_holds_up(each, least) and _again_and_again(each, others) for each in slow):
        return None
    # The slow ranks wait too, for as long as a collective takes. That is nobody's fault.
    lost = statistics.fmean(each.waits for each in others) - (1 - max(each.works for each in slow))
    return _observation(slow, lost, {each.host for each in profiles}, len(profiles) == world_size)


def seems_slow(so_far: Sequence[Profile]) -> bool:
    """Whether part of a profile, still without its steps, is worth a reading of the recorder."""
    found = slow_ranks(so_far, len(so_far))
    return found is not None and all(each.advances >= _FEWEST_ADVANCES for each in so_far if each.rank in found.ranks)


def is_plainly_slow(so_far: Sequence[Profile]) -> bool:
    """Whether part of a profile is enough. The recorder must show that the steps before were as slow."""
    found = slow_ranks(so_far, len(so_far))
    return found is not None and all(_is_steady(each) for each in so_far if each.rank in found.ranks)


def _holds_up(slow: Profile, others_wait: float) -> bool:
    """Even without the time in which a loaded machine has kept it from running."""
    lost, left = others_wait - (1 - slow.works), 1 - slow.starved
    return lost >= SLOW and left >= _LEAST_CPU and lost - slow.starved >= SLOW * left


def _again_and_again(slow: Profile, others: Sequence[Profile]) -> bool:
    """A node's first rank has chores, such as checkpoints and evaluation, so it has to be slow in every step."""
    steps = slow.steps
    if slow.longest > _LONGEST_PAUSE:
        return False
    if steps is None:  # Then a run of quick steps cannot be told from one step with many collectives.
        return not slow.is_first or slow.collectives <= 1.5 * slow.advances
    is_awaited = not steps.peers or any(each.rank in steps.peers for each in others)
    has_chores = slow.is_first and (steps.only_barriers or not _is_steady(slow))
    return is_awaited and steps.count >= _FEWEST_STEPS and not has_chores


def _is_steady(slow: Profile) -> bool:
    return slow.steps is not None and slow.steps.outliers <= _OUTLIERS * slow.seconds


def _observation(slow: Sequence[Profile], lost: float, hosts: set[str | None], is_whole: bool) -> Observation:
    slowest = max(slow, key=lambda each: each.works)
    ranks, place = tuple(sorted(each.rank for each in slow)), slowest.place
    whom = ranks_label(ranks)
    if len(hosts) > 1:
        whom += f" on {', '.join(sorted({str(each.host) for each in slow}))}"
    names = (place.function,) if place and place.function != "<module>" else ()
    where = f", mostly in {names[0]}" if names else f", mostly at {place.line}" if place else ""
    message = f"The others{'' if is_whole else ' on this node'} waited {lost:.0%} of the time for {whom}{where}."
    if slowest.loads:
        message += " There it waits for its DataLoader."
        remedy = "Give the DataLoader more workers, or find what makes this rank's samples or storage slower."
    else:
        remedy = (
            "Every step takes as long as its slowest rank. Share that work evenly, or do it less often. If all ranks "
            "do the same there, look at this one's data, storage and CPU."
        )
    if slowest.steps and _is_steady(slowest):
        message += f" A step takes {slowest.steps.usual:.2f} s."
    return Observation("slow-rank", ranks, None, names, message, place, remedy)
