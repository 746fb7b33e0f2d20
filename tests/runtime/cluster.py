"""Several real `rankwise run`, each as on a node of its own: with its own host name, clocks and output."""

import contextlib
import json
import os
import signal
from pathlib import Path

from rankwise.runtime.protocol.settings import free_port
from tests.runtime.watched import ROOT, Watched
from tests.waiting import until

WATCHER = "tests.runtime.scripts.watcher"
NODE = """\
import socket, time
socket.gethostname = lambda: "node{number}"
time.monotonic = lambda real=time.monotonic: real() + {leap}
time.time = lambda real=time.time: real() + {leap}
"""


class Cluster:
    def __init__(self, folder):
        self.folder, self.shared, self.nodes, self.port = folder, folder / "shared", [], free_port()

    def add(self, *command, options=(), variables=None, shared=True, program=("-m", WATCHER), **how):
        """The later a node, the earlier its clocks. No hang is reported unless the options ask for it."""
        number = len(self.nodes)
        node = Watched(self.folder / f"node{number}")
        node.folder.mkdir()
        (node.folder / "sitecustomize.py").write_text(NODE.format(number=number, leap=3600 * (9 - number)))
        self.nodes.append(node)
        variables = {"PYTHONPATH": f"{node.folder}{os.pathsep}{ROOT}", "CLUSTER": str(self.folder), **(variables or {})}
        options = (*(("--shared-dir", self.shared) if shared else ()), "--hang-after", "3600", *options)
        node.start(*command, options=options, variables=variables, program=program, **how)
        return node

    def torchrun(self, count, *program, ranks=1, options=()):
        variables = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        meeting = ("--master-addr", "127.0.0.1", "--master-port", str(self.port), "--nnodes", str(count))
        for number in range(count):
            own = ("--node-rank", str(number), "--nproc-per-node", str(ranks))
            self.add("torchrun", *meeting, *own, *program, options=options, variables=variables)

    def task(self, rank, count, code, **how):
        """One watcher for one rank without torch. `wait(name)` in its code waits for `tell(name)`."""
        script = self.folder / f"task{len(self.nodes)}.py"
        script.write_text(f"from tests.runtime.scripts.waiting import wait\n{code}\n")
        return self.add("env", f"RANK={rank}", f"WORLD_SIZE={count}", "python", script, **how)

    def tell(self, name="go"):
        (self.folder / name).touch()

    def leave_alone(self, node):
        """It need no longer wait for its peers."""
        (node.folder / "alone").touch()

    def wait(self, nodes=None):
        return [node.wait() for node in nodes or self.nodes]

    def wait_for_report(self, *texts, nodes=None):
        """The report that each node has."""
        return [node.wait_for_report(*texts) for node in nodes or self.nodes][-1]

    def wait_for_bulletins(self, count):
        until(lambda: len({name.split("-")[1] for name in self.bulletins}) >= count, "the bulletins")

    def kill(self, node):
        """As when the power fails: nothing on it sees anything else die."""
        for pid in node.processes.pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGSTOP)
        node.close()

    def close(self):
        for node in self.nodes:
            node.close()

    @property
    def bulletins(self):
        return [path.name for path in self.shared.glob("nodes/[!.]*")]

    @property
    def errors(self):
        return "".join(node.errors for node in self.nodes)

    def common_report(self, nodes=None):
        texts = {Path(node.folder, "report.json").read_text() for node in nodes or self.nodes}
        assert len(texts) == 1, self.errors
        return json.loads(texts.pop())
