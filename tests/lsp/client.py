"""An editor's side of the protocol, over pytest-lsp's client and the real server process."""

import asyncio
import re
import sys
from contextlib import asynccontextmanager

from lsprotocol import types
from pytest_lsp import client_capabilities, make_test_lsp_client

from tests.waiting import PATIENCE

SERVER = (sys.executable, "-m", "rankwise", "server")

_CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


def position(text, offset, encoding="utf-16"):
    lines = re.split(r"\r\n|\r|\n", text[:offset])
    codec, width = _CODECS[encoding]
    return types.Position(len(lines) - 1, len(lines[-1].encode(codec)) // width)


def range_of(text, part, encoding="utf-16"):
    start = text.index(part)
    return types.Range(position(text, start, encoding), position(text, start + len(part), encoding))


def offset_of(text, place):
    lines = re.split(r"(?<=\n)", text)
    before = lines[place.line].encode("utf-16-le")[: 2 * place.character].decode("utf-16-le")
    return len("".join(lines[: place.line])) + len(before)


@asynccontextmanager
async def editor_on(folder, command=SERVER, options=None, capabilities=None, encoding="utf-16"):
    editor = Editor(folder, encoding)
    if capabilities is None:
        capabilities = client_capabilities("visual-studio-code")
        # pytest-lsp's record of VS Code is older than inlay hints.
        capabilities.workspace.inlay_hint = types.InlayHintWorkspaceClientCapabilities(refresh_support=True)
    capabilities.general = types.GeneralClientCapabilities(position_encodings=[encoding])
    await editor.client.start_io(*map(str, command))
    try:
        await editor.client.initialize_session(
            types.InitializeParams(
                capabilities,
                workspace_folders=[types.WorkspaceFolder(folder.as_uri(), folder.name)],
                initialization_options=options,
            )
        )
        yield editor
    finally:
        await asyncio.wait_for(editor.client.shutdown_session(), PATIENCE)
        await editor.client.stop()


class Editor:
    def __init__(self, folder, encoding):
        self.folder = folder
        self.encoding = encoding
        self.client = make_test_lsp_client()
        self.texts, self.versions, self.notebook_of = {}, {}, {}
        self.published, self.registrations, self.hint_refreshes = [], [], []
        self._synced = set()
        self.progress, self.statuses = [], []
        self._news = asyncio.Event()
        for method in (types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS, types.PROGRESS):
            del self.client.protocol.fm.features[method]
        self._collect(types.PROGRESS, self.progress)
        self._collect("rankwise/status", self.statuses)
        self._collect(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS, self.published)
        self._collect(types.CLIENT_REGISTER_CAPABILITY, self.registrations)
        self._collect(types.WORKSPACE_INLAY_HINT_REFRESH, self.hint_refreshes)

    def _collect(self, method, messages):
        @self.client.feature(method)
        def collect(params):
            messages.append(params)
            self._news.set()

    @property
    def pid(self):
        return self.client._server.pid

    def move_to(self, folder):
        """Leaves the workspace, with nothing open, for another."""
        for uri in [uri for uri in self.texts if uri not in self.notebook_of]:
            self.close(uri)
        for uri in set(self.notebook_of.values()):
            notebook = types.NotebookDocumentIdentifier(uri)
            self.client.notebook_document_did_close(types.DidCloseNotebookDocumentParams(notebook, []))
        added, removed = ([types.WorkspaceFolder(path.as_uri(), path.name)] for path in (folder, self.folder))
        event = types.WorkspaceFoldersChangeEvent(added, removed)
        self.client.workspace_did_change_workspace_folders(types.DidChangeWorkspaceFoldersParams(event))
        self.folder = folder
        for kept in (self.texts, self.notebook_of, self.published, self.client.messages):
            kept.clear()

    def write(self, name, text):
        """Writes a file as another program would, and reports it as the editor's file watcher would."""
        path = self.folder / name
        kind = types.FileChangeType.Changed if path.exists() else types.FileChangeType.Created
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        self.report(name, kind)

    def uri(self, name):
        return (self.folder / name).as_uri()

    def report(self, name, kind):
        events = [types.FileEvent(self.uri(name), kind)]
        self.client.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams(events))

    def _item(self, uri, text, language="python"):
        self.texts[uri], self.versions[uri] = text, 1
        # Settings files are marked without a version.
        self._synced.update([] if uri.endswith(".toml") else [uri])
        return types.TextDocumentItem(uri, language, 1, text)

    def open(self, name, text=None):
        """With a text, the buffer is unsaved."""
        uri = name if name.startswith("untitled:") else (self.folder / name).as_uri()
        text = (self.folder / name).read_bytes().decode() if text is None else text
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(self._item(uri, text)))
        return uri

    def close(self, uri):
        self._synced.discard(uri)
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(uri)))

    def _cell(self, notebook, language, text):
        uri = f"vscode-notebook-cell:/opaque#{len(self.versions)}"
        self.notebook_of[uri] = notebook
        kind = types.NotebookCellKind.Markup if language == "markdown" else types.NotebookCellKind.Code
        return types.NotebookCell(kind, uri), self._item(uri, text, language)

    def open_notebook(self, name, cells):
        """Takes each cell's language and text, and gives the cells' addresses."""
        uri = (self.folder / name).as_uri()
        cells, items = zip(*(self._cell(uri, *cell) for cell in cells), strict=True)
        notebook = types.NotebookDocument(uri, "jupyter-notebook", 1, list(cells))
        self.client.notebook_document_did_open(types.DidOpenNotebookDocumentParams(notebook, list(items)))
        return [cell.document for cell in cells]

    def _change_cells(self, notebook, **changes):
        event = types.NotebookDocumentChangeEvent(cells=types.NotebookDocumentCellChanges(**changes))
        identifier = types.VersionedNotebookDocumentIdentifier(version=2, uri=notebook)
        self.client.notebook_document_did_change(types.DidChangeNotebookDocumentParams(identifier, event))

    def insert_cell(self, name, index, text):
        notebook = (self.folder / name).as_uri()
        cell, item = self._cell(notebook, "python", text)
        array = types.NotebookCellArrayChange(index, 0, [cell])
        self._change_cells(notebook, structure=types.NotebookDocumentCellChangeStructure(array, did_open=[item]))
        return cell.document

    def delete_cell(self, uri, index):
        array, closed = types.NotebookCellArrayChange(index, 1), [types.TextDocumentIdentifier(uri)]
        self._change_cells(
            self.notebook_of[uri], structure=types.NotebookDocumentCellChangeStructure(array, did_close=closed)
        )
        self._synced.discard(uri)

    def splice(self, uri, start, end, new):
        text = self.texts[uri]
        replaced = types.Range(position(text, start, self.encoding), position(text, end, self.encoding))
        self.texts[uri] = text[:start] + new + text[end:]
        self.versions[uri] += 1
        document = types.VersionedTextDocumentIdentifier(version=self.versions[uri], uri=uri)
        changes = [types.TextDocumentContentChangePartial(replaced, new)]
        if uri in self.notebook_of:
            content = types.NotebookDocumentCellContentChanges(document, changes)
            self._change_cells(self.notebook_of[uri], text_content=[content])
        else:
            self.client.text_document_did_change(types.DidChangeTextDocumentParams(document, changes))

    def replace(self, uri, old, new):
        start = self.texts[uri].index(old)
        self.splice(uri, start, start + len(old), new)

    def apply(self, action):
        changes = action.edit.changes
        if changes is None:
            changes = {change.text_document.uri: change.edits for change in action.edit.document_changes}
            for change in action.edit.document_changes:
                assert change.text_document.version == self.versions[change.text_document.uri]
        for uri, edits in changes.items():
            text = self.texts[uri]
            spans = [(offset_of(text, e.range.start), offset_of(text, e.range.end), e.new_text) for e in edits]
            for start, end, new in sorted(spans, key=lambda span: span[:2])[::-1]:
                self.splice(uri, start, end, new)

    async def until(self, condition):
        async def wait():
            while not (result := condition()):
                self._news.clear()
                await self._news.wait()
            return result

        try:
            return await asyncio.wait_for(wait(), PATIENCE)
        except asyncio.TimeoutError:
            raise AssertionError(f"The last diagnostics were {self.published[-3:]}") from None

    async def diagnostics(self, uri, rules=None):
        """Those of the buffer's present text. After a change elsewhere, name the rules to wait for."""

        def latest():
            last = next((params for params in reversed(self.published) if params.uri == uri), None)
            current = last and (
                last.version == self.versions.get(uri) or (last.version is None and uri not in self._synced)
            )
            return current and rules in (None, [diagnostic.code for diagnostic in last.diagnostics]) and last

        return list((await self.until(latest)).diagnostics)

    async def rules(self, uri):
        return [diagnostic.code for diagnostic in await self.diagnostics(uri)]

    async def actions(self, uri, part, only=None):
        context = types.CodeActionContext([], only)
        params = types.CodeActionParams(types.TextDocumentIdentifier(uri), range_of(self.texts[uri], part), context)
        return list(await self.client.text_document_code_action_async(params))

    async def hover(self, uri, part):
        params = types.HoverParams(types.TextDocumentIdentifier(uri), range_of(self.texts[uri], part).start)
        hover = await self.client.text_document_hover_async(params)
        return hover and hover.contents.value

    async def hints(self, uri):
        everything = types.Range(types.Position(0, 0), types.Position(10**6, 0))
        params = types.InlayHintParams(text_document=types.TextDocumentIdentifier(uri), range=everything)
        return list(await self.client.text_document_inlay_hint_async(params))
