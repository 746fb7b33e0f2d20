"""What the analysis needs to know about the files around a program. It does no I/O itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from rankwise.source.source import Source


@dataclass(frozen=True)
class Strategy:
    """One way in which the project is run."""

    name: Literal["ddp", "fsdp", "deepspeed"]
    origin: str
    """Where that is said, for messages: `configs/fsdp.yaml`, `pyproject.toml`."""
    sharded: bool = False
    """Whether parameters are split over the ranks: FSDP, or DeepSpeed's stage 3."""
    declared: bool = False
    """Whether the `strategies` setting names it, which declares every program of the project distributed."""


class Project(Protocol):
    def module(self, name: str, level: int, importer: Source) -> Source | None:
        """The module that `importer` means by a dotted name after `level` dots; `name` is empty in `from . import x`.

        Covers the project's own files and editable installs. A folder without `__init__.py` gives an empty source.
        """

    def installed_module(self, name: str, importer: Source) -> Source | None:
        """A module of an ordinarily installed package. Slow, so asked only for the bases of a project's class."""

    def strategies(self, program: Source) -> Sequence[Strategy]:
        """The strategies that the settings declare, or else those that the project's configuration files hold."""
