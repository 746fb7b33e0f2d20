"""Fetches the pinned wheels of one platform, for every Python that the extension supports."""

import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

from tools.pythons import SUPPORTED

PINS = Path(__file__).with_name("requirements.txt")


def _manylinux(machine: str) -> list[str]:
    """pip takes these tags literally. The oldest glibc comes first, so that the wheels also load on old clusters."""
    return [f"manylinux2014_{machine}", *(f"manylinux_2_{glibc}_{machine}" for glibc in range(17, 40))]


TARGETS = {
    "linux-x64": _manylinux("x86_64"),
    "linux-arm64": _manylinux("aarch64"),
    "darwin-arm64": ["macosx_15_0_arm64"],
    "win32-x64": ["win_amd64"],
}
# The other packages are pure Python, or fall back to it, so one wheel serves every version.
NATIVE = ("libcst", "debugpy")


def fetch(target: str, cache: Path) -> list[Path]:
    """Asks the package index only when the pins have changed."""
    pins = PINS.read_text(encoding="utf-8")
    folder = cache / f"{target}-{hashlib.sha256(pins.encode()).hexdigest()[:12]}"
    if not folder.is_dir():
        partial = folder.with_name(f"{folder.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        native = partial / "native.txt"
        lines = pins.replace("\\\n", "").splitlines()
        native.write_text("\n".join(line for line in lines if line.startswith(NATIVE)), encoding="utf-8")
        for python in SUPPORTED:
            _download(PINS if python == SUPPORTED[0] else native, target, python, partial)
        partial.rename(folder)
    return sorted(folder.glob("*.whl"))


def _download(requirements: Path, target: str, python: str, folder: Path) -> None:
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--require-hashes", "--no-deps"]
    command += ["--only-binary=:all:", f"--python-version={python}", *(f"--platform={tag}" for tag in TARGETS[target])]
    subprocess.run([*command, "--requirement", requirements, "--dest", folder], check=True)
