"""What the editor believes about the ranks: which threads there are, and which of them are stopped."""

import itertools
from typing import Any

from rankwise.dap.breakpoints import Breakpoints
from rankwise.dap.editor import Editor
from rankwise.dap.member import Member, Stop
from rankwise.dap.wire import Message, RequestError
from rankwise.runtime.diagnosis.causes import is_follow_on
from rankwise.runtime.node.rank import Rank
from rankwise.runtime.protocol.frames import place_of

_FIRST_SPARE_ID = 100_000


def waiting_text(member: Member) -> str:
    """`waiting in barrier, train.py:88`"""
    place = place_of(member.stack or member.rank.last_stack)
    return f"{member.blocked}, {place.line}" if place else str(member.blocked)


class Threads:
    def __init__(self, editor: Editor, breakpoints: Breakpoints) -> None:
        self.members: list[Member] = []
        """The debugged ranks that are alive."""
        self.shown: dict[int, Stop | Member] = {}
        """By thread id, what the editor shows as stopped: a suspended thread, or a blocked rank."""
        self._editor, self._breakpoints = editor, breakpoints
        self._spare_ids = itertools.count(_FIRST_SPARE_ID)

    def add(self, rank: Rank) -> Member:
        taken = any(member.thread_id == rank.number + 1 for member in self.members)
        member = Member(rank, next(self._spare_ids) if taken else rank.number + 1, self._spare_ids.__next__)
        self.members.append(member)
        self._editor.event("thread", reason="started", threadId=member.thread_id)
        return member

    def remove(self, member: Member) -> None:
        self.members.remove(member)
        for thread_id in {member.thread_id, *(stop.thread_id for stop in member.stops.values())}:
            self.shown.pop(thread_id, None)
            self._editor.event("thread", reason="exited", threadId=thread_id)
        member.stops.clear()

    def member_of(self, rank: Rank) -> Member | None:
        return next((member for member in self.members if member.rank is rank), None)

    def stops(self) -> list[Stop]:
        return [stop for member in self._in_order() for stop in member.stops.values()]

    def find(self, thread_id: int) -> tuple[Member, Stop | None]:
        for stop in self.stops():
            if stop.thread_id == thread_id:
                return stop.member, stop
        for member in self.members:
            if member.thread_id == thread_id:
                return member, None
        raise RequestError(f"There is no thread {thread_id}.")

    def _in_order(self) -> list[Member]:
        return sorted(self.members, key=lambda member: member.number)

    def listing(self) -> list[Message]:
        threads = []
        for member in self._in_order():
            note = f" ({waiting_text(member)})" if self.shown.get(member.thread_id) is member else ""
            note = " (follow-on error)" if member.stop and _follows(member.stop) else note
            threads.append({"id": member.thread_id, "name": f"rank {member.number}{note}"})
            others = [stop for stop in member.stops.values() if stop.thread_name is not None]
            threads += [
                {"id": stop.thread_id, "name": f"{stop.thread_name} of rank {member.number}"} for stop in others
            ]
        return threads

    def show(self, subject: Stop | Member, focus: bool = False, reason: str = "blocked") -> None:
        """VS Code focuses the last thread whose `stopped` event has no `preserveFocusHint`."""
        if isinstance(subject, Member):
            body: dict[str, Any] = {"reason": reason, "description": subject.blocked, "text": waiting_text(subject)}
        else:
            subject.announced = True
            body = {name: subject.event[name] for name in ("reason", "description", "text") if subject.event.get(name)}
            if hit := self._breakpoints.hit(subject.member, subject.event.get("hitBreakpointIds") or []):
                body["hitBreakpointIds"] = hit
            if subject.reason == "exception":
                names = (body.get("text"), body.get("description"))
                body["description"] = self.describe_exception(subject, ": ".join(filter(None, names)))
            if subject.thread_name is not None and subject.thread_id not in self.shown:
                self._editor.event("thread", reason="started", threadId=subject.thread_id)
        self.shown[subject.thread_id] = subject
        hint = {} if focus else {"preserveFocusHint": True}
        self._editor.event("stopped", threadId=subject.thread_id, allThreadsStopped=False, **body, **hint)

    def describe_exception(self, stop: Stop, text: str) -> str:
        return f"Follow-on error: another rank has gone. {text}" if _follows(stop) else text

    def hide(self, thread_id: int) -> None:
        if subject := self.shown.pop(thread_id, None):
            self._editor.event("continued", threadId=thread_id, allThreadsContinued=False)
            self._retire(subject)

    def hide_all(self, thread_id: int) -> None:
        """Before a step too: if any thread stays stopped, VS Code moves the focus there after 800 ms."""
        subjects, self.shown = self.shown.values(), {}
        self._editor.event("continued", threadId=thread_id, allThreadsContinued=True)
        for subject in subjects:
            self._retire(subject)

    def _retire(self, subject: Stop | Member) -> None:
        if isinstance(subject, Stop) and subject.thread_name is not None:
            self._editor.event("thread", reason="exited", threadId=subject.thread_id)


def _follows(stop: Stop) -> bool:
    raised = stop.member.rank.raised
    return stop.reason == "exception" and raised is not None and is_follow_on(raised)
