"""What to tell the user about a fix that is unsafe, or missing. Each rule's page says that, under "Fix safety"."""

import re

from rankwise.fixes.fix import Fix
from rankwise.rules.catalogue import RULES
from rankwise.rules.finding import Finding
from rankwise.rules.pages import page

_CHECK = re.compile(r"\b[Cc]heck (that .*?)\.(?: |$)")
_NO_FIX = re.compile(r"(There is no quick fix\b.*)")


def title_of(finding: Finding, fix: Fix, warning: str = "") -> str:
    """That of an unsafe fix ends in `warning`, and what to check."""
    if fix.safe:
        return fix.title
    return f"{fix.title} ({warning}check {fix.check or _from_page(finding.rule, _CHECK) or 'the result'})"


def why_no_fix(finding: Finding) -> str:
    """Whole sentences."""
    return _from_page(finding.rule, _NO_FIX) or "There is no quick fix for code of this form."


def _from_page(rule: str, pattern: re.Pattern[str]) -> str | None:
    paragraphs = page(rule).sections["Fix safety"].split("\n\n") if rule in RULES else []
    return next((match[1] for each in paragraphs if (match := pattern.search(" ".join(each.split())))), None)
