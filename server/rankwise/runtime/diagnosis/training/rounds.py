"""Lines up the ranks' samples of the same step, which arrive in any order."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from rankwise.runtime.protocol.samples import Layout, Part, Sample

_MOST_OPEN = 300
"""Steps of one optimiser that wait for a rank which is behind."""


@dataclass(frozen=True)
class Taken:
    """A sample, with the layout that holds for it."""

    rank: int
    sample: Sample
    layout: Layout

    @functools.cached_property
    def members(self) -> dict[Part, dict[str, int]]:
        """The indices of the parameters by name, in the model's order."""
        layout = self.layout
        members: dict[Part, dict[str, int]] = {}
        for index in sorted(range(len(layout.names)), key=layout.positions.__getitem__):
            members.setdefault(layout.parts[layout.part_indices[index]], {})[layout.names[index]] = index
        return members

    def digests(self, part: Part, before: bool = False) -> dict[str, int]:
        digests = self.sample.before if before else self.sample.after
        members = self.members.get(part, {}) if digests else {}
        return {name: digest for name, index in members.items() if digests and (digest := digests[index]) is not None}


Round = Mapping[int, Taken]
"""By rank."""


class Rounds:
    def __init__(self, ranks: Collection[int]) -> None:
        """`ranks` are those that can be heard."""
        self.ranks = frozenset(ranks)
        self._layouts: dict[tuple[int, str], Layout] = {}
        self._open: dict[str, dict[int, dict[int, Taken]]] = {}

    def add(self, rank: int, sample: Sample) -> tuple[Taken, Round] | None:
        """With the samples of its step so far. None if its layout is not known."""
        layout = sample.layout or self._layouts.get((rank, sample.optimizer))
        if layout is None or len(layout.names) != len(sample.after):
            return None
        self._layouts[rank, sample.optimizer] = layout
        steps = self._open.setdefault(sample.optimizer, {})
        known = steps.setdefault(sample.step, {}) if len(steps) < _MOST_OPEN else steps.get(sample.step, {})
        known[rank] = taken = Taken(rank, sample, layout)
        if len(known) >= len(self.ranks):
            steps.pop(sample.step, None)
        return taken, known

    def among(self, known: Round, group: Collection[int]) -> list[Taken]:
        """The samples of a group of at least two, once all that can be heard of it are there."""
        if not all(rank in known for rank in group if rank in self.ranks):
            return []
        return heard if len(heard := [known[rank] for rank in group if rank in known]) > 1 else []
