"""Keeps the checking in step with the documents, and says when to publish what.

The file that is being edited is checked on a thread, so that edits are read meanwhile. All that could delay it is left
to a second process, which pauses for it. A result for an open file that an edit has overtaken is never published.
Everything else here runs on the event loop.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from rankwise.checker.checker import Checker
from rankwise.checker.glance import Glance
from rankwise.checker.report import Report
from rankwise.checker.runs import describe
from rankwise.checker.survey import AllFixed, Checked, FixKey, Judged, News, Progress
from rankwise.lsp.background import Background
from rankwise.lsp.documents import Document, Documents
from rankwise.lsp.publishing import Publisher
from rankwise.source.source import Edit

DEBOUNCE_SECONDS = 0.15
_MAX_RESTARTS = 3

_log = logging.getLogger(__name__)
T = TypeVar("T")


class Overtaken(Exception):
    """A document changed while the checker was working."""


@dataclass(frozen=True)
class Workspace:
    folders: Sequence[Path]
    python: Path | None
    is_checked_whole: bool


class Checking:
    def __init__(self, documents: Documents, publisher: Publisher, progressed: Callable[[Progress], None]) -> None:
        """Nothing is checked before `start`."""
        self._documents = documents
        self._publisher = publisher
        self._progressed = progressed
        self._thread = ThreadPoolExecutor(1, "checker")
        self._background = Background(self._hear, self._background_ended)
        self._restarts = 0
        self._changes = 0
        """Counts the changes of documents and on disk."""
        self._last_edit = self._last_start = 0
        """What that count was then."""
        self._edited_at = self._quiet_at = 0.0
        self._due = False
        self._unchecked: dict[Document, None] = {}
        self._task: asyncio.Task[None] | None = None
        self._fix_alls: dict[int, asyncio.Future[Sequence[Edit]]] = {}
        self._requests = 0
        self._awaited: dict[FixKey, Document] = {}
        self.objections: dict[FixKey, str | None] = {}
        """For each fix whose result the background has checked, why it is withdrawn, or None."""

    def start(self, workspace: Workspace) -> None:
        """Also to start over."""
        self._workspace = workspace
        self._glance = Glance(Checker(workspace.folders, workspace.python))
        self._last_start = self._note_edit()
        self._end_fix_alls()
        self._publisher.start(workspace.is_checked_whole)
        self._tell_background("start", workspace.folders, workspace.python, workspace.is_checked_whole)
        for document in self._documents.open.values():
            self.opened(document)
        self._check_soon()

    def opened(self, document: Document) -> None:
        self._note_edit()
        self._tell(self._glance.checker.open, document.path, document.content)
        self._tell_background("open", document.real_path, document.content)
        self._unchecked.pop(document, None)
        self._unchecked[document] = None
        self._check_soon()

    def edited(self, document: Document) -> None:
        """A lone edit is checked at once. While they come quicker than their checks, a pause is waited for."""
        now = time.monotonic()
        if document in self._unchecked or now - self._edited_at < DEBOUNCE_SECONDS:
            self._quiet_at = now + DEBOUNCE_SECONDS
        self._edited_at = now
        self.opened(document)

    def closed(self, document: Document) -> None:
        self._note_edit()
        self._unchecked.pop(document, None)
        self._tell(self._glance.checker.close, document.path)
        self._tell(self._glance.hear, document.real_path, None)
        self._tell_background("close", document.real_path)
        self._check_soon()
        # The same file can be open under two names.
        if twin := self._documents.at(document.real_path):
            self.opened(twin)

    def changed_on_disk(self, paths: list[Path]) -> None:
        """This cancels nothing: a running job writes files all the time, and no check would ever finish."""
        self._changes += 1
        for path in paths:
            self._tell(self._glance.checker.changed, path)
        self._tell_background("changed", paths)
        self._check_soon()

    def stop(self) -> None:
        self._note_edit()
        self._background.stop()
        self._thread.shutdown(wait=False, cancel_futures=True)
        if self._task:
            self._task.cancel()

    async def quiet(self) -> None:
        """Waits for a pause in the typing."""
        while (left := self._quiet_at - time.monotonic()) > 0:
            await asyncio.sleep(left)

    async def ask(self, question: Callable[[Glance], T]) -> T:
        """Puts a question to the checker. On return, no document has changed since the call."""
        glance, edit = self._glance, self._last_edit

        def interrupt() -> None:
            if edit != self._last_edit:
                raise Overtaken

        def answer() -> T:
            interrupt()
            glance.checker.store.interrupt = interrupt
            return question(glance)

        try:
            result = await asyncio.wrap_future(self._thread.submit(answer))
        except Exception:
            # The question may have tripped over the very edit that overtook it.
            interrupt()
            raise
        interrupt()
        return result

    def await_objections(self, document: Document, line: int, fixes: Sequence[FixKey]) -> None:
        """Has these fixes judged next. The client is then made to ask for them again."""
        self._awaited.update(dict.fromkeys(fixes, document))
        self._tell_background("focus", document.real_path, line)

    async def fix_all(self, document: Document) -> Sequence[Edit]:
        """By the background. There are no edits if a document changes meanwhile."""
        if self._restarts > _MAX_RESTARTS:
            return []
        self._requests += 1
        self._fix_alls[self._requests] = asyncio.get_running_loop().create_future()
        self._tell_background("fix_all", self._requests, document.real_path)
        return await self._fix_alls[self._requests]

    def _note_edit(self) -> int:
        self._changes += 1
        self._last_edit = self._changes
        self.objections = {}
        self._awaited.clear()
        self._tell_background("pause", True)
        return self._changes

    def _tell(self, method: Callable[..., None], *arguments: object) -> None:
        def told() -> None:
            try:
                method(*arguments)
            except Exception:
                _log.exception("Internal error in taking note of %s", arguments[0])

        self._thread.submit(told)

    def _tell_background(self, name: str, *arguments: object) -> None:
        self._background.tell(self._changes, name, *arguments)

    def _hear(self, changes: int, news: News) -> None:
        match news:
            case _ if changes < self._last_start:
                pass
            case Checked(report, None) if not self._documents.at(report.path):
                self._publisher.publish_closed(report)
            case Checked(report, said):
                documents = [each for each in self._documents.open.values() if each.real_path == report.path]
                if documents and said:
                    self._tell(self._glance.hear, report.path, said)
                for document in documents if changes == self._changes else ():
                    self._publisher.publish(document, report)
            case Judged(fix, objection) if changes >= self._last_edit:
                self.objections = {**self.objections, fix: objection}
                if waiting := self._awaited.pop(fix, None):
                    self._publisher.repeat(waiting)
            case AllFixed(request, edits):
                if (answer := self._fix_alls.pop(request, None)) and not answer.done():
                    answer.set_result(edits if changes >= self._last_edit else [])
            case Progress():
                self._progressed(news)

    def _end_fix_alls(self) -> None:
        while self._fix_alls:
            if not (answer := self._fix_alls.popitem()[1]).done():
                answer.set_result([])

    def _background_ended(self, status: int) -> None:
        self._background.stop()
        self._restarts += 1
        _log.error("The background check ended with status %s.", status)
        if self._restarts <= _MAX_RESTARTS:
            self._background = Background(self._hear, self._background_ended)
            self.start(self._workspace)
        else:
            self._end_fix_alls()
            why = "The background check keeps failing, so importers and closed files are not checked. See the output."
            self._progressed(Progress(0, 0, 0, [why]))

    def _check_soon(self) -> None:
        self._due = True
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._catch_up())

    async def _catch_up(self) -> None:
        """Checks the edited files, the latest first, and of the other open ones those that take no time."""
        while self._due:
            await self.quiet()
            self._due = False
            edit = self._last_edit
            for document in dict.fromkeys([*reversed(self._unchecked), *self._documents.open.values()]):
                if edit == self._last_edit:
                    await self._check(document)
            if edit == self._last_edit:
                self._tell_background("pause", False)

    async def _check(self, document: Document) -> None:
        path, is_wanted = document.real_path, document in self._unchecked
        try:
            report = await self.ask(
                lambda glance: glance.check(path) if is_wanted or glance.light_entries(path) else None
            )
        except Overtaken:
            return
        except Exception as error:
            _log.exception("Internal error in checking %s", path)
            report = Report(path, errors=[f"{path}: internal error, please report it: {describe(error)}"])
        self._unchecked.pop(document, None)
        if report:
            self._publisher.publish(document, report)
