"""Sends the diagnostics of open and closed files, and takes back those that no longer belong anywhere."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from rankwise.checker.report import Report
from rankwise.lsp.documents import Document, Documents
from rankwise.lsp.places import Places
from rankwise.lsp.showing import diagnostics


@dataclass
class _Shown:
    diagnostics: dict[str, types.PublishDiagnosticsParams] = field(default_factory=dict)
    errors: Sequence[str] = ()


class Publisher:
    def __init__(
        self, server: LanguageServer, documents: Documents, published: Callable[[Document | None, Report], None]
    ) -> None:
        self._server = server
        self._documents = documents
        self._published = published
        self._shows_closed = False
        self._shown: dict[Document | Path, _Shown] = {}

    def start(self, shows_closed: bool) -> None:
        self._shows_closed = shows_closed
        for path in [key for key in self._shown if isinstance(key, Path)]:
            self._show(path, _Shown())

    def publish(self, document: Document, report: Report) -> None:
        found = diagnostics(
            report, Places(self._documents, document), document.buffers[0].uri if document.buffers else ""
        )
        now = {
            each.uri: types.PublishDiagnosticsParams(each.uri, found.get(each.uri, []), each.version)
            for each in document.buffers
        }
        # What was shown while it was closed is replaced, so that it does not vanish for a moment.
        if closed := self._shown.pop(report.path, None):
            self._shown.setdefault(document, _Shown()).diagnostics.update(closed.diagnostics)
        self._show(document, _Shown(now, report.errors))
        self._published(document, report)

    def publish_closed(self, report: Report) -> None:
        found = diagnostics(report, Places(self._documents, None), self._documents.uri_of(report.path))
        now = {uri: types.PublishDiagnosticsParams(uri, each) for uri, each in found.items()}
        self._show(report.path, _Shown(now, report.errors))
        self._published(None, report)

    def repeat(self, document: Document) -> None:
        """The protocol has no other way to make a client ask for code actions again."""
        for params in self._shown.get(document, _Shown()).diagnostics.values():
            self._server.text_document_publish_diagnostics(params)

    def closed(self, document: Document) -> None:
        """A saved script's diagnostics stay until the background has checked what is on disk."""
        is_kept = self._shows_closed and not document.is_notebook and document.path.exists()
        if is_kept and document in self._shown and document.real_path not in self._shown:
            self._shown[document.real_path] = self._shown.pop(document)
        else:
            self._show(document, _Shown())

    def _show(self, key: Document | Path, now: _Shown) -> None:
        before = self._shown.pop(key, _Shown())
        if now.diagnostics:
            self._shown[key] = now
        gone = [types.PublishDiagnosticsParams(uri, []) for uri in before.diagnostics if uri not in now.diagnostics]
        for params in [*gone, *now.diagnostics.values()]:
            if params != before.diagnostics.get(params.uri):
                self._server.text_document_publish_diagnostics(params)
        for error in now.errors:
            if error not in before.errors:
                self._server.window_log_message(types.LogMessageParams(types.MessageType.Warning, error))
