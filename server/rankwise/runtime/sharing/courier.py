"""Carries notes to the watcher that has rank 0, and observations to every watcher, for one attempt of the ranks."""

import asyncio
import contextlib
import functools
import itertools
from collections.abc import Callable

from rankwise.runtime.protocol.codec import ProtocolError
from rankwise.runtime.protocol.sharing import Dispatch, Note
from rankwise.runtime.sharing.background import in_background, nap
from rankwise.runtime.sharing.member import Member
from rankwise.runtime.sources.shared_folder import CALLS, NEWS, NOTES

_PAUSE = 1.0
_MOST_UNSENT = 10_000


class Courier:
    def __init__(self, member: Member, leads: Callable[[], bool], take: Callable[[Dispatch], None]) -> None:
        """`leads` says whether this watcher has rank 0."""
        self._member, self._leads, self._take = member, leads, take
        self._notes: list[Note] = []
        self._news: list[Dispatch] = []
        self._serials = itertools.count()
        self._read = {*member.earlier.calls, *member.earlier.notes}
        self._alarm, self._busy = asyncio.Event(), asyncio.Lock()

    def send(self, note: Note) -> None:
        if len(self._notes) < _MOST_UNSENT:
            self._notes.append(note)

    def tell_all(self, news: Dispatch) -> None:
        self._news.append(news)
        self._alarm.set()

    async def run(self) -> None:
        while True:
            await self.exchange()
            await nap(_PAUSE, self._alarm)

    async def exchange(self) -> None:
        """What cannot be posted now is kept. The member finds out by itself that the folder cannot be used."""
        async with self._busy:
            with contextlib.suppress(OSError):
                await self._post_all()
                await self._collect(CALLS, [name for name in self._member.listed if name.endswith(NEWS)])
                if self._leads():
                    await self._collect(NOTES, await in_background(lambda: self._member.folder.names(NOTES)))

    async def _post_all(self) -> None:
        if notes := tuple(self._notes):
            await self._post(NOTES, ".json", Dispatch(notes))
            del self._notes[: len(notes)]
        while self._news:
            await self._post(CALLS, NEWS, self._news[0])
            del self._news[0]

    async def _post(self, part: str, ending: str, dispatch: Dispatch) -> None:
        member = self._member
        name = f"{member.name.job}-{member.name.member}-{next(self._serials):08}{ending}"
        self._read.add(name)
        await in_background(lambda: member.folder.post(part, name, lambda now: dispatch.written(now)))

    async def _collect(self, part: str, names: list[str]) -> None:
        folder, held_up = self._member.folder, set()
        for name in sorted(name for name in set(names) - self._read if name.startswith(f"{self._member.name.job}-")):
            if (sender := name.rpartition("-")[0]) in held_up:
                continue
            try:
                dispatch = await in_background(functools.partial(folder.read, part, name, Dispatch))
            except (OSError, ProtocolError):  # It may not have reached this node whole.
                held_up.add(sender)
                continue
            self._read.add(name)
            self._take(dispatch)
            if part == NOTES:
                await in_background(functools.partial(folder.remove, part, name))
