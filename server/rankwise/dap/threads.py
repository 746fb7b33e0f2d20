"""What the editor believes about the ranks: which threads there are, and which of them are stopped."""

import itertools
from collections.abc import Iterable
from typing import Any

from rankwise.dap import alignment
from rankwise.dap.breakpoints import Breakpoints
from rankwise.dap.editor import Editor
from rankwise.dap.member import Member, Stop, label
from rankwise.dap.wire import Message, RequestError
from rankwise.runtime.diagnosis.causes import is_follow_on
from rankwise.runtime.diagnosis.labels import grouped
from rankwise.runtime.node.companion import Companion
from rankwise.runtime.node.rank import Rank
from rankwise.runtime.protocol.positions import Position

_FIRST_SPARE_ID = 100_000


def waiting_text(member: Member) -> str:
    """`waiting in barrier, train.py:88`, or `on its way, train.py:70`"""
    place, doing = member.place, member.blocked or member.coming
    return f"{doing}, {place.line}" if place else str(doing)


class Threads:
    def __init__(self, editor: Editor, breakpoints: Breakpoints) -> None:
        self.everyone: list[Member] = []
        """The processes that are alive and have the debugger."""
        self.shown: dict[int, Stop | Member] = {}
        """By thread id, what the editor shows as stopped: a suspended thread, or a blocked rank."""
        self._editor, self._breakpoints = editor, breakpoints
        self._spare_ids = itertools.count(_FIRST_SPARE_ID)
        self._listed: dict[Member, str | None] = {}
        """Those that the editor knows of, with the note in each one's name. A worker is there only while it stands."""

    @property
    def members(self) -> list[Member]:
        """The ranks."""
        return [member for member in self.everyone if not member.companion]

    @property
    def companions(self) -> list[Member]:
        return [member for member in self.everyone if member.companion]

    def add(self, rank: Rank) -> Member:
        """A process that has changed its role keeps its debugger, and gets a new thread."""
        taken = any(member.thread_id == rank.number + 1 for member in self.everyone)
        thread_id = next(self._spare_ids) if taken or isinstance(rank, Companion) else rank.number + 1
        member = self.in_process(rank)
        if member and (member.companion or isinstance(rank, Companion)):
            self.remove(member)
            member.rank, member.thread_id = rank, thread_id
        else:
            member = Member(rank, thread_id, self._spare_ids.__next__)
        self.everyone.append(member)
        if not member.companion:
            self._list(member)
        return member

    def _list(self, member: Member) -> None:
        self._listed[member] = _coming_text(member)
        self._editor.event("thread", reason="started", threadId=member.thread_id)

    def renew_names(self) -> None:
        """Of ranks that are on their way. An editor asks for the names again only when a thread stops or starts."""
        for member, note in list(self._listed.items()):
            if note != _coming_text(member):
                self._listed[member] = _coming_text(member)
                if not member.stops and not member.blocked:
                    self._list(member)

    def remove(self, member: Member) -> None:
        self.everyone.remove(member)
        self.unlist(member)
        member.stops.clear()

    def unlist(self, member: Member) -> None:
        if member in self._listed:
            del self._listed[member]
            for thread_id in {member.thread_id, *(stop.thread_id for stop in member.stops.values())}:
                self.shown.pop(thread_id, None)
                self._editor.event("thread", reason="exited", threadId=thread_id)

    def member_of(self, rank: Rank) -> Member | None:
        return next((member for member in self.everyone if member.rank is rank), None)

    def in_process(self, rank: Rank) -> Member | None:
        return next((member for member in self.everyone if member.rank.process == rank.process), None)

    def free(self) -> list[Member]:
        """Those that are neither stopped nor blocked."""
        return [member for member in self.everyone if not member.stops and not member.blocked]

    def stops(self) -> list[Stop]:
        held = sorted((member for member in self.everyone if member.stops), key=lambda member: member.order)
        return [stop for member in held for stop in member.stops.values()]

    def find(self, thread_id: int) -> tuple[Member, Stop | None]:
        for stop in self.stops():
            if stop.thread_id == thread_id:
                return stop.member, stop
        for member in self.everyone:
            if member.thread_id == thread_id:
                return member, None
        raise RequestError(f"There is no thread {thread_id}.")

    def listed(self) -> list[Member]:
        return sorted(self._listed, key=lambda member: member.order)

    def position_of(self, member: Member) -> Position | None:
        return member.position and alignment.since(member.position, member.baseline)

    def differences(self, members: Iterable[Member]) -> dict[Member, str]:
        """How far each has come, if those of these ranks that stand are not at the same point."""
        standing = (member for member in members if (member.stops or member.blocked) and not member.companion)
        return alignment.differences({each: position for each in standing if (position := self.position_of(each))})

    def warning(self, members: Iterable[Member]) -> str | None:
        """`Not at the same point: rank 0 (step = 1), rank 1 (step = 2).`"""
        apart = self.differences(sorted(members, key=lambda member: member.order))
        parts = [f"{label(group)} ({apart[group[0]]})" for group in grouped(apart, apart.__getitem__)]
        return f"Not at the same point: {', '.join(parts)}." if parts else None

    def _name(self, member: Member) -> str:
        if member.stop:
            return f"{member.name} (follow-on error)" if _follows(member.stop) else member.name
        noted = self.shown.get(member.thread_id) is member or _coming_text(member)
        return f"{member.name} ({waiting_text(member)})" if noted else member.name

    def listing(self) -> list[Message]:
        threads = []
        for member in self.listed():
            threads.append({"id": member.thread_id, "name": self._name(member)})
            others = [stop for stop in member.stops.values() if stop.thread_name is not None]
            threads += [{"id": stop.thread_id, "name": f"{stop.thread_name} of {member.name}"} for stop in others]
        return threads

    def show(self, subject: Stop | Member, focus: bool = False, reason: str = "blocked") -> None:
        """VS Code focuses the last thread whose `stopped` event has no `preserveFocusHint`."""
        if (member := subject if isinstance(subject, Member) else subject.member) not in self._listed:
            self._list(member)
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


def _coming_text(member: Member) -> str | None:
    return waiting_text(member) if member.coming == "on its way" else None


def _follows(stop: Stop) -> bool:
    raised = stop.member.rank.raised
    return stop.reason == "exception" and raised is not None and is_follow_on(raised)
