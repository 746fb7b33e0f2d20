"""What goes under `bundled/` in the VSIX: our package, and the wheels unpacked over each other."""

import zipfile
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

# Never loaded by Rankwise, and most of the files that VS Code would have to unpack.
UNUSED = (
    "jedi/third_party/django-stubs/*.pyi",
    "jedi/third_party/typeshed/stubs/*",
    "libcst/*tests/*",
    "yaml/_yaml.*",
    "debugpy/*.c",
    "debugpy/*.cpp",
    "debugpy/*.pdb",
    "*.data/scripts/*",
)

PROGRAMS = "libs/bin/"
"""py-spy goes where `pip install --target` would put it."""

MAIN = '''\
"""Runs the `rankwise` command from this folder."""

import os
import sys

# debugpy stands apart because the ranks import it too, and must not see the packages in this folder.
sys.path.insert(1, os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "debugpy"))

from rankwise.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
'''


def contents(package: Path, wheels: Iterable[Path]) -> dict[str, bytes]:
    files = {"libs/__main__.py": MAIN.encode()}
    for path in package.rglob("*"):
        if path.is_file() and "__pycache__" not in path.parts:
            files[f"libs/{path.relative_to(package.parent).as_posix()}"] = path.read_bytes()
    for wheel in wheels:
        folder = "debugpy" if wheel.name.startswith("debugpy-") else "libs"
        with zipfile.ZipFile(wheel) as archive:
            for name in archive.namelist():
                path_in_bundle = f"{folder}/{name}"
                unused = name.endswith("/") or any(fnmatchcase(name, pattern) for pattern in UNUSED)
                if fnmatchcase(name, "py_spy-*.data/scripts/*"):
                    files[PROGRAMS + name.rpartition("/")[2]] = archive.read(name)
                elif not unused and path_in_bundle not in files:
                    files[path_in_bundle] = archive.read(name)
    return files
