"""Prints one interpreter for each supported Python version on this machine, oldest first."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

SUPPORTED = ("3.10", "3.11", "3.12", "3.13", "3.14")


def at_hand() -> dict[str, str]:
    """Looks on PATH and among pyenv's versions."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"), "versions")
    folders = [*os.get_exec_path(), *map(str, sorted(pyenv.glob("*/bin"))), str(Path(sys.executable).parent)]
    found = {}
    for version in SUPPORTED:
        programs = (shutil.which(f"python{version}", path=folder) for folder in folders)
        # pyenv puts a shim on PATH for every version, which fails unless that version is the selected one.
        runs = (program for program in programs if program and _runs(program))
        if program := next(runs, None):
            found[version] = program
    return found


def _runs(program: str) -> bool:
    return subprocess.run([program, "-c", "import ensurepip"], capture_output=True, check=False).returncode == 0


if __name__ == "__main__":
    print(*at_hand().values(), sep="\n")
