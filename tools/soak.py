"""Runs tests many times in a row, to find those that fail now and then.

Usage: python -m tools.soak [--rounds 20] [--load N] [--logs FOLDER] [PYTEST_ARGUMENT ...]

Without arguments for pytest it runs the debugger's tests. `--load` keeps that many processes spinning meanwhile.
"""

import argparse
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

DEBUGGER_TESTS = ["tests/dap", "tests/agent", "tests/editor/test_debugging.py"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--load", type=int, default=0)
    parser.add_argument("--logs", type=Path, default=Path("build/soak"), help="gets pytest's output of each round")
    options, tests = parser.parse_known_args()
    options.logs.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "pytest", "--quiet", "-rfE", "-p", "no:cacheprovider", *(tests or DEBUGGER_TESTS)]
    failed = 0
    with ExitStack() as spinners:
        for _ in range(options.load):
            spinner = spinners.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            spinners.callback(spinner.kill)
        for number in range(1, options.rounds + 1):
            log = options.logs / f"round-{number}.log"
            with log.open("w") as output:
                failed += subprocess.run(command, stdout=output, stderr=subprocess.STDOUT, check=False).returncode != 0
            *lines, summary = log.read_text(errors="replace").splitlines() or [""]
            print(f"{time.strftime('%X')} round {number}: {summary}", flush=True)
            for line in lines:
                if line.startswith(("FAILED", "ERROR")):
                    print(f"  {line}", flush=True)
    print(f"{options.rounds - failed} of {options.rounds} rounds passed.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
