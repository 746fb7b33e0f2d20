"""A real `rankwise run`, as the tests drive it."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.runtime.backends import Backend
from tests.runtime.processes import Marked
from tests.waiting import PATIENCE, until

ROOT = Path(__file__).parents[2]
GLOO = Backend("gloo")


class Watched:
    def __init__(self, folder, backend=GLOO):
        self.folder, self.backend, self.processes = folder, backend, Marked()
        self.process = None

    def start(self, *command, options=(), prefix=(), variables=None, program=("-m", "rankwise"), **popen):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = {**os.environ, "PATH": path, "CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": str(ROOT)}
        environment |= self.backend.variables | (variables or {})
        words = [*prefix, sys.executable, *program, "run", "--report", "report.json", *options, "--", *command]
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

    def wait_for_report(self, *texts):
        """The report that has these texts. Under load, one on a slow start may come first."""

        def wanted():
            is_over = self.process.poll() is not None
            report = self.report if (self.folder / "report.json").exists() else {"text": ""}
            found = all(text in report["text"] for text in texts)
            assert found or not is_over, f"never reported: {texts}"
            return found and report

        return until(wanted, texts)

    def tell(self):
        (self.folder / "go").touch()

    def close(self):
        self.processes.kill()
        if self.process:
            self.process.wait()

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
