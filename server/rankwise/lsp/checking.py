"""Keeps the checker in step with the documents, and says when to publish what.

The checker runs on a thread of its own, so that edits are read while it works. A result that an edit has overtaken is
never published. Everything else here runs on the event loop.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from rankwise.checker.checker import Checker
from rankwise.checker.report import Report
from rankwise.lsp.documents import Document, Documents

DEBOUNCE_SECONDS = 0.15

_log = logging.getLogger(__name__)
T = TypeVar("T")


class Overtaken(Exception):
    """A document changed while the checker was working."""


class Checking:
    def __init__(
        self, new_checker: Callable[[], Checker], documents: Documents, publish: Callable[[Document, Report], None]
    ) -> None:
        self._new_checker = new_checker
        self._checker = new_checker()
        self._documents = documents
        self._publish = publish
        self._thread = ThreadPoolExecutor(1, "checker")
        self._edits = 0
        self._quiet_at = 0.0
        self._due = False
        self._latest: Document | None = None
        self._task: asyncio.Task[None] | None = None

    def opened(self, document: Document) -> None:
        self._tell(Checker.open, document.path, document.content)
        self._edits += 1
        self._latest = document
        self._check_soon()

    def edited(self, document: Document) -> None:
        self._quiet_at = time.monotonic() + DEBOUNCE_SECONDS
        self.opened(document)

    def closed(self, document: Document) -> None:
        self._tell(Checker.close, document.path)
        self._edits += 1
        self._check_soon()
        # The same file can be open under two names.
        if twin := self._documents.at(document.real_path):
            self.opened(twin)

    def changed_on_disk(self, paths: list[Path]) -> None:
        """This overtakes nothing: a running job writes files all the time, and no check would ever finish."""
        for path in paths:
            self._tell(Checker.changed, path)
        if not self._due:
            self._quiet_at = time.monotonic() + DEBOUNCE_SECONDS
        self._check_soon()

    def start_over(self) -> None:
        self._checker = self._new_checker()
        for document in self._documents.open.values():
            self.opened(document)

    def stop(self) -> None:
        self._edits += 1
        self._thread.shutdown(wait=False, cancel_futures=True)
        if self._task:
            self._task.cancel()

    async def quiet(self) -> None:
        """Waits for a pause in the typing."""
        while (left := self._quiet_at - time.monotonic()) > 0:
            await asyncio.sleep(left)

    async def ask(self, document: Document, question: Callable[[Checker, Report], T]) -> T:
        """Puts a question about the document's present text. On return, no document has changed since the call."""
        checker, edits = self._checker, self._edits

        def interrupt() -> None:
            if edits != self._edits:
                raise Overtaken

        def answer() -> T:
            interrupt()
            return question(checker, checker.check(document.path, interrupt))

        try:
            result = await asyncio.wrap_future(self._thread.submit(answer))
        except Exception:
            # The question may have tripped over the very edit that overtook it.
            interrupt()
            raise
        interrupt()
        return result

    def _tell(self, method: Callable[..., None], *arguments: object) -> None:
        def told(checker: Checker) -> None:
            try:
                method(checker, *arguments)
            except Exception:
                _log.exception("Internal error in taking note of %s", arguments[0])

        self._thread.submit(told, self._checker)

    def _check_soon(self) -> None:
        self._due = True
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._catch_up())

    async def _catch_up(self) -> None:
        """Asks about every open file, the edited one first. The checker knows which of them a change has left alone."""
        while self._due:
            await self.quiet()
            self._due = False
            edits = self._edits
            for document in sorted(self._documents.open.values(), key=lambda each: each is not self._latest):
                if edits == self._edits:
                    await self._check(document)

    async def _check(self, document: Document) -> None:
        try:
            self._publish(document, await self.ask(document, lambda _, report: report))
        except Overtaken:
            pass
        except Exception as error:
            _log.exception("Internal error in checking %s", document.path)
            failure = f"{document.path}: internal error, please report it: {error!r}"
            self._publish(document, Report(document.path, errors=[failure]))
