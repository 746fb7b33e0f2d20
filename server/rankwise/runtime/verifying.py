"""The watcher's side of `--verify`: brings the readings of all ranks together, and says what their comparison finds."""

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import Any

from rankwise.runtime.diagnosis.training.comparison import NO_STEP, Comparison
from rankwise.runtime.node.job import Job
from rankwise.runtime.observing import Observations
from rankwise.runtime.protocol import codec
from rankwise.runtime.protocol.observations import Observation
from rankwise.runtime.protocol.samples import Reading

TOPIC = "reading"
_PAUSE = 1.0


class Verifier:
    def __init__(self, job: Job, observations: Observations, hears_all: Callable[[], bool]) -> None:
        """`hears_all` says whether the readings of other nodes come here."""
        self._patient = True
        self._job, self._observations, self._hears_all = job, observations, hears_all
        self._comparisons: dict[tuple[int, str], Comparison] = {}
        """By attempt and job: a command may run several, and torchrun restarts its ranks."""
        self._last: Comparison | None = None
        self._news = asyncio.Event()

    @property
    def patient(self) -> bool:
        """Whether replicas that differ are given some steps to turn out as local SGD."""
        return self._patient

    @patient.setter
    def patient(self, patient: bool) -> None:
        self._patient = patient
        for comparison in self._comparisons.values():
            comparison.set_patience(patient)

    @property
    def made(self) -> list[Observation]:
        """On the last job that has trained, without their findings."""
        return list(self._last.made) if self._last else []

    def settle_non_finite(self) -> None:
        """Says where it has begun, without waiting any longer for ranks that have seen none."""
        self._say(self._last.settle_non_finite() if self._last else ())

    def take(self, body: Any) -> None:
        """A note's body: the attempt, and the reading."""
        try:
            attempt, reading = int(body[0]), codec.decode(Reading, body[1])
            if attempt < self._job.attempt and (attempt, reading.job) not in self._comparisons:
                return
            if (comparison := self._comparisons.get((attempt, reading.job))) is None:
                comparison = Comparison(reading.world_size, self._ranks_heard(reading), self.patient)
                self._comparisons[attempt, reading.job] = comparison
            self._say(comparison.add(reading, time.monotonic()))
        except (ValueError, LookupError, TypeError, ArithmeticError) as error:
            self._job.notify(f"A rank's reading is not understood, so --verify may see less: {type(error).__name__}")
            return
        self._last = comparison if comparison.steps or self._last is None else self._last
        self._news.set()

    def _ranks_heard(self, reading: Reading) -> set[int]:
        everyone = set(range(reading.world_size))
        if self._hears_all() or self._job.local_size >= reading.world_size:
            return everyone
        return {reading.rank, *(rank.number for rank in self._job.ranks)} & everyone

    def _say(self, observations: Iterable[Observation]) -> None:
        for observation in observations:
            self._observations.add(observation)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_PAUSE)
            for key, comparison in list(self._comparisons.items()):
                if key[0] < self._job.attempt or comparison.is_complete:
                    self._say(self._comparisons.pop(key).finish())
                else:
                    self._say(comparison.tick(time.monotonic()))

    async def reached(self, step: int) -> int:
        """Waits for a sample of that step or a later one, and returns its number."""
        while not (self._last and self._last.steps >= step):
            self._news.clear()
            await self._news.wait()
        return self._last.steps

    async def compared(self, optimizer: str, step: int) -> list[Observation]:
        """Waits for every rank's sample of that step. Returns the observations so far, without their findings."""
        while not (self._last and self._last.has_compared(optimizer, step)):
            self._news.clear()
            await self._news.wait()
        return list(self._last.made)

    @property
    def awaits_ranks(self) -> bool:
        return any(not each.is_complete for each in self._comparisons.values())

    def finish(self) -> str:
        """Returns the closing line, which is on the last job that has trained."""
        for comparison in self._comparisons.values():
            self._say(comparison.finish())
        return self._last.closing_line() if self._last else NO_STEP
