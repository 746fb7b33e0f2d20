"""Works out, from what launchers and schedulers print, which rank ended how."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from rankwise.runtime.diagnosis.labels import grouped
from rankwise.runtime.sources.logs.events import Exit
from rankwise.runtime.sources.logs.lines import Writer

_SMALLEST_NODE = 2


class Exits:
    """Those of one file."""

    def __init__(self, exits: Sequence[Exit], writers: Iterable[Writer], is_alone: bool, has_launcher: bool) -> None:
        """`writers` are those of the file's other events. `is_alone`: nothing else shows a second node."""
        self._is_alone = is_alone and len({each.writer.node for each in exits if each.launcher is not None}) <= 1
        self.is_guessed = False
        """A local rank has been taken for the rank."""
        writers = set(writers)
        has_launcher |= any(each.local_rank is not None or each.is_launcher_s_doing for each in exits)
        self.tasks_are_ranks = not has_launcher and all(
            each.rank in (None, each.task) and each.local_rank is None for each in writers if each.task is not None
        )
        self.by_rank: dict[int, Exit] = {}
        self.unplaced: list[Exit] = []
        self.left_in_order: set[int] = set()
        """The ranks that torchrun neither lists as failed nor had to end, so they had exited with 0."""
        self._first_ranks: dict[Writer, int] = {}
        for own in grouped(exits, lambda each: each.writer.node):
            self._place(
                own, [each.rank for each in writers if each.rank is not None and each.node == own[0].writer.node]
            )

    def rank_of(self, writer: Writer) -> int | None:
        if writer.rank is not None:
            return writer.rank
        if writer.local_rank is not None:
            return self._first_ranks.get(writer.node, 0) + writer.local_rank
        return writer.task if self.tasks_are_ranks else None

    def beside(self, writer: Writer) -> dict[int, Exit]:
        """Of the ranks whose unprefixed lines look like this writer's."""
        return {rank: each for rank, each in self.by_rank.items() if each.writer.node == writer.node}

    def _place(self, exits: list[Exit], ranks_seen: list[int]) -> None:
        listed = {each.pid: each for each in exits if each.rank is not None and each.local_rank is not None}
        closed = {each.pid for each in exits if each.is_launcher_s_doing}
        firsts = {(each.rank or 0) - (each.local_rank or 0) for each in listed.values()}
        notices = [each for each in exits if each.launcher is not None]
        if not listed and len(notices) == 1 and min(ranks_seen, default=0) < _SMALLEST_NODE and self._is_alone:
            self.is_guessed = True
            firsts = {0}  # Its summary has been cut off, and nothing shows a node before it.
        first = min(firsts) if len(firsts) == 1 and len(notices) <= 1 else None
        local_ranks = _local_ranks(exits) if first is not None else {}
        if first is not None:
            self._first_ranks[exits[0].writer.node] = first
        host = next((each.host for each in listed.values()), None) if first is not None else None
        for each in exits:
            rank = each.rank if each.rank is not None else each.task if self.tasks_are_ranks else None
            if each.pid is not None and each.pid in listed:
                rank = each.rank if each.rank is not None else listed[each.pid].rank
                each = replace(each if each.rank is not None else listed[each.pid], row=each.row)
            elif first is not None and each.pid in local_ranks:
                rank, each = first + local_ranks[each.pid], replace(each, host=host)
            if each.pid in closed and (each.code or 0) in (-9, -15):
                each = replace(each, code=-15, is_launcher_s_doing=True)
            if rank is not None and rank >= 0:
                self.by_rank.setdefault(rank, each)
            elif not each.is_launcher_s_doing:
                self.unplaced.append(each)
        if first is not None and first >= 0 and notices and closed <= local_ranks.keys():
            self.left_in_order |= {first + local for local in range(max(local_ranks.values()))} - self.by_rank.keys()


def _local_ranks(exits: Sequence[Exit]) -> dict[int | None, int]:
    """By process id. Older torchruns give only the ids of the ranks that they end, and start ranks in their order."""
    known = {each.pid: each.local_rank for each in exits if each.local_rank is not None}
    pids = sorted({each.pid for each in exits if each.pid})
    in_order: dict[int | None, int] = {pid: index for index, pid in enumerate(pids)}
    return {**known, **in_order} if known.items() <= in_order.items() else known
