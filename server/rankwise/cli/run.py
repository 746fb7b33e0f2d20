"""`rankwise run`: runs a job as it is, and explains it if it hangs or fails."""

import argparse
import math
import os
import sys
from pathlib import Path

from rankwise.doctor.checks import quick_warnings
from rankwise.runtime.monitor import Limits
from rankwise.runtime.report_file import make_ready
from rankwise.runtime.sharing.watch import Sharing
from rankwise.runtime.transparent import run_watched


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")
    return seconds


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "rankwise run [OPTION ...] -- COMMAND ..."
    parser.add_argument(
        "--hang-after",
        type=_seconds,
        default=60.0,
        metavar="SECONDS",
        help="explain the job when no collective has finished for this long (default: 60)",
    )
    parser.add_argument(
        "--on-hang",
        choices=("report", "exit"),
        default="report",
        help="exit ends the job on a deadlock, with exit code 3; a job that is only slow is never ended",
    )
    parser.add_argument(
        "--kill-after",
        type=_seconds,
        default=math.inf,
        metavar="SECONDS",
        help="end the job, with exit code 3, when it has stood still this long, whatever the verdict",
    )
    parser.add_argument(
        "--verify",
        action="store_true",
        help="also check that it trains right: equal replicas, distinct and complete data, finite values, real updates",
    )
    parser.add_argument("--report", type=Path, metavar="FILE", help="write the verdict there, as JSON")
    parser.add_argument(
        "--shared-dir",
        metavar="DIR",
        help="for a job of several nodes: a folder that all of them see, through which they give one verdict "
        "(default under SLURM: rankwise-JOBID in the submit folder; '' for none)",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="what you would have typed")


def execute(arguments: argparse.Namespace) -> int:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    report: Path | None = arguments.report
    if not command:
        return _refuse("name the command to run, as in: rankwise run -- torchrun --nproc-per-node 2 train.py")
    if report:
        try:
            make_ready(report)  # Now, and not after hours.
        except OSError as error:
            return _refuse(f"cannot write the report to {report}: {error.strerror}")
    limits = Limits(arguments.hang_after, arguments.kill_after, arguments.on_hang == "exit")
    folder: str | None = arguments.shared_dir
    sharing = Sharing.under_slurm(os.environ) if folder is None else Sharing(Path(folder)) if folder else None
    return run_watched(command, limits, report, quick_warnings, sharing, arguments.verify)


def _refuse(reason: str) -> int:
    print(f"rankwise run: {reason}", file=sys.stderr)
    return 2
