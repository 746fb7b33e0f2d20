"""Turns a place that the analysis recorded into a finding."""

import ast
from collections.abc import Iterable
from typing import cast

from rankwise.analysis.facts import DistributedEvidence, Facts, Site
from rankwise.analysis.queries import Frame, Guard, Latent, Origin, objects
from rankwise.fixes.fix import Fix
from rankwise.libraries.vocabulary import Role
from rankwise.rules.catalogue import RULES
from rankwise.rules.finding import Finding, Related, Severity
from rankwise.rules.safety.claims import Doubt
from rankwise.rules.safety.verdicts import unless
from rankwise.source.source import Source, Span

_LONGEST_QUOTE = 40
_LONGEST_CHAIN = 6


def span_of(source: Source, node: ast.AST) -> Span:
    """Of a compound statement, only what heads it."""
    if isinstance(node, ast.If | ast.While):
        node = node.test
    elif isinstance(node, ast.For):
        node = node.iter
    span = source.span(cast(ast.expr, node))
    if isinstance(getattr(node, "body", None), list):
        return Span(span.line, span.column, span.line, len(source.lines[span.line - 1].rstrip()))
    return span


def quoted(source: Source, node: ast.AST | None, otherwise: str) -> str:
    """Short code in backticks, for a message."""
    text = source.segment(node) if isinstance(node, ast.expr) else ""
    return f"`{text}`" if 0 < len(text) <= _LONGEST_QUOTE and not {"\n", "`"} & set(text) else otherwise


def here(message: str, site: Site | Origin, node: ast.AST | None = None) -> Related:
    return Related(message, site.source, span_of(site.source, node or site.node))


def call_chain(site: Site) -> list[Related]:
    callers = list(site.callers())[:_LONGEST_CHAIN]
    return [
        Related(f"`{function.name}` is called here", source, span_of(source, node))
        for source, node, function in callers
    ]


def seen_from(site: Site, frame: Frame) -> tuple[Source, ast.AST, list[Related]]:
    """The call in `frame`, or in its nearest caller, that leads to the site; and the way from there."""
    outer = set()
    current: Frame | None = frame
    while current is not None:
        outer.add(current)
        current = current.caller
    source, node, inner = site.source, site.node, site.frame
    way: list[Related] = []
    while inner not in outer and inner.caller is not None and inner.call is not None:
        name = inner.function.name if inner.function else "it"
        way.insert(
            0,
            Related(
                f"`{name}` gets there through this call" if way else f"`{name}` does it here",
                source,
                span_of(source, node),
            ),
        )
        source, node, inner = inner.caller.scope.module.source, inner.call, inner.caller
    return source, node, way[-_LONGEST_CHAIN:]


def finding(
    rule: str,
    site: Site,
    message: str,
    *,
    node: ast.AST | None = None,
    source: Source | None = None,
    severity: Severity | None = None,
    related: Iterable[Related | None] = (),
    fixes: Iterable[Fix | None] = (),
    only_if: Latent | None = None,
) -> Finding:
    """With `only_if`, the fault needs more than reaching its place. It is then no error, and says what it needs."""
    severity = severity or RULES[rule].severity
    if severity == "error" and (only_if is not None or site.root.is_cut_short):
        severity = "warning"
    if only_if is not None:
        tests = [*only_if.causes[-1:], *only_if.uses[-1:]] if only_if.causes else []
        message += f" This happens only {f'if {_spelled(tests)}' if tests else 'on some paths to here'}."
        related = [
            *related,
            *(
                Related("it depends on this", each.decision.source, span_of(each.decision.source, each.decision.test))
                for each in tests
            ),
        ]
        fixes = [
            unless(fix, Doubt("that the two conditions can hold together")) if only_if.uses else fix for fix in fixes
        ]
    source = source or site.source
    span = span_of(source, node or site.node)
    others = [
        each for each in dict.fromkeys(related) if each is not None and (each.source, each.span) != (source, span)
    ]
    offered = tuple(fix for fix in fixes if fix is not None)
    return Finding(rule, severity, message, source, span, tuple(others), offered, site.root.assumed_call)


def _spelled(tests: list[Guard]) -> str:
    return " and ".join(
        f"{quoted(each.decision.source, each.decision.test, 'a test')} is {str(each.outcome).lower()}" for each in tests
    )


def weight_by_settings(facts: Facts, site: Site) -> Severity | None:
    """Like `weight`, for what is wrong inside a `Trainer`: its settings may show that it is meant for several ranks."""
    settings = (each.made for call in facts.calls[Role.TRAINER] for each in objects(call.value("args")) if each.made)
    is_several = any(name.startswith(("ddp_", "fsdp", "deepspeed")) for made in settings for name in made.named)
    usual = weight(site)
    return "warning" if usual and is_several else usual


def weight(site: Site) -> Severity | None:
    """For what is wrong only on several ranks: a warning, a hint if `Trainer` is the only sign of them, or nothing."""
    if site.evidence is DistributedEvidence.NONE or site.unit.may_be_alone:
        return None
    return "warning" if site.evidence is DistributedEvidence.DISTRIBUTED else "hint"
