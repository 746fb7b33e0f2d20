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
        Under the name of a library that has a table, it gives only a module that hides the library.
        """

    def installed_module(self, name: str, importer: Source) -> Source | None:
        """A module of an ordinarily installed package. Slow, so asked only for the bases of a project's class."""

    def strategies(self, program: Source) -> Sequence[Strategy]:
        """The strategies that the settings declare, or else those that the project's configuration files hold."""

    def version(self, distribution: str, program: Source) -> tuple[int, ...] | None:
        """The release of a library in the user's environment, as in `(4, 57, 1)`. None if that is not known."""

    def is_test(self, source: Source) -> bool:
        """Whether a file is one of the project's tests, by its name or by a folder below the project's root."""
