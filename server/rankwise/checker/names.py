"""The names that select rules, and what to say about a wrong name."""

from collections.abc import Iterable

from rankwise.rules.catalogue import RULES

SYNTAX_ERROR = "syntax-error"
ALL = "ALL"

SELECTORS: dict[str, frozenset[str]] = {name: frozenset([name]) for name in (*RULES, SYNTAX_ERROR)}
SELECTORS[ALL] = frozenset(RULES)
for _family in {rule.family for rule in RULES.values()}:
    SELECTORS[_family.replace("_", "-")] = frozenset(name for name, rule in RULES.items() if rule.family == _family)


def rules_named(selectors: Iterable[str]) -> frozenset[str]:
    return frozenset(rule for selector in selectors for rule in SELECTORS.get(selector, ()))


def unknown(kind: str, name: str, known: Iterable[str], otherwise: str = "") -> str:
    """Says that a name is wrong, and which is nearest."""
    from difflib import get_close_matches

    choices = {choice.lower(): choice for choice in known}
    nearest = get_close_matches(name.lower(), choices, n=1) or [choice for choice in choices if name.lower() in choice]
    if name and nearest:
        return f"unknown {kind} `{name}`; did you mean `{choices[nearest[0]]}`?"
    return f"unknown {kind} `{name}`; {otherwise or 'expected one of ' + ', '.join(choices.values())}"


def unknown_rule(name: str) -> str:
    return unknown("rule", name, SELECTORS, "`rankwise rule` lists them")
