"""A session that has joined a job under `rankwise run`. It only reads: no rank is ever stopped, stepped or ended.

An editor shows stacks only for threads that have stopped. So each look is presented as a stop, and Continue takes
another look.
"""

import asyncio
import contextlib
import itertools
import os
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from rankwise.dap import comparison
from rankwise.dap.editor import Editor
from rankwise.dap.wire import Message, RequestError
from rankwise.runtime.diagnosis.labels import grouped, ranks_label
from rankwise.runtime.diagnosis.standing import Standing
from rankwise.runtime.inspecting import NoJob, SeveralJobs, find_job, inspect
from rankwise.runtime.node.finding import FoundJob
from rankwise.runtime.node.link import RankError, wait_for
from rankwise.runtime.node.spy import SpyError
from rankwise.runtime.protocol.frames import Frame, Stack, place_of, without_plumbing
from rankwise.runtime.protocol.messages import Evaluate, Fingerprint, ListChildren, ListScope, Request
from rankwise.runtime.protocol.snapshot import Snapshot
from rankwise.runtime.sources.visited import VisitedJob, visiting

_ONLY_READS = 'A session with "request": "attach" only reads. To stop, step or change ranks, launch the job from here.'
_SCOPES = ("Locals", "Globals")
_READ_WITHIN, _COMPARE_WITHIN = 20.0, 120.0
_WAITING_AFTER = 1.0
_WITHDRAWN = ("Terminate", "Completions")


@dataclass(frozen=True)
class _Place:
    """A frame of a rank's main thread, as the last look found it."""

    snapshot: Snapshot
    frame: Frame
    depth: int


@dataclass(frozen=True)
class _Listing:
    snapshot: Snapshot
    request: Request
    place: _Place | None = None


