"""SARIF 2.1.0, for code scanning services."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from rankwise import __version__
from rankwise.cli.output.terminal import Terminal
from rankwise.cli.rule import explanation
from rankwise.rules.catalogue import RULES
from rankwise.rules.finding import Finding
from rankwise.source.source import Source, Span

_LEVELS = {"error": "error", "warning": "warning", "hint": "note"}
_ROOT = "%SRCROOT%"


def show(findings: Sequence[Finding], terminal: Terminal) -> None:
    rules = sorted({finding.rule for finding in findings})
    run = {
        "tool": {"driver": {"name": "Rankwise", "version": __version__, "rules": [_rule(name) for name in rules]}},
        "originalUriBaseIds": {_ROOT: {"uri": Path.cwd().as_uri().removesuffix("/") + "/"}},
        "columnKind": "unicodeCodePoints",
        "results": [_result(finding, rules.index(finding.rule)) for finding in findings],
    }
    log = {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}
    terminal.print(json.dumps(log, indent=2))


def _rule(name: str) -> dict[str, Any]:
    summary, markdown = explanation(name)
    return {
        "id": name,
        "shortDescription": {"text": summary},
        "fullDescription": {"text": summary},
        "help": {"text": markdown, "markdown": markdown},
        "defaultConfiguration": {"level": _LEVELS[RULES[name].severity if name in RULES else "error"]},
    }


def _result(finding: Finding, rule_index: int) -> dict[str, Any]:
    return {
        "ruleId": finding.rule,
        "ruleIndex": rule_index,
        "level": _LEVELS[finding.severity],
        "message": _message(finding.message, finding.source, finding.span),
        "locations": [_location(finding.source, finding.span)],
        "relatedLocations": [
            {"id": index, "message": _message(one.message, one.source, one.span), **_location(one.source, one.span)}
            for index, one in enumerate(finding.related)
        ],
    }


def _message(text: str, source: Source, span: Span) -> dict[str, str]:
    return {"text": f"In {source.label(span.line)}: {text}" if source.cells else text}


def _location(source: Source, span: Span) -> dict[str, Any]:
    path, here = source.path, Path.cwd()
    artifact = {"uri": path.as_uri()}
    if path.is_relative_to(here):
        artifact = {"uri": quote(path.relative_to(here).as_posix(), errors="surrogateescape"), "uriBaseId": _ROOT}
    # A cell's rows are not lines of the notebook's file.
    region = {"startLine": 1}
    if not source.cells:
        region = {"startLine": span.line, "endLine": span.end_line}
        region |= {"startColumn": span.column + 1, "endColumn": span.end_column + 1}
    return {"physicalLocation": {"artifactLocation": artifact, "region": region}}
