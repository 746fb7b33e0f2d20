"""What fixes would change, as a unified diff."""

import difflib
import os
import re
import sys
from collections.abc import Iterator

from rankwise.cli.output.terminal import Terminal, printable, short
from rankwise.source.saved import Saved

_STYLES = {"-": "removed", "+": "added", "@": "frame"}


def show(before: Saved, after: Saved) -> None:
    diff, terminal = _unified(before, after), Terminal(sys.stdout)
    if terminal.width is None and not terminal.has_colour:
        sys.stdout.buffer.write(diff)
        return
    for line in diff.decode(errors="replace").removesuffix("\n").split("\n"):
        text = printable(line.removesuffix("\r"))
        terminal.print(terminal.paint(_STYLES[text[0]], text) if text[:1] in _STYLES else text)


def _unified(before: Saved, after: Saved) -> bytes:
    """A script's diff is of its bytes, so that `patch -p0` takes it. A notebook's is of its cells, to be read."""
    name = short(before.source.path)
    if isinstance(before.content, str):
        return b"".join(_hunks(name, before.data, after.data))
    return b"".join(
        line
        for number, (old, new) in enumerate(zip(before.content, after.content, strict=True), 1)
        if old != new
        for line in _hunks(f"{name}:cell {number}", *(f"{text}\n".encode(errors="replace") for text in (old, new)))
    )


def _hunks(name: str, old: bytes, new: bytes) -> Iterator[bytes]:
    # The tab tells `patch` where a name with spaces ends.
    label = os.fsencode(name + "\t" * (" " in name))
    old_lines, new_lines = (re.findall(rb".*\n|.+", data) for data in (old, new))
    for line in difflib.diff_bytes(difflib.unified_diff, old_lines, new_lines, label, label):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
