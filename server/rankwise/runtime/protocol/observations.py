"""What is wrong with a job that neither hangs nor fails."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from . import codec
from .frames import Frame

Kind = Literal[
    "slow-rank",
    "replicas-diverged",
    "duplicate-data",
    "skipped-data",
    "repeated-order",
    "non-finite",
    "parameters-not-updated",
]


@dataclass(frozen=True)
class Observation:
    kind: Kind
    ranks: tuple[int, ...]
    step: int | None
    """Of the optimiser, counted from 1 in this run."""
    names: tuple[str, ...]
    """Of the parameters, modules, samplers or functions involved."""
    message: str
    """Whole sentences, which name the ranks."""
    place: Frame | None = None
    remedy: str = ""
    finding: Mapping[str, Any] | None = None
    """The checker's, as in `rankwise check --output-format json`."""

    @property
    def text(self) -> str:
        lines = [f"{self.kind}{'' if self.step is None else f' at step {self.step}'}: {self.message}"]
        lines += [f"At {self.place}"] if self.place else []
        if found := self.finding:
            line = f"{os.path.basename(found['filename'])}:{found['location']['row']}"
            lines.append(f"Likely cause: {line} {found['rule']}: {found['message']}")
        lines += [f"Remedy: {self.remedy}"] if self.remedy else []
        return "\n  ".join(lines) + "\n"

    def as_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "ranks": sorted(self.ranks),
            "step": self.step,
            "names": list(self.names),
            "message": self.message,
            "place": self.place and self.place.as_json(),
            "remedy": self.remedy,
            "finding": self.finding,
        }

    @classmethod
    def from_json(cls, data: Any) -> "Observation":
        """Raises `ProtocolError`."""
        observation = codec.decode(cls, data)
        try:
            observation.text  # noqa: B018
        except (LookupError, TypeError) as error:
            raise codec.ProtocolError("its finding is damaged") from error
        return observation
