"""Variables and the state of objects, with an undo log: a snapshot costs what changes after it, not what exists."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

now = itertools.count(1).__next__
"""The next tick of the clock that orders snapshots and the births of objects."""


class Store:
    """The names of one scope, or the attributes or keys of one object."""

    __slots__ = ("born", "keeps_conditions", "values", "version")

    def __init__(self, born: int = 0, keeps_conditions: bool = False) -> None:
        self.values: dict[Any, Any] = {}
        self.born = born
        self.version = 0
        self.keeps_conditions = keeps_conditions
        """Whether it matters under which conditions an entry exists at all, as for the keys of a dictionary."""


class Fields(Store):
    """An abstract object's own fields, such as its taint, seen as a store so that changes to them are logged too."""

    __slots__ = ()


Slot = tuple[Store, object]


class Snapshot:
    """Holds what the slots had when it was taken, for those written between it and the next snapshot."""

    __slots__ = ("before", "taken")

    def __init__(self, taken: int) -> None:
        self.taken = taken
        self.before: dict[Slot, Any] = {}


class Memory:
    def __init__(self) -> None:
        self._snapshots = [Snapshot(-1)]
        self._backdated: list[Store] | None = None

    def store(self, keeps_conditions: bool = False) -> Store:
        store = Store(now(), keeps_conditions)
        if self._backdated is not None:
            self._backdated.append(store)
        return store

    def write(self, store: Store, name: object, value: object) -> None:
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
        self._snapshots.append(Snapshot(now()))
        return self._snapshots[-1]

    def release(self, snapshot: Snapshot) -> None:
        position = len(self._snapshots) - 1
        while self._snapshots[position] is not snapshot:
            position -= 1
        del self._snapshots[position]
        earlier = self._snapshots[position - 1]
        for slot, value in snapshot.before.items():
            if slot[0].born < earlier.taken:
                earlier.before.setdefault(slot, value)

    def restore(self, snapshot: Snapshot) -> None:
        for (store, name), value in self.changes([snapshot])[0].items():
            if store.born < snapshot.taken and store.values.get(name) is not value:
                self.write(store, name, value)

    def changes(self, snapshots: Sequence[Snapshot]) -> list[dict[Slot, Any]]:
        """For each snapshot, what it held in the slots that have been written since."""
        found: dict[Snapshot, dict[Slot, Any]] = dict.fromkeys(snapshots, {})  # noqa: RUF024
        missing = len(found)
        held: dict[Slot, Any] = {}
        for snapshot in reversed(self._snapshots):
            held.update(snapshot.before)
            if snapshot in found:
                missing -= 1
                found[snapshot] = dict(held) if missing else held
                if not missing:
                    break
        return [found[snapshot] for snapshot in snapshots]

    @contextmanager
    def detached(self) -> Iterator[None]:
        """What is made and written meanwhile counts as having been there all along, as an imported module has."""
        saved = self._snapshots, self._backdated
        made: list[Store] = []
        self._snapshots, self._backdated = [Snapshot(-1)], made
        try:
            yield
        finally:
            for store in made:
                store.born = 0
            self._snapshots, self._backdated = saved
