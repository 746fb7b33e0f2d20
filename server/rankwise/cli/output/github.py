"""Workflow commands, which GitHub Actions shows as annotations."""

import os
from collections.abc import Sequence
from pathlib import Path

from rankwise.checker.files import real
from rankwise.cli.output.terminal import Terminal, position, printable
from rankwise.rules.finding import Finding

_COMMANDS = {"error": "error", "warning": "warning", "hint": "notice"}


def show(findings: Sequence[Finding], terminal: Terminal) -> None:
    repository = real(Path(os.environ.get("GITHUB_WORKSPACE", ".")))
    for finding in findings:
        path, span = finding.source.path, finding.span
        properties: dict[str, object] = {
            "title": f"Rankwise ({finding.rule})",
            "file": (path.relative_to(repository) if path.is_relative_to(repository) else path).as_posix(),
        }
        # GitHub knows a notebook only as lines of JSON, and takes columns only within one line.
        if not finding.source.cells:
            properties |= {"line": span.line, "endLine": span.end_line}
            if span.line == span.end_line:
                properties |= {"col": span.column + 1, "endColumn": span.end_column + 1}
        lines = [f"{position(finding.source, span)}: {printable(finding.message)}"]
        lines += [f"{position(one.source, one.span)}: {printable(one.message)}" for one in finding.related]
        settings = ",".join(f"{name}={_property(str(value))}" for name, value in properties.items())
        terminal.print(f"::{_COMMANDS[finding.severity]} {settings}::" + "%0A".join(map(_data, lines)))


def _data(text: str) -> str:
    return printable(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
