"""One client's session: one method for each message."""

import importlib
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from rankwise.checker.checker import Checker
from rankwise.checker.report import Report
from rankwise.lsp import actions, showing
from rankwise.lsp.checking import Checking, Overtaken
from rankwise.lsp.documents import Document, Documents, path_of
from rankwise.lsp.places import Places, touches
from rankwise.lsp.publishing import Publisher
from rankwise.rules.finding import Note
from rankwise.source.source import Span

_WATCHERS = [
    types.FileSystemWatcher("**/*.{py,ipynb,toml,yaml,yml,json}"),
    types.FileSystemWatcher("**/.gitignore"),
    # A folder that is moved or deleted is reported alone, without the files in it.
    types.FileSystemWatcher("**/*", types.WatchKind.Create | types.WatchKind.Delete),
]

T = TypeVar("T")


class Session:
    def __init__(self, server: LanguageServer, options: object) -> None:
        settings: dict[str, Any] = options if isinstance(options, dict) else {}
        self._server = server
        self._python = Path(settings["python"]).expanduser() if settings.get("python") else None
        self._show_ranks = settings.get("showRanks") is not False
        self._documents = Documents(server.workspace.position_codec, self._folders)
        self._publisher = Publisher(server, self._documents)
        self._checking = Checking(lambda: Checker(self._folders(), self._python), self._documents, self._checked)
        self._hints: dict[str, list[str]] = {}
        self._libcst = threading.Thread(target=_load_libcst, daemon=True)

    def initialized(self, _: types.InitializedParams) -> None:
        if self._client_can("did_change_watched_files", "dynamic_registration"):
            options = types.DidChangeWatchedFilesRegistrationOptions(_WATCHERS)
            registration = types.Registration("files", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
            self._server.client_register_capability(types.RegistrationParams([registration]))

    def shutdown(self, _: None) -> None:
        self._checking.stop()

    def open_script(self, params: types.DidOpenTextDocumentParams) -> None:
        self._checking.opened(self._documents.open_script(params.text_document))

    def change_script(self, params: types.DidChangeTextDocumentParams) -> None:
        self._checking.edited(self._documents.change_script(params))

    def close_script(self, params: types.DidCloseTextDocumentParams) -> None:
        self._close(params.text_document.uri)

    def open_notebook(self, params: types.DidOpenNotebookDocumentParams) -> None:
        self._checking.opened(self._documents.open_notebook(params))

    def change_notebook(self, params: types.DidChangeNotebookDocumentParams) -> None:
        cells = params.change.cells
        if cells and (cells.structure or cells.text_content):
            self._checking.edited(self._documents.change_notebook(params.notebook_document.uri, cells))

    def close_notebook(self, params: types.DidCloseNotebookDocumentParams) -> None:
        self._close(params.notebook_document.uri)

    def change_files(self, params: types.DidChangeWatchedFilesParams) -> None:
        self._checking.changed_on_disk([path for change in params.changes if (path := path_of(change.uri))])

    def change_folders(self, _: types.DidChangeWorkspaceFoldersParams) -> None:
        self._checking.start_over()

    def change_settings(self, params: types.DidChangeConfigurationParams) -> None:
        ours = params.settings.get("rankwise") if isinstance(params.settings, dict) else None
        show_ranks = ours.get("showRanks") if isinstance(ours, dict) else None
        if isinstance(show_ranks, bool) and show_ranks != self._show_ranks:
            self._show_ranks = show_ranks
            self._refresh_hints()

    async def hover(self, params: types.HoverParams) -> types.Hover | None:
        asked = types.Range(params.position, params.position)
        if answer := await self._ask(params.text_document.uri, asked, lambda _, report, span: (report, span)):
            (report, cursor), places = answer
            return showing.hover(report.findings, self._notes(report), cursor, places)
        return None

    async def inlay_hints(self, params: types.InlayHintParams) -> list[types.InlayHint]:
        # Editors ask on every keystroke.
        await self._checking.quiet()
        if answer := await self._ask(params.text_document.uri, params.range, lambda _, report, span: (report, span)):
            (report, visible), places = answer
            return showing.inlay_hints(self._notes(report), visible, places)
        return []

    async def code_actions(self, params: types.CodeActionParams) -> list[types.CodeAction]:
        def offers(checker: Checker, report: Report, span: Span) -> list[actions.Offer]:
            found = []
            if actions.asks_for(actions.QUICK_FIX, params.context.only):
                found += actions.quick_fixes(checker, [each for each in report.findings if touches(each.span, span)])
            if actions.asks_for(actions.FIX_ALL, params.context.only) and report.source:
                found += actions.fix_all(checker, report.source)
            return found

        answer = await self._ask(params.text_document.uri, params.range, offers)
        return actions.code_actions(*answer, self._client_can("workspace_edit", "document_changes")) if answer else []

    async def _ask(
        self, uri: str, asked: types.Range, question: Callable[[Checker, Report, Span], T]
    ) -> tuple[T, Places] | None:
        """None if the buffer is not checked, or has changed since the client asked, which then asks again."""
        document, buffer = self._documents.find(uri) or (None, None)
        if not (document and buffer and buffer.is_python):
            return None
        places, version = Places(self._documents, document), buffer.version

        def answer(checker: Checker, report: Report) -> tuple[T, Places] | None:
            source = report.source
            return (question(checker, report, places.span(source, buffer, asked)), places) if source else None

        while buffer.version == version and self._documents.find(uri) == (document, buffer):
            with suppress(Overtaken):
                return await self._checking.ask(document, answer)
        return None

    def _checked(self, document: Document, report: Report) -> None:
        self._publisher.publish(document, report)
        # A client asks again after its own edits, but not when another file has changed who runs a branch here.
        hints = [note.text for note in self._notes(report) if note.kind == "branch"]
        before, self._hints[document.uri] = self._hints.get(document.uri, hints), hints
        if before != hints:
            self._refresh_hints()
        if self._libcst.ident is None and any(finding.fixes for finding in report.findings):
            self._libcst.start()

    def _close(self, uri: str) -> None:
        if document := self._documents.open.pop(uri, None):
            self._hints.pop(uri, None)
            self._publisher.withdraw(document)
            self._checking.closed(document)

    def _notes(self, report: Report) -> Sequence[Note]:
        return report.notes if self._show_ranks else ()

    def _refresh_hints(self) -> None:
        if self._client_can("inlay_hint", "refresh_support"):
            self._server.workspace_inlay_hint_refresh(None)

    def _folders(self) -> list[Path]:
        workspace = self._server.workspace
        uris = [folder.uri for folder in workspace.folders.values()] or [workspace.root_uri or ""]
        return [path for uri in uris if uri and (path := path_of(uri))]

    def _client_can(self, feature: str, ability: str) -> bool:
        return bool(getattr(getattr(self._server.client_capabilities.workspace, feature, None), ability, False))


def _load_libcst() -> None:
    """Ahead of the first light bulb. If it cannot be loaded, each fix says so when it is asked for."""
    with suppress(ImportError):
        importlib.import_module("libcst")
