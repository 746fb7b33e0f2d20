"""The breakpoints "Non-finite values" and "Replicas diverge".

While one is on, a rank that has ended a step of its optimiser waits here until all ranks' samples of that step are
compared. Then all are told to stop, or to go on.
"""

import asyncio
import contextlib
import time
from collections.abc import Iterable

from rankwise.dap import comparison
from rankwise.dap.breakpoints import Breakpoints
from rankwise.dap.conductor import Conductor
from rankwise.dap.editor import Editor
from rankwise.dap.inspection import ask_agent
from rankwise.dap.member import Member
from rankwise.dap.options import Options
from rankwise.dap.threads import Threads
from rankwise.dap.wire import Message, RequestError
from rankwise.runtime.diagnosis.labels import grouped, ranks_label
from rankwise.runtime.node.job import Job
from rankwise.runtime.node.link import RankError
from rankwise.runtime.node.rank import Rank
from rankwise.runtime.protocol.messages import FingerprintParameter, SetChecks, StepEnded
from rankwise.runtime.protocol.observations import Observation
from rankwise.runtime.protocol.samples import NonFinite
from rankwise.runtime.verifying import Verifier

_PEERS_WITHIN = 5.0
"""Or `syncTimeout`, if that is longer."""
_POLL = 0.05
_STEPS_TIMED, _SHORT_STEP = 50, 0.015
"""Under a debugger the checks take nearly a millisecond of each step."""
_COMPARE_WITHIN = 120.0
_ALIKE_IN_REPLICAS = ("shape", "dtype", "device", "NaNs")
_BEFORE_BACKWARD = ("weight", "batch", "module", "loss")


