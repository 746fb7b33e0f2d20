"""Imports the libraries once, then forks the processes of each job that arrives on stdin.

Importing torch and transformers takes seconds; a fork takes milliseconds. This process starts no thread and does no
tensor work, so it stays safe to fork.
"""

import contextlib
import gc
import importlib
import os
import pickle
import signal
import socket
import sys
import tempfile
import time
import traceback
from functools import partial
from pathlib import Path

from torch.distributed import TCPStore

from tests.ranks.job import can_never_finish
from tests.ranks.rank import POLL_SECONDS, RankProcess, published

PRELOADED = (
    "torch._dynamo",
    "torch.distributed.checkpoint.state_dict",
    "torch.distributed.fsdp",
    "transformers.models.gpt2.modeling_gpt2",
    "transformers.models.t5.modeling_t5",
    "transformers.trainer",
)
SETTLE_SECONDS = 0.3
"""How long a proven mismatch is watched, to see that the backend really waits and does not raise."""
GIVE_UP_SECONDS = 300


def fork(work, log):
    """Runs `work` in a new process group, which then stays alive: an exit would raise in a peer that is still busy."""
    if pid := os.fork():
        os.setpgid(pid, pid)
        return pid
    try:
        os.setpgid(0, 0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(output, 1)
        os.dup2(output, 2)
        _kept_alive = work()
        time.sleep(GIVE_UP_SECONDS)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def start_rank(job, index, board, port):
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), TMPDIR=str(board))
    tempfile.tempdir = None
    if job.launcher == "torchrun":
        os.environ.update(RANK=str(index), LOCAL_RANK=str(index), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
        os.environ.update(TORCHELASTIC_USE_AGENT_STORE="True", TORCHELASTIC_RESTART_COUNT="0")
    RankProcess(job, index, board).run()


def observe(board, index, pid):
    rank = published(board, index)
    # WNOWAIT leaves the zombie, so that its id is not reused before its group is killed.
    if rank.state == "running" and (end := os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
        rank.state = "killed"
        rank.error = f"exit {end.si_status}" if end.si_code == os.CLD_EXITED else signal.Signals(end.si_status).name
    return rank


def wait_for_outcome(board, pids):
    started = last_progress = time.monotonic()
    while True:
        ranks = [observe(board, index, pid) for index, pid in enumerate(pids)]
        running = [(rank, peer) for rank, peer in zip(ranks, reversed(ranks), strict=True) if rank.state == "running"]
        now = time.monotonic()
        if not running or now - started > GIVE_UP_SECONDS:
            return ranks
        if not all(can_never_finish(rank, peer) for rank, peer in running):
            last_progress = now
        elif now - last_progress > SETTLE_SECONDS:
            for rank, _ in running:
                rank.state = "hung"
            return ranks
        time.sleep(POLL_SECONDS)


def run(job):
    with contextlib.ExitStack() as stack:
        board = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))

        def start(work, name):
            pid = fork(work, board / f"{name}.log")
            stack.callback(os.waitpid, pid, 0)
            stack.callback(os.killpg, pid, signal.SIGKILL)
            return pid

        # Bound and held, the port goes to nobody else, yet a script that hosts its own store can still listen on it.
        reserved = stack.enter_context(socket.socket())
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        address = reserved.getsockname()
        if job.launcher == "torchrun":
            reserved.listen()
            start(partial(TCPStore, *address, is_master=True, master_listen_fd=reserved.fileno()), "store")

        count = 2 if job.launcher == "torchrun" else 1
        pids = [start(partial(start_rank, job, index, board, address[1]), index) for index in range(count)]
        ranks = wait_for_outcome(board, pids)
        for index, rank in enumerate(ranks):
            rank.output = (board / f"{index}.log").read_text(errors="replace")
        return ranks


def main():
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    for name in PRELOADED:
        importlib.import_module(name)
    gc.freeze()
    with contextlib.suppress(EOFError):
        while True:
            pickle.dump(run(pickle.load(sys.stdin.buffer)), answers)
            answers.flush()


if __name__ == "__main__":
    main()
