"""Runs many programs, on all cores where that pays."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from rankwise.checker.deep_stack import on_deep_stack
from rankwise.checker.files import Files
from rankwise.checker.layout import Layout
from rankwise.checker.records import encoded
from rankwise.checker.runs import run_program
from rankwise.checker.store import Store

# Each process parses the shared modules again, so a small project is quicker, and leaner, in one.
_PROGRAMS_PER_PROCESS = 150
_CHUNK = 30

Workspace = tuple[Sequence[Path], Path | None]
"""The folders and the interpreter from which a process builds its own layout."""
_Records = dict[Path, Any]

_worker: tuple[Files, Layout] | None = None


def run_all(
    paths: Sequence[Path], store: Store, workspace: Workspace, progress: Callable[[int, int], None] | None
) -> None:
    """Adds the runs to the store."""
    chunks = [paths[start : start + _CHUNK] for start in range(0, len(paths), _CHUNK)]
    processes = 1 if store.files.buffers else min(_cores(), len(paths) // _PROGRAMS_PER_PROCESS)
    done: set[Path] = set()

    def take(records: _Records) -> None:
        for path, record in records.items():
            store.add(path, record)
        done.update(records)
        if progress:
            progress(len(done), len(paths))

    if processes > 1:
        for records in _in_processes(chunks, processes, workspace):
            take(records)
    for chunk in chunks:
        if chunk[0] not in done:
            take(on_deep_stack(partial(_run_chunk, chunk, store.files, store.layout)))


def _cores() -> int:
    # Windows cannot wait for more than 61 processes.
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else min(os.cpu_count() or 1, 61)


def _in_processes(chunks: list[Sequence[Path]], processes: int, workspace: Workspace) -> Iterator[_Records]:
    """Ends early where processes cannot start or are killed, and leaves the rest to the caller."""
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
    from multiprocessing import get_context

    context = get_context("fork" if sys.platform == "linux" else "spawn")
    if context.get_start_method() == "spawn":
        # A new interpreter would look for its modules in the working folder, among the project's files.
        os.environ["PYTHONSAFEPATH"] = "1"
    try:
        pool = ProcessPoolExecutor(processes, context, initializer=_start_worker, initargs=(*workspace, processes))
    except (OSError, NotImplementedError):
        return
    try:
        yield from pool.map(_run_in_worker, chunks)
    except (BrokenExecutor, OSError):
        return
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(folders: Sequence[Path], python: Path | None, processes: int) -> None:
    global _worker
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    files = Files(processes)
    _worker = files, Layout(files, folders, python)


def _end_with_parent() -> None:
    """The workers of a killed parent would wait for more work for ever."""
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
        os._exit(1)


def _run_in_worker(chunk: Sequence[Path]) -> _Records:
    assert _worker is not None
    return on_deep_stack(partial(_run_chunk, chunk, *_worker))


def _run_chunk(chunk: Sequence[Path], files: Files, layout: Layout) -> _Records:
    # Left alone, the collector would search the same trees for cycles again and again.
    collecting = gc.isenabled()
    gc.disable()
    try:
        records = {}
        for path in chunk:
            run = run_program(path, files, layout)
            records[path], reads = encoded(run), run.reads
            del run  # Or what it holds would be frozen below.
            if has_dropped := files.trim(reads):
                gc.unfreeze()
            gc.collect(2 if has_dropped else 0)
            gc.freeze()
        return records
    finally:
        gc.unfreeze()  # Into the oldest generation, which is seldom searched.
        if collecting:
            gc.enable()
