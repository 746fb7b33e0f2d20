"""Reads the files and folders that a job has left, and tells by its contents what each file is."""

import gzip
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from rankwise.runtime.protocol.sharing import Dispatch
from rankwise.runtime.protocol.snapshot import Evidence
from rankwise.runtime.sources.dumps import Dump, DumpReader, is_dump
from rankwise.runtime.sources.logs.events import Log
from rankwise.runtime.sources.logs.reading import read_log
from rankwise.runtime.sources.reports import SavedReport, is_report, read_report
from rankwise.runtime.sources.shared import is_shared_folder, read_folder
from rankwise.runtime.sources.unpickling import Unusable, load_plain

STANDARD_INPUT = Path("-")
_LARGEST_DUMP = 128 << 20
_MOST_FILES = 50_000
_HEAD = 4096
_MOST_HOLES = 8
"""Where nodes append to one file over NFS, a log gets runs of zeros. Binary data has many more."""
_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_GZIP = b"\x1f\x8b"
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"')
_OUR_KEYS = re.compile(rb'"(verdict|entries|pg_config|pg_status)"')
_LOG_NAME = re.compile(r"(?i)^(?!readme)[^.]*$|\.(log|out|err|txt|stdout|stderr|[oe]?\d+)(\.|$)")
"""In a folder, other text is not read: source code and notes quote errors too."""
_NUMBERED_RUN = re.compile(r"(slurm-|attempt_)(\d+)\b")


@dataclass
class Saved:
    logs: list[tuple[Path, Log]] = field(default_factory=list)
    dumps: list[Dump] = field(default_factory=list)
    reports: list[tuple[Path, SavedReport]] = field(default_factory=list)
    shared: list[tuple[Path, Evidence]] = field(default_factory=list)
    news: list[Dispatch] = field(default_factory=list)
    """The observations in the shared folders."""
    unused: list[tuple[Path, str]] = field(default_factory=list)
    """Each with the reason."""


def read_paths(paths: Iterable[Path]) -> Saved:
    reader = _Reader()
    for path in paths:
        reader.read(path, was_named=True)
    return reader.saved


def ranks_of_files(logs: Sequence[tuple[Path, Log]]) -> dict[Path, int]:
    """Of those that only one rank writes to. One prefix, in any file of a node, gives the node's first rank."""
    local_ranks = {path: local for path, _ in logs if (local := _local_rank_of(path)) is not None}
    firsts = {
        path.parent.parent: min(log.ranks) - local_ranks[path]
        for path, log in logs
        if path in local_ranks and len(log.ranks) == 1 and min(log.ranks) >= local_ranks[path]
    }
    return {path: firsts.get(path.parent.parent, 0) + local for path, local in local_ranks.items()}


def _local_rank_of(path: Path) -> int | None:
    """torchrun's --log-dir has a file for each local rank: `attempt_0/3/stderr.log`."""
    is_own = (
        path.parent.name.isdecimal() and len(path.parent.name) < 4 and path.parent.parent.name.startswith("attempt_")
    )
    return int(path.parent.name) if is_own else None


class _Reader:
    def __init__(self) -> None:
        self.saved = Saved()
        self._dumps = DumpReader()
        self._visited: set[str] = set()

    def read(self, path: Path, was_named: bool) -> None:
        if (real := os.path.realpath(path)) in self._visited:
            return
        self._visited.add(real)
        try:
            if path == STANDARD_INPUT:
                self._read_log(path, sys.stdin.buffer)
            elif path.is_dir():
                self._read_folder(path)
            elif was_named or path.is_file():
                with path.open("rb") as file:
                    self._read_file(path, file, was_named)
        except Unusable as error:
            self.saved.unused.append((path, str(error)))
        except OSError as error:
            self.saved.unused.append((path, (error.strerror or str(error)).lower()))

    def _read_folder(self, path: Path) -> None:
        if is_shared_folder(path):
            remains = read_folder(path)
            self.saved.unused += [
                (Path(name), why) for name, _, why in (each.partition(": ") for each in remains.problems)
            ]
            self.saved.shared.append((path, remains.evidence))
            self.saved.news += remains.news
            if remains.report and is_report(remains.report):
                self.saved.reports.append((path, read_report(remains.report)))
        children = sorted(each for each in path.iterdir() if not each.name.startswith("."))
        if not children:
            raise Unusable("the folder is empty")
        if len(self._visited) + len(children) > _MOST_FILES:
            raise Unusable(f"it would make more than {_MOST_FILES:,} files: name those of the job")
        is_shared = bool(self.saved.shared) and self.saved.shared[-1][0] == path
        for child in self._of_last_job(children):
            if not (child.is_dir() and (is_shared or child.is_symlink() or child.name == "__pycache__")):
                self.read(child, was_named=False)

    def _of_last_job(self, paths: list[Path]) -> Iterator[Path]:
        runs = {path: (each[1], int(each[2])) for path in paths if (each := _NUMBERED_RUN.match(path.name))}
        last = dict(sorted(runs.values()))
        for path in paths:
            if path in runs and runs[path] not in last.items():
                self.saved.unused.append((path, "the folder has a later run"))
            else:
                yield path

    def _read_file(self, path: Path, file: io.BufferedReader, was_named: bool) -> None:
        head, size = file.peek(_HEAD)[:_HEAD], os.fstat(file.fileno()).st_size
        if not head:
            raise Unusable("it is empty")
        if _PICKLE.match(head) or (_JSON.match(head) and (path.suffix == ".json" or _OUR_KEYS.search(head))):
            if size > _LARGEST_DUMP:
                raise Unusable(f"it has over {_LARGEST_DUMP >> 20} MiB, which is too much for a dump or a report")
            self._read_data(path, load_plain(file, size) if _PICKLE.match(head) else _load_json(file), was_named)
        elif not was_named and not _LOG_NAME.search(path.name):
            raise Unusable("it is no dump or report, and is not named like a log")
        elif head.startswith(_GZIP):
            try:
                self._read_log(path, gzip.GzipFile(fileobj=file))
            except (EOFError, zlib.error) as error:
                raise Unusable("it is cut short or damaged") from error
        elif len(re.findall(rb"\0+", head)) > _MOST_HOLES:
            raise Unusable("it is no dump or report, and not text in UTF-8")
        else:
            self._read_log(path, file)

    def _read_log(self, path: Path, file: BinaryIO | gzip.GzipFile) -> None:
        self.saved.logs.append((path, read_log(io.TextIOWrapper(file, "utf-8-sig", "replace"))))

    def _read_data(self, path: Path, data: object, was_named: bool) -> None:
        if not isinstance(data, dict) or not (is_dump(data) or is_report(data)):
            raise Unusable("it is neither a flight-recorder dump nor a report of Rankwise's")
        if is_dump(data):
            self.saved.dumps.append(self._dumps.read(path, data))
        elif "sources" in data and not was_named:
            raise Unusable("it is an earlier explanation, and no evidence")
        else:
            self.saved.reports.append((path, read_report(data)))


def _load_json(file: io.BufferedReader) -> object:
    try:
        return json.load(file)
    except (ValueError, RecursionError) as error:
        raise Unusable("it is cut short or damaged") from error
