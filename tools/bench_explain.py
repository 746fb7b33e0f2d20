"""Measures `rankwise explain` on the dumps of a large job, beside torch's `torchfrtrace`, and on a very long log.

Usage: python -m tools.bench_explain [dumps] [log] [--ranks N] [--entries N] [--megabytes N]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.explain.made_up import Job, steps, torchrun, traceback, watchdog, write_dumps

EXPLAIN = [sys.executable, "-m", "rankwise", "explain"]
TORCHFRTRACE = [sys.executable, "-m", "torch.distributed.flight_recorder.fr_trace"]


def measure(name: str, command: list[str | Path]) -> float:
    """Prints its CPU time and its peak memory, and gives the time."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode, seconds = os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime
    print(f"  {name}: {seconds:.1f} s, {usage.ru_maxrss / 1024:.0f} MB, exit code {process.returncode}", flush=True)
    return seconds


def explain(path: Path, suspect: int) -> float:
    report = path.with_name("report.json")
    seconds = measure("rankwise explain", [*EXPLAIN, path, "--report", report])
    if (suspects := json.loads(report.read_text())["suspects"]) != [suspect]:
        sys.exit(f"The suspects are {suspects}, and should be rank {suspect} alone.")
    return seconds


def dumps(folder: Path, ranks: int, entries: int) -> None:
    late = ranks * 2 // 3
    write_dumps(folder / "dumps", Job(ranks, entries, width=8).with_late_rank(late))
    print(f"{ranks} dumps of {entries} entries:", flush=True)
    ours = explain(folder / "dumps", late)
    theirs = measure("torchfrtrace", [*TORCHFRTRACE, "--prefix", "trace_", folder / "dumps"])
    print(f"  ratio: {ours / theirs:.2f}")


def log(folder: Path, megabytes: int) -> None:
    """Ordinary output is skimmed. So the second log has, every 50 lines, an error that the job has outlived."""
    ending = "".join(watchdog(rank) for rank in (0, 1, 3)) + torchrun({1: -6, 0: -6, 2: -15, 3: -6})
    for name, part in (("steps", steps(50)), ("steps and errors", traceback("OSError: bad sample") + steps(50))):
        with (folder / "job.log").open("w") as file:
            for _ in range(megabytes * 10**6 // len(part)):
                file.write(part)
            file.write(ending)
        print(f"A log of {megabytes} MB of {name}:", flush=True)
        explain(folder / "job.log", 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["dumps", "log"])
    parser.add_argument("--ranks", type=int, default=1024)
    parser.add_argument("--entries", type=int, default=2000)
    parser.add_argument("--megabytes", type=int, default=1000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if "dumps" in arguments.parts:
            dumps(Path(folder), arguments.ranks, arguments.entries)
        if "log" in arguments.parts:
            log(Path(folder), arguments.megabytes)


if __name__ == "__main__":
    main()
