"""Turns a log into clean lines, each with who wrote it. A log of any size is read in a little memory.

Between the program and the file, a line may get colours, a prefix from srun, torchrun, mpirun, pdsh or Ray, and a
progress bar in front of it. Another rank may write into its middle, and a terminal may wrap it.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple, TextIO

TRACEBACK = "Traceback (most recent call last):"

_BLOCK = 1 << 18
_FIRST_BLOCKS = 4
"""These are always read, for what a job says of itself as it starts."""
_LONGEST_LINE = 4000
_WIDTHS_OF_TERMINALS = range(60, 400)
_KEYWORDS = (
    *("Error", "ERROR", "error:", "Exception", 'File "', "Traceback", "ProcessGroupNCCL", "WorkNCCL", "NCCL WARN"),
    *("exitcode", "signal", "CANCELLED", "terminate", "Killed", "core dumped", "with return code", "killed:", "TERM_"),
    *("Deadlock: ", "Straggler: ", "Transport: ", "Stall: ", "OMP_NUM_THREADS", "Out Of Memory"),
)
"""A block with none of these shows only that the job went on. Searching for them is ten times as fast as reading."""

_CONTROL = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_DIGITS = re.compile(r"\d+")
_PREFIX = re.compile(
    r"""
      \[rank(?P<rank>\d{1,5})\]:[ ]?                                # torch, once a process group exists
    | [ ]{0,4}(?P<task>\d{1,5}):(?:[ ]|$)                           # srun --label
    | \[\d+,(?P<mpi>\d{1,5})\]<std(?:out|err)>:[ ]?                 # mpirun --tag-output
    | \[(?:default|trainer|worker)(?P<local>\d{1,3})(?:\|\d+)?\]:   # torchrun --tee
    | \((?P<actor>[\w.]+[ ]pid=\d+)[^()]{0,80}\)[ ]                 # Ray
    | (?P<host>\d+(?:\.\d+){3}|[a-z][a-z.-]{0,40}\d[a-z\d.-]{0,40}|localhost):(?:[ ]|$)  # pdsh
    | std(?:err|out):[ ]
    | \[\d{1,7}\][ ]
    | \[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?\]?:?(?:[ ]|$)
    """,
    re.VERBOSE,
)
_ANOTHER_BEGINS = re.compile(
    r"\[rank\d{1,5}\]:|Traceback \(most recent call last\):|\[[EFW]\d{0,4} (?:[\d:.]+ )?\w+\.cpp:\d+\]"
    r"|(?<=it/s\]|s/it\])[A-Za-z]"
)
_OF_EXCEPTHOOK = re.compile(r"\[rank\d{1,5}\]: ")
_BEGINNING = re.compile(
    r'Traceback |\s+File "|\[[EFWI]\d* |[EFWI]\d{4} |[\w.]+(Error|Exception): |terminate called|srun: '
)


class Writer(NamedTuple):
    """What the prefixes say of the process that wrote a line."""

    rank: int | None = None
    task: int | None = None
    """srun's or mpirun's. It is a rank, or a node with a launcher of its own."""
    local_rank: int | None = None
    host: str | None = None
    actor: str | None = None

    @property
    def node(self) -> "Writer":
        """What it shares with its launcher's lines."""
        return Writer(task=self.task, host=self.host)


class Line(NamedTuple):
    row: int
    writer: Writer
    text: str
    is_uncaught: bool = False
    """It has the `[rank0]: ` that torch puts before an uncaught exception. That of `torchrun --tee` has no space."""


_NOBODY = Writer()


def read_lines(file: TextIO) -> Iterator[Line | None]:
    """None stands for a long stretch of ordinary output."""
    row, count, was_of_note = 1, 0, False
    while block := file.read(_BLOCK):
        is_last = len(block) < _BLOCK
        block += file.readline(_BLOCK)
        is_of_note = any(word in block for word in _KEYWORDS)
        if is_of_note or was_of_note or is_last or count < _FIRST_BLOCKS:
            for offset, text in _unwrapped(_CONTROL.sub("", block).removesuffix("\n").split("\n")):
                yield from _parts(row + offset, text)
        else:
            yield None
        row, count, was_of_note = row + block.count("\n"), count + 1, is_of_note


def _unwrapped(rows: list[str]) -> Iterator[tuple[int, str]]:
    """Text that is copied from a terminal has many rows of the greatest length, and each goes on in the next."""
    lengths = [len(row.rstrip()) for row in rows]
    width = max(lengths)
    # Ranks print the same line, but for its numbers, so that two of those are as long says nothing.
    longest = {_DIGITS.sub("", row) for row, length in zip(rows, lengths, strict=True) if length == width}
    is_wrapped = width in _WIDTHS_OF_TERMINALS and len(longest) > 1
    index = 0
    while index < len(rows):
        start, pieces = index, [rows[index]]
        index += 1
        while is_wrapped and index < len(rows) and lengths[index - 1] >= width - 1 and _goes_on(rows[index]):
            pieces[-1:] = pieces[-1][:width].ljust(width), rows[index]
            index += 1
        yield start, "".join(pieces).rstrip()


def _goes_on(row: str) -> bool:
    return bool(row.strip()) and not (_PREFIX.match(row) or _BEGINNING.match(row) or row.startswith("  "))


def _parts(row: int, text: str) -> Iterator[Line]:
    is_uncaught = "[rank" in text and _OF_EXCEPTHOOK.search(text) is not None
    writer, text = _without_prefixes(_NOBODY, text)
    if ("[" not in text and "(" not in text) or text.strip() == TRACEBACK:
        yield Line(row, writer, text[:_LONGEST_LINE], is_uncaught)
        return
    starts = [each.start() for each in _ANOTHER_BEGINS.finditer(text, 1)]
    own = writer
    for start, end in zip([0, *starts], [*starts, len(text)], strict=True):
        part = text[start : min(end, start + _LONGEST_LINE)]
        if part.startswith("[rank"):
            own, part = _without_prefixes(writer, part)
        if part.strip():
            yield Line(row, own, part, is_uncaught and own.rank is not None)


def _without_prefixes(writer: Writer, text: str) -> tuple[Writer, str]:
    position = 0
    while (prefix := _PREFIX.match(text, position)) and position < _LONGEST_LINE:
        position, kind = prefix.end(), prefix.lastgroup
        if kind == "rank":
            return writer._replace(rank=int(prefix[kind])), text[position:]
        if kind in ("task", "mpi") and writer.task is None:
            writer = writer._replace(task=int(prefix[kind]))
        elif kind == "local":
            writer = writer._replace(local_rank=int(prefix[kind]))
        elif kind == "host":
            writer = writer._replace(host=prefix[kind])
        elif kind == "actor":
            writer = writer._replace(actor=prefix[kind])
    return writer, text[position:]
