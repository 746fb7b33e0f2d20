"""Measures the language server beside pyflakes: on a long training script, and on helpers with many importers.

Usage: python -m tools.bench_server [FILE ...]. Each file gets a function with a finding added to its unsaved text.
"""

import argparse
import asyncio
import io
import os
import statistics
import tempfile
import time
from pathlib import Path

import psutil
from pyflakes.api import check
from pyflakes.reporter import Reporter

from rankwise.checker.checker import Checker
from rankwise.checker.files import Files
from rankwise.checker.roots import Roots
from tests.lsp.client import Editor, editor_on
from tools.speed.packages import unpacked

HELPERS = ["yolov5/yolov5/utils/general.py", "torchtune/torchtune/training/_distributed.py"]
PAUSE_SECONDS = 0.4
FAULT = """

def width_of(network):
    from accelerate import Accelerator

    accelerator = Accelerator()
    wrapped_network = accelerator.prepare(network)
    return wrapped_network.config.hidden_size


if __name__ == "__main__":
    width_of(unknown_network)
"""
ROUNDS = 40
HEAD = """\
import math
import os

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, get_scheduler
"""
STAGE = """

def evaluate_{n}(accelerator, model, loader):
    model.eval()
    losses = []
    for batch in loader:
        with torch.no_grad():
            outputs = model(**batch)
        losses.append(accelerator.gather_for_metrics(outputs.loss.repeat(loader.batch_size)))
    try:
        return math.exp(torch.mean(torch.cat(losses)))
    except OverflowError:
        return float("inf")


def train_{n}(accelerator, args, dataset):
    model = AutoModelForCausalLM.from_pretrained(args.model, trust_remote_code=args.trust)
    decayed = [p for name, p in model.named_parameters() if "bias" not in name]
    optimizer = torch.optim.AdamW([{{"params": decayed, "weight_decay": args.decay}}], lr=args.lr)
    loader = DataLoader(dataset["train"], shuffle=True, batch_size=args.batch_size)
    held_out = DataLoader(dataset["validation"], batch_size=args.batch_size)
    scheduler = get_scheduler("linear", optimizer, args.warmup, args.steps)
    model, optimizer, loader, held_out, scheduler = accelerator.prepare(model, optimizer, loader, held_out, scheduler)
    for epoch in range(args.epochs):
        model.train()
        for step, batch in enumerate(loader):
            with accelerator.accumulate(model):
                loss = model(**batch).loss
                accelerator.backward(loss)
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), args.max_norm)
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
            if step % args.log_every == 0 and accelerator.is_main_process:
                print(f"stage {n}, epoch {{epoch}}, step {{step}}: {{loss.item():.3f}}")
        accelerator.log({{"perplexity": evaluate_{n}(accelerator, model, held_out)}}, step=epoch)
    accelerator.wait_for_everyone()
    if accelerator.is_main_process:
        accelerator.unwrap_model(model).save_pretrained(os.path.join(args.output, "stage-{n}"))
    return model
"""


def training_script() -> str:
    """Every function is called, which is the most work for the analysis."""
    stages = range(2000 // (STAGE.count("\n") + 1) + 1)
    calls = "".join(f"    model = train_{n}(accelerator, args, dataset)\n" for n in stages)
    main = f"\n\ndef main(args, dataset):\n    accelerator = Accelerator()\n{calls}"
    return HEAD + "".join(STAGE.format(n=n) for n in stages) + main


def pyflakes_seconds(text: str) -> float:
    start = time.process_time()
    check(text, "train.py", Reporter(io.StringIO(), io.StringIO()))
    return time.process_time() - start


async def idle(editor: Editor) -> None:
    """Waits until neither of the server's processes is working."""
    server = psutil.Process(editor.pid)
    before = None
    while (now := [process.cpu_times()[:2] for process in (server, *server.children())]) != before:
        before = now
        await asyncio.sleep(0.5)


async def measure(path: Path) -> None:
    """The edits do not wait for the background, which so is at work on the importers when each one comes."""
    root = Roots(Files(), []).project(path.parent)
    importers = len(Checker().store.layout.entries(path)) - 1
    async with editor_on(root) as editor:
        server = psutil.Process(editor.pid)
        uri = editor.open(str(path))
        await editor.diagnostics(uri)
        await idle(editor)
        start = time.perf_counter()
        editor.splice(uri, len(editor.texts[uri]), len(editor.texts[uri]), "\n")
        await editor.actions(uri, "import", only=["source.fixAll"])
        saving = time.perf_counter() - start
        editor.splice(uri, len(editor.texts[uri]), len(editor.texts[uri]), FAULT)
        waits, checks, fixes, flakes = [], [], [], []
        for step in range(ROUNDS):
            await asyncio.sleep(PAUSE_SECONDS)
            start, before = time.perf_counter(), sum(server.cpu_times()[:2])
            editor.splice(uri, len(editor.texts[uri]), len(editor.texts[uri]), f"step_{step} = {step}\n")
            await editor.diagnostics(uri)
            waits.append(time.perf_counter() - start)
            checks.append(sum(server.cpu_times()[:2]) - before)
            start = time.perf_counter()
            *offered, _ = await editor.actions(uri, "wrapped_network.config")
            fixes.append(time.perf_counter() - start)
            assert offered, "The added finding has no fix."
            flakes.append(pyflakes_seconds(editor.texts[uri]))
        await idle(editor)
    # The CPU clock ticks too coarsely for a median.
    wait, cpu, theirs = statistics.median(waits), statistics.mean(checks), statistics.median(flakes)
    cells = [path.name, f"{editor.texts[uri].count(chr(10)):,}", str(importers), f"{theirs * 1000:.0f} ms"]
    cells += [f"{each * 1000:.0f} ms ({each / theirs:.1f} times)" for each in (wait, cpu)]
    cells += [f"{each * 1000:.0f} ms" for each in (statistics.quantiles(fixes, n=20, method="inclusive")[-1], saving)]
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE")
    parser.add_argument("--folder", type=Path, default=Path("build/speed"), help="where downloads are kept")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "train.py")
        script.write_text(training_script(), encoding="utf-8")
        files = arguments.files or [script, *(unpacked(arguments.folder) / helper for helper in HELPERS)]
        os.environ["XDG_CACHE_HOME"] = os.path.join(folder, ".cache")
        print("| file | lines | importers | pyflakes | diagnostics | their CPU time | quick fix | edit and save |")
        print("|---" * 8 + "|")
        for path in files:
            asyncio.run(measure(path.resolve()))


if __name__ == "__main__":
    main()
