"""`rankwise`, which leaves a file in `verdicts` whenever it has judged a profile, and never tires of taking them."""

import os
import sys
import tempfile

from rankwise.runtime import profiling, suspicion
from tests.runtime.scripts.watcher import main

suspicion._FIRST_REST = suspicion._LONGEST_REST = 0.0
slow_ranks = profiling.slow_ranks


def judge_and_tell(*arguments):
    os.makedirs("verdicts", exist_ok=True)
    os.close(tempfile.mkstemp(dir="verdicts")[0])
    return slow_ranks(*arguments)


profiling.slow_ranks = judge_and_tell

if __name__ == "__main__":
    sys.exit(main())
