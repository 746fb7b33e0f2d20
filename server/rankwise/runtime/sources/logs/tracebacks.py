"""Puts Python's tracebacks together from a log's lines, one writer at a time.

Ranks that have no prefix write into each other's tracebacks. So a line that looks like an exception counts as one even
where no traceback is open, and frames that may be mixed are not trusted.
"""

import functools
import re
from dataclasses import dataclass, field
from typing import Literal

from rankwise.runtime.protocol.frames import Frame
from rankwise.runtime.protocol.snapshot import Raised
from rankwise.runtime.sources.frames import frame_at
from rankwise.runtime.sources.logs import wording
from rankwise.runtime.sources.logs.lines import TRACEBACK, Line, Writer

_MOST_LINES, _MOST_MESSAGE_LINES, _MOST_WRITERS = 240, 30, 1 << 14
_MOST_STRAY_LINES = 50
_STEPS_THAT_SHOW_LIFE = 3
_LINES_IN_A_STEP = 50
"""Programs word their progress in many ways. After an error that may have been caught, any output counts."""

_FRAME = re.compile(r'File "([^"]+)", line (\d{1,9})(?:, in ([\w<>.]+))?')
_RICH_FRAME = re.compile(r"│ (\S+\.py):(\d{1,9}) in ([\w<>.]+)")
_EXCEPTION = re.compile(r"((?:[A-Za-z_]\w*\.)*(?:[A-Z_]\w*)?(?:Error|Exception|Interrupt))\1*(?:(?:: ?)+(.*))?$")
_ANY_CLASS = re.compile(r"((?:[\w<>]+\.)+(?:[A-Z]\w*|\w*error|timeout)|(?:[A-Z][a-z]+){2,})(?:: (.*))?$")
_NCCL_RESULT = re.compile(r"(nccl\w+Error): (.*)")
_GLUED = re.compile(r"(?<=[)^\]>])(?=(?:[a-z_]\w*\.)*[A-Z]\w*Error: )")
_OUTERMOST = ("<module>", "_run_module_as_main", "_wrap", "_bootstrap", "wrapper", "_feed")
"""In `_feed`, a DataLoader worker loses a batch for which its rank then waits for ever."""
_CHAINS = ("The above exception was the direct cause", "During handling of the above exception")
_HARMLESS = ("Exception ignored", "--- Logging error ---", "Error in atexit", "Exception in thread")
_CLEANING_UP = ("__del__", "_run_finalizers", "_exit_barrier")
"""Python, multiprocessing and torchrun print what goes wrong in these, and go on."""
_MORE_MESSAGE = re.compile(
    r"nccl\w+(Error|Usage|Argument): |Last error:|Parameter (indices|at index)|Parameters which|CUDA kernel errors"
)
_NOT_MESSAGE = re.compile(r"\[[EFWI]\d* |[EFWI]\d{4} |frame #\d|Exception raised from|\s*\d+%\|")
_PROGRESS = re.compile(r"(?i)\b(step|epoch|iter\w*|loss|batch)\b\W{0,4}\d|\d(it/s|s/it)|\b(done|finished|completed?)\b")
_FINISH = re.compile(r"\{'train_runtime': |`Trainer\.fit` stopped: |\] Process \d+ exits successfully")
_METRIC = re.compile(r"-?\d+\.\d+(e-?\d+)?")

_shared = functools.lru_cache(maxsize=1 << 13)(lambda text: text)
"""A thousand ranks print the same lines."""


def steps_shown(text: str) -> int:
    """The end of training shows as much life as several steps do. wandb prints its summary after a crash too."""
    if text.startswith("wandb:"):
        return 0
    return _STEPS_THAT_SHOW_LIFE if _FINISH.search(text) else int(_PROGRESS.search(text) is not None)


@dataclass(eq=False)
class Error:
    row: int
    writer: Writer
    rank: int | None = None
    """Given if a launcher says whose it is."""
    kind: str = ""
    message: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)
    """Outermost first."""
    is_mixed: bool = False
    is_harmless: bool = False
    """Python prints it and goes on."""
    is_native: bool = False
    """Of C++, so it ends in SIGABRT."""
    is_uncaught: bool = False
    """torch has printed it as that."""
    introduction: str | None = None
    """The writer's line before it, if that is ordinary output."""
    twin: "Error | None" = None
    """The same error, whose traceback another rank has mixed with this one's."""
    steps_after: int = 0
    job_steps_before: int = 0
    """Of all writers, as `Log.steps` counts them."""
    lines_after: int = 0
    went_on: bool = False
    gave_up: bool = False
    """As far as the writer's next lines say."""

    @property
    def was_outlived(self) -> bool:
        """A program may print a traceback, and carry on."""
        is_final = self.rank is not None or self.is_native
        return self.is_harmless or (not is_final and self.steps_after >= _STEPS_THAT_SHOW_LIFE)

    @property
    def was_caught(self) -> bool:
        """Python's own traceback begins at the top of the program, and one that a handler prints begins there."""
        if self.twin:
            return self.twin.was_caught
        beginnings = self.frames if self.is_mixed else self.frames[:1]
        is_whole = self.text[:1] == [TRACEBACK] and bool(self.frames) and not self.is_uncaught
        return is_whole and all(frame.function not in _OUTERMOST for frame in beginnings)

    @property
    def may_be_caught(self) -> bool:
        return self.was_caught or not (self.frames or self.is_native)

    def as_raised(self) -> Raised:
        message = "\n".join(self.message)
        if self.is_mixed:
            return Raised(self.kind, message, message)
        return Raised(self.kind, message, "\n".join(self.text), tuple(reversed(self.frames)))


