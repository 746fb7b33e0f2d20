"""Looks out for a slow rank. When the ordinary looks suggest one, it samples every rank closely for a few seconds."""

import asyncio
import contextlib
import random
import secrets
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rankwise.runtime.diagnosis.pace import SLOW, is_plainly_slow, profile_of, seems_slow, slow_ranks
from rankwise.runtime.monitor import STEADY_PAUSE
from rankwise.runtime.node.job import Job
from rankwise.runtime.node.link import RankError, wait_for
from rankwise.runtime.node.rank import Rank
from rankwise.runtime.observing import Observations
from rankwise.runtime.protocol.codec import ProtocolError, decode, encode
from rankwise.runtime.protocol.messages import MeasureSteps, TakeGlimpse
from rankwise.runtime.protocol.pace import Glimpse, Profile, Profiles, Round, Steps
from rankwise.runtime.protocol.sharing import Note
from rankwise.runtime.suspicion import Suspicion

ROUND, PROFILES = "profile-round", "profiles"
"""Topics of notes."""

_GLIMPSES = 80
_FIRST_TRY, _NEXT_TRY, _EARLY_TRIES = 2.0, 1.25, 3
"""Seconds into a profile, the factor by which they grow, and how often the recorder may be read before its end."""
_EARLY_LOOK = (0.3, 0.6)
_JITTER = 0.2
_ANSWER_WITHIN = 30.0
_ROUNDS_KEPT = 8


class Profiler:
    def __init__(
        self,
        job: Job,
        observations: Observations,
        to_all: Callable[[Note], None],
        to_lead: Callable[[Note], None],
        has_other_nodes: Callable[[], bool],
    ) -> None:
        """`has_other_nodes` says whether notes reach the watchers of ranks that are not ours."""
        self._job, self._observations = job, observations
        self._to_all, self._to_lead, self._has_other_nodes = to_all, to_lead, has_other_nodes
        self._suspicion = Suspicion(time.monotonic)
        self._profiling: asyncio.Task[None] | None = None
        self._rounds: list[str] = []
        """Those that the profile under way will answer. Several nodes may call at once."""
        self._answers: dict[str, dict[int, Profile]] = {}

    def reset(self) -> None:
        """What has been seen so far does not count, as when the job has been suspended."""
        self._suspicion.forget()
        if self._profiling:
            self._profiling.cancel()

    @property
    def _is_idle(self) -> bool:
        return self._profiling is None or self._profiling.done()

    def pause(self, usual: float) -> float:
        """Until the next look."""
        if self._is_idle and self._suspicion.is_growing:
            return min(usual, random.uniform(*_EARLY_LOOK))
        # Or the glimpses might keep time with the steps, and always come at the same point of one.
        return usual + random.uniform(-_JITTER, _JITTER) if usual == STEADY_PAUSE else usual

    def before_look(self) -> None:
        wanted = self._is_idle and self._suspicion.wants_glimpse and not self._observations.has("slow-rank")
        for rank in self._job.ranks:
            rank.with_glimpse = wanted

    def after_look(self) -> None:
        ranks = [rank for rank in self._job.ranks if not rank.exited]
        glimpses = {rank.number: rank.look.glimpse for rank in ranks if rank.look.glimpse}
        # A debugger slows the ranks that it traces.
        is_fair = len({rank.arrival.debugged for rank in ranks}) == 1 and len(glimpses) == len(ranks)
        if not (is_fair and self._is_idle) or self._observations.has("slow-rank"):
            return
        if seconds := self._suspicion.see(glimpses, self._has_other_nodes()):
            self._to_all(Note(ROUND, encode(Round(secrets.token_hex(6), seconds))))

    def on_round(self, body: Any) -> None:
        with contextlib.suppress(ProtocolError):
            called = decode(Round, body)
            if self._is_idle:
                self._suspicion.note_profile()
                self._rounds, self._profiling = [], asyncio.create_task(self._answer(called.seconds))
            self._rounds.append(called.name)

    async def _answer(self, seconds: float) -> None:
        ranks = self._job.ranks
        with contextlib.suppress(RankError, ProtocolError, asyncio.TimeoutError):
            profiles = await wait_for(self._profile_all(ranks, seconds), seconds + _ANSWER_WITHIN)
            if len(profiles) == len(ranks) and self._job.failing_since is None:
                # Nodes hear the calls in different orders, so each is answered.
                for name in self._rounds:
                    self._to_lead(Note(PROFILES, encode(Profiles(name, profiles))))

    async def _profile_all(self, ranks: list[Rank], seconds: float) -> tuple[Profile, ...]:
        """A job on one node is judged on the way too, since a short one may not last until the end."""
        began, tries = time.monotonic(), 0 if self._has_other_nodes() else _EARLY_TRIES
        glimpses: list[tuple[Rank, list[Glimpse]]] = [(rank, []) for rank in ranks]
        so_far = _FIRST_TRY
        while True:
            so_far = min(so_far, seconds) if tries else seconds
            sampling = (_sample(rank, into, began + so_far, seconds / _GLIMPSES) for rank, into in glimpses)
            if any(await asyncio.gather(*sampling, return_exceptions=True)):
                return ()
            found = [(rank, each) for rank, taken in glimpses if (each := profile_of(rank.number, taken))]
            if so_far == seconds:
                return await self._with_steps(ranks, found, seconds)
            if len(found) == len(ranks) and seems_slow([each for _, each in found]):
                tries -= 1
                if is_plainly_slow(profiles := await self._with_steps(ranks, found, so_far)):
                    return profiles
            so_far *= _NEXT_TRY

    async def _with_steps(
        self, ranks: list[Rank], found: list[tuple[Rank, Profile]], seconds: float
    ) -> tuple[Profile, ...]:
        # Reading the recorder holds a rank up for a moment, so it is left until it may decide something.
        may_be_slow = self._has_other_nodes() or any(each.waits >= SLOW for _, each in found)
        profiles = []
        for rank, profile in found:
            answer = await rank.ask(MeasureSteps(seconds)) if may_be_slow and profile.works > SLOW else None
            steps = None if answer is None else decode(Steps, answer)
            is_first = rank.number == 0 or (len(ranks) > 1 and rank.number == min(each.number for each in ranks))
            profiles.append(replace(profile, steps=steps, is_first=is_first, host=rank.process.host))
        return tuple(profiles)

    def on_profiles(self, body: Any) -> None:
        with contextlib.suppress(ProtocolError):
            answer = decode(Profiles, body)
            known = self._answers.setdefault(answer.round, {})
            known |= {each.rank: each for each in answer.profiles}
            self._answers = dict(list(self._answers.items())[-_ROUNDS_KEPT:])
            is_complete = len(known) >= self._job.world_size or not self._has_other_nodes()
            if is_complete and (observation := slow_ranks(list(known.values()), self._job.world_size)):
                self._observations.add(observation)


async def _sample(rank: Rank, glimpses: list[Glimpse], until: float, pause: float) -> None:
    while time.monotonic() < until:
        glimpses.append(decode(Glimpse, await rank.ask(TakeGlimpse())))
        await asyncio.sleep(random.uniform(0.5, 1.5) * pause)  # Or they might keep time with the steps.
