"""Has the checker read a job's source, in the background. A large project may take longer than a report can wait."""

import ast
import os
import threading
from collections.abc import Iterable
from pathlib import Path

from rankwise.runtime.diagnosis.report import Finding, Report
from rankwise.runtime.protocol.observations import Observation

_MOST_FILES = 60


class Search:
    def __init__(self, files: Iterable[str], cwd: Path) -> None:
        self.done = False
        self.problems: list[str] = []
        self._found: list[Finding] = []
        self._files = dict.fromkeys(files)
        paths = [Path(file) for file in self._files if os.path.isfile(file)][:_MOST_FILES]
        threading.Thread(target=self._check, args=(paths, cwd), daemon=True).start()

    def covers(self, files: Iterable[str]) -> bool:
        return self._files.keys() >= set(files)

    def _check(self, paths: list[Path], cwd: Path) -> None:
        try:
            if paths:
                # Here, because importing the checker takes time that a healthy job should not pay.
                from rankwise.checker.checker import Checker
                from rankwise.checker.report import as_json

                checker = Checker(folders=[cwd])
                for path in paths:
                    self._found += map(as_json, checker.check(path).findings)
        except Exception as error:  # The report is worth having without findings.
            self.problems.append(f"Cannot check the job's source for a cause: {error}")
        self.done = True

    def add_to(self, report: Report) -> Report:
        """With those of the findings so far that fit it."""
        if not self._found:
            return report
        from rankwise.runtime.diagnosis.findings import with_fitting_findings

        return with_fitting_findings(report, list(self._found), _function_at)

    def add_to_observation(self, observation: Observation) -> Observation:
        from rankwise.runtime.diagnosis.findings import with_fitting_finding

        return with_fitting_finding(observation, list(self._found))


def _function_at(filename: str, row: int) -> str:
    try:
        tree = ast.parse(Path(filename).read_bytes())
    except (OSError, SyntaxError, ValueError):  # It has been changed since the job read it.
        return ""
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    # The walk is breadth first, so the innermost comes last.
    return ["<module>", *(each.name for each in functions if each.lineno <= row <= (each.end_lineno or 0))][-1]
