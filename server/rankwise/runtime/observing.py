"""A job's observations: each kind is said once, when it happens, and stays in every later report."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace

from rankwise.runtime.diagnosis.report import Report
from rankwise.runtime.protocol.observations import Observation


class Observations:
    def __init__(self, say: Callable[[str], None], with_finding: Callable[[Observation], Awaitable[Observation]]):
        self.all: list[Observation] = []
        self.verified: str | None = None
        """The closing line of `--verify`."""
        self.on_said: list[Callable[[Observation], None]] = []
        """Called with each that this watcher has made, once it is printed."""
        self._say, self._with_finding = say, with_finding
        self._kinds: set[str] = set()
        self._saying: list[asyncio.Task[None]] = []

    def has(self, kind: str) -> bool:
        return kind in self._kinds

    def add(self, observation: Observation) -> None:
        """Prints it as soon as the checker has had its say, unless one of its kind is known."""
        if not self.has(observation.kind):
            self._kinds.add(observation.kind)
            self._saying.append(asyncio.create_task(self._announce(observation, self._saying[-1:])))

    def hear(self, observation: Observation) -> None:
        """One that another node's watcher has printed."""
        if not self.has(observation.kind):
            self._kinds.add(observation.kind)
            self.all.append(observation)

    async def until_said(self) -> None:
        await asyncio.gather(*self._saying)

    def add_to(self, report: Report) -> Report:
        return replace(report, observations=tuple(self.all), verified=self.verified)

    async def _announce(self, observation: Observation, earlier: list[asyncio.Task[None]]) -> None:
        await asyncio.gather(*earlier)
        observation = await self._with_finding(observation)
        self.all.append(observation)
        self._say(observation.text.rstrip())
        for listener in self.on_said:
            listener(observation)
