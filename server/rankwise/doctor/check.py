"""The result of one check."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "warning", "error", "skipped"]
    message: str
    remedy: str | None = None

    @property
    def is_problem(self) -> bool:
        return self.status in ("warning", "error")
