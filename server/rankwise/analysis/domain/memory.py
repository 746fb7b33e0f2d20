"""Variables and attributes, with snapshots whose cost depends on what changed, not on what exists."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rankwise.analysis.domain.values import Value


class Store:
    """The names of one scope, or the attributes or keys of one object."""

    __slots__ = ("born", "keeps_conditions", "values", "version")

    def __init__(self, born: int = 0, keeps_conditions: bool = False) -> None:
        self.values: dict[object, Value] = {}
        self.born = born
        self.version = 0
        self.keeps_conditions = keeps_conditions
        """Whether it matters under which conditions an entry exists at all, as for the keys of a dictionary."""


Slot = tuple[Store, object]


class Snapshot:
    """Holds what the slots had when it was taken, for those written between it and the next snapshot."""

    __slots__ = ("before", "taken")

    def __init__(self, taken: int) -> None:
        self.taken = taken
        self.before: dict[Slot, Value | None] = {}


class Memory:
    def __init__(self) -> None:
        self.clock = 0
        self.writes = 0
        self._snapshots = [Snapshot(-1)]

    def store(self) -> Store:
        return Store(self.clock)

    def write(self, store: Store, name: object, value: Value | None) -> None:
        """Sets a slot; None empties it."""
        latest = self._snapshots[-1]
        if store.born < latest.taken:
            latest.before.setdefault((store, name), store.values.get(name))
        store.version += 1
        if value is None:
            store.values.pop(name, None)
        else:
            store.values[name] = value

    def snapshot(self) -> Snapshot:
        self.clock += 1
        self._snapshots.append(Snapshot(self.clock))
        return self._snapshots[-1]

    def release(self, snapshot: Snapshot) -> None:
        position = self._position(snapshot)
        del self._snapshots[position]
        earlier = self._snapshots[position - 1]
        for slot, value in snapshot.before.items():
            if slot[0].born < earlier.taken:
                earlier.before.setdefault(slot, value)

    def restore(self, snapshot: Snapshot) -> None:
        for (store, name), value in self.changes([snapshot])[0].items():
            if store.born < snapshot.taken and store.values.get(name) is not value:
                self.write(store, name, value)

    def changes(self, snapshots: Sequence[Snapshot]) -> list[dict[Slot, Value | None]]:
        """For each snapshot, what it held in the slots that have been written since."""
        found: dict[Snapshot, dict[Slot, Value | None]] = dict.fromkeys(snapshots, {})  # noqa: RUF024
        missing = len(found)
        current: dict[Slot, Value | None] = {}
        for snapshot in reversed(self._snapshots):
            current.update(snapshot.before)
            if snapshot in found:
                missing -= 1
                found[snapshot] = dict(current) if missing else current
                if not missing:
                    break
        return [found[snapshot] for snapshot in snapshots]

    @contextmanager
    def detached(self) -> Iterator[None]:
        """What is written meanwhile counts as having been there all along."""
        saved = self._snapshots, self.clock
        self._snapshots, self.clock = [Snapshot(-1)], 0
        try:
            yield
        finally:
            self._snapshots, self.clock = saved

    def _position(self, snapshot: Snapshot) -> int:
        position = len(self._snapshots) - 1
        while self._snapshots[position] is not snapshot:
            position -= 1
        return position
