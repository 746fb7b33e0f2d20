import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.job.processes import Marked
from tests.waiting import PATIENCE, until


class Watched:
    """A real `rankwise run`."""

    def __init__(self, folder):
        self.folder, self.processes = folder, Marked()
        self.process = None

    def start(self, *command, options=(), prefix=(), variables=None, **popen):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = {**os.environ, "PATH": path, "CUDA_VISIBLE_DEVICES": "", **(variables or {})}
        words = [*prefix, sys.executable, "-m", "rankwise", "run", "--report", "report.json", *options, "--", *command]
        with (self.folder / "out").open("w") as out, (self.folder / "errors").open("w") as errors:
            self.process = subprocess.Popen(
                words,
                cwd=self.folder,
                env=environment | self.processes.variables,
                **{"stdin": subprocess.DEVNULL, "stdout": out, "stderr": errors, **popen},
            )

    def wait(self):
        code = self.process.wait(PATIENCE)
        assert "internal error" not in self.errors.lower(), self.errors
        return code

    def run(self, *command, **how):
        self.start(*command, **how)
        return self.wait()

    def wait_for(self, text):
        until(lambda: text in self.out + self.errors or self.process.poll() is not None, text)
        assert text in self.out + self.errors

    @property
    def out(self):
        return (self.folder / "out").read_text()

    @property
    def errors(self):
        return (self.folder / "errors").read_text()

    @property
    def report(self):
        return json.loads((self.folder / "report.json").read_text())

    @property
    def places(self):
        return [(rank["collective"], rank["stack"][0]["row"]) for rank in self.report["ranks"]]


@pytest.fixture
def job(tmp_path):
    watched = Watched(tmp_path)
    yield watched
    watched.processes.kill()
    if watched.process:
        watched.process.wait()
