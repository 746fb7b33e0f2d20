"""Measures what `rankwise run --verify` adds to a steady training step.

Usage: python -m tools.bench_verify [transformer] [perceptron]

Two runs differ by far more than the checks cost. So one job takes turns: its ranks switch the checks off for every
other step. The steps that are sampled, one in a hundred, are timed by themselves, and counted at that rate.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from tools.bench_run import RUN, TORCHRUN

TRAINING = """\
import gc, itertools, statistics, sys, time, torch, torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler
from _rankwise.agent.checks.checks import Checks
from _rankwise.runtime.protocol.samples import is_sampled

PAIRS, SAMPLED_PAIRS, STEADY_FROM = 150, 12, 201
[checks] = [each for each in gc.get_objects() if type(each) is Checks]
dist.init_process_group("gloo")
torch.manual_seed(0)
if sys.argv[1] == "transformer":
    layers = (nn.TransformerEncoderLayer(384, 6, 1536, 0.0, batch_first=True) for _ in range(6))
    net = nn.Sequential(nn.Embedding(512, 384), *layers, nn.Linear(384, 512))
    data, size = torch.randint(512, (8192, 64)), 2
else:
    layers = (each for _ in range(10) for each in (nn.Linear(1024, 1024), nn.LayerNorm(1024), nn.ReLU()))
    net, data, size = nn.Sequential(*layers), torch.randn(32768, 1024), 32
model, optimizer = nn.parallel.DistributedDataParallel(net), torch.optim.AdamW(net.parameters(), lr=1e-4)
batches = iter(DataLoader(data, size, sampler=DistributedSampler(data)))
class Stopwatch:
    '''In place of the lock that all work of the checks is done under.'''
    total = depth = 0
    def __enter__(self):
        self.total, self.depth = self.total - time.thread_time() * (not self.depth), self.depth + 1
    def __exit__(self, *_):
        self.total, self.depth = self.total + time.thread_time() * (self.depth == 1), self.depth - 1
checks._hooks._lock = inside = Stopwatch()
def step():
    wall, cpu, own = time.perf_counter(), time.process_time(), inside.total
    model(next(batches)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    return time.perf_counter() - wall, time.process_time() - cpu, inside.total - own
def pair(number):
    '''Two steps, of which the checked one has that number. They take turns to be first.'''
    times = {}
    for is_on in next(orders):
        [tracked] = checks._steps._tracked.values()
        tracked.steps = number - 1
        checks.start() if is_on else checks.stop()
        checks._expect_step()
        times[is_on] = step()
    return times[False], times[True]
orders = itertools.cycle([(False, True), (True, False)])
for _ in range(5):
    step()
usual = [pair(number) for number in range(STEADY_FROM, 1000) if not is_sampled(number) and number < STEADY_FROM + PAIRS]
sampled = [pair(1000 + 100 * index) for index in range(SAMPLED_PAIRS)]
if dist.get_rank() == 0:
    print(f"{sys.argv[1]}: {sum(each.numel() for each in net.parameters()) / 1e6:.1f} million parameters")
    for index, name in enumerate(("Wall", "CPU")):
        base = statistics.median(off[index] for off, _ in usual)
        added, dense = ([(on[index] - off[index]) / base for off, on in pairs] for pairs in (usual, sampled))
        low, _, high = statistics.quantiles(added)
        error = 0.93 * (high - low) / len(added) ** 0.5  # Of a median.
        steady = 0.99 * statistics.median(added) + 0.01 * statistics.median(dense)
        print(f"  {name} time: {1000 * base:.0f} ms a step, {steady:+.1%} +- {error:.1%} with the checks", end="")
        print(f" ({statistics.median(dense):+.0%} in a sampled step)", flush=True)
    own, dense = (statistics.mean(on[2] for _, on in pairs) / base for pairs in (usual, sampled))
    print(f"  CPU time inside the checks: {0.99 * own + 0.01 * dense:.1%} of a step ({dense:.0%} of a sampled one)")
dist.destroy_process_group()
"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "train.py")).write_text(TRAINING)
        for model in sys.argv[1:] or ["transformer", "perceptron"]:
            subprocess.run([*RUN, "--verify", "--", *TORCHRUN, str(script), model], check=True)
