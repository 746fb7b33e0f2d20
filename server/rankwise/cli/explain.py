"""`rankwise explain`: says what happened to a job, from the logs, dumps and reports that it has left."""

import argparse
import gc
import os
import sys
from pathlib import Path

from rankwise.runtime import report_file
from rankwise.runtime.explaining import NoAccount, explain
from rankwise.runtime.sources.saved import read_paths


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="a log, dump or report, a folder of them, or a shared folder; - is a log on standard input",
    )
    parser.add_argument("--report", type=Path, metavar="FILE", help="write the verdict there, as JSON")


def execute(arguments: argparse.Namespace) -> int:
    target: Path | None = arguments.report
    gc.disable()  # Dumps are millions of small objects, with no cycles.
    saved = read_paths(arguments.paths)
    gc.freeze()
    gc.enable()
    evidence = [*arguments.paths, *(path for path, _ in (*saved.logs, *saved.reports)), *(d.path for d in saved.dumps)]
    if target and os.path.realpath(target) in map(os.path.realpath, evidence):
        return _refuse(f"the report would overwrite {target}, which is one of the files to explain")
    try:
        if target:
            report_file.make_ready(target)
        report = explain(saved)
        sys.stdout.buffer.write(report["text"].encode(sys.stdout.encoding, "replace"))
        sys.stdout.flush()
        if target:
            report_file.write_json(target, report)
    except NoAccount as error:
        return _refuse(str(error))
    except BrokenPipeError:
        return 0
    except OSError as error:
        return _refuse(f"cannot write the report to {target}: {error.strerror}")
    return 0


def _refuse(reason: str) -> int:
    print(f"rankwise explain: {reason}", file=sys.stderr)
    return 2
