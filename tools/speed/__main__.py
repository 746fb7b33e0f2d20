"""Prints tables of CPU time. It uses a cache of its own, never the user's."""

import argparse
import os
import shutil
import subprocess
import sys
import venv
from collections import Counter
from functools import partial
from pathlib import Path

from rankwise.checker.cache import user_cache
from rankwise.checker.checker import Checker
from rankwise.checker.rewriting import read_checked, with_fixes
from tools.speed import programs
from tools.speed.measuring import call_seconds, command_seconds, least, peak_megabytes
from tools.speed.packages import unpacked

_TORCHFIX = "torchfix==0.7.0"
_RANKWISE = [sys.executable, "-m", "rankwise", "check", "."]
_PYFLAKES = [sys.executable, "-m", "pyflakes", "."]
_CHANGED = "accelerate/accelerate/tracking.py"


def main() -> None:
    parts = {"packages": packages, "scaling": scaling, "fixing": fixing}
    parser = argparse.ArgumentParser(prog="python -m tools.speed", description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--folder", type=Path, default=Path("build/speed"), help="where downloads are kept")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--torchfix", choices=("none", "accelerate", "all"), default="accelerate", help="it is slow")
    arguments = parser.parse_args()
    arguments.folder = arguments.folder.resolve()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    os.environ["XDG_CACHE_HOME"] = str(arguments.folder / "cache")
    for name, part in parts.items():
        if arguments.only in (None, name):
            part(arguments)


def packages(arguments: argparse.Namespace) -> None:
    everything = unpacked(arguments.folder)
    _heading("code", "lines", "pyflakes", "first check", "second check", "after a change", "memory", "TorchFix")
    for name, folder in {"accelerate": everything / "accelerate", "all": everything}.items():
        checks = [_first_check, partial(command_seconds, _RANKWISE), partial(_after_change, everything / _CHANGED)]
        measures = [partial(measure, folder) for measure in (partial(command_seconds, _PYFLAKES), *checks)]
        theirs, *ours = least(measures, arguments.repeats)
        torchfix = "not run"
        if arguments.torchfix in (name, "all"):
            torchfix = f"{command_seconds([_torchfix(arguments.folder), '.'], folder):.0f} s"
        lines = sum(path.read_bytes().count(b"\n") for path in folder.rglob("*.py"))
        _empty_cache()
        memory = f"{peak_megabytes(_RANKWISE, folder):.0f} MB"
        times = [f"{each:.2f} s ({each / theirs:.2f} times)" for each in ours]
        _row(name, f"{lines:,}", f"{theirs:.2f} s", *times, memory, torchfix)


def _empty_cache() -> None:
    shutil.rmtree(user_cache(), ignore_errors=True)


def _first_check(folder: Path) -> float:
    _empty_cache()
    return command_seconds(_RANKWISE, folder)


def _after_change(file: Path, folder: Path) -> float:
    original = file.read_bytes()
    file.write_bytes(b"edited = True\n" + original)
    try:
        return command_seconds(_RANKWISE, folder)
    finally:
        file.write_bytes(original)


def scaling(arguments: argparse.Namespace) -> None:
    """In one process, since start-up would hide the growth."""
    _heading("shape", "2,000 lines", "20,000 lines", "ratio")
    for shape in (programs.long_file, programs.deep_calls, programs.many_branches, programs.many_findings):
        _compare(
            shape.__name__, [partial(_check, arguments.folder, shape(lines)) for lines in (2000, 20_000)], arguments
        )


def fixing(arguments: argparse.Namespace) -> None:
    _heading("fixes", "10 findings", "100 findings", "ratio")
    for name, statement in programs.FINDINGS.items():
        texts = [programs.repeated(statement, count) for count in (10, 100)]
        _compare(name, [partial(_fix, arguments.folder, text) for text in texts], arguments)


def _compare(name: str, calls: list[partial[None]], arguments: argparse.Namespace) -> None:
    small, large = least([partial(call_seconds, call) for call in calls], arguments.repeats)
    _row(name.replace("_", " "), f"{small * 1000:.0f} ms", f"{large * 1000:.0f} ms", f"{large / small:.1f}")


def _written(folder: Path, text: str) -> Path:
    path = folder / "generated" / "train.py"
    path.parent.mkdir(exist_ok=True)
    path.with_name("rankwise.toml").touch()
    path.write_text(text)
    return path


def _check(folder: Path, text: str) -> None:
    path = _written(folder, text)
    (report,) = Checker().check_all([path])
    expected = Counter({"wrapped-attribute": text.count(".config"), "write-on-every-rank": text.count("torch.save")})
    if report.errors or Counter(finding.rule for finding in report.findings) != expected:
        raise SystemExit(f"{path} was not analysed to its end: {report.errors or report.findings[:3]}")


def _fix(folder: Path, text: str) -> None:
    path, checker = _written(folder, text), Checker()
    (report,) = checker.check_all([path])
    rewrite = with_fixes(checker, read_checked(report), unsafe=False)
    if not 0 < rewrite.count == len(report.findings):
        raise SystemExit(f"{path} was not fixed whole: {rewrite.refusals[:3]}")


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
