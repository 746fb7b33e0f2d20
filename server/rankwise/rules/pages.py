"""Each rule's page: the one source of `rankwise rule`, the hover, the docs and the example tests.

A page is a title, a one-sentence summary and the `SECTIONS`. Its example is one `diff` block that holds a whole script.
"""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from rankwise.rules.catalogue import RULES

SECTIONS = ("What happens", "Why", "Example", "Fix", "Fix safety")

_HEADING = re.compile(r"^## (.+)\n", re.MULTILINE)
_DIFF = re.compile(r"^```diff\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Page:
    markdown: str

    @property
    def summary(self) -> str:
        """The sentence under the title, as one line of Markdown."""
        return " ".join(self.markdown.split("\n\n")[1].split())

    @property
    def sections(self) -> dict[str, str]:
        _, *parts = _HEADING.split(self.markdown)
        return {heading: body.strip() for heading, body in zip(parts[::2], parts[1::2], strict=True)}

    @property
    def brief(self) -> str:
        """What fits in a hover: Markdown with no title, headings or example."""
        sections = self.sections
        return f"{self.summary}\n\n{sections['What happens']}\n\n**Fix:** {sections['Fix']}"

    @property
    def quick_fix(self) -> Literal["safe", "unsafe"] | None:
        """What the example's preferred quick fix is, if it has one: the first word of "Fix safety"."""
        safety = self.sections["Fix safety"]
        return "safe" if safety.startswith("Safe") else "unsafe" if safety.startswith("Unsafe") else None

    @property
    def bad(self) -> str:
        """The example with its pitfall."""
        return self._script(without="+")

    @property
    def fixed(self) -> str:
        """The example once it is mended."""
        return self._script(without="-")

    def _script(self, without: str) -> str:
        (diff,) = _DIFF.findall(self.sections["Example"])
        return "".join(f"{line[1:]}\n" for line in diff.splitlines() if not line.startswith(without))


def page_path(name: str) -> Path:
    return Path(__file__).parent / RULES[name].family / f"{name.replace('-', '_')}.md"


@cache
def page(name: str) -> Page:
    """The page of a rule in `RULES`; any other name raises `KeyError`."""
    return Page(page_path(name).read_text(encoding="utf-8"))