@dataclass
class _Open:
    error: Error
    expects: Literal["frames", "message", "chain", "nested"]
    strays: int = 0
    indent: int = 0


class Tracebacks:
    def __init__(self) -> None:
        self._open: dict[Writer, _Open] = {}
        self._recent: dict[Writer, list[Error]] = {}
        self._owners: dict[Writer, int] = {}
        self._harmless_at: dict[Writer, int] = {}
        self._last_lines: dict[Writer, Line] = {}
        """Of ordinary output, with no traceback since."""
        self._ordinary_lines = 0

    def announce(self, writer: Writer, rank: int) -> None:
        """The writer's next traceback is that of `rank`."""
        self._owners[writer] = rank
        self.close(writer)

    def close(self, writer: Writer) -> None:
        self._open.pop(writer, None)

    def withdraw(self, writer: Writer) -> None:
        self._owners.pop(writer, None)

    def skip(self) -> None:
        """The job has written a long stretch of ordinary output."""
        for writer, errors in self._recent.items():
            for error in errors if writer.rank is None else ():
                error.steps_after += _STEPS_THAT_SHOW_LIFE
        self._recent.clear()
        self._open.clear()
        self._last_lines.clear()

    def feed(self, line: Line) -> Error | bool:
        """An error if one has begun, which later lines may add to. Otherwise whether the line is part of one."""
        state = self._open.get(line.writer)
        text = (line.text.removeprefix(" " * state.indent) if state else line.text).rstrip()
        if not text:
            return False
        if state and state.expects == "nested" and state.strays < _MOST_LINES:
            return self._nested(state, text)
        if text.lstrip().startswith(TRACEBACK) or (text.startswith("╭─") and "Traceback" in text):
            return self._begin(line, state)
        if state and state.expects == "frames":
            return self._frames(state, line, text)
        if state and text.startswith(_CHAINS):
            state.expects = "chain"
            return _add(state.error, "", text, "")
        if state and state.expects == "message" and self._is_more_message(state, text):
            state.error.message.append(_shared(text))
            state.expects = "nested" if text == "Original" else "message"
            return text == "Original" or _add(state.error, text)
        if state and state.expects == "message":
            state.strays += 1
        return self._outside(line, text)

    def _outside(self, line: Line, text: str) -> Error | bool:
        if text.startswith(_HARMLESS):
            self._harmless_at = {line.writer: line.row}
        elif text.lstrip().startswith('File "') and _FRAME.search(text):  # The beginning has been cut off.
            return self._frames(self._new(line), line, text)
        elif ("Error" in text or "Exception" in text) and (found := _alone(text.strip())):
            state = self._new(line)
            state.indent = len(text) - len(text.lstrip())
            return self._raise(state, found)
        elif self._recent.get(line.writer):
            self._go_on(line.writer, text)
        if len(self._last_lines) < _MOST_WRITERS:
            self._last_lines[line.writer] = line
        return False

    def _go_on(self, writer: Writer, text: str) -> None:
        steps, is_ordinary = steps_shown(text), not _NOT_MESSAGE.match(text) and "NCCL" not in text
        self._ordinary_lines += is_ordinary
        is_long = is_ordinary and self._ordinary_lines % _LINES_IN_A_STEP == 0
        latest = self._recent[writer][-1]
        if is_ordinary and not latest.gave_up and latest.lines_after < _LINES_IN_A_STEP:
            latest.lines_after += 1
            latest.gave_up, latest.went_on = wording.gives_up(text), latest.went_on or wording.goes_on(text)
        if steps or is_long:
            for error in self._recent[writer]:
                error.steps_after += steps or error.may_be_caught
            self._recent[writer] = [each for each in self._recent[writer] if not each.was_outlived]

    def _new(self, line: Line) -> _Open:
        if len(self._open) > _MOST_WRITERS:
            self._open, self._recent = {}, {}
        rank = self._owners.pop(line.writer, None)
        error = Error(line.row, line.writer, rank, is_harmless=self._harmless_at.get(line.writer) == line.row - 1)
        before = self._last_lines.pop(line.writer, None)
        error.introduction = before.text if before and before.text[:1] != " " else None
        error.is_uncaught = line.is_uncaught
        self._open[line.writer] = _Open(error, "frames")
        return self._open[line.writer]

    def _begin(self, line: Line, state: _Open | None) -> bool:
        if state and state.expects == "frames" and not state.error.kind:
            state.error.is_mixed = state.error.is_mixed or len(state.error.frames) > 0
            return True
        if state is None or state.expects != "chain":
            state = self._new(line)
        state.expects, state.strays, state.error.frames = "frames", 0, []
        return _add(state.error, TRACEBACK)

    def _frames(self, state: _Open, line: Line, text: str) -> Error | bool:
        error = state.error
        if frame := _FRAME.search(text) or _RICH_FRAME.match(text):
            if not error.frames:  # torchrun's summary indents a whole traceback, and so do people.
                state.indent = max(0, len(line.text) - len(line.text.lstrip()) - 2)
            place = frame_at(frame[1], int(frame[2]), frame[3] or "<module>")
            error.is_mixed |= error.frames[:1] == [place] and place.function == "<module>"
            error.is_harmless |= not error.frames and _is_cleaning_up(place)
            error.frames[_MOST_LINES:] = [place]
            return _add(error, f'  File "{place.filename}", line {place.row}, in {place.function}')
        if text.startswith(("│", "╰")):
            return True
        last = _GLUED.split(text)[-1].strip()
        found = _EXCEPTION.match(last) if last != text.strip() or text[:2] != "  " else None
        if found := found or (error.frames and _ANY_CLASS.match(text)) or None:
            return self._raise(state, found)
        if text.startswith("  "):
            return not text.strip("^~ ") or _add(error, text)
        state.strays += 1
        if state.strays > _MOST_STRAY_LINES:
            del self._open[line.writer]
        return False

    def _raise(self, state: _Open, found: re.Match[str]) -> Error | bool:
        error, is_first = state.error, not state.error.kind
        error.kind = found[1].rpartition(".")[2]
        error.message = [_shared(f"{found[1]}: {found[2]}" if found[2] else found[1])]
        state.expects, state.strays = "message", 0
        _add(error, error.message[0])
        if is_first and error.text[0] != TRACEBACK:  # Two ranks have printed one traceback at once.
            for each in self._recent.get(error.writer, [])[-1:]:
                if each.message[:1] == error.message and each.lines_after <= 1 and not error.is_uncaught:
                    error.twin, error.is_harmless = each.twin or each, error.is_harmless or each.is_harmless
        if is_first:
            self._recent[error.writer] = [*self._recent.get(error.writer, [])[-_MOST_STRAY_LINES:], error]
        return error if is_first else True

    def _is_more_message(self, state: _Open, text: str) -> bool:
        message = state.error.message
        if _NCCL_RESULT.match(text) and any(map(_NCCL_RESULT.match, message)):
            return False
        if len(message) >= _MOST_MESSAGE_LINES or _NOT_MESSAGE.match(text) or state.strays > 2:
            return False
        if _MORE_MESSAGE.match(text) or text == "Original":
            return True
        is_own = state.error.writer.rank is not None and not state.strays and not _EXCEPTION.match(text)
        is_own = is_own and not steps_shown(text) and not state.error.was_caught
        return is_own or (message[-1].endswith("Last error:") and not _EXCEPTION.match(text))

    def _nested(self, state: _Open, text: str) -> bool:
        """A DataLoader's exception has its worker's whole traceback as its message."""
        error = state.error
        state.strays += 1
        if text.startswith(TRACEBACK):
            error.message[-1] = text = f"Original {TRACEBACK}"
        elif _EXCEPTION.match(text) or _ANY_CLASS.match(text):
            error.message.append(_shared(text))
            state.expects, state.strays = "message", 0
        elif not text.startswith("  "):
            return False
        return _add(error, text)


def _is_cleaning_up(outermost: Frame) -> bool:
    return outermost.function in _CLEANING_UP or outermost.filename.endswith("multiprocessing/resource_tracker.py")


def _alone(text: str) -> re.Match[str] | None:
    """An exception with no traceback before it, or NCCL's part of one whose beginning has been cut off."""
    found = _EXCEPTION.match(text) or _NCCL_RESULT.match(text)
    return found if found and found[2] and not _METRIC.fullmatch(found[2]) else None


def _add(error: Error, *lines: str) -> bool:
    error.text += map(_shared, lines)
    if len(error.text) > _MOST_LINES:
        error.text[_MOST_LINES // 4 : _MOST_LINES // 2] = ["  ..."]
    return True
