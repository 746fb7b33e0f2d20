"""One line for each finding."""

from collections.abc import Sequence

from rankwise.cli.output.terminal import Terminal, position, printable
from rankwise.rules.finding import Finding


def show(findings: Sequence[Finding], terminal: Terminal) -> None:
    for finding in findings:
        place = terminal.paint("bold", position(finding.source, finding.span))
        label = terminal.paint(finding.severity, f"{finding.severity}[{finding.rule}]")
        terminal.print(f"{place}: {label} {printable(finding.message)}")
