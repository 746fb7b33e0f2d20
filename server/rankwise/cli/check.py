"""`rankwise check`: finds pitfalls in scripts and notebooks, and fixes them."""

import argparse
import importlib
import os
import sys
from dataclasses import replace
from pathlib import Path

from rankwise.checker.cache import user_cache
from rankwise.checker.checker import Checker
from rankwise.checker.files import real
from rankwise.checker.fixing import automatic_fixes
from rankwise.checker.names import SELECTORS, unknown_rule
from rankwise.checker.report import Report
from rankwise.checker.settings import Overrides
from rankwise.cli.output.summary import Progress, statistics, summary
from rankwise.cli.output.terminal import Terminal, counted, printing
from rankwise.rules.finding import Finding
from rankwise.source.saved import Saved, SourceError, size_limit

_FORMATS = ("full", "concise", "json", "github", "sarif")
_FAILING = {"warning": ("error", "warning"), "error": ("error",)}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="files or folders, or - for standard input (default: .)")
    add("--select", type=_rules, action="extend", metavar="RULE,..", help="check only these rules or families")
    add("--ignore", type=_rules, action="extend", metavar="RULE,..", help="leave these rules or families out")
    add("--fix", action="store_true", help="apply the safe fixes")
    add("--unsafe-fixes", action="store_true", help="with --fix or --diff, apply unsafe fixes too")
    add("--diff", action="store_true", help="show what would change, and write nothing")
    add("--output-format", choices=_FORMATS, default="full", help="default: full")
    add("--stdin-filename", metavar="NAME", help="check standard input as if it were this file")
    add("--fail-on", choices=_FAILING, default="warning", help="the least severity that exits 1 (default: warning)")
    add("--statistics", action="store_true", help="count the findings of each rule instead of showing them")
    add("--add-ignore", action="store_true", help="add a comment that suppresses each present finding")
    add("--no-cache", action="store_true", help="neither read nor write the cache")
    parser.set_defaults(refuse=parser.error)


def execute(arguments: argparse.Namespace) -> int:
    if conflict := _conflict(arguments):
        arguments.refuse(conflict)
    return printing(lambda: _Command(arguments).run())


def _rules(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",") if name.strip()] or [""]
    for name in names:
        if name not in SELECTORS:
            raise argparse.ArgumentTypeError(unknown_rule(name))
    return names


def _conflict(arguments: argparse.Namespace) -> str | None:
    if (arguments.stdin_filename or "-" in arguments.paths) and arguments.paths not in ([], ["-"]):
        return "standard input cannot be checked together with other paths"
    if arguments.add_ignore and arguments.fix:
        return "--add-ignore cannot be used with --fix; run --fix first"
    if arguments.statistics and arguments.output_format in ("github", "sarif"):
        return f"--statistics has no {arguments.output_format} form"
    return None


