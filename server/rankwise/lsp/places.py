"""Between the checker's spans and the client's addresses, lines and units."""

from collections.abc import Sequence

from lsprotocol import types

from rankwise.lsp.documents import Buffer, Document, Documents, column_at
from rankwise.source.source import Edit, Source, Span


class Places:
    """Holds only while no document changes. It answers for one `document`, whose other names are then left aside."""

    def __init__(self, documents: Documents, document: Document | None) -> None:
        self._documents = documents
        self._document = document

    def location(self, source: Source, span: Span) -> types.Location:
        buffer = self._buffer(source, span.line)
        if not self.has_address(source, span):
            # Only an open notebook's cells have addresses.
            return types.Location(
                self._documents.uri_of(source.path), types.Range(types.Position(0, 0), types.Position(0, 0))
            )
        start = self._position(source, span.line, span.column)
        end = self._position(source, span.end_line, span.end_column)
        return types.Location(buffer.uri if buffer else self._documents.uri_of(source.path), types.Range(start, end))

    def has_address(self, source: Source, span: Span) -> bool:
        return not source.cells or self._buffer(source, span.line) is not None

    def span(self, source: Source, buffer: Buffer, asked: types.Range) -> Span:
        """What a request about `buffer` points at."""
        notebook = self._document if self._document and self._document.is_notebook else None
        cell = notebook.buffers.index(buffer) + 1 if notebook else None
        part = source.part_at(source.line_of(cell, 1))

        def point(position: types.Position) -> tuple[int, int]:
            line = part.first + position.line
            if line > part.last:
                return part.last, len(source.lines[part.last - 1])
            return line, column_at(source.lines[line - 1], position.character, self._documents.codec)

        return Span(*point(asked.start), *point(asked.end))

    def changes(self, source: Source, edits: Sequence[Edit]) -> list[types.TextDocumentEdit]:
        by_uri: dict[str, tuple[int | None, list[types.TextEdit]]] = {}
        for edit in edits:
            buffer, location = self._buffer(source, edit.span.line), self.location(source, edit.span)
            if buffer is None and source.cells:
                return []
            text = edit.text.replace("\n", buffer.line_end) if buffer else edit.text
            _, text_edits = by_uri.setdefault(location.uri, (buffer.version if buffer else None, []))
            text_edits.append(types.TextEdit(location.range, text))
        return [
            types.TextDocumentEdit(types.OptionalVersionedTextDocumentIdentifier(uri, version), text_edits)
            for uri, (version, text_edits) in by_uri.items()
        ]

    def _buffer(self, source: Source, line: int) -> Buffer | None:
        is_own = self._document and source.path == self._document.real_path
        document = self._document if is_own else self._documents.at(source.path)
        cell = source.place(line)[0] or 1
        # A closed file's report may name a cell that has been deleted since.
        return document.buffers[cell - 1] if document and cell <= len(document.buffers) else None

    def _position(self, source: Source, line: int, column: int) -> types.Position:
        before = source.lines[line - 1][:column] if line <= len(source.lines) else ""
        return types.Position(source.place(line)[1] - 1, self._documents.codec.client_num_units(before))
