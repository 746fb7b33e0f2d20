"""Mistakes in `rankwise.toml` and `pyproject.toml`, as diagnostics in those files, with their fixes."""

from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from rankwise.checker.files import read_text, real
from rankwise.checker.names import Mistake
from rankwise.checker.settings import SETTINGS_FILES, read_settings
from rankwise.lsp.actions import code_actions, corrections
from rankwise.lsp.documents import Buffer, Document, Documents, path_of
from rankwise.lsp.places import Places
from rankwise.lsp.showing import mistake_diagnostic
from rankwise.source.source import Source


def is_settings_file(uri: str) -> bool:
    return uri.rpartition("/")[2] in SETTINGS_FILES


class SettingsFiles:
    """Unsaved text is marked as it is typed. It applies to the checks only once it is saved."""

    def __init__(self, server: LanguageServer, documents: Documents) -> None:
        self._server = server
        self._documents = documents
        self._open: dict[Path, Document] = {}
        self._shown: dict[Path, types.PublishDiagnosticsParams | None] = {}

    def open(self, item: types.TextDocumentItem) -> None:
        if path := path_of(item.uri):
            self._open[real(path)] = Document(item.uri, path, False, [Buffer(item.uri, item.text, item.version)])
            self._refresh(real(path))

    def change(self, params: types.DidChangeTextDocumentParams) -> None:
        if (path := path_of(params.text_document.uri)) and (document := self._open.get(real(path))):
            document.buffers[0].apply(params.text_document.version, params.content_changes, self._documents.codec)
            self._refresh(real(path))

    def close(self, uri: str) -> None:
        if (path := path_of(uri)) and self._open.pop(real(path), None):
            self._refresh(real(path))

    def used(self, path: Path | None) -> None:
        """A checked file has these settings."""
        if path and path not in self._shown:
            self._refresh(path)

    def changed_on_disk(self, paths: list[Path]) -> None:
        """A path may be a folder that has gone."""
        changed = set(map(real, paths))
        for known in [known for known in self._shown if not changed.isdisjoint([known, *known.parents])]:
            self._refresh(known)

    def start_over(self) -> None:
        for path in [path for path in self._shown if path not in self._open]:
            self._show(path, None)
            del self._shown[path]

    def code_actions(self, uri: str, asked: types.Range, versioned: bool) -> list[types.CodeAction]:
        path = path_of(uri)
        if path is None:
            return []
        source, mistakes, places = self._read(real(path))
        lines = range(asked.start.line + 1, asked.end.line + 2)
        return code_actions(corrections(source, [one for one in mistakes if one.span.line in lines]), places, versioned)

    def _read(self, path: Path) -> tuple[Source, list[Mistake], Places]:
        document = self._open.get(path)
        source = Source.of(path, document.buffers[0].text if document else read_text(path))
        settings = read_settings(path, source.text if document else None) if document or path.exists() else None
        return source, settings.mistakes if settings else [], Places(self._documents, document)

    def _refresh(self, path: Path) -> None:
        source, mistakes, places = self._read(path)
        uri = self._open[path].uri if path in self._open else self._documents.uri_of(path)
        found = [mistake_diagnostic(mistake, source, places) for mistake in mistakes]
        self._show(path, types.PublishDiagnosticsParams(uri, found) if found else None)

    def _show(self, path: Path, now: types.PublishDiagnosticsParams | None) -> None:
        before, self._shown[path] = self._shown.get(path), now
        if before and (now is None or now.uri != before.uri):
            self._server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(before.uri, []))
        if now and now != before:
            self._server.text_document_publish_diagnostics(now)
