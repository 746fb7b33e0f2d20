"""Stack frames, and whose code each one is."""

import functools
import os
import re
from dataclasses import dataclass
from typing import Any

PLUMBING = ("stdlib", "torch", "accelerate")
"""Libraries in which a rank may stand, but which are never the place that a user asks about."""

STDLIB = os.path.dirname(os.__file__) + os.sep
OWN_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))) + os.sep
"""Rankwise's own frames are never shown."""

_INSTALLED = re.compile(r".*[/\\](?:site|dist)-packages[/\\](\w+)")
# These are libraries wherever they lie: people run them from a checkout, or install them as editable.
_WELL_KNOWN = frozenset(
    {"torch", "accelerate", "transformers", "deepspeed", "diffusers", "peft", "trl"}
    | {"lightning", "lightning_fabric", "pytorch_lightning"}
)


@dataclass(frozen=True)
class Frame:
    filename: str
    row: int
    function: str
    library: str | None = None
    """The package that the file belongs to, or `stdlib`. None for the user's own code."""

    def __str__(self) -> str:
        return f"{self.line} in {self.function}"

    @property
    def line(self) -> str:
        package = "" if self.library in (None, "stdlib") else f"{self.library}/"
        return f"{package}{os.path.basename(self.filename)}:{self.row}"

    @property
    def is_generated(self) -> bool:
        """Its code has no source file, as with a dataclass's `__init__`, or the first line of a spawned rank."""
        return self.filename == "<string>"

    @property
    def starts_child(self) -> bool:
        """A child of `multiprocessing` begins here."""
        return self.function == "_bootstrap" and self.filename.endswith(os.path.join("multiprocessing", "process.py"))

    @property
    def in_torch(self) -> str:
        """The file's path within torch, such as `cuda/__init__.py`. Empty for any other file."""
        return self.filename.replace("\\", "/").rpartition("/torch/")[2] if self.library == "torch" else ""

    def as_json(self) -> dict[str, Any]:
        return {"filename": self.filename, "row": self.row, "function": self.function}


Stack = tuple[Frame, ...]
"""Innermost first."""


def without_generated(stack: Stack) -> Stack:
    """Unless the program is nothing else, as under `python -c`."""
    is_spawned = any(frame.function == "spawn_main" for frame in stack)
    has_source = is_spawned or any(frame.library is None and not frame.is_generated for frame in stack)
    return tuple(frame for frame in stack if not frame.is_generated) if has_source else stack


def without_plumbing(stack: Stack) -> Stack:
    """From the line that called into torch, accelerate or the standard library."""
    start = next((index for index, frame in enumerate(stack) if frame.library not in PLUMBING), 0)
    return stack[start:]


def place_of(stack: Stack) -> Frame | None:
    return next(iter(without_plumbing(without_generated(stack))), None)


@functools.lru_cache(maxsize=4096)
def library_of(filename: str, stdlib: str = STDLIB) -> str | None:
    """For `Frame.library`. `stdlib` is the standard library's folder in the interpreter that runs the file."""
    if installed := _INSTALLED.match(filename):
        return installed[1]
    if filename.startswith((stdlib, "<frozen ")):
        return "stdlib"
    folder = os.path.dirname(filename)
    while (name := os.path.basename(folder)).isidentifier():
        if _is_library(folder):
            return name
        folder = os.path.dirname(folder)
    return None


@functools.lru_cache(maxsize=4096)
def _is_library(folder: str) -> bool:
    """Whether a folder is the top of a well-known package, or of one that `pip install --target` has put there."""
    parent, name = os.path.split(folder)
    if not os.path.isfile(os.path.join(folder, "__init__.py")) or os.path.isfile(os.path.join(parent, "__init__.py")):
        return False
    try:
        return name in _WELL_KNOWN or any(
            each.lower().startswith(f"{name.lower()}-") and each.endswith(".dist-info") for each in os.listdir(parent)
        )
    except OSError:
        return False
