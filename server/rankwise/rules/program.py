"""Runs the analysis once, and every rule on its facts."""

import importlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache

from rankwise.analysis.entry_points import analyse
from rankwise.analysis.facts import Facts
from rankwise.analysis.project import Project
from rankwise.rules.catalogue import RULES
from rankwise.rules.finding import Finding, Outcome
from rankwise.rules.notes import notes
from rankwise.source.source import Source

_GRAVITY = ("hint", "warning", "error")


@cache
def _checks() -> dict[str, Callable[[Facts], Iterable[Finding]]]:
    modules = {name: f"rankwise.rules.{rule.family}.{name.replace('-', '_')}" for name, rule in RULES.items()}
    return {name: importlib.import_module(module).check for name, module in modules.items()}


def check_program(entry: Source, project: Project) -> Outcome:
    facts = analyse(entry, project)
    outcome = Outcome(notes=notes(facts), distributed=facts.distributed, limits=list(facts.limits.values()))
    called = {function for root in facts.roots for function in root.called}
    # What a program of one process, or a test, does with a function says nothing of what a job does with it.
    if not project.is_test(entry):
        outcome.called = {function for root in facts.roots if root.evidence for function in root.called}
    for name, check in _checks().items() if facts.roots else ():
        try:
            outcome.findings += _one_per_place(each for each in check(facts) if each.assumed_call not in called)
        except Exception as error:  # One rule's fault must not cost the findings of the others.
            outcome.failures.append(f"{name}: {type(error).__name__}: {error}")
    return outcome


def _one_per_place(findings: Iterable[Finding]) -> Iterator[Finding]:
    """A place may be reached in several ways. The gravest counts, with the fixes that suit them all."""
    by_place: dict[object, list[Finding]] = {}
    for each in findings:
        by_place.setdefault((each.source.path, each.span), []).append(each)
    for group in by_place.values():
        best = max(group, key=lambda each: (each.assumed_call is None, _GRAVITY.index(each.severity)))
        fixes = [
            replace(fix, safe=all(other.safe for each in group for other in each.fixes if other.title == fix.title))
            for fix in best.fixes
            if all(any(other.title == fix.title for other in each.fixes) for each in group)
        ]
        yield replace(best, fixes=tuple(fixes))
