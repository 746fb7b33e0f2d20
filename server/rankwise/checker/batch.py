"""Runs many programs, on all cores where that pays."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from rankwise.checker.deep_stack import on_deep_stack
from rankwise.checker.files import Files
from rankwise.checker.layout import Layout
from rankwise.checker.runs import Run, run_program

# Each process parses the shared modules again, so a small project is quicker, and leaner, in one.
_PROGRAMS_PER_PROCESS = 150
_CHUNK = 30

Workspace = tuple[Sequence[Path], Path | None]
"""The folders and the interpreter from which a process builds its own layout."""

_worker: tuple[Files, Layout] | None = None


def run_all(
    paths: Sequence[Path],
    files: Files,
    layout: Layout,
    workspace: Workspace,
    progress: Callable[[int, int], None] | None,
) -> dict[Path, Run]:
    """The runs are detached."""
    chunks = [paths[start : start + _CHUNK] for start in range(0, len(paths), _CHUNK)]
    processes = 1 if files.buffers else min(_cores(), len(paths) // _PROGRAMS_PER_PROCESS)
    runs: dict[Path, Run] = {}

    def take(done: dict[Path, Run]) -> None:
        runs.update(done)
        if progress:
            progress(len(runs), len(paths))

    if processes > 1:
        for done in _in_processes(chunks, processes, workspace):
            take(done)
    for chunk in chunks:
        if chunk[0] not in runs:
            take(on_deep_stack(partial(_run_chunk, chunk, files, layout)))
    return runs


def _cores() -> int:
    # Windows cannot wait for more than 61 processes.
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else min(os.cpu_count() or 1, 61)


def _in_processes(chunks: list[Sequence[Path]], processes: int, workspace: Workspace) -> Iterator[dict[Path, Run]]:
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


def _run_in_worker(chunk: Sequence[Path]) -> dict[Path, Run]:
    assert _worker is not None
    return on_deep_stack(partial(_run_chunk, chunk, *_worker))


def _run_chunk(chunk: Sequence[Path], files: Files, layout: Layout) -> dict[Path, Run]:
    # Left alone, the collector would search the same trees for cycles again and again.
    collecting = gc.isenabled()
    gc.disable()
    try:
        runs = {}
        for path in chunk:
            run = runs[path] = run_program(path, files, layout).detached()
            if has_dropped := files.trim(run.reads):
                gc.unfreeze()
            gc.collect(2 if has_dropped else 0)
            gc.freeze()
        return runs
    finally:
        gc.unfreeze()  # Into the oldest generation, which is seldom searched.
        if collecting:
            gc.enable()
