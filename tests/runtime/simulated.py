"""Nodes whose watchers and folder are real, and whose ranks are made up. Many fit into one process."""

import asyncio
import time
from dataclasses import replace

from rankwise.runtime.node.job import Job, Listener
from rankwise.runtime.node.link import Link
from rankwise.runtime.node.rank import Rank
from rankwise.runtime.protocol.messages import Arrival, ProcessId
from rankwise.runtime.protocol.snapshot import Look
from rankwise.runtime.sharing.watch import SharedWatch, Sharing


class SimulatedRank(Rank):
    """It advances until it is given a look to stand at."""

    def __init__(self, host, number, world_size):
        arrival = Arrival(0, number, world_size, None, "", debugged=False, launched=True)
        super().__init__(ProcessId(host, 1 + number), arrival, Link(None), print)
        self._standing, self._since, self._beat = None, 0.0, 0

    def stand(self, look):
        self._standing, self._since, self._beat = look, time.monotonic(), self._beat + 1

    async def observe(self, depth, even_if_busy=False):
        self._beat += self._standing is None
        quiet_for = time.monotonic() - self._since if self._standing else 0.0
        deep = self._standing and depth != "counters"
        self.look = replace(self._standing if deep else Look(), quiet_for=quiet_for, beat=self._beat)

    async def ask(self, request):
        return []


class SimulatedNode(Listener):
    def __init__(self, folder, host, numbers, world_size, limits):
        self.printed, self.kept, self.said, self.has_report_at = [], [], [], None
        self.job = Job(self)
        self.job.ever_attached = True
        self.ranks = self.job.ranks = [SimulatedRank(host, number, world_size) for number in numbers]
        self.watch = SharedWatch(self.job, limits, folder, self._print, self._keep, Sharing(folder))
        self._task = asyncio.create_task(self.watch.run())

    def say(self, text):
        self.said.append(text)

    def _print(self, report):
        self.printed.append(report.text)
        self._keep(report)

    def _keep(self, report):
        self.has_report_at = self.has_report_at or time.monotonic()
        self.kept.append(report.as_json())

    def close(self):
        self._task.cancel()
        self.job.close()
