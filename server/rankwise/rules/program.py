"""Runs the analysis once, and every rule on its facts."""

import importlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache

from rankwise.analysis.entry_points import analyse
from rankwise.analysis.facts import Facts
from rankwise.analysis.project import Project
from rankwise.analysis.queries import mentions_in
from rankwise.libraries import index
from rankwise.rules.catalogue import RULES
from rankwise.rules.finding import Finding, Outcome, is_call
from rankwise.rules.notes import notes
from rankwise.source.source import Source

_MOST_OTHER_CALLS = 3
_GRAVITY = ("hint", "warning", "error")


@cache
def _checks() -> dict[str, Callable[[Facts], Iterable[Finding]]]:
    modules = {name: f"rankwise.rules.{rule.family}.{name.replace('-', '_')}" for name, rule in RULES.items()}
    return {name: importlib.import_module(module).check for name, module in modules.items()}


def check_program(entry: Source, project: Project) -> Outcome:
    facts = analyse(entry, project)
    outcome = Outcome(notes=notes(facts), distributed=facts.distributed, limits=list(facts.limits.values()))
    outcome.imported = _imported(entry)
    called = {function for root in facts.roots for function in root.called}
    # What a program of one process, or a test, does with a function says nothing of what a job does with it.
    if not facts.is_test:
        outcome.called = {function for root in facts.roots if root.evidence for function in root.called}
    for name, check in _checks().items() if facts.roots else ():
        try:
            found = (each for each in check(facts) if each.assumed_call not in called)
            outcome.findings += _one_per_place(
                each for each in found if not facts.is_test or project.is_test(each.source)
            )
        except Exception as error:  # One rule's fault must not cost the findings of the others.
            outcome.failures.append(f"{name}: {type(error).__name__}: {error}")
    facts.diagrams.forget_results()  # That is quicker than leaving them to the collector.
    return outcome


def _imported(entry: Source) -> set[str]:
    everything = list(mentions_in(entry))
    imports = {
        name: each
        for mentions in everything
        for name, each in mentions.imports.items()
        if each.level or each.module.partition(".")[0] not in index.PACKAGES
    }
    chains = [chain for mentions in everything for chain in mentions.chains if chain[0] in imports]
    names = {part for each in imports.values() for part in (each.module.rpartition(".")[2], *each.chain)}
    names.update(part for chain in chains for part in chain[1:])
    # A module that is handed on whole can be asked for anything.
    return names | {"*" for chain in chains if len(chain) == 1 and not imports[chain[0]].chain}


def _one_per_place(findings: Iterable[Finding]) -> Iterator[Finding]:
    """A place may be reached in several ways. The gravest counts, with the fixes that suit them all."""
    by_place: dict[object, list[Finding]] = {}
    for each in findings:
        by_place.setdefault((each.source.path, each.span), []).append(each)
    for group in by_place.values():
        best = max(group, key=lambda each: (each.assumed_call is None, _GRAVITY.index(each.severity)))
        offers = [[other for each in group for other in each.fixes if other.title == fix.title] for fix in best.fixes]
        fixes = [min(same, key=lambda fix: fix.safe) for same in offers if len(same) >= len(group)]
        # Other calls of the function that it stands in, which are as wrong.
        callers = (
            place for each in group if each.severity == best.severity for place in [*filter(is_call, each.related)][:1]
        )
        related = (
            *best.related,
            *[*dict.fromkeys(each for each in callers if each not in best.related)][:_MOST_OTHER_CALLS],
        )
        yield replace(best, fixes=tuple(fixes), related=related)
