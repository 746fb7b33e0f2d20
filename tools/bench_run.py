"""Measures `rankwise run`: what it costs a job, and how soon it explains a hang.

Usage: python -m tools.bench_run [overhead] [recorder] [delay]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rankwise.runtime.protocol.settings import RECORDER_SIZE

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
# Two runs differ by far more than we cost. So one job takes turns: rank 0 suspends `rankwise run` for every other
# block of steps, and then nothing of ours runs anywhere. It also counts the CPU time that watching takes.
TRAINING = """\
import os, statistics, sys, time, psutil, torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*(torch.nn.Linear(128, 128) for _ in range(4))))
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
watcher = psutil.Process().parent().parent()
[agent] = [thread for thread, top in sys._current_frames().items() if top.f_code.co_filename.endswith("link.py")]
def block(watched):
    if dist.get_rank() == 0:
        watcher.resume() if watched else watcher.suspend()
    start = time.perf_counter()
    for _ in range(100):
        model(torch.ones(64, 128)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    return time.perf_counter() - start
def spent():
    return 2 * time.clock_gettime(time.pthread_getcpuclockid(agent)) + sum(watcher.cpu_times()[:2])
block(True)
before = spent()
plain, watched = zip(*[(block(False), block(True)) for _ in range(60)])
if dist.get_rank() == 0:
    ratios = [one / other for one, other in zip(watched, plain)]
    mean, error = statistics.geometric_mean(ratios), statistics.stdev(ratios) / len(ratios) ** 0.5
    print(f"A step of {10 * statistics.mean(plain):.1f} ms, watched over unwatched: {mean:.3f} +- {error:.3f}")
    print(f"CPU time of watching, over the time of the steps: {(spent() - before) / sum(watched):.2%}", flush=True)
dist.barrier()
os._exit(0)
"""
# The recorder cannot be switched in a running process, so two take turns. It notes each collective's whole stack.
COLLECTIVES = """\
import sys, time, torch, torch.distributed as dist
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
values = torch.ones(1)
def block(depth):
    if depth:
        return block(depth - 1)
    start = time.process_time()
    for _ in range(2000):
        dist.all_reduce(values)
    return (time.process_time() - start) / 2000
for _ in sys.stdin:
    print(block(30), flush=True)
"""
HANG = """\
import time, torch, torch.distributed as dist
dist.init_process_group("gloo")
for _ in range(1000):
    dist.barrier()
if dist.get_rank() == 0:
    print(time.time(), flush=True)
    dist.all_reduce(torch.ones(1))
dist.barrier()
"""


def overhead(script: Path) -> None:
    script.write_text(TRAINING)
    subprocess.run([*RUN, "--", *TORCHRUN, str(script)], check=True)


def recorder(script: Path) -> None:
    script.write_text(COLLECTIVES)

    def start(size: int) -> subprocess.Popen[str]:
        environment = {**os.environ, "TORCH_FR_BUFFER_SIZE": str(size)}
        pipe = subprocess.PIPE
        return subprocess.Popen([sys.executable, script], env=environment, stdin=pipe, stdout=pipe, text=True)

    def block(process: subprocess.Popen[str]) -> float:
        print(file=process.stdin, flush=True)
        return float(process.stdout.readline())

    with start(0) as off, start(RECORDER_SIZE) as on:
        added = statistics.median(block(on) - block(off) for _ in range(40))
    print(f"CPU time that the recorder adds to a collective, 30 calls deep: {1e6 * added:.1f} microseconds")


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
        for part in sys.argv[1:] or ["overhead", "recorder", "delay"]:
            {"overhead": overhead, "recorder": recorder, "delay": delay}[part](Path(folder, "train.py"))
