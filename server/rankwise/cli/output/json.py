"""A list of findings for other programs."""

import json
from collections.abc import Sequence

from rankwise.checker.report import as_json
from rankwise.cli.output.terminal import Terminal
from rankwise.rules.finding import Finding


def show(findings: Sequence[Finding], terminal: Terminal) -> None:
    terminal.print(json.dumps([as_json(finding) for finding in findings], indent=2))
