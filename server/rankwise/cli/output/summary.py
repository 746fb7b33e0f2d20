"""The lines after the findings, the table of `--statistics`, and the progress line."""

import json
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from rankwise.checker.fixing import automatic_fixes
from rankwise.checker.report import Report, not_followed
from rankwise.cli.output.terminal import Terminal, counted, short
from rankwise.rules.finding import Finding

_QUIET_SECONDS = 0.5


def summary(reports: Sequence[Report], findings: Sequence[Finding]) -> Iterator[str]:
    severities = Counter(finding.severity for finding in findings)
    counts = [counted(severities[name], name) for name in ("error", "warning", "hint") if severities[name]]
    checked = sum(report.source is not None for report in reports)
    distributed = sum(report.distributed for report in reports)
    yield (
        f"Found {', '.join(counts) or 'nothing'}. Checked {counted(checked, 'file')}; "
        f"distributed code was recognised in {distributed:,}."
    )
    yield from not_followed((hit for report in reports for hit in report.limits), short)
    parsing = [one for report in reports if not report.syntax_errors for one in report.findings]
    safe, fixable = (sum(bool(automatic_fixes(one, unsafe)) for one in parsing) for unsafe in (False, True))
    offers = [f"{safe} with --fix"] if safe else []
    offers += [f"{fixable - safe} with --fix --unsafe-fixes"] if fixable > safe else []
    if offers:
        yield f"Fixable: {', and another '.join(offers)}."


def statistics(findings: Sequence[Finding], as_json: bool) -> list[str]:
    counts = sorted(Counter(finding.rule for finding in findings).items(), key=lambda item: (-item[1], item[0]))
    if as_json:
        return [json.dumps([{"rule": rule, "count": count} for rule, count in counts], indent=2)]
    return [f"{count:>{len(str(counts[0][1]))}}  {rule}" for rule, count in counts]


class Progress:
    """Shows only on a terminal, and only if the run is slow enough to wonder about."""

    def __init__(self) -> None:
        self._is_terminal = Terminal(sys.stderr).width is not None
        self._start = time.monotonic()
        self._shown = ""

    def __call__(self, done: int, total: int) -> None:
        if self._is_terminal and time.monotonic() - self._start > _QUIET_SECONDS:
            self._write(f"Checking: {done:,} of {total:,} files")

    def clear(self) -> None:
        if self._shown:
            self._write("")

    def _write(self, text: str) -> None:
        sys.stderr.write(f"\r{text:<{len(self._shown)}}\r")
        sys.stderr.flush()
        self._shown = text
