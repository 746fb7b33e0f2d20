"""Measures `rankwise run`: what it costs a job, and how soon it explains a hang.

Usage: python -m tools.bench_run [overhead] [delay]
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 5
HANG_AFTER = 5
TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
]
RUN = [sys.executable, "-m", "rankwise", "run"]
# A busy machine moves the step time by more than we do, so the rank also counts what our threads and process use.
TRAINING = """\
import os, sys, time, psutil, torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*(torch.nn.Linear(128, 128) for _ in range(4))))
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
def step():
    start = time.perf_counter()
    model(torch.ones(64, 128)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    return time.perf_counter() - start
def watching():
    threads = [thread for thread, top in sys._current_frames().items() if top.f_code.co_filename.endswith("link.py")]
    in_ranks = 2 * sum(time.clock_gettime(time.pthread_getcpuclockid(thread)) for thread in threads)
    return in_ranks + sum(psutil.Process().parent().parent().cpu_times()[:2]) if threads else 0
for _ in range(100):
    step()
before = watching()
times = [step() for _ in range(1000)]
if dist.get_rank() == 0:
    print(sum(times) / len(times), (watching() - before) / sum(times), flush=True)
dist.barrier()
os._exit(0)
"""
HANG = """\
import time, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
if dist.get_rank() == 0:
    print(time.time(), flush=True)
    dist.all_reduce(torch.ones(1))
dist.barrier()
"""


def train(prefix: list[str], script: Path) -> list[float]:
    output = subprocess.run([*prefix, *TORCHRUN, str(script)], capture_output=True, text=True, check=True).stdout
    return [float(word) for word in output.split()]


def overhead(script: Path) -> None:
    script.write_text(TRAINING)
    rounds = [(train([], script), train([*RUN, "--"], script)) for _ in range(ROUNDS)]
    plain, watched = (sorted(1000 * each[side][0] for each in rounds) for side in (0, 1))
    for name, times in (("Plain", plain), ("Watched", watched)):
        print(f"{name}: a mean step of {times[0]:.2f} to {times[-1]:.2f} ms in {ROUNDS} runs")
    print(f"Ratio of the medians: {statistics.median(watched) / statistics.median(plain):.3f}")
    print(f"CPU time of watching, as a share of the steps' time: at most {max(each[1][1] for each in rounds):.2%}")


def delay(script: Path) -> None:
    script.write_text(HANG)
    delays = []
    for _ in range(ROUNDS):
        command = [*RUN, f"--hang-after={HANG_AFTER}", "--on-hang=exit", "--", *TORCHRUN, str(script)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as job:
            next(line for line in job.stderr if line.startswith("Likely cause"))
            explained = time.time()
            delays.append(explained - float(job.communicate()[0]) - HANG_AFTER)
    print(f"Explained after --hang-after: {min(delays):.2f} to {max(delays):.2f} s in {ROUNDS} runs")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for part in sys.argv[1:] or ["overhead", "delay"]:
            {"overhead": overhead, "delay": delay}[part](Path(folder, "train.py"))
