"""What one check adds to the closing line."""

from collections.abc import Sequence
from dataclasses import dataclass

_NAMES_SHOWN = 3


@dataclass(frozen=True)
class Outcome:
    verified: str | None = None
    unjudged: str | None = None
    """The reason. A check may have verified one part, and have left another."""


def quoted(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(f"`{name}`" for name in names[:_NAMES_SHOWN]) + more


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"
