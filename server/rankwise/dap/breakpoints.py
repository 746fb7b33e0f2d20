"""The session's breakpoints, which every debugged process gets: those that run now, and those that attach later."""

import asyncio
import contextlib
import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace

from rankwise.dap.editor import Editor
from rankwise.dap.member import OBSERVATION_FILTERS, Member
from rankwise.dap.sites import SourceFile, module_name, syntax_error
from rankwise.dap.wire import Message, RequestError
from rankwise.runtime.node.companion import Companion
from rankwise.runtime.node.link import RankError
from rankwise.runtime.protocol.messages import FindModules, SetTripwire, Site

_DESCRIPTIONS = {
    "non-finite": "Stop all ranks at the first step in which a loss or a weight is NaN or infinite.",
    "replicas-diverged": "Stop all ranks at the first step after which their weights differ.",
}
FILTERS = [
    {"filter": "raised", "label": "Raised Exceptions", "default": False},
    {"filter": "uncaught", "label": "Uncaught Exceptions", "default": True},
    {"filter": "userUnhandled", "label": "User Uncaught Exceptions", "default": False},
    *(
        {"filter": kind, "label": label, "description": _DESCRIPTIONS[kind], "default": False}
        for kind, label in OBSERVATION_FILTERS.items()
    ),
]
_TRACING_FILTERS = {"raised", "userUnhandled"}
"""These need the debugger in a worker from its start."""

_Key = tuple[str, str | None]
"""The request that sets some breakpoints, and their file."""

_EXCEPTIONS: _Key = ("setExceptionBreakpoints", None)
_CONFIRMED_WITHIN = 2.0
_TOLD_WITHIN = 15.0
"""Longer, since nothing else keeps a worker from running past a breakpoint that it has not heard of."""


@dataclass
class _Breakpoint:
    id: int
    name: str
    """Such as `at train.py:12`."""
    site: Site
    line: int | None
    obstacle: str | None
    """Why it cannot fire, as far as the file and the request show."""
    error: str | None = None
    """From evaluating its condition."""
    shadow: str | None = None
    """Says that the job has imported another copy of its file."""
    works: bool = False
    """It has been hit, or its condition has been evaluated, whatever stood against it."""


