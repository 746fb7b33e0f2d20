"""Fetches the training code that is measured on."""

import subprocess
import sys
import zipfile
from pathlib import Path


def unpacked(folder: Path) -> Path:
    """The folder that holds a project for each package of packages.txt."""
    wheels, target = folder / "wheels", folder / "packages"
    if not target.exists():
        listed = Path(__file__).with_name("packages.txt")
        download = ["download", "--quiet", "--no-deps", "--only-binary", ":all:", "--ignore-requires-python"]
        subprocess.run([sys.executable, "-m", "pip", *download, "--dest", wheels, "-r", listed], check=True)
        for wheel in wheels.glob("*.whl"):
            package = target / wheel.name.partition("-")[0]
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(package)
            # Each is a project of its own, whatever lies around it.
            (package / "pyproject.toml").touch()
    return target
