"""A quick fix, whose edits are built only when somebody asks for them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rankwise.source.source import Edit, Source


@dataclass(frozen=True)
class Fix:
    """`safe` means that it cannot change a correct program. The edits do not overlap, and all belong to `source`."""

    title: str
    safe: bool
    source: Source
    build: Callable[[], Sequence[Edit]]
    entrances: tuple[str, ...] = ()
    """It is safe for one program's calls only, and not if another imports one of these names; `*` is any name."""
    check: str = ""
    """What to check before taking an unsafe fix, as in `that all ranks get here`. By default the rule's page says."""
