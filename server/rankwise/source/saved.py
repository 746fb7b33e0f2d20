"""A script or notebook as it is saved: its bytes, and how to change them without changing their form."""

import codecs
import io
import tokenize
from collections.abc import Sequence
from pathlib import Path

from rankwise.source.edits import splice
from rankwise.source.notebook import NotebookError, read_cells, replace_cells
from rankwise.source.source import Content, Edit, Source

MAX_CODE_BYTES = 4_000_000
MAX_NOTEBOOK_BYTES = 200_000_000


class SourceError(Exception):
    """The file cannot be taken as a program. The message names the cause, but not the file."""


def size_limit(path: Path) -> int:
    return MAX_NOTEBOOK_BYTES if path.suffix == ".ipynb" else MAX_CODE_BYTES


def require_size(size: int, limit: int = MAX_CODE_BYTES) -> None:
    if size > limit:
        raise SourceError(f"it is larger than the limit of {limit // 1_000_000} MB")


class Saved:
    def __init__(self, path: Path, data: bytes) -> None:
        require_size(len(data), size_limit(path))
        self.data = data
        is_notebook = path.suffix == ".ipynb"
        self._text, self._encoding = _decode(data, is_notebook)
        try:
            self.content: Content = read_cells(self._text) if is_notebook else self._text
        except NotebookError as error:
            raise SourceError(f"it is not a notebook: {error}") from None
        self.source = Source.of(path, self.content)
        require_size(len(self.source.text))

    def edited(self, edits: Sequence[Edit]) -> bytes:
        """The bytes after `fitted` edits of `source`."""
        if isinstance(self.content, str):
            text = splice(self.content, self.source.parts[0], edits)
        else:
            cells = {self.source.part_at(edit.span.line) for edit in edits}
            changed = {cell.number: splice(self.content[cell.number - 1] or "", cell, edits) for cell in cells}
            text = replace_cells(self._text, changed)
        try:
            if self._text.encode(self._encoding) != self.data:
                raise SourceError(f"writing it as {self._encoding} would change other bytes too")
            return text.encode(self._encoding)
        except UnicodeError:
            raise SourceError(f"the new text cannot be written as {self._encoding}") from None


def _decode(data: bytes, is_notebook: bool) -> tuple[str, str]:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise SourceError("it is saved as UTF-16, which Python does not read; save it as UTF-8")
    if b"\0" in data:
        raise SourceError("it is a binary file")
    encoding = "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"
    try:
        if not is_notebook:
            encoding = _declared_encoding(data)
        return data.decode(encoding), encoding
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        advice = "save it as UTF-8" if is_notebook else "save it as UTF-8, or name its encoding in a coding line"
        raise SourceError(f"line {line} is not valid {encoding.removesuffix('-sig').upper()}; {advice}") from None
    except (SyntaxError, LookupError, UnicodeError) as error:
        raise SourceError(f"its coding line is wrong: {error}") from None


def _declared_encoding(data: bytes) -> str:
    bom = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
    # `detect_encoding` wants UTF-8 and LF in the first two lines, though Python itself does not.
    head = data[len(bom) : 2000].decode("ascii", "ignore").encode().replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return tokenize.detect_encoding(io.BytesIO(bom + head).readline)[0]