class Attached:
    def __init__(self, editor: Editor, configured: asyncio.Event) -> None:
        self._editor, self._configured = editor, configured
        self._leaving = contextlib.AsyncExitStack()
        self._job: VisitedJob | None = None
        self._snapshots: dict[int, Snapshot] = {}
        """By thread id."""
        self._world_size = self._looks = 0
        self._focus: int | None = None
        self._handles: dict[int, _Place | _Listing] = {}
        self._numbers = itertools.count(1)
        self._tasks: list[asyncio.Task[None]] = []
        self._handlers: dict[str, Callable[[Message], Awaitable[Message | None]]] = {
            "threads": self._threads,
            "stackTrace": self._stack_trace,
            "scopes": self._scopes,
            "variables": self._variables,
            "evaluate": self._evaluate,
            "rankwise/compare": self._compare,
        }

    async def attach(self, configuration: Message) -> None:
        found = await _watched_job(configuration.get("pid"))
        try:
            self._job = await self._leaving.enter_async_context(visiting(found.watchers))
        except OSError as error:
            raise RequestError(f"The job's `rankwise run` cannot be reached: {error.strerror}.") from error
        unsupported = {f"supports{name}Request": False for name in _WITHDRAWN}
        self._editor.event("capabilities", capabilities=unsupported | {"supportsSetVariable": False})
        await self._look()
        self._editor.output(
            "console",
            f"rankwise: attached to process {found.head.pid}. Its ranks run on: stacks are from the last look, and "
            "values from the moment they are shown. Continue (F5) looks again.\n",
        )
        self._tasks = [asyncio.create_task(each) for each in (self._follow(self._job), self._describe(found))]

    async def detach(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self._leaving.aclose()

    async def _follow(self, job: VisitedJob) -> None:
        await self._configured.wait()
        self._show()
        await asyncio.wait([visit.over for visit in job.visits])
        self._editor.output("console", "rankwise: the job has ended.\n")
        self._editor.event("terminated")

    async def _describe(self, found: FoundJob) -> None:
        with contextlib.suppress(SpyError):
            self._editor.output("console", (await inspect(found))["text"])

    async def handle(self, command: str, arguments: Message) -> Message | None:
        if command in self._handlers:
            return await self._handlers[command](arguments)
        if command in ("continue", "pause", "restart"):
            await self._look()
            # After the response, which makes the editor take all threads for running.
            asyncio.get_running_loop().call_soon(self._show)
            return {"allThreadsContinued": True}
        if command in ("setBreakpoints", "setFunctionBreakpoints"):
            return {
                "breakpoints": [{"verified": False, "message": _ONLY_READS} for _ in arguments.get("breakpoints", ())]
            }
        if command == "rankwise/ranks":
            return self._view()
        if command == "rankwise/focus":
            self._focus = arguments.get("threadId") or arguments.get("rank", 0) + 1
            self._announce(self._snapshot(self._focus))
        elif command == "terminate":
            await self.detach()
            self._editor.event("terminated")
        elif command != "setExceptionBreakpoints":
            raise RequestError(_ONLY_READS)
        return None

    async def _look(self) -> None:
        if self._job is None:
            raise RequestError("No job is attached.")
        try:
            evidence = await self._job.look(closely=True)
        except asyncio.TimeoutError as error:
            raise RequestError("The job's `rankwise run` does not answer. Is it suspended?") from error
        self._job.forget_values()
        self._handles.clear()
        self._snapshots = {each.rank + 1: each for each in evidence.snapshots}
        self._world_size, self._looks = evidence.world_size, self._looks + 1

    def _living(self) -> list[Snapshot]:
        return [each for each in self._snapshots.values() if each.presence != "exited"]

    def _show(self) -> None:
        self._editor.event("rankwise/ranksChanged", **self._view())
        living = self._living()
        if self._focus not in [each.rank + 1 for each in living]:
            self._focus = living[0].rank + 1 if living else None
        for snapshot in sorted(living, key=lambda each: each.rank + 1 == self._focus):
            self._announce(snapshot)

    def _announce(self, snapshot: Snapshot) -> None:
        thread, (state, description) = snapshot.rank + 1, _state(snapshot)
        self._editor.event(
            "stopped", reason=state, description=description, threadId=thread, preserveFocusHint=thread != self._focus
        )

    def _view(self) -> Message:
        groups = []
        for alike in grouped(self._snapshots.values(), lambda each: (_state(each), place_of(_stack(each)))):
            (state, description), place = _state(alike[0]), place_of(_stack(alike[0]))
            collective = Standing.of(alike[0]).collective if state == "blocked" else None
            ranks = [
                {"rank": each.rank, "name": f"rank {each.rank}", "threadId": place and each.rank + 1, "pid": each.pid}
                for each in alike
            ]
            groups.append(
                {
                    "label": ranks_label(each.rank for each in alike),
                    "state": state,
                    "description": f"{description}, {place.line}" if place else description,
                    "collective": collective and collective.name,
                    "place": place and place.as_json(),
                    "point": None,
                    "companions": False,
                    "ranks": ranks,
                }
            )
        return {"worldSize": self._world_size, "stepping": "all", "groups": groups, "warning": None, "attached": True}

    def _snapshot(self, thread: int | None) -> Snapshot:
        if (snapshot := self._snapshots.get(thread or 0)) is None or snapshot.presence == "exited":
            raise RequestError("That rank has exited, or is on another node.")
        return snapshot

    def _remember(self, handle: _Place | _Listing) -> int:
        self._handles[number := next(self._numbers)] = handle
        return number

    def _place(self, frame_id: int | None) -> _Place:
        place = self._handles.get(frame_id) if frame_id else next(iter(_places(self._snapshot(self._focus))), None)
        if not isinstance(place, _Place):
            raise RequestError("That frame is from an earlier look.")
        return place

    async def _ask(self, listing: _Listing, within: float = _READ_WITHIN) -> Any:
        assert self._job
        snapshot, place = listing.snapshot, listing.place
        if snapshot.presence == "silent":
            raise RequestError(f"rank {snapshot.rank} cannot be read: native code holds the GIL.")
        frame = (place.depth, place.frame.function) if place else (0, "")
        try:
            return await wait_for(self._job.ask(snapshot, listing.request, *frame), within)
        except asyncio.TimeoutError as error:
            raise RequestError(f"rank {snapshot.rank} did not answer within {within:.0f} s.") from error

    def _adopt(self, snapshot: Snapshot, variable: Message) -> Message:
        reference = variable["variablesReference"]
        return variable | {
            "variablesReference": reference and self._remember(_Listing(snapshot, ListChildren(reference)))
        }

    async def _threads(self, arguments: Message) -> Message:
        return {"threads": [{"id": each.rank + 1, "name": f"rank {each.rank}"} for each in self._living()]}

    async def _stack_trace(self, arguments: Message) -> Message:
        places, start = _places(self._snapshot(arguments["threadId"])), arguments.get("startFrame", 0)
        frames = [
            {
                "id": self._remember(place),
                "name": place.frame.function,
                "line": place.frame.row,
                "column": 1,
                "source": {"name": os.path.basename(place.frame.filename), "path": place.frame.filename},
                "presentationHint": "subtle" if place.frame.library and place is not places[0] else "normal",
            }
            for place in places[start : start + (arguments.get("levels") or len(places))]
        ]
        return {"stackFrames": frames, "totalFrames": len(places)}

    async def _scopes(self, arguments: Message) -> Message:
        place = self._place(arguments["frameId"])
        listings = {name: _Listing(place.snapshot, ListScope(place.depth, name), place) for name in _SCOPES}
        scopes = [
            {"name": name, "variablesReference": self._remember(listing), "expensive": False}
            for name, listing in listings.items()
        ]
        return {"scopes": [scopes[0] | {"presentationHint": "locals"}, *scopes[1:]]}

    async def _variables(self, arguments: Message) -> Message:
        if not isinstance(listing := self._handles.get(arguments["variablesReference"]), _Listing):
            raise RequestError("Those variables are from an earlier look.")
        return {"variables": [self._adopt(listing.snapshot, each) for each in await self._ask(listing)]}

    async def _evaluate(self, arguments: Message) -> Message:
        place = self._place(arguments.get("frameId"))
        value = await self._ask(_Listing(place.snapshot, Evaluate(arguments["expression"].strip(), place.depth), place))
        value = self._adopt(place.snapshot, value)
        return {"result": value["value"], "type": value["type"], "variablesReference": value["variablesReference"]}

    async def _compare(self, arguments: Message) -> Message:
        origin, expression = self._place(arguments.get("frameId")), arguments["expression"].strip()
        places = [place for each in self._living() if (place := _counterpart(each, origin))]

        async def fingerprint(place: _Place) -> Any:
            try:
                return await self._ask(
                    _Listing(place.snapshot, Fingerprint(expression, place.depth), place), _COMPARE_WITHIN
                )
            except (RankError, RequestError) as error:
                return {"kind": "error", "value": str(error)}

        ranks = [place.snapshot.rank for place in places]
        fingerprints = dict(zip(ranks, await asyncio.gather(*map(fingerprint, places)), strict=True))
        running = [place.snapshot.rank for place in places if _state(place.snapshot)[0] == "running"]
        warning = f"Not stopped: {ranks_label(running)}. Values may differ only for being read at different moments."
        notes = [warning] if running else []
        if left_out := set(range(self._world_size)) - fingerprints.keys():
            notes.append(f"Left out, as not in {origin.frame.function} or on other nodes: {ranks_label(left_out)}.")
        taken = f"Taken after look {self._looks}, {origin.frame}."
        return comparison.compare(expression, fingerprints, notes) | {
            "taken": taken,
            "warning": warning if running else None,
        }


async def _watched_job(pid: object) -> FoundJob:
    """A variable such as `${input:pid}` gives a string."""
    if pid is not None and not re.fullmatch(r"[0-9]{1,10}", str(pid)):
        raise RequestError(f'"pid" must be the id of a process, not {pid!r}.')
    try:
        jobs = [await find_job(None if pid is None else int(str(pid)))]
    except SeveralJobs as several:
        jobs = several.jobs
    except NoJob as error:
        raise RequestError(f"Cannot attach: {error}") from error
    watched = [job for job in jobs if job.is_watched]
    if len(watched) > 1:
        raise RequestError(
            f'Several jobs are running. Name one as "pid": {", ".join(str(e.head.pid) for e in watched)}.'
        )
    if not watched:
        raise RequestError(
            "Only a job that was started with `rankwise run -- COMMAND` can be attached to. "
            "For the stacks of any other, use Rankwise: Inspect Running Job."
        )
    return watched[0]


def _stack(snapshot: Snapshot) -> Stack:
    return snapshot.look.threads[0].stack if snapshot.look.threads and snapshot.presence != "exited" else ()


def _places(snapshot: Snapshot) -> list[_Place]:
    """Without the line that `multiprocessing` starts Python with."""
    stack = without_plumbing(_stack(snapshot))
    places = [_Place(snapshot, frame, len(stack) - index) for index, frame in enumerate(stack)]
    return places[:-1] if len(places) > 1 and stack[-1].filename == "<string>" else places


def _counterpart(snapshot: Snapshot, origin: _Place) -> _Place | None:
    """The same function, at the same depth if it calls itself."""
    code = origin.frame.filename, origin.frame.function
    alike = [each for each in _places(snapshot) if (each.frame.filename, each.frame.function) == code]
    return min(alike, key=lambda each: abs(each.depth - origin.depth), default=None)


def _state(snapshot: Snapshot) -> tuple[str, str]:
    """As the Ranks view has it, with a description."""
    standing = Standing.of(snapshot)
    if snapshot.presence == "exited":
        return "exited", "exited"
    if snapshot.presence == "silent":
        return "blocked", "in native code that holds the GIL"
    if standing.collective and standing.thread.still_for >= _WAITING_AFTER:
        return "blocked", f"waiting in {standing.collective.name}"
    return "running", "running"
