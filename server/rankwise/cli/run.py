"""`rankwise run`: runs a job as it is, and explains it if it hangs or fails."""

import argparse
import math
import sys
from pathlib import Path

from rankwise.doctor.checks import quick_warnings
from rankwise.job.transparent import is_plain_file, run_watched


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")
    return seconds


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "rankwise run [--hang-after SECONDS] [--on-hang report|exit] [--report FILE] -- COMMAND ..."
    parser.add_argument(
        "--hang-after",
        type=_seconds,
        default=60.0,
        metavar="SECONDS",
        help="explain the job when a rank has waited this long in a collective (default: 60)",
    )
    parser.add_argument(
        "--on-hang",
        choices=("report", "exit"),
        default="report",
        help="exit ends the job on a deadlock, with exit code 3; a job that is only slow is never ended",
    )
    parser.add_argument("--report", type=Path, metavar="FILE", help="write the verdict there, as JSON")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="what you would have typed")


def execute(arguments: argparse.Namespace) -> int:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    report: Path | None = arguments.report
    if not command:
        return _refuse("name the command to run, as in: rankwise run -- torchrun --nproc-per-node 2 train.py")
    if report:
        try:
            report.open("a").close()  # Now, and not after hours.
            if is_plain_file(report):
                report.unlink()  # An earlier job's verdict is not this one's.
        except OSError as error:
            return _refuse(f"cannot write the report to {report}: {error.strerror}")
    return run_watched(command, arguments.hang_after, arguments.on_hang == "exit", report, quick_warnings)


def _refuse(reason: str) -> int:
    print(f"rankwise run: {reason}", file=sys.stderr)
    return 2
