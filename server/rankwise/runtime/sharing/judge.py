"""The one watcher that judges the whole job, for as long as it stands still or fails."""

import asyncio
import signal
import socket
import time
from collections.abc import Awaitable, Callable
from typing import Protocol

from rankwise.runtime.diagnosis.failure import explain_failure, first_to_fail
from rankwise.runtime.diagnosis.hang import explain_hang
from rankwise.runtime.diagnosis.nodes import lost_ranks
from rankwise.runtime.diagnosis.report import Report
from rankwise.runtime.monitor import Decision, Monitor, Standstill
from rankwise.runtime.protocol.sharing import Kind, Ruling
from rankwise.runtime.protocol.snapshot import Evidence
from rankwise.runtime.sharing.member import Member
from rankwise.runtime.sharing.roll import Deposed, Roll, RollCall

_FINDINGS_WITHIN = 10.0
_PAUSE = 0.25


class Node(Protocol):
    """The judge's own watcher."""

    @property
    def needs_judge(self) -> bool: ...

    @property
    def failure_is_explained(self) -> bool: ...

    @property
    def standing_verdict(self) -> Ruling | None: ...

    def take(self, ruling: Ruling, as_judge: bool = False) -> None: ...

    def so_far(self, evidence: Evidence) -> Standstill | None: ...


Findings = Callable[[Report | None, list[str]], Awaitable[Report | None]]
"""Starts to check some files. Given a report, it returns that with the findings that fit."""


class Judge:
    def __init__(self, member: Member, node: Node, monitor: Monitor, findings: Findings) -> None:
        self._member, self._node, self._monitor, self._findings = member, node, monitor, findings
        self._roll_call = RollCall(member)

    async def run(self) -> None:
        """Returns when there is nothing more to judge. Raises `Deposed` or `OSError`."""
        while True:
            explaining = self._member.failing and not self._node.failure_is_explained
            roll = await self._roll_call.take("failure" if explaining else "look")
            if roll.mixed:
                return await self._rule("mixed", roll)
            if any(each.told_to_end for each in roll.heard):
                await self._give_last_word(roll)
            elif any(each.failing for each in roll.heard) and not self._node.failure_is_explained:
                await self._explain_failure(roll if explaining else await self._roll_call.take("failure"))
            else:
                await self._judge_standstill(roll)
            await self._pause(roll)
            if not self._node.needs_judge:
                return None

    async def _pause(self, roll: Roll) -> None:
        until = time.monotonic() + self._monitor.pause_between_rounds(roll.evidence)
        while self._node.needs_judge and time.monotonic() < until:
            await asyncio.sleep(_PAUSE if until - time.monotonic() < 2 else 1)
            if await self._roll_call.has_news(roll):
                return

    async def _rule(self, kind: Kind, roll: Roll, report: Report | None = None, end: str | None = None) -> None:
        """It is said here even if it cannot be posted."""
        if not self._member.is_judge:
            raise Deposed
        data = report.as_json() if report else None
        ruling = Ruling(kind, roll.members, socket.gethostname(), data, end, self._monitor.last_news)
        try:
            name = await self._member.hand_down(ruling)
        finally:
            self._node.take(ruling, as_judge=True)
        if ruling.is_last:
            await self._roll_call.wait_until_taken(name, roll)

    async def _with_findings(self, report: Report, roll: Roll) -> Report:
        return await self._findings(report, _files(roll)) or report

    async def _explain_hang(self, stood: Standstill, roll: Roll, left_running: bool = False) -> Report:
        report = explain_hang(roll.evidence, stood.waited, stood.patience, left_running)
        return await self._with_findings(report, roll) if any(each.waits for each in report.standings) else report

    async def _give_last_word(self, roll: Roll) -> None:
        advanced = any(each.cut_short for each in roll.heard)
        stood = None if advanced or self._is_deadlocked() else self._node.so_far(roll.evidence)
        report = await self._explain_hang(stood, roll) if stood else None
        self._roll_call.hear_out(roll)
        await self._rule("last-word", roll, report)

    async def _explain_failure(self, roll: Roll) -> None:
        failed = any(each.exit_code for each in roll.heard)
        first = first_to_fail(roll.evidence.snapshots, failed)
        asked_to_end = first and not first.ending.raised and first.ending.exit_code in (-signal.SIGTERM, -signal.SIGINT)
        # A job that is ended from outside while a hang stands keeps that verdict.
        keeps = (asked_to_end or roll.evidence.out_of_time) and self._node.standing_verdict
        report = None if keeps else explain_failure(roll.evidence, failed)
        report = report and await self._with_findings(report, roll)
        await self._rule("failure", roll, report)

    async def _judge_standstill(self, roll: Roll) -> None:
        if self._monitor.is_near(roll.evidence, _FINDINGS_WITHIN):
            await self._findings(None, _files(roll))  # Early, so that they are there when the report is due.
        decision = self._monitor.decide(roll.evidence)
        if any(each.failing for each in roll.heard):  # That has been explained, and is why the others wait.
            if decision.end and _is_unchanged(roll, await self._roll_call.take("look")):
                await self._rule("failure", roll, end=decision.end)
        elif decision.report and (decision.end or not self._is_deadlocked()):
            reported = False
            try:
                reported = await self._report(decision, roll)
            finally:
                if not reported:
                    self._monitor.withdraw()

    def _is_deadlocked(self) -> bool:
        ruling = self._node.standing_verdict
        return bool(ruling and ruling.report and ruling.report.get("verdict") == "deadlock")

    async def _report(self, decision: Decision, roll: Roll) -> bool:
        """Ranks are not seen at one instant. But those that are the same in two rounds all stood between the two."""
        assert decision.standstill
        close = await self._roll_call.take("closely")
        if not _is_unchanged(roll, close):
            return False
        report = await self._explain_hang(decision.standstill, close, left_running=not decision.end)
        if not _is_unchanged(roll, await self._roll_call.take("look")):
            return False
        # The closer look has the last say on whether a deadlock is proved.
        end = decision.end if report.verdict == "deadlock" or decision.end != "--on-hang exit" else None
        await self._rule("hang", close, report, end)
        return True


def _is_unchanged(before: Roll, after: Roll) -> bool:
    now = {each.rank: each for each in after.evidence.snapshots}
    return (
        not any(each.told_to_end for each in after.heard)
        and sum(each.failing for each in after.heard) == sum(each.failing for each in before.heard)
        and lost_ranks(before.evidence) == lost_ranks(after.evidence)
        and len(now) == len(before.evidence.snapshots)  # A rank that was not seen before may be at work.
        and all(
            (later := now.get(each.rank))
            and (later.host, later.pid, later.ended) == (each.host, each.pid, each.ended)
            and (each.look.record is None or later.look.beat == each.look.beat)
            for each in before.evidence.snapshots
        )
    )


def _files(roll: Roll) -> list[str]:
    """The user's own, those on the stacks first."""
    snapshots = roll.evidence.snapshots
    stacks = [thread.stack for each in snapshots for thread in each.look.threads]
    stacks += [each.ending.raised.stack if each.ending.raised else each.ending.stack for each in snapshots]
    return list(dict.fromkeys(frame.filename for stack in stacks for frame in stack if frame.library is None))
