"""Shows how far the check of the workspace is, and what it leaves out."""

from concurrent.futures import Future
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from rankwise.checker.survey import Progress

STATUS = "rankwise/status"


class Status:
    def __init__(self, server: LanguageServer, is_wanted: bool) -> None:
        """`is_wanted` is whether the client takes our own notification, which docs/editor.md describes."""
        self._server = server
        self._is_wanted = is_wanted
        self._progress = Progress(0, 0, 0, [])
        self._tokens = 0
        self._token: str | None = None
        self._has_begun = False
        self._sent: dict[str, Any] = {}

    def progressed(self, progress: Progress) -> None:
        for sentence in progress.left_out:
            if sentence not in self._progress.left_out:
                self._server.window_log_message(types.LogMessageParams(types.MessageType.Warning, sentence))
        self._progress = progress
        window = self._server.client_capabilities.window
        if self._has_begun:
            self._report()
        elif self._token is None and progress.done < progress.total and window and window.work_done_progress:
            self._tokens += 1
            self._token = f"rankwise-{self._tokens}"
            params = types.WorkDoneProgressCreateParams(self._token)
            self._server.window_work_done_progress_create(params).add_done_callback(self._begin)
        self._send()

    def _begin(self, created: Future[None]) -> None:
        if not created.cancelled() and created.exception() is None:
            self._has_begun = True
            self._notify(types.WorkDoneProgressBegin("Rankwise", percentage=0))
            self._report()

    def _report(self) -> None:
        done, total = self._progress.done, self._progress.total
        if done < total:
            message = f"checked {done:,} of {total:,} files"
            self._notify(types.WorkDoneProgressReport(message=message, percentage=100 * done // total))
        else:
            self._notify(types.WorkDoneProgressEnd())
            self._token, self._has_begun = None, False

    def _notify(self, value: object) -> None:
        self._server.progress(types.ProgressParams(self._token or "", value))

    def _send(self) -> None:
        progress = self._progress
        status = {"files": progress.files, "busy": progress.done < progress.total, "leftOut": progress.left_out}
        if self._is_wanted and status != self._sent:
            self._sent = status
            self._server.protocol.notify(STATUS, status)
