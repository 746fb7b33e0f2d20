"""Puts a script through the real checker, and holds every fix that it is offered to the guarantees of a fix.

`# expect: RULE` marks the line on which a warning or an error starts; `# expect: RULE hint` asks for one severity, and
commas separate several. Any other finding fails the test. The checker never sees the marks.
"""

import json
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import dedent

import pyflakes.checker
import pyflakes.messages

from rankwise.checker.checker import Checker
from rankwise.rules.catalogue import RULES
from rankwise.source.edits import applied
from tests.rules.twins import faulty_twin

_MARK = re.compile(r"(?m) *# expect: (.*)$")


@dataclass
class Checked:
    """The texts are those of the file with the first fix, less the opening if that is unchanged."""

    findings: list = field(default_factory=list)
    notes: list = field(default_factory=list)
    offers: list = field(default_factory=list)
    """Each fix, with the text that it alone gives."""
    fixed: str | None = None
    """The text after `--fix`."""
    fixed_unsafely: str | None = None

    def becomes(self, text):
        assert self.offers, "no fix is offered"
        assert self.fixed == tidy(text), f"--fix gives:\n{self.fixed}"

    def unsafely_becomes(self, text):
        assert self.offers, "no fix is offered"
        assert self.fixed_unsafely == tidy(text), f"--fix --unsafe-fixes gives:\n{self.fixed_unsafely}"

    def gains(self, text):
        """Once all fixes are applied, safe or not, the file holds this text."""
        assert self.offers, "no fix is offered"
        assert text in self.fixed_unsafely, f"--fix --unsafe-fixes gives:\n{self.fixed_unsafely}"

    def has_no_fix(self):
        assert not self.offers, f"a fix gives:\n{self.offers[0][1]}"

    def has_no_safe_fix(self):
        safe = [text for fix, text in self.offers if fix.safe]
        assert not safe, f"a safe fix gives:\n{safe[0]}"

    def says(self, *phrases):
        message = self.findings[0].message
        assert all(phrase in message for phrase in phrases), message
        return self

    def points_to(self, *pieces):
        """The first finding's related places include lines with these pieces of code."""
        lines = [one.source.lines[one.span.line - 1] for one in self.findings[0].related]
        assert all(any(piece in line for line in lines) for piece in pieces), lines
        return self


def tidy(text):
    return dedent(text).lstrip("\n").rstrip() + "\n" if text.strip() else ""


def check(script, /, opening="", broken=False, anywhere=None, **other_files):
    """A list is a notebook's cells, and another file's name gets `.py` unless it has a suffix.

    `broken` allows syntax errors. `anywhere` lists the rules of the findings, in place of marks.
    """
    opening = tidy(opening)
    files = {"train.ipynb": script} if isinstance(script, list) else {"train.py": opening + tidy(script)}
    files |= {name if "." in name else f"{name}.py": tidy(text) for name, text in other_files.items()}
    with TemporaryDirectory() as folder:
        project = _Project(Path(folder).resolve(), files, broken)
        reports = project.reports()
        findings = [finding for report in reports for finding in report.findings]
        if anywhere is None:
            project.require_marked(findings)
        else:
            assert [finding.rule for finding in findings] == anywhere, "\n".join(map(_described, findings)) or "missed"
        if not (findings or broken or isinstance(script, list)):
            project.require_faults_of_twin()
        checked = Checked(findings, [note for report in reports for note in report.notes])
        edits = [(finding, fix, project.checker.edits(fix)) for finding in findings for fix in finding.fixes]
        for finding, fix, its_edits in edits:
            after = applied(fix.source, its_edits)
            project.require_mended(fix.source, after, findings, finding.rule)
            checked.offers.append((fix, after.text.removeprefix(opening)))
        if edits:
            source = edits[0][1].source
            checked.fixed = project.settled(source, findings, unsafe=False).removeprefix(opening)
            all_safe = all(fix.safe for _, fix, _ in edits)
            checked.fixed_unsafely = (
                checked.fixed if all_safe else project.settled(source, findings, unsafe=True).removeprefix(opening)
            )
    return checked


def verdicts(script, /, **other_files):
    """The fixes that a project is offered, whatever its findings are."""
    files = {"train.py": tidy(script)}
    files |= {name if "." in name else f"{name}.py": tidy(text) for name, text in other_files.items()}
    with TemporaryDirectory() as folder:
        reports = _Project(Path(folder).resolve(), files, broken=False).reports()
    return [fix for report in reports for finding in report.findings for fix in finding.fixes]


