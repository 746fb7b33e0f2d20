"""Applies edits to a program, and finds the edits between two versions of it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, pairwise

from rankwise.source.source import Cell, Edit, Source, Span

_LINE_END = re.compile(r"\r\n|\r|\n")


class EditError(Exception):
    """The edits cannot be applied to this program."""


def fitted(source: Source, edits: Iterable[Edit]) -> list[Edit]:
    """The edits in order, each inside one cell, and with those that touch joined, since editors order them freely."""
    ordered = sorted((_inside_part(source, edit) for edit in edits), key=lambda edit: edit.span)
    joined = ordered[:1]
    for before, edit in pairwise(ordered):
        end, start = (before.span.end_line, before.span.end_column), (edit.span.line, edit.span.column)
        if end > start:
            raise EditError("its edits overlap")
        if end == start:
            last = joined.pop()
            span = Span(last.span.line, last.span.column, edit.span.end_line, edit.span.end_column)
            edit = Edit(span, last.text + edit.text)
        joined.append(edit)
    return joined


def applied(source: Source, edits: Sequence[Edit]) -> Source:
    """The program after `fitted` edits."""
    texts = {part.number: splice(_text_of(source, part), part, edits) for part in source.parts}
    if not source.cells:
        return Source(source.path, texts[1])
    return Source.of(source.path, [texts.get(number) for number in range(1, max(texts) + 1)])


def splice(text: str, part: Cell, edits: Sequence[Edit]) -> str:
    """Applies those of the `fitted` edits that lie in a part to its text as saved, whatever its line ends are."""
    edits = [edit for edit in edits if part.first <= edit.span.line <= part.last]
    if not edits:
        return text
    ends = list(_LINE_END.finditer(text))
    starts = [0, *(end.end() for end in ends)]
    pieces = []
    position = 0
    for edit in edits:
        row, end_row = edit.span.line - part.first, edit.span.end_line - part.first
        pieces.append(text[position : starts[row] + edit.span.column])
        *whole, rest = edit.text.split("\n")
        for index, line in enumerate(whole):
            pieces += [line, ends[min(row + index, end_row, len(ends) - 1)].group() if ends else "\n"]
        pieces.append(rest)
        position = starts[end_row] + edit.span.end_column
    return "".join([*pieces, text[position:]])


def difference(old: Source, new: Source) -> list[Edit]:
    """The edits that turn one version into another that has the same cells."""
    edits = []
    for old_part, new_part in zip(old.parts, new.parts, strict=True):
        before, after = _pieces(old, old_part), _pieces(new, new_part)
        if before == after:
            continue
        rows = list(accumulate((piece.endswith("\n") for piece in before), initial=old_part.first))
        columns = [0] * len(before) + [len(before[-1])]
        for start, end, new_start, new_end in _changed_ranges(before, after):
            span = Span(rows[start], columns[start], rows[end], columns[end])
            edits.append(Edit(span, "".join(after[new_start:new_end])))
    return fitted(old, edits)


def kept_lines(source: Source, edits: Sequence[Edit]) -> dict[int, int]:
    """For each line that `fitted` edits leave as it is, its number afterwards."""
    lines: dict[int, int] = {}
    first, shift = 1, 0
    for edit in edits:
        span = edit.span
        lines.update((line, line + shift) for line in range(first, span.line))
        ends_between_lines = span.end_column == 0 and (edit.text.endswith("\n") if edit.text else span.column == 0)
        first = span.end_line + (not ends_between_lines)
        shift += edit.text.count("\n") - (span.end_line - span.line)
    lines.update((line, line + shift) for line in range(first, len(source.lines) + 1))
    return lines


def _changed_ranges(before: list[str], after: list[str]) -> Iterator[tuple[int, int, int, int]]:
    """difflib is quadratic in the number of changes, so it gets only what lies between lines that both have once."""
    start = new_start = 0
    for end, new_end in (*_anchors(before, after), (len(before), len(after))):
        old, new = before[start:end], after[new_start:new_end]
        for tag, first, last, new_first, new_last in (
            SequenceMatcher(None, old, new).get_opcodes() if old != new else ()
        ):
            if tag != "equal":
                yield start + first, start + last, new_start + new_first, new_start + new_last
        start, new_start = end + 1, new_end + 1


def _anchors(before: list[str], after: list[str]) -> list[tuple[int, int]]:
    """The indexes of the lines that both have once, less those whose order has changed."""
    counts, new_counts = Counter(before), Counter(after)
    places = {line: index for index, line in enumerate(after) if counts[line] == new_counts[line] == 1}
    pairs = [(index, places[line]) for index, line in enumerate(before) if line in places]
    order = sorted(new for _, new in pairs)
    return [pair for pair, new in zip(pairs, order, strict=True) if pair[1] == new]


def _text_of(source: Source, part: Cell) -> str:
    return "\n".join(source.lines[part.first - 1 : part.last])


def _pieces(source: Source, part: Cell) -> list[str]:
    *whole, rest = source.lines[part.first - 1 : part.last]
    return [*(line + "\n" for line in whole), rest]


def _inside_part(source: Source, edit: Edit) -> Edit:
    span, text = edit.span, edit.text
    part = source.part_at(span.line)
    end = (part.last, len(source.lines[part.last - 1]))
    if (span.end_line, span.end_column) == (part.last + 1, 0):
        # Whole lines up to the end of the part, whose last line has no line end.
        if span.line > part.last:
            return Edit(Span(*end, *end), "\n" + text.removesuffix("\n"))
        return Edit(Span(span.line, span.column, *end), text.removesuffix("\n"))
    if span.end_line > part.last:
        raise EditError("it would reach across cells" if source.cells else "it reaches past the end of the file")
    return edit