class Breakpoints:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._requests: dict[_Key, Message] = {_EXCEPTIONS: {"filters": ["uncaught"]}}
        self._breakpoints: dict[_Key, list[_Breakpoint]] = {}
        self._numbers = itertools.count(1)
        self._ours: dict[Member, dict[int, _Breakpoint]] = {}
        """For each process that is told of changes, the breakpoints by its own ids."""
        self._companions: list[Companion] = []
        self._obstacle: str | None = None
        self._said: set[str] = set()

    async def set(self, command: str, arguments: Message) -> Message:
        path = arguments["source"].get("path") if command == "setBreakpoints" else None
        if command == "setBreakpoints" and not path:
            raise RequestError("Breakpoints can only be set in a file.")
        key, wanted = (command, path), arguments.get("breakpoints", []) if command != _EXCEPTIONS[0] else []
        file = SourceFile(path) if path and wanted else None
        for member in self._ours if key != _EXCEPTIONS else ():
            member.baseline = None
        self._requests[key] = arguments
        self._breakpoints[key] = made = [self._make(each, path, file) for each in wanted]
        sent = [self._send(member, key, announce=False) for member in self._ours]
        told = [asyncio.create_task(self._tell(companion)) for companion in self._companions]
        if sent:
            # A rank whose GIL is held takes them when it can, and before any later request.
            await asyncio.wait(sent, timeout=_CONFIRMED_WITHIN)
        if told:
            await asyncio.wait(told, timeout=_TOLD_WITHIN)
        for each in made:
            self._say(each)
        return {} if key == _EXCEPTIONS else {"breakpoints": list(map(self._shown, made))}

    @property
    def _filters(self) -> frozenset[str]:
        exceptions = self._requests[_EXCEPTIONS]
        return frozenset({*exceptions["filters"], *(each["filterId"] for each in exceptions.get("filterOptions", ()))})

    @property
    def observations(self) -> frozenset[str]:
        """The kinds that are to stop the ranks."""
        return self._filters.intersection(OBSERVATION_FILTERS)

    def _make(self, wanted: Message, path: str | None, file: SourceFile | None) -> _Breakpoint:
        number, error = next(self._numbers), syntax_error(wanted)
        if not (path and file):
            return _Breakpoint(number, f"on {wanted['name']}", Site(None, 0, (wanted["name"],)), None, None, error)
        line = wanted["line"]
        return _Breakpoint(
            number, f"at {os.path.basename(path)}:{line}", file.site(line), line, file.obstacle(line), error
        )

    def _all(self) -> list[_Breakpoint]:
        return [each for made in self._breakpoints.values() for each in made]

    def _shown(self, breakpoint: _Breakpoint) -> Message:
        reason = self._obstacle or (
            None if breakpoint.works else breakpoint.obstacle or breakpoint.shadow or breakpoint.error
        )
        shown = {"id": breakpoint.id, "verified": reason is None, "line": breakpoint.line, "message": reason}
        return {name: value for name, value in shown.items() if value is not None}

    @contextlib.contextmanager
    def _changing(self, breakpoints: list[_Breakpoint], announce: bool = True) -> Iterator[None]:
        before = list(map(self._shown, breakpoints))
        yield
        for each, shown in zip(breakpoints, before, strict=True):
            if announce and self._shown(each) != shown:
                self._editor.event("breakpoint", reason="changed", breakpoint=self._shown(each))

    def _say(self, breakpoint: _Breakpoint, who: str = "") -> None:
        """Once, though every rank finds it, and the editor sends all of a file's breakpoints with each change."""
        if breakpoint.error and (said := f"{breakpoint.name} {breakpoint.error}") not in self._said:
            self._said.add(said)
            text = f"rankwise: the breakpoint {breakpoint.name} does not stop{who}. {breakpoint.error}\n"
            self._editor.output("console", text)

    def set_obstacle(self, reason: str | None) -> None:
        """Something that keeps every breakpoint from firing."""
        with self._changing(self._all()):
            self._obstacle = reason

    def start_run(self, obstacle: str | None) -> None:
        """What an earlier run has imported says nothing about this one."""
        with self._changing(self._all()):
            self._obstacle = obstacle
            for each in self._all():
                each.shadow = None

    async def look_for_copies(self, member: Member) -> None:
        """A breakpoint in a checkout never fires if the job imports the installed package."""
        unsure = {each.site.path for each in self._all() if not each.works and not each.shadow}
        names = {path: name for path in unsure if path and (name := module_name(path))}
        files = await member.rank.ask(FindModules((*names.values(), "__main__"))) if names else {}
        with self._changing(self._all()):
            for each in self._all():
                name = names.get(each.site.path or "", "")
                if name in files and each.site.path not in files.values():
                    each.shadow = f"The job imports {name} from {files[name]}, and not from this file."

    def give_to(self, member: Member) -> None:
        self._ours[member] = {}
        self.set_obstacle(None)
        for key in self._requests:
            self._send(member, key, announce=True)

    def forget(self, member: Member) -> None:
        self._ours.pop(member, None)

    async def stand_by(self, companion: Companion) -> None:
        """Keeps it told of where the breakpoints are."""
        self._companions = [*(each for each in self._companions if not each.gone), companion]
        await self._tell(companion)

    async def _tell(self, companion: Companion) -> None:
        filters = self._filters
        wanted = SetTripwire(
            tuple(each.site for each in self._all()),
            always=companion.index is not None and not filters.isdisjoint(_TRACING_FILTERS),
            on_exception="uncaught" in filters,
            on_call=True,
        )
        rank = companion.owner.number if companion.owner else None
        with contextlib.suppress(RankError):
            await companion.ask(replace(wanted, rank=rank) if companion.is_debugged else SetTripwire())

    def hit(self, member: Member, native_ids: list[int]) -> list[int]:
        ours = self._ours.get(member, {})
        hit = [ours[each] for each in native_ids if each in ours]
        with self._changing(hit):
            for each in hit:
                each.works = True
        return [each.id for each in hit]

    def note_condition(self, member: Member, native_id: int, error: str | None) -> None:
        """A name may be unbound only on the first pass, so a condition that has once been evaluated stays red."""
        if breakpoint := self._ours.get(member, {}).get(native_id):
            with self._changing([breakpoint]):
                breakpoint.works |= error is None
                if error and not breakpoint.error:
                    breakpoint.error = f"Its condition raised {error}"
                    self._say(breakpoint, f" where its condition fails, as on {member.name}")

    def _send(self, member: Member, key: _Key, announce: bool) -> asyncio.Future[Message]:
        made, ours = self._breakpoints.get(key, []), self._ours[member]

        def confirm(response: Message) -> None:
            with self._changing(made, announce):
                for mine, theirs in zip(made, (response.get("body") or {}).get("breakpoints", ()), strict=False):
                    ours[theirs["id"]] = mine
                    mine.line = theirs.get("line") or mine.line
                    mine.obstacle = mine.obstacle or (None if theirs["verified"] else theirs.get("message"))

        return member.send_then(confirm, key[0], self._requests[key])
