"""`rankwise rule`: explains one rule, or lists them."""

import argparse
import sys
from itertools import groupby

from rankwise.checker.names import ALL, SELECTORS, SYNTAX_ERROR, unknown_rule
from rankwise.cli.output.terminal import Terminal, printing
from rankwise.rules.catalogue import RULES
from rankwise.rules.pages import page

_SYNTAX_ERROR_SUMMARY = "Python cannot parse the file."
_SYNTAX_ERROR_PAGE = f"""\
# {SYNTAX_ERROR}

{_SYNTAX_ERROR_SUMMARY} The broken statement is left out and the rest is checked, but `--fix` leaves the file alone.

Rankwise uses the parser of the Python that runs it. If the file has newer syntax, run Rankwise with that Python.
"""
_DIFF_STYLES = {"-": "removed", "+": "added"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="a rule to explain, or a family to list")


def execute(arguments: argparse.Namespace) -> int:
    return printing(lambda: _show(arguments.name or ALL))


def _show(name: str) -> int:
    if name not in SELECTORS:
        Terminal(sys.stderr).complain("error", unknown_rule(name))
        return 2
    if name in RULES or name == SYNTAX_ERROR:
        _explain(name, Terminal(sys.stdout))
    else:
        _list(SELECTORS[name], Terminal(sys.stdout))
    return 0


def explanation(name: str) -> tuple[str, str]:
    """A rule in one line, and its page."""
    if name == SYNTAX_ERROR:
        return _SYNTAX_ERROR_SUMMARY, _SYNTAX_ERROR_PAGE
    return page(name).summary, page(name).markdown


def _explain(name: str, terminal: Terminal) -> None:
    in_code = False
    for line in explanation(name)[1].splitlines():
        in_code ^= line.startswith("```")
        style = _DIFF_STYLES.get(line[:1]) if in_code else "bold" if line.startswith("#") else None
        terminal.print(terminal.paint(style, line) if style else line)


def _list(names: frozenset[str], terminal: Terminal) -> None:
    width = max(map(len, names))
    for family, rules in groupby((rule for rule in RULES.values() if rule.name in names), lambda rule: rule.family):
        terminal.print(terminal.paint("bold", family.replace("_", "-")))
        for rule in rules:
            severity = terminal.paint(rule.severity, f"{rule.severity:<7}")
            terminal.print(f"  {rule.name:<{width}}  {severity}  {page(rule.name).summary}")
        terminal.print("")
    terminal.print("`rankwise rule NAME` explains one.")
