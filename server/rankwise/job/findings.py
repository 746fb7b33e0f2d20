"""Asks the checker what in the source may explain a hang or a failure."""

import asyncio
import contextlib
import os
import threading
import time
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from rankwise.job.report import Report

Finding = dict[str, Any]

_MOST_FILES = 60
_ALSO_HANG = ("unwrapped-training", "prepare-order-mismatch")
_BY_CAUSE = {"unpicklable": ("collator-holds-model", "unpicklable-worker-callable")}
_OUT_OF_STEP = ("size-mismatch", "peer-exited", "timeout")


class Search:
    """Checks files in the background. A large project may take longer than anyone would wait for a report."""

    def __init__(self, files: Iterable[str], cwd: Path) -> None:
        self._found: list[Finding] = []
        self._done = threading.Event()
        self._files = dict.fromkeys(files)
        paths = [Path(file) for file in self._files if os.path.isfile(file)][:_MOST_FILES]
        threading.Thread(target=self._check, args=(paths, cwd), daemon=True).start()

    def covers(self, files: Iterable[str]) -> bool:
        return self._files.keys() >= set(files)

    def _check(self, paths: list[Path], cwd: Path) -> None:
        # The report is worth having without findings.
        with contextlib.suppress(Exception):
            from rankwise.checker.checker import Checker
            from rankwise.checker.report import as_json

            checker = Checker(folders=[cwd])
            for path in paths:
                self._found += map(as_json, checker.check(path).findings)
        self._done.set()

    async def found(self, within: float) -> list[Finding]:
        deadline = time.monotonic() + within
        while not self._done.is_set() and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        return list(self._found)


def relevant(findings: Sequence[Finding], report: Report) -> list[Finding]:
    """Those that could explain this verdict, the likeliest first."""
    from rankwise.rules.catalogue import RULES

    hangs = [name for name, rule in RULES.items() if rule.family == "hangs" or name in _ALSO_HANG]
    lines = {(Path(frame.filename).resolve(), frame.row) for each in report.statuses for frame in each.snapshot.stack}
    cause = report.details.get("cause")
    # The line where a rank is stuck is often not the bug, so a sure hang admits findings anywhere.
    anywhere: Collection[str] = (
        hangs if report.verdict == "deadlock" or cause in _OUT_OF_STEP else _BY_CAUSE.get(cause or "", ())
    )

    def on_a_stack(finding: Finding) -> bool:
        rows = range(finding["location"]["row"], finding["end_location"]["row"] + 1)
        return any((Path(finding["filename"]), row) in lines for row in rows)

    def fits(finding: Finding) -> bool:
        if finding["rule"] in anywhere:
            return True
        return (
            on_a_stack(finding)
            and finding["severity"] == "error"
            and (report.verdict == "failure") != (finding["rule"] in hangs)
        )

    order = ("error", "warning", "hint")
    return sorted(
        filter(fits, findings), key=lambda finding: (not on_a_stack(finding), order.index(finding["severity"]))
    )