class _Command:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self._reads_stdin = bool(arguments.stdin_filename) or arguments.paths == ["-"]
        self._named = [] if self._reads_stdin else [Path(os.path.abspath(path)) for path in arguments.paths or ["."]]
        overrides = Overrides(tuple(arguments.select) if arguments.select else None, tuple(arguments.ignore or ()))
        cache = None if arguments.no_cache else user_cache()
        self._checker = Checker([Path.cwd(), *filter(os.path.isdir, self._named)], overrides=overrides, cache=cache)
        self._stdin: Saved | None = None
        self._programs: dict[Path, Path] = {}
        self._problems: dict[str, str] = {}
        """Each message once, with its level."""
        self._stderr = Terminal(sys.stderr)

    def run(self) -> int:
        arguments = self._arguments
        self._gather()
        reports = self._check()
        rewrites = arguments.fix or arguments.diff or arguments.add_ignore
        # Standard output is for findings, unless it has to carry a diff or the new text.
        results = self._stderr if arguments.diff or (rewrites and self._reads_stdin) else Terminal(sys.stdout)
        remarks = results if arguments.output_format in ("full", "concise") else self._stderr
        changed = self._rewrite(reports) if rewrites else []
        if changed and not arguments.diff:
            reports = self._check()
        findings = [finding for report in reports for finding in self._findings(report)]
        if arguments.statistics:
            results.print(*statistics(findings, arguments.output_format == "json"))
        elif not arguments.diff:
            importlib.import_module(f"rankwise.cli.output.{arguments.output_format}").show(findings, results)
        sys.stdout.flush()
        for message, level in self._problems.items():
            self._stderr.complain(level, message)
        if rewrites:
            verbs = ("Suppressed", "Would suppress") if arguments.add_ignore else ("Fixed", "Would fix")
            what = f"{counted(sum(changed), 'finding')} in {counted(len(changed), 'file')}"
            remarks.print(f"{verbs[arguments.diff]} {what}.")
        remarks.print(*summary(reports, findings))
        if "error" in self._problems.values():
            return 2
        return int(any(finding.severity in _FAILING[arguments.fail_on] for finding in findings))

    def _gather(self) -> None:
        if self._reads_stdin:
            self._read_stdin(Path(os.path.abspath(self._arguments.stdin_filename or "stdin.py")))
        for path in self._named:
            if os.path.isdir(path):
                found = self._checker.discover(path)
                self._note("error", [*found.errors, *self._checker.settings(path / "*").errors])
                top = real(path)
                self._programs = {
                    key: path / met.relative_to(top) for key, met in found.programs.items()
                } | self._programs
            else:
                self._programs.setdefault(real(path), path)

    def _read_stdin(self, path: Path) -> None:
        data = sys.stdin.buffer.read(size_limit(path) + 1)
        try:
            self._stdin = Saved(real(path), data)
        except SourceError as error:
            self._note("error", [f"{path}: {error}"])
            # An editor replaces its buffer with what we print.
            if (self._arguments.fix or self._arguments.add_ignore) and not self._arguments.diff:
                sys.stdout.buffer.write(data + sys.stdin.buffer.read())
        else:
            self._checker.open(path, self._stdin.content)
            self._programs[real(path)] = path

    def _check(self) -> list[Report]:
        progress = Progress()
        try:
            reports = list(self._checker.check_all(sorted(self._programs, key=self._programs.__getitem__), progress))
        finally:
            progress.clear()
        for report in reports:
            name = self._programs[report.path]
            self._note("error", self._checker.settings(report.path).errors)
            self._note("error", [error.replace(f"{report.path}: ", f"{name}: ", 1) for error in report.errors])
            if source := report.source:
                mistakes = [f"{report.path}:{source.label(one.span.line)}: {one.message}" for one in report.mistakes]
                self._note("warning", mistakes)
        if not reports and "error" not in self._problems.values():
            why = "the settings exclude every file that was named" if self._programs else "no Python file was found"
            self._note("warning", [why])
        return reports

    def _findings(self, report: Report) -> list[Finding]:
        """In order, and under the name by which the user knows the file, which may be a link."""
        findings = sorted([*report.syntax_errors, *report.findings], key=lambda finding: finding.span)
        name = self._programs[report.path]
        if name == report.path or report.source is None:
            return findings
        source = report.source.unparsed(name)
        return [
            replace(
                finding,
                source=source,
                related=tuple(
                    replace(one, source=source) if one.source.path == report.path else one for one in finding.related
                ),
            )
            for finding in findings
        ]

    def _rewrite(self, reports: list[Report]) -> list[int]:
        """How many findings went from each file that changed."""
        from rankwise.checker.rewriting import read_checked, with_fixes, with_ignores
        from rankwise.checker.writing import replace_file
        from rankwise.cli.output import diff

        arguments = self._arguments
        counts = []
        for report in filter(self._has_work, reports):
            try:
                saved = self._stdin or read_checked(report)
                if arguments.add_ignore:
                    rewrite = with_ignores(report, saved)
                else:
                    rewrite = with_fixes(self._checker, saved, arguments.unsafe_fixes)
                self._note("warning", [f"{report.path}: {refusal}" for refusal in rewrite.refusals])
                if rewrite.after is saved:
                    continue
                if arguments.diff:
                    diff.show(saved, rewrite.after)
                if arguments.diff or self._stdin:
                    self._checker.open(report.path, rewrite.after.content)
                    self._stdin = self._stdin and rewrite.after
                else:
                    replace_file(report.path, saved.data, rewrite.after.data)
                    self._checker.changed(report.path)
                counts.append(rewrite.count)
            except SourceError as error:
                self._note("error", [f"{report.path}: it was left as it is: {error}"])
        if self._stdin and not arguments.diff:
            sys.stdout.buffer.write(self._stdin.data)
        return counts

    def _has_work(self, report: Report) -> bool:
        # With a mistyped `ignore`, say, we would change what the user meant to keep.
        if not report.findings or self._checker.settings(report.path).errors:
            return False
        unsafe = self._arguments.unsafe_fixes
        return self._arguments.add_ignore or any(automatic_fixes(finding, unsafe) for finding in report.findings)

    def _note(self, level: str, messages: list[str]) -> None:
        self._problems.update(dict.fromkeys(messages, level))
