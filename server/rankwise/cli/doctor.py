"""`rankwise doctor`: checks that this machine can run a job on several ranks."""

import argparse
import json
import os
import shutil
import sys
import textwrap
from dataclasses import asdict

from rankwise.doctor.check import Check
from rankwise.doctor.checks import all_checks
from rankwise.runtime.node.gpus import visible_gpus

_STATUS_WORDS = {"ok": "ok", "warning": "WARNING", "error": "ERROR", "skipped": "not checked"}
_INDENT = 32


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output-format", choices=("full", "json"), default="full")
    parser.add_argument("--python", default=sys.executable, metavar="PATH", help="the interpreter that you train with")
    parser.add_argument("--nproc", type=_positive, metavar="N", help="how many ranks you mean to start on this machine")
    parser.add_argument(
        "--time-limit", type=_positive, default=30, metavar="SECONDS", help="for the test all-reduce (default: 30)"
    )
    parser.add_argument("--list-gpus", action="store_true", help="only list the visible GPUs and their free memory")


def execute(arguments: argparse.Namespace) -> int:
    as_json = arguments.output_format == "json"
    if arguments.list_gpus:
        _list_gpus(as_json)
        return 0
    checks = []
    python = os.path.abspath(arguments.python) if os.path.dirname(arguments.python) else arguments.python
    for check in all_checks(python, arguments.nproc, arguments.time_limit):
        checks.append(check)
        if not as_json:
            print(_describe(check), flush=True)
    problems, skipped = sum(check.is_problem for check in checks), sum(check.status == "skipped" for check in checks)
    if as_json:
        print(json.dumps({"checks": [asdict(check) for check in checks]}, indent=2))
    else:
        print(f"\n{problems or 'No'} problem{'' if problems == 1 else 's'} found; {skipped} not checked.")
    return 1 if problems else 0


def _describe(check: Check) -> str:
    width = max(shutil.get_terminal_size((120, 24)).columns - _INDENT, 40)
    paragraphs = [check.message, *([f"Remedy: {check.remedy}"] if check.remedy else [])]
    lines = [
        line
        for each in paragraphs
        for line in textwrap.wrap(each, width, break_long_words=False, break_on_hyphens=False)
    ]
    return f"{_STATUS_WORDS[check.status]:13}{check.name:{_INDENT - 13}}" + f"\n{'':{_INDENT}}".join(lines)


def _list_gpus(as_json: bool) -> None:
    gpus = visible_gpus(os.environ) or []
    if as_json:
        print(json.dumps({"gpus": [asdict(gpu) for gpu in gpus]}, indent=2))
        return
    for gpu in gpus:
        memory = "" if gpu.free_mib is None else f"  {gpu.free_mib} of {gpu.total_mib} MiB free"
        print(f"{gpu.index}  {gpu.name}{memory}")
    if not gpus:
        print("No GPU is visible.")
