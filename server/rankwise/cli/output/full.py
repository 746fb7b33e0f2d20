"""Each finding with its source, carets, related places and fixes."""

import textwrap
import unicodedata
from collections.abc import Iterator, Sequence

from rankwise.checker.advice import title_of, why_no_fix
from rankwise.checker.names import SYNTAX_ERROR
from rankwise.cli.output.terminal import Terminal, position, printable
from rankwise.rules.finding import Finding
from rankwise.source.source import Source, Span

_MAX_ROWS = 4
_MAX_COLUMNS = 160


def show(findings: Sequence[Finding], terminal: Terminal) -> None:
    for finding in findings:
        places = [(finding.source, finding.span), *((one.source, one.span) for one in finding.related)]
        margin = max(len(str(source.place(span.end_line)[1])) for source, span in places)
        terminal.print(*_heading(terminal, finding.severity, f"{finding.severity}[{finding.rule}]", finding.message))
        terminal.print(*_excerpt(terminal, finding.source, finding.span, margin, finding.severity))
        for related in finding.related:
            terminal.print(*_heading(terminal, "frame", "note", related.message))
            terminal.print(*_excerpt(terminal, related.source, related.span, margin, "frame"))
        for fix in finding.fixes:
            terminal.print(*_heading(terminal, "help", "fix" if fix.safe else "unsafe fix", title_of(finding, fix)))
        if not finding.fixes and finding.rule != SYNTAX_ERROR:
            terminal.print(*_heading(terminal, "help", "help", why_no_fix(finding)))
        terminal.print("")


def _heading(terminal: Terminal, style: str, label: str, message: str) -> list[str]:
    text = f"{label}: {printable(message)}"
    lines = [text]
    if terminal.width and terminal.width > len(label) + 20:
        lines = textwrap.wrap(text, min(terminal.width, 120), subsequent_indent="  ", break_on_hyphens=False)
    return [terminal.paint(style, label) + lines[0][len(label) :], *lines[1:]]


def _excerpt(terminal: Terminal, source: Source, span: Span, margin: int, style: str) -> Iterator[str]:
    def framed(row: object, text: str) -> str:
        return f"{terminal.paint('frame', f'{row:>{margin}} |')} {text}".rstrip()

    yield f"{' ' * margin}{terminal.paint('frame', '-->')} {position(source, span)}"
    yield framed("", "")
    lines = range(span.line, span.end_line + 1)
    for line in lines if len(lines) <= _MAX_ROWS else (*lines[: _MAX_ROWS - 2], None, lines[-1]):
        if line is None:
            yield terminal.paint("frame", "...")
            continue
        text = source.lines[line - 1]
        start = span.column if line == span.line else len(text) - len(text.lstrip())
        before, marked, after = _clipped(text, start, span.end_column if line == span.end_line else len(text))
        yield framed(source.place(line)[1], before + marked + after)
        if marked or line == span.line:
            marks = ("-" if style == "frame" else "^") * max(_width(marked), 1)
            yield framed("", " " * _width(before) + terminal.paint(style, marks))


def _clipped(text: str, start: int, end: int) -> list[str]:
    """What is shown before, under and after the marks."""
    before, marked, after = text[:start], text[start:end], text[end:]
    if len(text) > _MAX_COLUMNS:
        side = _MAX_COLUMNS // 4
        before = before if start <= side else "..." + before[-side:]
        marked, after = marked[: 2 * side], marked[2 * side :] + after
        after = after if len(after) <= side else after[:side] + "..."
    return [printable(piece).replace("\t", "    ") for piece in (before, marked, after)]


def _width(text: str) -> int:
    """How many cells of a terminal the text fills."""
    visible = (character for character in text if unicodedata.category(character) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in visible)
