"""Finds what happened in a log: errors, timeouts, exits and the scheduler's doings, in the shapes of many releases."""

import re
import signal
from collections.abc import Callable, Iterator
from typing import TextIO

from rankwise.runtime.diagnosis import causes
from rankwise.runtime.sources.logs import wording
from rankwise.runtime.sources.logs.events import Cancelled, Complaint, Event, Exit, Late, Launch, Log, Printed, Remark
from rankwise.runtime.sources.logs.lines import Line, Writer, read_lines
from rankwise.runtime.sources.logs.tracebacks import Error, Tracebacks, steps_shown
from rankwise.runtime.sources.logs.watchdog import Watchdog

_MOST_EVENTS = 40_000
_MOST_RANKS_IN_A_LIST = 1 << 14
_STEPS_IN_A_STRETCH = 1000
_STEPS_OF_A_NEW_RUN, _STEPS_OF_A_REQUEUED_JOB = 1000, 20
"""Fewer may be what other nodes had in their buffers, or did in the seconds that they had left."""
_ROWS_BETWEEN_COMPLAINTS = 20
_SIGNAL_WORDS = {
    "Killed": -9,
    "Out Of Memory": -9,
    "Terminated": -15,
    "Aborted": -6,
    "Segmentation fault": -11,
    "Bus error": -7,
    "Illegal instruction": -4,
    "Floating point exception": -8,
}
_BY_WORD = "|".join(_SIGNAL_WORDS)
_OF_NOTE = re.compile(
    r"rror|ERROR|WARN|exit|ignal|ailed|Fail|erminated|CANCELLED|illed|what\(\)|OMP_NUM|restart|rank +:|host +:|time +:"
    r"|traceback :|orld|WORLD|nranks|Num proc|join|lagging|Deadlock|Straggler|Transport|Stall|TERM_|core dumped|emory"
    r"|Duplicate|socket|ready|atchdog|imed out|CUDA|NET/|other ranks|Until then|^rankwise: |Root Cause|return code"
    r"|MEMBER: |processes registered"
)
_SIZE = re.compile(
    r"(?:(?<![\w-])(?<!parallel )(?<!local )(?i:world[_ ]size)['\"]?(?: ?[=:] ?| )|\bnranks |Num processes: "
    r"|\bdist_world_size=|MEMBER: \d+/|processes registered\. Starting with )(\d{1,5})\b"
)
_IN_REPORT = re.compile(
    r"  |(One or more m|M)issing from |The (ranks'|root of|Trainer's|other ranks:)|It was here"
    r"|What each rank |On ranks? \d|Look at |Only \d+ of "
    r"|(Likely cause|Possible cause|Or|Cause|Remedy): "
)
_IS_WARNING = re.compile(r"^\[?[WI]\d{0,4} |\bINFO\b|[Ww]arning|WARNING|(?i:retry|skipping)|^\++ |Namespace\(")


def read_log(file: TextIO) -> Log:
    reader = _Reader()
    for line in read_lines(file):
        reader.feed(line)
    return reader.log


def numbers_in(text: str) -> Iterator[int]:
    """`0,2-3`"""
    for first, last in re.findall(r"(\d{1,5})(?:-(\d{1,5}))?", text):
        yield from range(int(first), int(last or first) + 1)[:_MOST_RANKS_IN_A_LIST]


def _code_of(name: str) -> int:
    """`SIGKILL` or `9`"""
    return -int(name) if name.isdecimal() else -getattr(signal.Signals, name, 9)


