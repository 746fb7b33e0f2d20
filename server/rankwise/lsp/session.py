"""One client's session: one method for each message."""

import importlib
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from rankwise.checker.fixing import automatic_fixes
from rankwise.checker.glance import Glance
from rankwise.checker.report import Report
from rankwise.lsp import actions, showing
from rankwise.lsp.checking import Checking, Overtaken, Workspace
from rankwise.lsp.documents import Document, Documents, path_of
from rankwise.lsp.places import Places
from rankwise.lsp.publishing import Publisher
from rankwise.lsp.settings_files import SettingsFiles, is_settings_file
from rankwise.lsp.status import Status
from rankwise.rules.finding import Finding, Note
from rankwise.source.source import Edit, Span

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
        self._checks_workspace = settings.get("scope") != "openFiles"
        self._documents = Documents(server.workspace.position_codec, self._folders)
        self._settings_files = SettingsFiles(server, self._documents)
        self._status = Status(server, settings.get("status") is True)
        self._publisher = Publisher(server, self._documents, self._published)
        self._checking = Checking(self._documents, self._publisher, self._status.progressed)
        self._hints: dict[str, list[str]] = {}
        self._libcst = threading.Thread(target=_load_libcst, daemon=True)

    def initialized(self, _: types.InitializedParams) -> None:
        self._start()
        if self._client_can("did_change_watched_files", "dynamic_registration"):
            options = types.DidChangeWatchedFilesRegistrationOptions(_WATCHERS)
            registration = types.Registration("files", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
            self._server.client_register_capability(types.RegistrationParams([registration]))

    def shutdown(self, _: None) -> None:
        self._checking.stop()

    def open_script(self, params: types.DidOpenTextDocumentParams) -> None:
        if is_settings_file(params.text_document.uri):
            self._settings_files.open(params.text_document)
        else:
            self._close(params.text_document.uri)
            self._checking.opened(self._documents.open_script(params.text_document))

    def change_script(self, params: types.DidChangeTextDocumentParams) -> None:
        if is_settings_file(params.text_document.uri):
            self._settings_files.change(params)
        elif document := self._documents.change_script(params):
            self._checking.edited(document)

    def close_script(self, params: types.DidCloseTextDocumentParams) -> None:
        self._settings_files.close(params.text_document.uri)
        self._close(params.text_document.uri)

    def open_notebook(self, params: types.DidOpenNotebookDocumentParams) -> None:
        self._close(params.notebook_document.uri)
        self._checking.opened(self._documents.open_notebook(params))

    def change_notebook(self, params: types.DidChangeNotebookDocumentParams) -> None:
        uri, cells = params.notebook_document.uri, params.change.cells
        if (
            cells
            and (cells.structure or cells.text_content)
            and (document := self._documents.change_notebook(uri, cells))
        ):
            self._checking.edited(document)

    def close_notebook(self, params: types.DidCloseNotebookDocumentParams) -> None:
        self._close(params.notebook_document.uri)

    def change_files(self, params: types.DidChangeWatchedFilesParams) -> None:
        paths = [path for change in params.changes if (path := path_of(change.uri))]
        self._settings_files.changed_on_disk(paths)
        self._checking.changed_on_disk(paths)

    def change_folders(self, _: types.DidChangeWorkspaceFoldersParams) -> None:
        self._start()

    def change_settings(self, params: types.DidChangeConfigurationParams) -> None:
        ours = params.settings.get("rankwise") if isinstance(params.settings, dict) else None
        show_ranks, scope = (ours.get(name) if isinstance(ours, dict) else None for name in ("showRanks", "scope"))
        if isinstance(show_ranks, bool) and show_ranks != self._show_ranks:
            self._show_ranks = show_ranks
            self._refresh_hints()
        if isinstance(scope, str) and (scope != "openFiles") != self._checks_workspace:
            self._checks_workspace = not self._checks_workspace
            self._start()

    async def hover(self, params: types.HoverParams) -> types.Hover | None:
        def hover(glance: Glance, report: Report, cursor: Span, places: Places) -> types.Hover | None:
            under = _touching(report, cursor)
            lacking = actions.quick_fixes(glance, under, self._checking.objections).lacking
            return showing.hover(under, lacking, self._notes(report), cursor, places)

        return await self._ask(params.text_document.uri, types.Range(params.position, params.position), hover)

    async def inlay_hints(self, params: types.InlayHintParams) -> list[types.InlayHint]:
        # Editors ask on every keystroke.
        await self._checking.quiet()

        def hints(_: Glance, report: Report, visible: Span, places: Places) -> list[types.InlayHint]:
            return showing.inlay_hints(self._notes(report), visible, places)

        return await self._ask(params.text_document.uri, params.range, hints) or []

    async def code_actions(self, params: types.CodeActionParams) -> list[types.CodeAction]:
        uri, only = params.text_document.uri, params.context.only
        versioned = self._client_can("workspace_edit", "document_changes")
        wants_quick_fixes = actions.asks_for(actions.QUICK_FIX, only)
        if is_settings_file(uri):
            return self._settings_files.code_actions(uri, params.range, versioned) if wants_quick_fixes else []
        found = self._documents.find(uri)
        if found is None:
            return []
        document, offers = found[0], []
        versions = [buffer.version for buffer in document.buffers]
        if wants_quick_fixes:
            offers += await self._quick_fixes(document, uri, params.range)
        if actions.asks_for(actions.FIX_ALL, only):
            offers += await self._fix_all(document, uri, params.range)
        if versions != [buffer.version for buffer in document.buffers]:
            return []
        return actions.code_actions(offers, Places(self._documents, document), versioned)

    async def _quick_fixes(self, document: Document, uri: str, asked: types.Range) -> list[actions.Offer]:
        def gather(glance: Glance, report: Report, span: Span, _: Places) -> tuple[actions.Fixes, int]:
            assert report.source is not None
            findings = _touching(report, span)
            fixes = actions.quick_fixes(glance, findings, self._checking.objections)
            fixes.offers += actions.ignores(findings)
            fixes.offers += actions.corrections(
                report.source, [one for one in report.mistakes if one.span.touches(span)]
            )
            return fixes, span.line

        fixes, line = await self._ask(uri, asked, gather) or (actions.Fixes(), 0)
        if fixes.unjudged:
            self._checking.await_objections(document, line, fixes.unjudged)
        return fixes.offers

    async def _fix_all(self, document: Document, uri: str, asked: types.Range) -> list[actions.Offer]:
        def at_once(glance: Glance, report: Report, *_: object) -> tuple[Report, list[Edit] | None]:
            if not any(automatic_fixes(finding, unsafe=False) for finding in report.findings):
                return report, []
            entries = glance.light_entries(report.path)
            return report, glance.checker.fix_all(report.path, entries) if entries else None

        report, edits = await self._ask(uri, asked, at_once) or (None, None)
        if report is None or report.source is None:
            return []
        return actions.fix_all(report.source, await self._checking.fix_all(document) if edits is None else edits)

    async def _ask(
        self, uri: str, asked: types.Range, question: Callable[[Glance, Report, Span, Places], T]
    ) -> T | None:
        """None if the buffer is not checked, or has changed since the client asked, which then asks again."""
        document, buffer = self._documents.find(uri) or (None, None)
        if not (document and buffer and buffer.is_python):
            return None
        places, version = Places(self._documents, document), buffer.version

        def answer(glance: Glance) -> T | None:
            report = glance.check(document.real_path)
            return (
                question(glance, report, places.span(report.source, buffer, asked), places) if report.source else None
            )

        while buffer.version == version and self._documents.find(uri) == (document, buffer):
            with suppress(Overtaken):
                return await self._checking.ask(answer)
        return None

    def _start(self) -> None:
        self._settings_files.start_over()
        self._checking.start(Workspace(self._folders(), self._python, self._checks_workspace))

    def _published(self, document: Document | None, report: Report) -> None:
        self._settings_files.used(report.settings_file)
        if document is None:
            return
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
            self._publisher.closed(document)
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


def _touching(report: Report, span: Span) -> list[Finding]:
    return [finding for finding in report.findings if finding.span.touches(span)]


def _load_libcst() -> None:
    """Ahead of the first light bulb. If it cannot be loaded, each fix says so when it is asked for."""
    with suppress(ImportError):
        importlib.import_module("libcst")
