"""Asks the user's interpreter what it has, without importing any of it."""

import json
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

_QUESTION = """
import importlib.util, json, sys
def version(name):
    from importlib import metadata
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return ""
found = [name for name in sys.argv[1:] if sys.version_info >= (3, 8) and importlib.util.find_spec(name)]
print("\\n" + json.dumps([sys.version_info[:3], {name: version(name) for name in found}]))
"""


class InterpreterError(Exception):
    """The text is for the user."""


@dataclass(frozen=True)
class Interpreter:
    version: tuple[int, ...]
    packages: dict[str, str]
    """The versions of those that it can import; empty for one that was not installed as a distribution."""


def inspect(python: str, packages: Sequence[str], environment: Mapping[str, str], cwd: Path) -> Interpreter:
    try:
        result = subprocess.run(
            [python, "-c", _QUESTION, *packages],
            cwd=cwd,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=60,
            check=False,
        )
    except OSError as error:
        raise InterpreterError(f"Cannot run the Python interpreter {python}: {error.strerror}.") from error
    except subprocess.TimeoutExpired as error:
        raise InterpreterError(f"The Python interpreter {python} did not answer within a minute.") from error
    try:
        version, found = json.loads(result.stdout.splitlines()[-1])
    except (ValueError, IndexError, TypeError) as error:
        reason = result.stderr.decode(errors="replace").strip()[-300:]
        raise InterpreterError(f"{python} does not work as a Python interpreter. {reason}".strip()) from error
    return Interpreter(tuple(version), found)
