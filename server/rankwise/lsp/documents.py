"""The scripts and notebooks that the client has open.

pygls keeps such copies too, but it also breaks lines at form feeds and U+2028, which sends edits to the wrong line.
"""

import re
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lsprotocol import types
from pygls.uris import from_fs_path, to_fs_path
from pygls.workspace import PositionCodec

from rankwise.checker.files import real
from rankwise.source.source import Content

_LINE_END = re.compile(r"\r\n|\r|\n")


@dataclass
class Buffer:
    """A script's text, or one cell's."""

    uri: str
    text: str
    version: int
    is_python: bool = True

    @property
    def line_end(self) -> str:
        first = _LINE_END.search(self.text)
        return first[0] if first else "\n"

    def apply(
        self, version: int, changes: Iterable[types.TextDocumentContentChangeEvent], codec: PositionCodec
    ) -> None:
        for change in changes:
            if isinstance(change, types.TextDocumentContentChangePartial):
                start, end = self._offset(change.range.start, codec), self._offset(change.range.end, codec)
                self.text = self.text[:start] + change.text + self.text[end:]
            else:
                self.text = change.text
        self.version = version

    def _offset(self, position: types.Position, codec: PositionCodec) -> int:
        start, end = 0, len(self.text)
        line = 0
        for line_end in _LINE_END.finditer(self.text):
            if line == position.line:
                end = line_end.start()
                break
            start = line_end.end()
            line += 1
        if line < position.line:
            return end
        return start + column_at(self.text[start:end], position.character, codec)


def column_at(line: str, units: int, codec: PositionCodec) -> int:
    """The code point that a client means by a count of its own units. One past the line means its end."""
    if line.isascii():
        return min(units, len(line))
    for column, character in enumerate(line):
        if units <= 0:
            return column
        units -= codec.client_num_units(character)
    return len(line)


@dataclass(eq=False)
class Document:
    uri: str
    path: Path
    is_notebook: bool
    buffers: list[Buffer]
    real_path: Path = field(init=False)
    """The name under which the checker knows it."""

    def __post_init__(self) -> None:
        self.real_path = real(self.path)

    @property
    def content(self) -> Content:
        if self.is_notebook:
            return [cell.text if cell.is_python else None for cell in self.buffers]
        return self.buffers[0].text


class Documents:
    def __init__(self, codec: PositionCodec, folders: Callable[[], Sequence[Path]]) -> None:
        self.codec = codec
        self.open: dict[str, Document] = {}
        self._folders = folders

    def open_script(self, item: types.TextDocumentItem) -> Document:
        buffers = [Buffer(item.uri, item.text, item.version)]
        self.open[item.uri] = Document(item.uri, self._path(item.uri, ".py"), False, buffers)
        return self.open[item.uri]

    def change_script(self, params: types.DidChangeTextDocumentParams) -> Document | None:
        """None if it is not open. When changes are discarded, VS Code reports that after it has closed the file."""
        if document := self.open.get(params.text_document.uri):
            document.buffers[0].apply(params.text_document.version, params.content_changes, self.codec)
        return document

    def open_notebook(self, params: types.DidOpenNotebookDocumentParams) -> Document:
        uri = params.notebook_document.uri
        buffers = _cells(params.notebook_document.cells, params.cell_text_documents, [])
        self.open[uri] = Document(uri, self._path(uri, ".ipynb"), True, buffers)
        return self.open[uri]

    def change_notebook(self, uri: str, changes: types.NotebookDocumentCellChanges) -> Document | None:
        document = self.open.get(uri)
        if document is None:
            return None
        if structure := changes.structure:
            array = structure.array
            cells = _cells(array.cells or (), structure.did_open or (), document.buffers)
            document.buffers[array.start : array.start + array.delete_count] = cells
        for content in changes.text_content or ():
            _, buffer = self.find(content.document.uri) or (None, None)
            if buffer:
                buffer.apply(content.document.version, content.changes, self.codec)
        return document

    def find(self, uri: str) -> tuple[Document, Buffer] | None:
        """By the address of a script or of a cell."""
        pairs = ((document, buffer) for document in self.open.values() for buffer in document.buffers)
        return next((pair for pair in pairs if pair[1].uri == uri), None)

    def at(self, real_path: Path) -> Document | None:
        return next((document for document in self.open.values() if document.real_path == real_path), None)

    def uri_of(self, real_path: Path) -> str:
        """A closed file's address, under the name by which the client knows the workspace, which may be a link."""
        for folder in self._folders():
            if real_path.is_relative_to(top := real(folder)):
                real_path = folder / real_path.relative_to(top)
                break
        return from_fs_path(str(real_path)) or real_path.as_uri()

    def _path(self, uri: str, suffix: str) -> Path:
        """A buffer that was never saved is checked as if it lay in the workspace, to get its settings and modules."""
        folder = next(iter(self._folders()), None) or Path(tempfile.gettempdir(), "rankwise-unsaved")
        return path_of(uri) or folder / (re.sub(r"\W", "-", uri)[-200:] + suffix)


def path_of(uri: str) -> Path | None:
    name = to_fs_path(uri)
    return Path(name) if name else None


def _cells(
    cells: Sequence[types.NotebookCell], opened: Sequence[types.TextDocumentItem], known: Sequence[Buffer]
) -> list[Buffer]:
    """A cell that has only moved is not opened again."""
    buffers = {buffer.uri: buffer for buffer in known}
    buffers |= {item.uri: Buffer(item.uri, item.text, item.version, item.language_id == "python") for item in opened}
    return [buffers.get(cell.document) or Buffer(cell.document, "", 0, is_python=False) for cell in cells]
