"""`rankwise inspect`: says how a job stands that is running now, and leaves it running."""

import argparse
import asyncio
import contextlib
import json
import shlex
import sys
from pathlib import Path
from typing import Any

import psutil

from rankwise.runtime import report_file
from rankwise.runtime.inspecting import NoJob, SeveralJobs, find_job, inspect, own_jobs
from rankwise.runtime.node.finding import FoundJob
from rankwise.runtime.node.spy import SpyError

_LONGEST_COMMAND = 160


def configure(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument(
        "pid",
        nargs="?",
        type=int,
        metavar="PID",
        help="a launcher, or any process above or among the job's ranks (default: your only job on this machine)",
    )
    which.add_argument("--list", action="store_true", help="only list your jobs on this machine")
    parser.add_argument("--report", type=Path, metavar="FILE", help="write the verdict there, as JSON")
    parser.add_argument("--output-format", choices=("text", "json"), default="text", help="of the list or the report")


def execute(arguments: argparse.Namespace) -> int:
    target: Path | None = arguments.report
    as_json = arguments.output_format == "json"
    if arguments.list:
        jobs = own_jobs()
        _print(json.dumps(list(map(_describe, jobs)), indent=2) if as_json else _table(jobs) or "No job is running.")
        return 0
    try:
        if target:
            report_file.make_ready(target)
        report = asyncio.run(_inspect(arguments.pid))
        _print(json.dumps(report, indent=2) if as_json else report["text"].rstrip())
        if target:
            report_file.write_json(target, report)
    except SeveralJobs as several:
        return _refuse(f"there are {len(several.jobs)} jobs. Name one: rankwise inspect PID\n{_table(several.jobs)}")
    except (NoJob, SpyError) as error:
        return _refuse(str(error))
    except OSError as error:
        return _refuse(f"cannot write the report to {target}: {error.strerror}")
    except KeyboardInterrupt:
        return 130
    return 0


async def _inspect(pid: int | None) -> dict[str, Any]:
    return dict(await inspect(await find_job(pid)))


def _describe(job: FoundJob) -> dict[str, Any]:
    cwd = None
    with contextlib.suppress(psutil.Error):
        cwd = job.ranks[0].process.cwd()
    command = shlex.join(job.head.words)
    return {"pid": job.head.pid, "ranks": len(job.ranks), "watched": job.is_watched, "command": command, "cwd": cwd}


def _table(jobs: list[FoundJob]) -> str:
    rows = [f"{'PID':>8}  RANKS  WATCHED  COMMAND"] if jobs else []
    for job in map(_describe, jobs):
        command = "".join(each if each.isprintable() else " " for each in job["command"][:_LONGEST_COMMAND])
        rows.append(f"{job['pid']:8}  {job['ranks']:5}  {'yes' if job['watched'] else 'no':7}  {command}")
    return "\n".join(rows)


def _print(text: str) -> None:
    with contextlib.suppress(BrokenPipeError):
        sys.stdout.buffer.write(f"{text}\n".encode(sys.stdout.encoding, "replace"))
        sys.stdout.flush()


def _refuse(reason: str) -> int:
    print(f"rankwise inspect: {reason}", file=sys.stderr)
    return 2
