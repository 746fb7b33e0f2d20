"""Writes docs/rules.md, the index of the rules' pages: `python tools/rule_index.py`."""

from itertools import groupby
from pathlib import Path

from rankwise.rules.catalogue import RULES, Rule
from rankwise.rules.pages import page, page_path

INDEX = Path(__file__).parent.parent / "docs" / "rules.md"

INTRODUCTION = """\
<!-- Written by tools/rule_index.py from the rules' pages. Edit those, then run it. -->

# Rules

Each name links to the rule's page, which `rankwise rule NAME` also prints. [Settings](settings.md) says how to choose
rules, change their severity and suppress a finding.

- An **error** will crash, hang or train wrong. A **warning** will under common settings. A **hint** never fails a
  check. The table gives the usual severity; a finding may have another where the evidence is stronger or weaker.
- `rankwise check --fix` applies the **safe** fixes, which cannot change a correct program. `--unsafe-fixes` adds the
  **unsafe** ones. The table gives the fix for the page's example; the page says when it differs.
"""


def row(rule: Rule) -> str:
    link = f"[{rule.name}](../server/rankwise/rules/{rule.family}/{page_path(rule.name).name})"
    return f"| {link} | {rule.severity} | {page(rule.name).quick_fix or ''} | {page(rule.name).summary} |"


def render() -> str:
    lines = [INTRODUCTION]
    for family, rules in groupby(RULES.values(), key=lambda rule: rule.family):
        heading = family.replace("_", " ").capitalize()
        lines += [f"## {heading}", "", "| Rule | Severity | Fix | Reports |", "|---|---|---|---|", *map(row, rules), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    INDEX.write_text(render(), encoding="utf-8")