class _Reader:
    def __init__(self) -> None:
        self.log = Log()
        self._tracebacks, self._watchdog = Tracebacks(), Watchdog()
        self._summaries: dict[Writer, Exit] = {}
        self._notices: dict[int, Exit] = {}
        """torchrun's of a first failure, by process id, until its summary comes."""
        self._in_root_cause: set[Writer] = set()
        self._last_word: tuple[Exit | Cancelled, int] | None = None
        """The latest sign that the job is over, and how many steps after it show that it is not."""
        self._printed: Printed | None = None
        self._complained: dict[str, Complaint] = {}
        self._shapes: list[tuple[re.Pattern[str], Callable[[Line, re.Match[str]], None]]] = [
            (re.compile(pattern), handle)
            for pattern, handle in (
                (r"failed \(exitcode: (-?\d{1,3})\) local_rank: (\d{1,4}) \(pid: (\d{1,9})\)", self._first_failure),
                (r"Sending process (\d{1,9}) closing signal|Unable to shutdown process (\d{1,9})", self._closing),
                (r"^\s*(time|host|rank|exitcode|traceback) *:(?: (.*)|$)", self._summary),
                (r"^Root Cause \(first observed failure", lambda line, _: self._in_root_cause.add(line.writer)),
                (r"watchdog thread terminated with exception: (.*)", self._native_error),
                (r"^\s*what\(\): +(.*)", self._native_error),
                (r"-- Process (\d{1,5}) terminated with the following error", self._announcement),
                (r"^Failure: rank (\d{1,5}) (?:failed first: it raised|timed out)", self._announcement),
                (r"^The other ranks:", lambda line, _: self._tracebacks.withdraw(line.writer)),
                (r"process (\d{1,5}) terminated with (?:signal (\w{1,12})|exit code (\d{1,3}))", self._rank_exit),
                (r"process rank (\d{1,5}) with PID \d+ on node \S+ exited on signal (\d{1,2})()", self._rank_exit),
                (r"\[rank: (\d{1,5})\] Child process with PID \d+ terminated with code ()(-?\d{1,3})", self._rank_exit),
                (
                    rf"srun: error: (\S+): tasks? ([\d,-]+): (?:({_BY_WORD})|Exited with exit code (\d{{1,3}}))",
                    self._tasks,
                ),
                (
                    r"died with <Signals\.(\w{1,12})|(?:with return code =|failed \(exitcode:) (-?\d{1,3})",
                    self._some_exit,
                ),
                (rf"^(?:\S+: line \d+: +\d+ )?({_BY_WORD})(?: +\(core dumped\)|$|  )", self._shell_exit),
                (r"\*\*\* (JOB|STEP) \S+ (ON \S+ )?CANCELLED|job killed: walltime|^TERM_[A-Z]+: ", self._cancelled),
                (r"Received \S+ death signal|SignalException: Process \d+ got signal", self._cancelled),
                (r"^(Failure: the job ran out of time\.|rankwise:) SIGTERM came at the time limit", self._cancelled),
                (r"^Setting OMP_NUM_THREADS|\] Setting OMP_NUM_THREADS|will restart worker group", self._launch),
                (r"\] dist_world_size=\d|All distributed processes registered", self._launch),
                (r"\[([\d, ]+)\] finished collective #\d+, but didn't join", self._late),
                (r"ranks \[([\d, ]+)\] are the lagging ranks", self._late),
                (
                    r"^(Deadlock|Straggler|Transport|Stall): (the ranks|ranks? \d|a coll|every rank|no coll)",
                    self._report,
                ),
                (r"^Until then:|^Failure: (rank \d+ (failed first: it|exited while)|the job has lost)", self._report),
                (r"^rankwise: (The whole job's report is printed on .*)", self._pointer),
            )
        ]

    def feed(self, line: Line | None) -> None:
        if line is None:
            self._tracebacks.skip()
            self._count_steps(Line(self.log.rows + 1, Writer(), ""), _STEPS_IN_A_STRETCH)
            return
        self.log.rows = line.row
        if line.writer.rank is not None:
            self.log.ranks[line.writer.rank] = line.row
        if self._printed and line.writer == self._printed.writer:
            if _IN_REPORT.match(line.text) and len(self._printed.rest) < _MOST_RANKS_IN_A_LIST:
                self._printed.rest.append(line.text)
                return
            self._printed = None
        if (events := self._watchdog.feed(line)) is not None:
            self._add(*events)
            return
        is_of_note = _OF_NOTE.search(line.text) is not None
        for pattern, handle in self._shapes if is_of_note else ():
            if found := pattern.search(line.text):
                handle(line, found)
                return
        outcome = self._tracebacks.feed(line)
        if isinstance(outcome, Error):
            self._add(outcome)
        elif not outcome:
            if self.log.events and (steps := steps_shown(line.text)):
                self._count_steps(line, steps)
            if self.log.events and (code := wording.exit_code(line.text)) is not None:
                self._note_exit(line, code)
            if is_of_note:
                self._aside(line)

    def _note_exit(self, line: Line, code: int) -> None:
        """A 0 does not undo another code since the last event, which may be that of another rank."""
        row, earlier = self.log.stated_exit or (0, 0)
        self.log.stated_exit = line.row, code or (earlier if row > self.log.events[-1].row else 0)

    def _count_steps(self, line: Line, count: int) -> None:
        """A job that trains on well after its end was announced has been started again."""
        self.log.steps += count
        if self._last_word and self.log.went_on_after(*self._last_word):
            self._add(Launch(line.row, line.writer, line.text))

    def _add(self, *events: Event) -> None:
        log = self.log
        log.events += events
        for event in events:
            if isinstance(event, Exit | Remark):
                event.steps_before = log.steps
            elif isinstance(event, Error):
                event.job_steps_before = log.steps
            if isinstance(event, Launch):
                self._last_word = None
            elif isinstance(event, Cancelled):
                self._last_word = event, _STEPS_OF_A_REQUEUED_JOB if "REQUEUE" in event.text else _STEPS_OF_A_NEW_RUN
            elif isinstance(event, Exit) and event.launcher is not None:
                self._last_word = event, _STEPS_OF_A_NEW_RUN
        if len(log.events) > _MOST_EVENTS:
            earlier, latest = log.events[:-100], log.events[-100:]
            log.events = [each for each in earlier if not (isinstance(each, Error) and each.was_outlived)] + latest
            if len(log.events) > _MOST_EVENTS * 3 // 4:
                del log.events[_MOST_EVENTS // 4 : -_MOST_EVENTS // 4]
                log.is_cut = True

    def _aside(self, line: Line) -> None:
        if size := _SIZE.search(line.text):
            self.log.sizes[int(size[1])] = line.row
        elif (not _IS_WARNING.search(line.text) or "NET/Socket" in line.text) and (cause := causes.of_text(line.text)):
            earlier = self._complained.get(cause.text)
            if earlier is None or line.row - earlier.row > _ROWS_BETWEEN_COMPLAINTS:
                self._complained[cause.text] = Complaint(line.row, line.writer, line.text.strip())
                self._add(self._complained[cause.text])

    def _first_failure(self, line: Line, found: re.Match[str]) -> None:
        launcher = re.match(r"E\d{4} [\d:.]+ (\d+) ", line.text)
        code, local_rank, pid = map(int, found.groups())
        notice = Exit(line.row, line.writer, code, None, local_rank, pid=pid, launcher=launcher[1] if launcher else "")
        self._notices[pid] = notice
        self._add(notice)

    def _closing(self, line: Line, found: re.Match[str]) -> None:
        self._add(Exit(line.row, line.writer, -15, pid=int(found[1] or found[2]), is_launcher_s_doing=True))

    def _summary(self, line: Line, found: re.Match[str]) -> None:
        """torchrun ends with a block of these lines for each rank that failed."""
        key, value = found[1], (found[2] or "").strip()
        if key == "time" and re.match(r"\d{4}-\d\d-\d\d_", value):
            self._summaries[line.writer] = Exit(line.row, line.writer, time=value)
        elif key == "rank" and (ranks := re.match(r"(\d{1,5}) \(local_rank: (\d{1,4})\)", value)):
            block = self._summaries.get(line.writer)
            block = block if block and block.rank is None else Exit(line.row, line.writer)
            block.rank, block.local_rank = int(ranks[1]), int(ranks[2])
            self._summaries[line.writer] = block
        elif (block := self._summaries.get(line.writer)) is None:
            return
        elif key == "host":
            block.host = value
        elif key == "exitcode" and (ending := re.match(r"(-?\d{1,3}) \(pid: (\d{1,9})\)", value)) and not block.pid:
            notice = self._notices.get(int(ending[2]))
            if notice and block.rank is not None and notice.local_rank != block.local_rank:
                return  # Two nodes print their summaries at once.
            block.code, block.pid = int(ending[1]), int(ending[2])
            if notice and block.rank is not None:
                del self._notices[block.pid]
                notice.first_rank = block.rank - (block.local_rank or 0)
            block.is_root_cause = line.writer in self._in_root_cause
            self._in_root_cause.discard(line.writer)
            self._add(block)
        elif key == "traceback" and not value and block.rank is not None:  # The script has `@record`.
            self._tracebacks.announce(line.writer, block.rank)

    def _native_error(self, line: Line, found: re.Match[str]) -> None:
        """An exception of C++ that nothing has caught, which aborts the process."""
        rank = re.search(r"\(default_pg\) Rank (\d{1,5})\]", line.text)
        if re.match(r"\[Rank \d+\] W", found[1]):  # The first piece of a timeout that has been wrapped.
            return
        self._tracebacks.close(line.writer)
        error = self._tracebacks.feed(line._replace(text=f"NativeError: {found[1]}"))
        if isinstance(error, Error):
            error.kind, error.message[0], error.text[-1] = "a C++ exception", found[1], found[1]
            error.rank, error.is_native = int(rank[1]) if rank else None, True
            self._add(error)

    def _announcement(self, line: Line, found: re.Match[str]) -> None:
        self._tracebacks.announce(line.writer, int(found[1]))

    def _rank_exit(self, line: Line, found: re.Match[str]) -> None:
        self._add(Exit(line.row, line.writer, _code_of(found[2]) if found[2] else int(found[3]), int(found[1])))

    def _tasks(self, line: Line, found: re.Match[str]) -> None:
        code = _SIGNAL_WORDS[found[3]] if found[3] else int(found[4])
        self._add(*(Exit(line.row, line.writer, code, task=task, host=found[1]) for task in numbers_in(found[2])))
        self._aside(line)

    def _some_exit(self, line: Line, found: re.Match[str]) -> None:
        self._add(Exit(line.row, line.writer, _code_of(found[1]) if found[1] else int(found[2])))

    def _shell_exit(self, line: Line, found: re.Match[str]) -> None:
        self._add(Exit(line.row, line.writer, _SIGNAL_WORDS[found[1]], is_of_shell=True))

    def _cancelled(self, line: Line, _: re.Match[str]) -> None:
        self._add(Cancelled(line.row, line.writer, line.text.strip()))

    def _launch(self, line: Line, _: re.Match[str]) -> None:
        self._add(Launch(line.row, line.writer, line.text))
        self._aside(line)

    def _late(self, line: Line, found: re.Match[str]) -> None:
        self._add(Late(line.row, line.writer, list(numbers_in(found[1]))))

    def _pointer(self, _: Line, found: re.Match[str]) -> None:
        self.log.pointer = found[1]

    def _report(self, line: Line, _: re.Match[str]) -> None:
        self._printed = Printed(line.row, line.writer, line.text)
        self._add(self._printed)
