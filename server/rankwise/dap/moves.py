"""Which ranks a step moves, and how far."""

from collections.abc import Collection, Mapping

from rankwise.runtime.protocol.frames import Stack, without_plumbing


def same_place(one: Stack, other: Stack) -> bool:
    return bool(one) and one[:1] == other[:1]


def rejoin_depth(stack: Stack, origin: Stack) -> int:
    """How deep its stack will be where a rank that is carried along by a step from `origin` should stop.

    If it is inside the function that the step started in, that is where the stepping ranks will be. Otherwise it
    stays in its own innermost function. A depth counts frames from the outermost, which is 1.
    """
    shared = 0
    for mine, theirs in zip(reversed(stack), reversed(origin), strict=False):
        if (mine.filename, mine.function) != (theirs.filename, theirs.function):
            break
        shared += 1
    return shared if shared == len(origin) else len(without_plumbing(stack))


def needed_by(rank: int, awaited: Mapping[int, Collection[int]]) -> set[int]:
    """The ranks that it waits for, directly or through others."""
    needed, frontier = set(), {rank}
    while frontier:
        needed |= frontier
        frontier = {other for waiting in frontier for other in awaited.get(waiting, ())} - needed
    return needed - {rank}


def to_catch_up(
    focus: int, movers: Collection[int], held: Collection[int], awaited: Mapping[int, Collection[int]]
) -> set[int]:
    """The held ranks without which a step cannot end. `awaited` says, for each blocked rank, whom it waits for.

    A rank that has done its step is moved again only for the focused one. Otherwise stepping into
    `with main_process_first():` would carry rank 0 through the block, to release the others.
    """
    needed_now: set[int] = set()
    for mover in movers:
        obstacles = needed_by(mover, awaited) & set(held)
        if mover == focus or obstacles.isdisjoint(movers):
            needed_now |= obstacles
    return needed_now
