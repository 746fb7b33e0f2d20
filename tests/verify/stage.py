"""Runs scenes on real ranks with the real checks, and compares each one's readings by themselves."""

import asyncio
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from rankwise.runtime.diagnosis.training.comparison import Comparison
from rankwise.runtime.node.job import Job, Listener
from rankwise.runtime.protocol.codec import decode
from rankwise.runtime.protocol.samples import Reading
from tests.waiting import PATIENCE

SCENES = Path(__file__).with_name("scenes.py")
ENVIRONMENT = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def row_of(mark):
    return next(row for row, line in enumerate(SCENES.read_text().splitlines(), 1) if line.endswith(f"# @{mark}"))


@dataclass
class Played:
    observations: list
    at_once: list
    """The kinds that did not have to wait for the end."""
    closing: str
    ranks: list

    @property
    def only(self):
        [observation] = self.observations
        return observation

    @property
    def gist(self):
        return [(each.kind, each.ranks, each.step) for each in self.observations]


class Stage(Listener):
    def __init__(self, python=sys.executable):
        self._loop, self._job, self._said, self._readings = asyncio.new_event_loop(), Job(self, verifies=True), [], []
        self._job.on_reading = lambda _, reading: self._readings.append(decode(Reading, reading))
        environment = self._loop.run_until_complete(self._job.open(ENVIRONMENT, (1, 2), False, None))
        pipe = subprocess.PIPE
        self._process = subprocess.Popen([python, SCENES], env=environment, stdin=pipe, stdout=pipe, text=True)

    def say(self, text):
        self._said.append(text)

    def play(self, scene):
        self._readings.clear()
        self._said.clear()
        print(scene, file=self._process.stdin, flush=True)
        ranks = self._loop.run_until_complete(asyncio.wait_for(self._until_over(), PATIENCE))
        assert not self._said
        comparison = Comparison(len(ranks), range(len(ranks)))
        at_once = [each.kind for reading in self._readings for each in comparison.add(reading, 0)]
        comparison.finish()
        return Played(comparison.made, at_once, comparison.closing_line(), ranks)

    async def _until_over(self):
        ranks = json.loads(await asyncio.to_thread(self._process.stdout.readline))
        assert ranks, [rank.raised.traceback for rank in self._job.ranks if rank.raised]
        while sum(each.last_step is not None for each in self._readings) < len(ranks) and not self._said:
            await asyncio.sleep(0.01)
        return ranks

    def close(self):
        self._process.kill()
        self._process.communicate()
        self._job.close()
        self._loop.run_until_complete(asyncio.sleep(0.05))
        self._loop.close()
