"""The names that select rules, and what to say about a wrong name."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from rankwise.rules.catalogue import RULES
from rankwise.source.source import Span

SYNTAX_ERROR = "syntax-error"
ALL = "ALL"

SELECTORS: dict[str, frozenset[str]] = {name: frozenset([name]) for name in (*RULES, SYNTAX_ERROR)}
SELECTORS[ALL] = frozenset(RULES)
for _family in {rule.family for rule in RULES.values()}:
    SELECTORS[_family.replace("_", "-")] = frozenset(name for name, rule in RULES.items() if rule.family == _family)


def rules_named(selectors: Iterable[str]) -> frozenset[str]:
    return frozenset(rule for selector in selectors for rule in SELECTORS.get(selector, ()))


@dataclass(frozen=True)
class Mistake:
    """In a suppression comment or a settings file."""

    message: str
    span: Span
    replacement: str | None = None
    """What was probably meant in place of the span's text."""


def nearest(name: str, known: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    choices = {choice.lower(): choice for choice in known}
    near = get_close_matches(name.lower(), choices, n=1) or [choice for choice in choices if name.lower() in choice]
    return choices[near[0]] if name and near else None


def unknown(kind: str, name: str, known: Collection[str]) -> str:
    """Says that a name is wrong, and which is nearest."""
    if meant := nearest(name, known):
        return f"unknown {kind} `{name}`; did you mean `{meant}`?"
    advice = "`rankwise rule` lists them" if kind == "rule" else f"expected one of {', '.join(known)}"
    return f"unknown {kind} `{name}`; {advice}"


def unknown_rule(name: str) -> str:
    return unknown("rule", name, SELECTORS)
