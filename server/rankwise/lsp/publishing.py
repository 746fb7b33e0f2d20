"""Sends diagnostics, takes back those of buffers that are gone, and tells of each error once."""

from dataclasses import dataclass, field

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from rankwise.checker.report import Report
from rankwise.lsp.documents import Document, Documents
from rankwise.lsp.places import Places
from rankwise.lsp.showing import diagnostic


@dataclass
class _Shown:
    diagnostics: dict[str, types.PublishDiagnosticsParams] = field(default_factory=dict)
    messages: set[str] = field(default_factory=set)


class Publisher:
    def __init__(self, server: LanguageServer, documents: Documents) -> None:
        self._server = server
        self._documents = documents
        self._shown: dict[str, _Shown] = {}

    def publish(self, document: Document, report: Report) -> None:
        places = Places(self._documents, document)
        found: dict[str, list[types.Diagnostic]] = {buffer.uri: [] for buffer in document.buffers}
        for finding in report.findings:
            found[places.location(finding.source, finding.span).uri].append(diagnostic(finding, places))
        self._tell(report)
        messages = [
            types.PublishDiagnosticsParams(each.uri, found[each.uri], each.version) for each in document.buffers
        ]
        self._show(document, _Shown({each.uri: each for each in messages}, {*report.errors, *report.warnings}))

    def withdraw(self, document: Document) -> None:
        self._show(document, _Shown())
        del self._shown[document.uri]

    def _show(self, document: Document, now: _Shown) -> None:
        before = self._shown.get(document.uri, _Shown()).diagnostics
        self._shown[document.uri] = now
        gone = [types.PublishDiagnosticsParams(uri, []) for uri in before if uri not in now.diagnostics]
        for params in [*gone, *now.diagnostics.values()]:
            if params != before.get(params.uri):
                self._server.text_document_publish_diagnostics(params)

    def _tell(self, report: Report) -> None:
        told = {message for shown in self._shown.values() for message in shown.messages}
        # A suppression comment is wrong for as long as it is being typed, so that gets no pop-up.
        for warning in [warning for warning in report.warnings if warning not in told]:
            self._server.window_log_message(types.LogMessageParams(types.MessageType.Warning, warning))
        for error in [error for error in report.errors if error not in told]:
            self._server.window_log_message(types.LogMessageParams(types.MessageType.Error, error))
            # VS Code makes a link of `[text](target)`, and an error can quote the user's files.
            headline = "Rankwise: " + error.partition("\n")[0].replace("](", "] (")
            self._server.window_show_message(types.ShowMessageParams(types.MessageType.Warning, headline))
