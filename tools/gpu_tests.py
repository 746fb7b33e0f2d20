"""Runs the hang, failure and debugger tests on real GPUs, with NCCL. With a single GPU, it runs what one can show.

Usage: python -m tools.gpu_tests [PYTEST_ARGUMENT ...]

The interpreter needs a CUDA build of torch, and `pip install -e '.[dev,torch]'`. A dump of the real flight recorder is
left in build/gpu-dumps.
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
WITH_ONE = ["tests/runtime/test_one_gpu.py"]
WITH_TWO = ["tests/runtime/test_hangs.py", "tests/runtime/test_failures.py", "tests/dap/test_launchers.py"]
# In a process of its own, so that this one holds no GPU.
COUNT_GPUS = "import torch, torch.distributed as d; print(torch.cuda.device_count() if d.is_nccl_available() else 0)"


def main(arguments: list[str]) -> int:
    counted = subprocess.run([sys.executable, "-c", COUNT_GPUS], stdout=subprocess.PIPE, text=True, check=False)
    if counted.returncode or not (count := int(counted.stdout.split()[-1])):
        reason = "cannot import torch" if counted.returncode else "sees no GPU, or its torch has no NCCL"
        print(f"Nothing was run: {sys.executable} {reason}.", file=sys.stderr)
        return 2
    if count == 1:
        print("There is one GPU, so the tests that need two are left out.", flush=True)
    dumps = ROOT / "build/gpu-dumps"
    dumps.mkdir(parents=True, exist_ok=True)
    environment = {**os.environ, "RANKWISE_TEST_BACKEND": "cuda", "RANKWISE_TEST_DUMPS": str(dumps)}
    command = [sys.executable, "-m", "pytest", *WITH_ONE, *(WITH_TWO if count > 1 else []), *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment, check=False).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