def starting_with(opening):
    """A `check` for scripts that go on from these lines."""
    return partial(check, opening=opening)


class _Project:
    def __init__(self, folder, files, broken):
        self._broken = broken
        self._marks = []
        self._programs = []
        for name, content in files.items():
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, list):
                cells = [tidy(cell).rstrip() for cell in content]
                self._read_marks(path, "\n".join(cells))
                cells = [{"cell_type": "code", "source": _MARK.sub("", cell)} for cell in cells]
                text = json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5})
            else:
                self._read_marks(path, content)
                text = _MARK.sub("", content)
            path.write_text(text, encoding="utf-8")
            if path.suffix in (".py", ".ipynb"):
                self._programs.append(path)
        self.checker = Checker([folder])

    def reports(self):
        reports = [self.checker.check(path) for path in self._programs]
        for report in reports:
            assert not report.errors, report.errors
            assert self._broken or not report.syntax_errors, f"{report.syntax_errors[0].message}:\n{report.source.text}"
        return reports

    def require_marked(self, findings):
        unmet = list(self._marks)
        faults = []
        for finding in findings:
            place = (finding.source.path, finding.span.line, finding.rule)
            mark = next((mark for mark in unmet if mark[:3] == place and finding.severity in mark[3]), None)
            if mark:
                unmet.remove(mark)
            else:
                faults.append(f"unexpected {_described(finding)}")
        faults += [f"missed {rule} ({'/'.join(levels)}) at {path.name}:{line}" for path, line, rule, levels in unmet]
        assert not faults, "\n".join(faults)

    def require_faults_of_twin(self):
        path = self._programs[0]
        twin, planted = faulty_twin(path.read_text(encoding="utf-8"))
        self.checker.open(path, twin)
        found = self.checker.check(path).findings
        self.checker.close(path)
        missed = set(planted) - {finding.span.line for finding in found}
        assert not missed, f"silent about the faults on lines {sorted(missed)} of:\n{twin}"

    def require_mended(self, before, after, findings, rule=None):
        self.checker.open(after.path, _content(after))
        remaining = [finding for report in self.reports() for finding in report.findings]
        self.checker.close(after.path)
        old, new = Counter(one.rule for one in findings), Counter(one.rule for one in remaining)
        left = "\n".join([*map(_described, remaining), after.text])
        assert not new - old, f"the fix adds a finding:\n{left}"
        assert rule is None or new[rule] < old[rule], f"the fix leaves its finding:\n{left}"
        # Pasted code has unbound names already, and a fix may go on using them.
        unbound = _unbound(after) - _unbound(before)
        assert not unbound, f"the fix leaves {unbound} unbound:\n{after.text}"
        if not (self._broken or after.is_notebook):
            compile(after.text, "fixed", "exec")

    def settled(self, source, findings, unsafe):
        once = self.checker.fixed(source, unsafe, hints=True)
        assert not once.refusals, once.refusals
        self.require_mended(source, once.source, findings)
        twice = self.checker.fixed(once.source, unsafe, hints=True)
        assert twice.source.text == once.source.text, f"fixing again gives:\n{twice.source.text}"
        return once.source.text

    def _read_marks(self, path, text):
        for number, line in enumerate(text.split("\n"), 1):
            if mark := _MARK.search(line):
                for rule, *severity in (entry.split() for entry in mark[1].split(",")):
                    assert rule in RULES, f"there is no rule {rule}"
                    self._marks.append((path, number, rule, tuple(severity) or ("warning", "error")))


def _described(finding):
    line = finding.source.lines[finding.span.line - 1].strip()
    place = f"{finding.source.path.name}:{finding.span.line}"
    return f"{finding.rule} ({finding.severity}) at {place} `{line}`: {finding.message}"


def _content(source):
    return ["\n".join(source.lines[cell.first - 1 : cell.last]) for cell in source.cells] or source.text


def _unbound(source):
    # pyflakes writes on the tree that it is given.
    messages = pyflakes.checker.Checker(source.unparsed().tree).messages
    return {one.message_args[0] for one in messages if isinstance(one, pyflakes.messages.UndefinedName)}
