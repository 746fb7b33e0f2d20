"""The table of a report: what each rank does, and where."""

from collections import Counter
from collections.abc import Sequence

from rankwise.runtime.diagnosis.history import Difference
from rankwise.runtime.diagnosis.labels import collective_label, grouped, numbers, ranks_label
from rankwise.runtime.diagnosis.standing import Standing
from rankwise.runtime.diagnosis.waits import may_wait_unseen, working_threads
from rankwise.runtime.protocol.collectives import SETUP, Collective
from rankwise.runtime.protocol.frames import PLUMBING, Stack, place_of, without_generated, without_plumbing
from rankwise.runtime.protocol.snapshot import Snapshot

_SILENT = "does not answer: native code holds the GIL, or the process is stopped"
_CALLERS_SHOWN = 6
_ENTRIES_SHOWN = 24
_WIDEST_LABEL = 40
_WRAPPERS = ("wrapper", "inner", "decorate_context")

_Row = tuple[str, str, tuple[str, ...]]
"""Who, what they do, and their places, innermost first."""


def who(standings: Sequence[Standing]) -> str:
    return ranks_label(standing.rank for standing in standings)


def label(snapshot: Snapshot, collective: Collective, world_size: int) -> str:
    """Of groups with the same members, all but the first are told apart by their names."""
    groups = {name: group.members for name, group in snapshot.look.groups.items() if name != SETUP}
    members = groups.get(collective.group or "")
    first = next((name for name in groups if groups[name] == members), collective.group)
    return collective_label(collective, members or (), world_size, named=first != collective.group)


def doing(standing: Standing, world_size: int) -> str:
    if standing.collective:
        return label(standing.snapshot, standing.collective, world_size)
    if standing.snapshot.ended:
        return "exited"
    if standing.snapshot.presence == "silent":
        return _SILENT
    if standing.snapshot.presence == "lost":
        return "its node does not answer"
    if standing.snapshot.presence == "exiting":
        return "has finished its program, and its process does not exit"
    if standing.thread.activity == "loader":
        return "waiting for its DataLoader"
    if not standing.snapshot.look.threads:  # As in a dump or a log.
        return "has no collective unfinished" if standing.snapshot.record else "is not seen to wait"
    return "working or waiting" if may_wait_unseen(standing.snapshot) else "working"


def table(standings: Sequence[Standing], world_size: int) -> list[str]:
    """One entry for each group of ranks that do the same with the same stack.

    Where those are too many to read, the ranks that do not wait are kept, and then the rarest waits.
    """
    entries = {standing.rank: _entry(standing, world_size) for standing in standings}
    rows: list[_Row] = []
    groups = grouped(standings, lambda standing: entries[standing.rank])
    alike = Counter(_kind(standing) for standing in standings)
    rest = sorted(groups, key=lambda group: (bool(group[0].waits), alike[_kind(group[0])]))[_ENTRIES_SHOWN:]
    left_out = {standing.rank for group in rest for standing in group}
    for group in groups:
        if group[0].rank not in left_out:
            (_, what, places), *more = entries[group[0].rank]
            rows += [(who(group), what, places), *more]
    more_ranks = [f"  ... and {len(left_out)} more ranks, which are in the file of --report."] if rest else []
    return _aligned(rows) + more_ranks


def _kind(standing: Standing) -> tuple[str | None, Stack]:
    return standing.collective.name if standing.collective else None, standing.stack


def difference_table(difference: Difference, world_size: int) -> list[str]:
    first = "first differ" if difference.certainly_first else "differ, as far back as the recorder goes, first"
    outcome = ", which finished all the same, with wrong results" if difference.passed else ""
    rows = []
    for ranks in difference.variants:
        each = difference.collectives[ranks[0]]
        rows.append((ranks_label(ranks), collective_label(each, difference.members, world_size), _places(each.stack)))
    return [f"The ranks' collectives {first} at #{each.number}{outcome}:", *_aligned(rows)]


def _aligned(rows: Sequence[_Row]) -> list[str]:
    who_width = max((len(row[0]) for row in rows if len(row[0]) <= _WIDEST_LABEL), default=0)
    doing_width = max((len(row[1]) for row in rows), default=0)
    lines = []
    for subject, what, places in rows:
        lines.append(f"  {subject:{who_width}}  {what:{doing_width}}   {places[0] if places else ''}".rstrip())
        lines += [f"{'':{who_width + doing_width + 7}}  from {place}" for place in places[1:]]
    return lines


def _entry(standing: Standing, world_size: int) -> tuple[_Row, ...]:
    """The rank's own row, and those of its other threads and its workers."""
    snapshot, collective = standing.snapshot, standing.collective
    rows = [("", doing(standing, world_size), _places(standing.stack, collective))]
    if collective and collective.stack and place_of(collective.stack) != place_of(standing.stack):
        rows.append(("", "  which was started at", _places(collective.stack)[:1]))
    for wait in standing.waits[1:]:
        what = f"thread {wait.thread.name or 'MainThread'}: {label(snapshot, wait.collective, world_size)}"
        rows.append(("", what, _places(wait.thread.stack, wait.collective)))
    if not snapshot.ended and snapshot.presence != "silent":
        for thread in working_threads(snapshot.look, list(standing.waits)):
            if thread is not standing.thread and thread.activity != "joining":
                rows.append(("", f"thread {thread.name or 'MainThread'}: working", _places(thread.stack)))
    loading = [worker for worker in snapshot.workers if not worker.idle]
    for workers in grouped(loading, lambda worker: without_plumbing(worker.stack)):
        name = f"worker{'s' * (len(workers) > 1)} {numbers(worker.index for worker in workers)}"
        rows.append(("", f"{name}: {'loading' if workers[0].stack else 'does not answer'}", _places(workers[0].stack)))
    if snapshot.workers and not loading:
        rows.append(("", "its workers have nothing to load", ()))
    return tuple(rows)


def _places(stack: Stack, collective: Collective | None = None) -> tuple[str, ...]:
    stack = without_generated(stack)
    places = [str(frame) for frame in stack if frame.library not in PLUMBING] or [str(frame) for frame in stack[:1]]
    # The collective is often not written on the line: say which call of torch's or accelerate's started it.
    inside = stack[: len(stack) - len(without_plumbing(stack))]
    called = [frame.function for frame in inside if frame.library != "stdlib"]
    public = [name for name in called if not name.startswith(("_", "<")) and name not in _WRAPPERS]
    if places and public and not (collective and collective.name == public[-1]):
        places[0] += f", calling {public[-1]}"
    if len(places) <= _CALLERS_SHOWN + 1:
        return tuple(places)
    # Under a framework, the user's few frames lie among many of its own.
    libraries = [frame.library is not None for frame in stack if frame.library not in PLUMBING]
    ends = [0, len(places) - 1, len(places) - 2, *range(1, len(places) - 2)]
    kept = set(sorted(ends, key=lambda index: index > 0 and libraries[index])[:_CALLERS_SHOWN])
    shown = (place if index in kept else "..." for index, place in enumerate(places))
    return tuple(place for index, place in enumerate(shown) if index in kept or index - 1 in kept)
