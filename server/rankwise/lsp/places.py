"""Between the checker's spans and the client's addresses, lines and units."""

from collections.abc import Sequence

from lsprotocol import types
from pygls.uris import from_fs_path

from rankwise.lsp.documents import Buffer, Document, Documents, column_at
from rankwise.source.source import Edit, Source, Span


class Places:
    """Holds only while no document changes. It answers for one `document`, whose other names are then left aside."""

    def __init__(self, documents: Documents, document: Document) -> None:
        self._documents = documents
        self._document = document

    def location(self, source: Source, span: Span) -> types.Location:
        buffer = self._buffer(source, span.line)
        if buffer is None and source.cells:
            # Only an open notebook's cells have addresses.
            return types.Location(_uri(source), types.Range(types.Position(0, 0), types.Position(0, 0)))
        start = self._position(source, span.line, span.column)
        end = self._position(source, span.end_line, span.end_column)
        return types.Location(buffer.uri if buffer else _uri(source), types.Range(start, end))

    def span(self, source: Source, buffer: Buffer, asked: types.Range) -> Span:
        """What a request about `buffer` points at."""
        cell = self._document.buffers.index(buffer) + 1 if self._document.is_notebook else None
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
        document = self._document if source.path == self._document.real_path else self._documents.at(source.path)
        cell, _ = source.place(line)
        return document.buffers[(cell or 1) - 1] if document else None

    def _position(self, source: Source, line: int, column: int) -> types.Position:
        before = source.lines[line - 1][:column] if line <= len(source.lines) else ""
        return types.Position(source.place(line)[1] - 1, self._documents.codec.client_num_units(before))


def touches(one: Span, other: Span) -> bool:
    """A cursor at either end of a span counts as on it."""
    return (one.line, one.column) <= (other.end_line, other.end_column) and (
        (other.line, other.column) <= (one.end_line, one.end_column)
    )


def _uri(source: Source) -> str:
    return from_fs_path(str(source.path)) or source.path.as_uri()
