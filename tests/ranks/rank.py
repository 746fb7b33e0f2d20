"""Runs a script in a freshly forked process, and publishes how it is doing."""

import linecache
import os
import pickle
import random
import sys
import threading
import time
import traceback
import types
from functools import partial
from pathlib import Path

import accelerate
import numpy
import torch
from torch._C._distributed_c10d import _dump_fr_trace

from tests.ranks.job import Rank
from tests.ranks.stand_ins import replace_hub, replace_wandb

POLL_SECONDS = 0.02


def published(board, index):
    try:
        return pickle.loads((board / f"{index}.status").read_bytes())
    except FileNotFoundError:
        return Rank()


def keep_connections_open():
    """gloo closes them when its group is freed, which can fail a peer that is still busy, or deadlock under load."""
    destroy = torch.distributed.destroy_process_group
    groups = []

    def destroy_process_group(group=None):
        groups.append(group or torch.distributed.group.WORLD)
        destroy(group)

    torch.distributed.destroy_process_group = destroy_process_group


class RankProcess:
    def __init__(self, job, index, board):
        self.job = job
        self.index = index
        self.board = board
        self.status = Rank()
        self.lock = threading.Lock()

    def run(self):
        folder = Path(self.job.script).parent
        os.chdir(folder)
        sys.path.insert(0, str(folder))
        sys.argv = [self.job.script]
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        main.__file__ = self.job.script

        # Real ranks start with different random states. Forked ones would share theirs, and hide faults.
        for seed in (random.seed, numpy.random.seed, torch.manual_seed):
            seed(1000 + self.index)
        keep_connections_open()
        replace_hub(self.record)
        replace_wandb(self.record)
        accelerate.notebook_launcher = partial(accelerate.notebook_launcher, use_port=os.environ["MASTER_PORT"])
        if self.job.launcher == "torchrun":
            sys.addaudithook(partial(self.watch_writes, folder))
            threading.Thread(target=self.watch_collectives, daemon=True).start()

        try:
            exec(compile(Path(self.job.script).read_text(), self.job.script, "exec"), vars(main))
            ending = {"state": "ok", "probe": eval(self.job.probe, vars(main))}
        except BaseException as error:
            traceback.print_exc()
            line = self.script_line(reversed(list(traceback.walk_tb(error.__traceback__))))
            ending = {"state": "raised", "error": f"{type(error).__name__}: {error}", "line": line}
        self.publish(**ending)

    def record(self, kind, target):
        self.status.effects.append((kind, target))

    def watch_writes(self, folder, event, args):
        if event != "open" or not isinstance(args[0], str | Path) or not args[2] & (os.O_WRONLY | os.O_RDWR):
            return
        path = Path(args[0]).absolute()
        if path.is_relative_to(folder):
            self.record("write", str(path.relative_to(folder)))
            if self.index == self.job.slow_writer:
                self.let_peer_overtake()

    def let_peer_overtake(self):
        """Makes this rank the slowest writer there can be, so that a race with a reader is lost every time."""
        self.publish()
        while (peer := published(self.board, 1 - self.index)).state == "running":
            if len(peer.collectives) > len(self.status.collectives):
                return
            time.sleep(POLL_SECONDS)

    def watch_collectives(self):
        while self.status.state == "running":
            time.sleep(POLL_SECONDS)
            self.publish()

    def publish(self, **ending):
        with self.lock:
            if self.status.state != "running":
                return
            # torch's flight recorder also holds the collectives that DDP starts from C++.
            entries = pickle.loads(_dump_fr_trace(True, False, False)).get("entries", [])
            self.status.collectives = [entry["profiling_name"].removeprefix("gloo:") for entry in entries]
            self.status.pending = next((at for at, entry in enumerate(entries) if not entry["retired"]), None)
            self.status.line = self.script_line(
                traceback.walk_stack(sys._current_frames()[threading.main_thread().ident])
            )
            vars(self.status).update(ending)
            draft = self.board / f"{self.index}.draft"
            draft.write_bytes(pickle.dumps(self.status))
            draft.replace(self.board / f"{self.index}.status")

    def script_line(self, frames_innermost_first):
        rows = (row for frame, row in frames_innermost_first if frame.f_code.co_filename == self.job.script)
        return linecache.getline(self.job.script, next(rows, 0) or 0).strip()
