"""Prints tables of CPU time. Rankwise keeps no cache on disk, so every run is cold."""

import argparse
import subprocess
import sys
import venv
import zipfile
from functools import partial
from pathlib import Path

from rankwise.checker.checker import Checker
from tools.speed import programs
from tools.speed.measuring import call_seconds, command_seconds, least, peak_megabytes

_TORCHFIX = "torchfix==0.7.0"
_RANKWISE = [sys.executable, "-m", "rankwise", "check", "."]
_PYFLAKES = [sys.executable, "-m", "pyflakes", "."]


def main() -> None:
    parts = {"packages": packages, "scaling": scaling}
    parser = argparse.ArgumentParser(prog="python -m tools.speed", description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--folder", type=Path, default=Path("build/speed"), help="where downloads are kept")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--torchfix", choices=("none", "accelerate", "all"), default="accelerate", help="it is slow")
    arguments = parser.parse_args()
    arguments.folder = arguments.folder.resolve()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name, part in parts.items():
        if arguments.only in (None, name):
            part(arguments)


def packages(arguments: argparse.Namespace) -> None:
    everything = _unpacked(arguments.folder)
    _heading("code", "lines", "pyflakes", "Rankwise", "ratio", "memory", "TorchFix")
    for name, folder in {"accelerate": everything / "accelerate", "all": everything}.items():
        commands = [partial(command_seconds, command, folder) for command in (_PYFLAKES, _RANKWISE)]
        theirs, ours = least(commands, arguments.repeats)
        torchfix = "not run"
        if arguments.torchfix in (name, "all"):
            torchfix = f"{command_seconds([_torchfix(arguments.folder), '.'], folder):.0f} s"
        lines = sum(path.read_bytes().count(b"\n") for path in folder.rglob("*.py"))
        memory = f"{peak_megabytes(_RANKWISE, folder):.0f} MB"
        _row(name, f"{lines:,}", f"{theirs:.2f} s", f"{ours:.2f} s", f"{ours / theirs:.1f}", memory, torchfix)


def scaling(arguments: argparse.Namespace) -> None:
    """In one process, since start-up would hide the growth."""
    _heading("shape", "2,000 lines", "20,000 lines", "ratio")
    for shape in (programs.long_file, programs.deep_calls, programs.many_branches):
        checks = [partial(_check, arguments.folder, shape(lines)) for lines in (2000, 20_000)]
        small, large = least([partial(call_seconds, check) for check in checks], arguments.repeats)
        _row(
            shape.__name__.replace("_", " "), f"{small * 1000:.0f} ms", f"{large * 1000:.0f} ms", f"{large / small:.1f}"
        )


def _check(folder: Path, text: str) -> None:
    path = folder / "generated" / "train.py"
    path.parent.mkdir(exist_ok=True)
    path.with_name("rankwise.toml").touch()
    path.write_text(text)
    (report,) = Checker().check_all([path])
    if report.errors or [finding.rule for finding in report.findings] != ["wrapped-attribute"]:
        raise SystemExit(f"{path} was not analysed to its end: {report.errors or report.findings}")


def _unpacked(folder: Path) -> Path:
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


def _torchfix(folder: Path) -> Path:
    """In an environment of its own, as it pins an old libcst."""
    command = folder / "torchfix/bin/torchfix"
    if not command.exists():
        venv.create(folder / "torchfix", with_pip=True)
        subprocess.run([command.with_name("pip"), "install", "--quiet", _TORCHFIX], check=True)
    return command


def _heading(*names: str) -> None:
    print()
    _row(*names)
    _row(*["---"] * len(names))


def _row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
