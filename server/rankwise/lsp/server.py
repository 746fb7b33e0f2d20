"""Which of the session's methods answers which message."""

import inspect
import logging
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from rankwise import __version__
from rankwise.lsp.actions import FIX_ALL, QUICK_FIX
from rankwise.lsp.session import Session

# The session keeps the documents itself. pygls's own handlers would also keep a future for every edit, for ever.
_DOCUMENT_SYNC: dict[str, Callable[..., Any]] = {
    types.TEXT_DOCUMENT_DID_OPEN: Session.open_script,
    types.TEXT_DOCUMENT_DID_CHANGE: Session.change_script,
    types.TEXT_DOCUMENT_DID_CLOSE: Session.close_script,
    types.NOTEBOOK_DOCUMENT_DID_OPEN: Session.open_notebook,
    types.NOTEBOOK_DOCUMENT_DID_CHANGE: Session.change_notebook,
    types.NOTEBOOK_DOCUMENT_DID_CLOSE: Session.close_notebook,
}
_FEATURES: dict[str, Callable[..., Any]] = {
    **_DOCUMENT_SYNC,
    types.INITIALIZED: Session.initialized,
    types.SHUTDOWN: Session.shutdown,
    types.WORKSPACE_DID_CHANGE_WATCHED_FILES: Session.change_files,
    types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS: Session.change_folders,
    types.WORKSPACE_DID_CHANGE_CONFIGURATION: Session.change_settings,
    types.TEXT_DOCUMENT_HOVER: Session.hover,
    types.TEXT_DOCUMENT_INLAY_HINT: Session.inlay_hints,
    types.TEXT_DOCUMENT_CODE_ACTION: Session.code_actions,
}
_OPTIONS = {types.TEXT_DOCUMENT_CODE_ACTION: types.CodeActionOptions([QUICK_FIX, FIX_ALL])}


class Server(LanguageServer):
    session: Session

    def __init__(self) -> None:
        # Cells of every language are asked for, so that a cell's number is the one that `rankwise check` prints.
        notebooks = types.NotebookDocumentSyncOptions([types.NotebookDocumentFilterWithNotebook("*")])
        super().__init__("rankwise", __version__, notebook_document_sync=notebooks)
        for method in _DOCUMENT_SYNC:
            del self.protocol.fm.builtin_features[method]

        @self.feature(types.INITIALIZE)
        def initialize(params: types.InitializeParams) -> None:
            self.session = Session(self, params.initialization_options)

        for method, answer in _FEATURES.items():
            self.feature(method, _OPTIONS.get(method))(self._handler(answer))

    def report_server_error(self, error: Exception, source: object) -> None:
        """pygls would show the exception in a pop-up."""
        logging.error("Internal error, please report it: %s", getattr(error, "data", None) or repr(error))

    def _handler(self, answer: Callable[..., Any]) -> Callable[[Any], Any]:
        """pygls looks at the function itself to tell whether to await it."""

        def at_once(params: Any) -> Any:
            return answer(self.session, params)

        async def in_time(params: Any) -> Any:
            return await answer(self.session, params)

        return in_time if inspect.iscoroutinefunction(answer) else at_once


def serve() -> None:
    protocol_output = sys.stdout.buffer
    # A stray print would corrupt the stream.
    with redirect_stdout(sys.stderr):
        Server().start_io(sys.stdin.buffer, protocol_output)