class Training:
    def __init__(
        self,
        job: Job,
        verifier: Verifier,
        breakpoints: Breakpoints,
        threads: Threads,
        conductor: Conductor,
        editor: Editor,
        options: Options,
    ) -> None:
        self._job, self._verifier, self._breakpoints = job, verifier, breakpoints
        self._threads, self._conductor, self._editor = threads, conductor, editor
        self._patience = max(options.sync_timeout, _PEERS_WITHIN)
        self._verify = options.verify
        self._steps: dict[int, StepEnded] = {}
        """Each rank's last."""
        self._first_bad: dict[int, NonFinite] = {}
        self._known: list[Observation] = []
        """Those that have been stopped at, or were made while their breakpoint was off."""
        self._due: tuple[Observation, int] | None = None
        """What the ranks are stopping for, and the conductor's count of moves when that began."""
        self._uneven: set[str] = set()
        """Optimisers that not all ranks have stepped in time. Nobody waits for those again, until they are level."""
        self._showing: asyncio.Task[None] | None = None

    async def tell(self, ranks: Iterable[Rank]) -> None:
        """How closely to check."""
        wanted = self._breakpoints.observations
        self._known += [each for each in self._verifier.made if each not in self._known]
        self._verifier.patient = "replicas-diverged" not in wanted
        request = SetChecks("every-step" if wanted else "off" if self._verify is False else "sampled")
        asking = (rank.ask(request) for rank in ranks if not rank.exited)
        await asyncio.gather(*asking, return_exceptions=True)

    async def spare_short_steps(self) -> None:
        """Ends the checks where they would slow the job noticeably, unless the user has asked for them."""
        done = await self._verifier.reached(_STEPS_TIMED)
        while self._verify is None:
            before, since = done, time.monotonic()
            done = await self._verifier.reached(before + _STEPS_TIMED)
            if (time.monotonic() - since) / (done - before) < _SHORT_STEP and not self._breakpoints.observations:
                self._verify = False
                self._job.notify(
                    f"The checks on training end after {done} steps, since they would slow such short ones down. "
                    '"verify": true in the launch configuration keeps them on.'
                )
                await self.tell(self._job.ranks)

    def forget_ranks(self) -> None:
        """New ones are about to take their place."""
        self._steps, self._first_bad, self._due = {}, {}, None

    async def step_ended(self, rank: Rank, step: StepEnded) -> str | None:
        """Returns the reason for which the rank is to stop."""
        self._steps[rank.number] = step
        if step.non_finite:
            self._first_bad[rank.number] = step.non_finite
        if not self._is_stopping():
            await self._wait_for_peers(step)
        if not self._is_stopping():
            self._look_for_news()
        return self._due[0].kind if self._due and self._is_stopping() and rank.arrival.debugged else None

    def _is_stopping(self) -> bool:
        return self._due is not None and self._due[1] == self._conductor.moves

    async def _wait_for_peers(self, step: StepEnded) -> None:
        """Not for one that the user holds: a rank that waited here would be shown as neither stopped nor blocked."""
        compared = asyncio.create_task(self._verifier.compared(step.optimizer, step.step))
        deadline = time.monotonic() + (0 if step.optimizer in self._uneven else self._patience)
        try:
            while not (await asyncio.wait([compared], timeout=0 if step.optimizer in self._uneven else _POLL))[0]:
                if any(rank.exited for rank in self._job.ranks) or any(each.stops for each in self._threads.members):
                    return
                if time.monotonic() >= deadline:
                    self._uneven.add(step.optimizer)
                    return
            self._uneven.discard(step.optimizer)
        finally:
            compared.cancel()
        self._verifier.settle_non_finite()  # All have come this far, so no other rank has seen one earlier.

    def _look_for_news(self) -> None:
        news = [each for each in self._verifier.made if each not in self._known]
        self._known += news
        if observation := next((each for each in news if each.kind in self._breakpoints.observations), None):
            self._due = observation, self._conductor.moves
            first = (member for member in self._threads.members if member.number in observation.ranks)
            self._conductor.prefer(next(first, None))
            self._showing = asyncio.create_task(self._show(observation, self._conductor.stop_number))

    async def _show(self, observation: Observation, stops_before: int) -> None:
        while self._is_stopping() and self._conductor.stop_number == stops_before and self._threads.members:
            await asyncio.sleep(_POLL)
        if not self._is_stopping():
            return
        if observation.kind == "non-finite":
            table = non_finite_table(observation, self._steps, self._first_bad)
        else:
            table = await self._compare(observation.names[0])
        step = max(each.step for each in self._steps.values())
        table["notes"] = [observation.message, f"Remedy: {observation.remedy}", *table["notes"]]
        table |= {"taken": f"Taken after step {step} of the optimiser.", "warning": None}
        self._editor.event("rankwise/observation", observation=observation.as_json(), comparison=table)

    async def _compare(self, name: str) -> Message:
        fingerprints: dict[int, Message] = {}

        async def take(member: Member) -> None:
            with contextlib.suppress(RankError, RequestError):
                fingerprints[member.number] = await ask_agent(member, FingerprintParameter(name), _COMPARE_WITHIN)

        await asyncio.gather(*map(take, self._threads.members))
        left_out = set(range(self._job.world_size)) - fingerprints.keys()
        notes = [f"Left out, as not stopped at this step: {ranks_label(left_out)}."] if left_out else []
        unread = {0: {"kind": "error", "value": "no rank is stopped at this step"}}
        table = comparison.compare(name, fingerprints or unread, notes)
        # The page opens beside the source, where there is little room.
        kept = [index for index, column in enumerate(table["columns"]) if column not in _ALIKE_IN_REPLICAS]
        rows = [row | {"cells": [row["cells"][index] for index in kept]} for row in table["rows"]]
        return table | {"columns": [table["columns"][index] for index in kept], "rows": rows}


def non_finite_table(observation: Observation, steps: dict[int, StepEnded], first_bad: dict[int, NonFinite]) -> Message:
    """After the all-reduce all ranks hold the same NaN, so this compares what each has seen on the way."""

    def cells(rank: int) -> tuple[str, ...]:
        step, found = steps[rank], first_bad.get(rank)
        loss = (
            "not finite"
            if found and found.phase in _BEFORE_BACKWARD
            else ""
            if step.loss is None
            else f"{step.loss:.6g}"
        )
        return _first_seen(found), loss, "finite" if step.finite else "not finite"

    began = set(observation.ranks)
    groups = grouped(sorted(steps), lambda rank: (rank in began, cells(rank)))
    return {
        "expression": "non-finite values",
        "same": len(groups) == 1,
        "summary": f"The first value that is not finite is on {ranks_label(began)}.",
        "columns": ["first seen", "loss", "weights"],
        "rows": [
            {
                "label": ranks_label(ranks),
                "ranks": ranks,
                "odd": ranks[0] in began and not began.issuperset(steps),
                "cells": list(cells(ranks[0])),
            }
            for ranks in groups
        ],
        "notes": [],
    }


def _first_seen(found: NonFinite | None) -> str:
    if found is None:
        return "nothing"
    name = found.name or "a parameter"
    where = {
        "weight": f"{name}, before forward",
        "batch": "the batch",
        "module": f"the output of {name}",
        "loss": "the loss",
        "gradient": f"the gradient of {found.gradient or name}",
        "update": f"{name}, after the step",
    }
    return f"{found.value} in {where[found.phase]}"
