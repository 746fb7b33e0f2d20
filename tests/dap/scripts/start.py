"""A launcher without torch: `start.py RANKS SCRIPT [ARGUMENT ...]`."""

import os
import subprocess
import sys

count = sys.argv[1]  # @count
ranks = [
    subprocess.Popen(
        [sys.executable, *sys.argv[2:]],
        env={**os.environ, "RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count},
        start_new_session=True,
    )
    for rank in range(int(count))
]
sys.exit(max([abs(rank.wait()) for rank in ranks]))
