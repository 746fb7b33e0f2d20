"""Turns a cell's IPython syntax into Python on the same lines, with all real code in the same columns."""

import re
from collections.abc import Sequence

from rankwise.source.recovery import UNKNOWN
from rankwise.source.statements import indentation, is_blank, scan

_CELL_MAGIC = re.compile(r"\s*%%(\w+)")
_RUN_THEIR_CELL = {"time", "timeit", "capture", "prun", "debug", "memit", "wandb"}
_WRITES_SCRIPT = re.compile(r"""\s*%%(?:write)?file\s+[^-].*\.py["']?\s*$""")
_TIMED = re.compile(r"%time\s+(?=[A-Za-z_])(?!(?:for|while|if|with)\b)")
_CAPTURED = re.compile(r"([\w.]+(?:\s*,\s*[\w.]+)*\s*=\s*)[!%]")
_ESCAPED = re.compile(
    r"[!%?]|[\w.*%\[\]]+\?\??\s*$"
    # IPython takes these without their percent sign.
    r"|(?:pip|conda|mamba|uv|cd|ls|cat|cp|mv|rm|mkdir|env|run|load_ext|matplotlib|autoreload)"
    r"\s+(?:[\w~$\"']|[-./]+\S|/\s*$)"
)


def writes_script(cell: Sequence[str]) -> bool:
    """Whether the cell is a program of its own, which the notebook saves in order to start it with torchrun, say."""
    return bool(_WRITES_SCRIPT.match(next((line for line in cell if line.strip()), "")))


def without_magics(cell: Sequence[str]) -> list[str]:
    lines = list(cell)
    index = 0
    at_top = True
    while index < len(lines):
        line = lines[index]
        if is_blank(line):
            index += 1
            continue
        magic = _CELL_MAGIC.match(line)
        if magic and at_top and magic[1] not in _RUN_THEIR_CELL and not _WRITES_SCRIPT.match(line):
            return [""] * len(lines)
        at_top = at_top and magic is not None
        indent = indentation(line)
        code = line[len(indent) :]
        if timed := _TIMED.match(code):
            lines[index] = indent + "pass;".ljust(timed.end()) + code[timed.end() :]
        elif (captured := _CAPTURED.match(code)) or _ESCAPED.match(code):
            lines[index] = "" if magic else indent + (captured[1] + UNKNOWN if captured else "pass")
            while cell[index].endswith("\\") and index + 1 < len(lines):
                index += 1
                lines[index] = ""
        index = scan(lines, index).last + 1
    return lines
