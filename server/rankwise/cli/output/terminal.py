"""What all text output shares: colour, short paths, and text that cannot steer the terminal."""

import io
import os
import re
import shutil
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

from rankwise.source.source import Source, Span

_CODES = {"error": "1;31", "warning": "1;33", "hint": "1;36", "frame": "1;34", "help": "1;32", "bold": "1"}
_CODES |= {"removed": "31", "added": "32"}
_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class Terminal:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.width = shutil.get_terminal_size().columns if stream.isatty() else None
        capable = stream.isatty() and os.environ.get("TERM") != "dumb"
        self.has_colour = not os.environ.get("NO_COLOR") and (capable or bool(os.environ.get("FORCE_COLOR")))

    def paint(self, style: str, text: str) -> str:
        return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if self.has_colour and text else text

    def print(self, *lines: str) -> None:
        self._stream.writelines(line + "\n" for line in lines)

    def complain(self, level: str, message: str) -> None:
        self.print(f"{self.paint(level, level + ':')} {printable(message.removeprefix(os.getcwd() + os.sep))}")


def printing(command: Callable[[], int]) -> int:
    """Runs a command, which ends without a traceback on Ctrl+C, a closed pipe or a full disk."""
    for stream in (sys.stdout, sys.stderr):
        # Source text may hold characters that the console's encoding lacks.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        status = command()
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            print(f"error: {error}", file=sys.stderr)
        # Or Python would fail again on flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 2
    return status


def printable(text: str) -> str:
    """One character for each, so that columns stay true."""
    return _CONTROL.sub("\ufffd", text.replace("\f", " "))


def short(path: Path) -> str:
    here = Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)


def position(source: Source, span: Span) -> str:
    return f"{printable(short(source.path))}:{source.label(span.line)}:{span.column + 1}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"
