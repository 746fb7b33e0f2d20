"""Reads a notebook's cells, and rewrites them in place, so that the rest of the file keeps every byte."""

import json
import re
from collections.abc import Iterator, Mapping

_BETWEEN_VALUES = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


class NotebookError(Exception):
    """The text is not a notebook."""


def read_cells(text: str) -> list[str | None]:
    """Every cell's text, with None for each that is not Python code."""
    try:
        notebook = json.loads(text)
    except json.JSONDecodeError as error:
        raise NotebookError(f"its JSON is broken at line {error.lineno}, column {error.colno}") from None
    except (RecursionError, ValueError):
        raise NotebookError("its JSON is nested too deeply, or holds too long a number") from None
    cells = _at(notebook, "cells")
    if not isinstance(cells, list):
        old = _at(notebook, "worksheets") is not None
        raise NotebookError("it has format 3; save it again with Jupyter" if old else "it has no list of cells")
    language = _at(notebook, "metadata", "language_info", "name") or _at(notebook, "metadata", "kernelspec", "language")
    return [_code(cell, number, language) for number, cell in enumerate(cells, 1)]


def replace_cells(text: str, changed: Mapping[int, str]) -> str:
    """The notebook with new text in some cells, by number, in the layout that each had."""
    cells = _member(text, text.index("{"), "cells")[0]
    for number, (start, _) in reversed(list(enumerate(_values(text, cells), 1))):
        if number in changed:
            first, end = _member(text, start, "source")
            text = text[:first] + _written_like(text[first:end], changed[number], text.isascii()) + text[end:]
    return text


def _at(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _code(cell: object, number: int, language: object) -> str | None:
    if not isinstance(cell, dict):
        raise NotebookError(f"cell {number} is not an object")
    language = _at(cell, "metadata", "vscode", "languageId") or language or "python"
    if cell.get("cell_type") != "code" or "python" not in str(language).lower():
        return None
    source = cell.get("source", "")
    if isinstance(source, list) and all(isinstance(line, str) for line in source):
        return "".join(source)
    if not isinstance(source, str):
        raise NotebookError(f"the source of cell {number} is not text")
    return source


def _values(text: str, opening: int) -> Iterator[tuple[int, int]]:
    """Where each item of the array at `opening` lies; of an object, keys and values in turn."""
    end = opening + 1
    while True:
        gap = _BETWEEN_VALUES.match(text, end)
        start = gap.end() if gap else end
        if text[start] in "]}":
            return
        end = _DECODER.raw_decode(text, start)[1]
        yield start, end


def _member(text: str, opening: int, name: str) -> tuple[int, int]:
    items = list(_values(text, opening))
    return {json.loads(text[slice(*key)]): value for key, value in zip(items[::2], items[1::2], strict=True)}[name]


def _written_like(old: str, source: str, ascii_only: bool) -> str:
    if not old.startswith("["):
        return json.dumps(source, ensure_ascii=ascii_only)
    items = list(_values(old, 0))
    # Writers differ in what they escape, so an unchanged line keeps its spelling.
    spelled = {json.loads(old[start:end]): old[start:end] for start, end in items}
    lines = [spelled.get(line) or json.dumps(line, ensure_ascii=ascii_only) for line in re.findall(r".*\n|.+", source)]
    if not items:
        return f"[{', '.join(lines)}]"
    opening, closing = old[: items[0][0]], old[items[-1][1] :]
    separator = old[items[0][1] : items[1][0]] if len(items) > 1 else "," + opening[1:]
    return opening + separator.join(lines) + closing
