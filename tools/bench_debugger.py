"""Measures the debugger: a group step, the memory that it adds to a rank, and training speed beside plain debugpy.

Usage: python -m tools.bench_debugger [steps] [memory] [training] [checks] [workers]
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.dap.client import SCRIPTS, Client
from tools.pythons import at_hand

STEPS = 40
ROUNDS = 5
LOOP = """\
import os
total = 0
while True:
    total += 1  # @stop
    total *= 1
"""
# A shared machine's speed drifts by a third from run to run. So each step is timed against a matrix product that
# follows it, which no debugger slows down.
TRAINING = """\
import time, torch
torch.set_num_threads(1)
model = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(8)))
optimizer = torch.optim.AdamW(model.parameters())
square = torch.ones(256, 256)
def step():
    start = time.process_time()
    model(torch.ones(32, 64)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    middle = time.process_time()
    square @ square
    return middle - start, time.process_time() - middle
def never_called():
    pass  # @stop
steps, products = zip(*[step() for _ in range(700)][100:])
print("cost", sum(steps) / sum(products))
"""
# Each item is timed in its worker, and each step in the rank. The breakpoint is in the loop, or elsewhere.
LOADING = """\
import time, torch
torch.set_num_threads(1)
square = torch.ones(256, 256)
def timed(work, *args):
    start = time.process_time()
    work(*args)
    middle = time.process_time()
    square @ square
    return middle - start, time.process_time() - middle
def token(word):
    return sum(map(ord, word)) % 1000
def tokenize(index):
    return torch.tensor([token(word) for word in f"row {index} of the data set ".split() * 400])
class Rows(list):
    def __getitem__(self, index):
        return timed(tokenize, index)
def never_called():
    pass  # @elsewhere
def step(model, optimizer):
    model(torch.ones(32, 64)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
def main():
    model = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(8)))
    optimizer = torch.optim.AdamW(model.parameters())
    items, steps = [], []
    for batch in torch.utils.data.DataLoader(Rows(range(1600)), batch_size=4, num_workers=2, collate_fn=list):
        items += batch
        steps.append(timed(step, model, optimizer))
        if not batch:
            pass  # @loop
    work, products = zip(*items[200:], *steps[50:])
    print("cost", sum(work) / sum(products), "items", sum(each[0] for each in items) / sum(each[1] for each in items))
main()
"""


@contextmanager
def session(script: Path, ranks: int, python: str, mark: str = "stop", **options: object) -> Iterator[Client]:
    client = Client()
    try:
        program, arguments = str(SCRIPTS / "start.py"), [str(ranks), str(script)]
        options |= {"launcher": "python", "python": python, "hangAfter": 10}
        client.launch(script, [mark], program=program, args=arguments, **options)
        yield client
    finally:
        client.close()


def step_milliseconds(script: Path, ranks: int, python: str) -> list[float]:
    """From the request until every rank is shown as stopped."""
    with session(script, ranks, python) as client:
        client.next_stop(ranks)
        times = []
        for _ in range(STEPS):
            start = time.perf_counter()
            client.step(0, ranks=ranks)
            times.append(1000 * (time.perf_counter() - start))
        return sorted(times)


def added_megabytes(script: Path, python: str) -> float:
    """Resident, after a stop and a look at the variables."""
    with session(script, 1, python) as client:
        client.next_stop(1)
        client.locals(0)
        debugged = psutil.Process(int(client.watch("os.getpid()", 0))).memory_info().rss
    with psutil.Popen(
        [python, "-c", "print(flush=True); input()"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as bare:
        bare.stdout.readline()
        added = debugged - bare.memory_info().rss
        bare.communicate(b"\n")
    return added / 1e6


def figure_in(output: str, name: str = "cost") -> float:
    return float(output.partition(f"{name} ")[2].split()[0])


def output_under_rankwise(script: Path, mark: str = "stop", **options: object) -> str:
    with session(script, 1, sys.executable, mark, **options) as client:
        client.finish()
        return str(client.output)


def output_under_debugpy(script: Path, mark: str = "stop") -> str:
    """It does not attach to the workers, which would cost more. Forked ones inherit its tracing all the same."""
    client = Client([sys.executable, "-m", "debugpy.adapter"])
    try:
        client.script = script
        client.request("initialize", adapterID="debugpy", linesStartAt1=True, pathFormat="path")
        # debugpy answers `launch` only after `configurationDone`.
        client.send("launch", program=str(script), console="internalConsole", subProcess=False)
        client.wait(lambda: client.events("initialized"), "initialized")
        client.break_at(mark)
        client.request("setExceptionBreakpoints", filters=["uncaught"])
        client.request("configurationDone")
        client.finish()
        return str(client.output)
    finally:
        client.close()


def ratios(ours: list[str], theirs: list[str], name: str = "cost") -> str:
    each = sorted(figure_in(one, name) / figure_in(other, name) for one, other in zip(ours, theirs, strict=True))
    return f"median {statistics.median(each):.2f}, from {each[0]:.2f} to {each[-1]:.2f}, in {len(each)} pairs of runs"


def measure_checks(script: Path) -> None:
    settings = ({"verify": False}, {"verify": True}, {"filters": ["non-finite"]})
    runs = [[output_under_rankwise(script, **options) for options in settings] for _ in range(ROUNDS)]
    off, usual, ticked = map(list, zip(*runs, strict=True))
    print(f"CPU time of a training step with the checks over without: {ratios(usual, off)}")
    print(f"With a breakpoint on training, over without the checks: {ratios(ticked, off)}")


def measure_workers(script: Path) -> None:
    script.write_text(LOADING)
    for mark in ("loop", "elsewhere"):
        ours, plain, bare = [], [], []
        for _ in range(ROUNDS):
            ours.append(output_under_rankwise(script, mark))
            plain.append(output_under_debugpy(script, mark))
            bare.append(subprocess.check_output([sys.executable, script], text=True))
        print(f"Breakpoint {mark}, CPU time of training with workers over plain debugpy: {ratios(ours, plain)}")
        print(f"Breakpoint {mark}, CPU time in the workers over no debugger: {ratios(ours, bare, 'items')}")


def main(parts: list[str]) -> None:
    pythons = {version: path for version, path in at_hand().items() if version in ("3.11", "3.12")}
    with tempfile.TemporaryDirectory() as folder:
        loop, training = Path(folder, "loop.py"), Path(folder, "training.py")
        loop.write_text(LOOP)
        training.write_text(TRAINING)
        for version, python in pythons.items():
            for ranks in (8, 32) if "steps" in parts else ():
                times = step_milliseconds(loop, ranks, python)
                figures = f"median {statistics.median(times):.0f} ms, slowest of {STEPS} {times[-1]:.0f} ms"
                print(f"Python {version}, a step on {ranks} ranks: {figures}")
            if "memory" in parts:
                print(f"Python {version}, added to a rank: {added_megabytes(loop, python):.1f} MB")
        if "training" in parts:
            pairs = [(output_under_rankwise(training), output_under_debugpy(training)) for _ in range(ROUNDS)]
            ours, plain = map(list, zip(*pairs, strict=True))
            print(f"CPU time of a training step over that under plain debugpy: {ratios(ours, plain)}")
        if "checks" in parts:
            measure_checks(training)
        if "workers" in parts:
            measure_workers(Path(folder, "loading.py"))


if __name__ == "__main__":
    main(sys.argv[1:] or ["steps", "memory", "training", "checks", "workers"])
