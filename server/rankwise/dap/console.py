"""Evaluates expressions: in the debug console on all ranks that stand together, elsewhere on the focused one."""

import asyncio
import re
from collections.abc import Callable

from rankwise.dap import comparison, moves
from rankwise.dap.inspection import FrameHandle, Inspection, ask_agent
from rankwise.dap.member import Member, label
from rankwise.dap.threads import Threads
from rankwise.dap.wire import Message, RequestError
from rankwise.runtime.diagnosis.labels import grouped, ranks_label
from rankwise.runtime.node.link import RankError
from rankwise.runtime.protocol.frames import without_plumbing
from rankwise.runtime.protocol.messages import Evaluate, FingerprintResult

_PICK = re.compile(r"\s*@(\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*)\s+(.*)", re.DOTALL)
_STRANDED_AFTER = 2.0
_COMPARE_WITHIN = 30.0


def split_pick(text: str) -> tuple[list[range] | None, str]:
    """`@0,2-3 expression`"""
    pick = _PICK.fullmatch(text)
    if pick is None:
        return None, text
    ends = [part.split("-") for part in pick[1].split(",")]
    return [range(int(each[0]), int(each[-1]) + 1) for each in ends], pick[2]


class Console:
    def __init__(self, threads: Threads, inspection: Inspection, focused: Callable[[], Member | None]) -> None:
        self._threads, self._inspection, self._focused = threads, inspection, focused

    async def frame_for(self, arguments: Message) -> FrameHandle:
        if arguments.get("frameId") is not None:
            return self._inspection.frame(arguments["frameId"])
        member = next(
            (each for each in (self._focused(), *self._threads.everyone) if each and self._stands(each)), None
        )
        frames = await self._inspection.frames_of(member, member.stop) if member else []
        if not frames:
            raise RequestError("The ranks are running. Pause them first.")
        return frames[0][0]

    def _stands(self, member: Member) -> bool:
        return bool(member.stops) or self._threads.shown.get(member.thread_id) is member

    async def counterpart(self, member: Member, origin: FrameHandle, or_top: bool = False) -> FrameHandle | None:
        """The frame of the same function on another rank."""
        if member is origin.member:
            return origin
        if not self._stands(member):
            return None
        handles = [handle for handle, _ in await self._inspection.frames_of(member, member.stop)]
        wanted = (origin.frame.filename, origin.frame.function)
        alike = [handle for handle in handles if (handle.frame.filename, handle.frame.function) == wanted]
        fallback = handles[0] if or_top and handles else None
        return min(alike, key=lambda handle: abs(handle.depth - origin.depth), default=fallback)

    async def evaluate(self, arguments: Message) -> Message:
        origin = await self.frame_for(arguments)
        picked, expression = split_pick(arguments["expression"])
        arguments = arguments | {"expression": expression}
        if arguments.get("context", "repl") != "repl" and picked is None:
            return await self._evaluate_in(origin, arguments, party=[])
        members = self._beside(origin) if picked is None else self._picked(picked, origin)
        found = await asyncio.gather(*(self.counterpart(member, origin, or_top=True) for member in members))
        frames = sorted(filter(None, found), key=lambda frame: frame.member.order)
        # A watch is evaluated again at every stop, so it never communicates.
        in_console = arguments.get("context", "repl") == "repl"
        party = [
            each.member.number
            for each in frames
            if in_console and each.native_id is not None and not each.member.companion
        ]
        tasks = {frame.member: asyncio.create_task(self._outcome(frame, arguments, party)) for frame in frames}
        outcomes = await self._outcomes(tasks)
        groups, difference = await self._equal_groups(outcomes)
        notes = [difference, self._threads.warning(outcomes)] if in_console else []
        return self._merge(origin.member, outcomes, groups, list(filter(None, notes)))

    def _beside(self, origin: FrameHandle) -> list[Member]:
        def is_beside(member: Member) -> bool:
            if origin.native_id is not None:
                return bool(member.stops) and moves.same_place(member.stack, origin.member.stack)
            place = without_plumbing(origin.member.stack)
            return not member.stops and self._stands(member) and moves.same_place(without_plumbing(member.stack), place)

        alike = self._threads.companions if origin.member.companion else self._threads.members
        return [member for member in alike if member is origin.member or is_beside(member)]

    def _picked(self, picked: list[range], origin: FrameHandle) -> list[Member]:
        """In a worker, `@1` means those of rank 1's workers that stand on the same line."""
        beside = self._beside(origin) if origin.member.companion else []
        if workers := [member for member in beside if any(member.number in span for span in picked)]:
            return workers
        known = {member.number: member for member in self._threads.members}
        for span in picked:
            # Looks no further than the first that is missing, however long the span.
            absent = next((number for number in span or [span.start] if number not in known or not span), None)
            if absent is not None:
                raise RequestError(f"There is no rank {absent} to evaluate on. There are {ranks_label(known)}.")
        members = [member for number, member in known.items() if any(number in span for span in picked)]
        if running := [member.number for member in members if not self._stands(member)]:
            raise RequestError(f"Still running: {ranks_label(running)}. Pause first.")
        return members

    async def _evaluate_in(self, frame: FrameHandle, arguments: Message, party: list[int]) -> Message:
        member = frame.member
        if frame.native_id is not None:
            body = await member.request("evaluate", **arguments | {"frameId": frame.native_id, "party": party})
            return self._inspection.adopt(member, body)
        try:
            compile(arguments["expression"].strip(), "<console>", "eval")
        except (SyntaxError, ValueError) as error:
            raise RequestError(f"{member.name} is blocked, so it evaluates only expressions: {error}") from error
        found = await ask_agent(member, Evaluate(arguments["expression"], frame.depth))
        variable = self._inspection.adopt_read_only(member, found)
        return {
            "result": variable["value"],
            "type": variable["type"],
            "variablesReference": variable["variablesReference"],
        }

    async def _outcome(self, frame: FrameHandle, arguments: Message, party: list[int]) -> Message:
        try:
            return await self._evaluate_in(frame, {"context": "repl", **arguments, "merged": True}, party)
        except (RequestError, RankError) as error:
            return {"result": _without_traceback(str(error)), "failed": True}

    async def _outcomes(self, tasks: dict[Member, asyncio.Task[Message]]) -> dict[Member, Message]:
        """If the expression took some ranks into a collective and not others, those will never answer."""
        while (await asyncio.wait(tasks.values(), timeout=_STRANDED_AFTER / 4))[1]:
            busy = [member.rank for member, task in tasks.items() if not task.done()]
            await asyncio.gather(*(rank.observe("pending") for rank in busy))
            if len(busy) < len(tasks) and all(rank.collective and rank.still_for > _STRANDED_AFTER for rank in busy):
                break
        stranded = {"result": "still waits in a collective that the other ranks did not call", "failed": True}
        return {member: task.result() if task.done() else stranded for member, task in tasks.items()}

    async def _equal_groups(self, outcomes: dict[Member, Message]) -> tuple[list[list[Member]], str]:
        """Texts are shortened, so ranks with the same are asked what their values hold. Also returns a note."""
        groups, note = [], ""
        for alike in grouped(outcomes, lambda member: outcomes[member]["result"]):
            sample = outcomes[alike[0]]
            if len(alike) == 1 or sample.get("failed") or _is_shown_whole(sample):
                groups.append(alike)
                continue
            taken = await asyncio.gather(*map(_fingerprint, alike))
            keys = [
                comparison.identity(each) if comparison.is_whole(each) else index for index, each in enumerate(taken)
            ]
            equal = grouped(alike, dict(zip(alike, keys, strict=True)).__getitem__)
            groups += equal
            if path := comparison.first_difference(taken):
                note = f"They look alike, but first differ in {path}."
            elif len(equal) > 1:
                are_whole = all(map(comparison.is_whole, taken))
                note = "They look alike, but differ." if are_whole else "They look alike, and cannot be compared."
        return sorted(groups, key=lambda group: group[0].order), note

    def _merge(
        self, owner: Member, outcomes: dict[Member, Message], groups: list[list[Member]], notes: list[str]
    ) -> Message:
        rows = [(label(group), outcomes[group[0]]) for group in groups]
        lines = [f"{who}: {outcome['result']}" for who, outcome in rows if outcome["result"]]
        text = "\n".join(lines + notes if lines else [])
        if all(outcome.get("failed") for outcome in outcomes.values()):
            raise RequestError(text)
        if len(rows) == 1:
            return rows[0][1] | {"result": text}
        children = [
            {"name": who, "value": outcome["result"], "variablesReference": outcome.get("variablesReference", 0)}
            for who, outcome in rows
        ]
        expandable = any(child["variablesReference"] for child in children)
        return {"result": text, "variablesReference": self._inspection.remember(owner, children) if expandable else 0}


def _is_shown_whole(outcome: Message) -> bool:
    is_scalar = outcome.get("type") in ("NoneType", "bool", "int", "float", "complex", "str", "bytes")
    return not outcome["result"] or (is_scalar and "..." not in outcome["result"])


async def _fingerprint(member: Member) -> Message:
    try:
        fingerprint: Message = await ask_agent(member, FingerprintResult(), _COMPARE_WITHIN)
    except (RequestError, RankError) as error:
        return {"kind": "error", "value": str(error)}
    return fingerprint


def _without_traceback(text: str) -> str:
    """A refusal is ours, and the frames that led to it are noise."""
    _, refused, reason = text.rpartition("CollectiveRefusedError: ")
    return reason.strip() if refused else text.rstrip()
