"""Measures the language server on a 2,000-line training script, beside pyflakes on the same text.

Usage: python -m tools.bench_server [SCRIPT]. A script of your own needs a finding that has a fix.
"""

import argparse
import asyncio
import io
import statistics
import tempfile
import time
from pathlib import Path

import psutil
from pyflakes.api import check
from pyflakes.reporter import Reporter

from tests.lsp.client import editor_on, offset_of

ROUNDS = 20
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
    main = f"\n\ndef main(args, dataset):\n    accelerator = Accelerator()\n{calls}    print(model.config)\n"
    return HEAD + "".join(STAGE.format(n=n) for n in stages) + main


def pyflakes_seconds(text: str) -> float:
    start = time.process_time()
    check(text, "train.py", Reporter(io.StringIO(), io.StringIO()))
    return time.process_time() - start


async def measure(folder: Path, text: str) -> None:
    (folder / "train.py").write_text(text, encoding="utf-8")
    async with editor_on(folder) as editor:
        server = psutil.Process(editor.pid)
        uri = editor.open("train.py")
        first, *_ = await editor.diagnostics(uri)
        checks, fixes, flakes = [], [], []
        for step in range(ROUNDS + 1):
            before = sum(server.cpu_times()[:2])
            editor.splice(uri, len(editor.texts[uri]), len(editor.texts[uri]), f"step_{step} = {step}\n")
            await editor.diagnostics(uri)
            checks.append(sum(server.cpu_times()[:2]) - before)
            start = time.perf_counter()
            *offered, _ = await editor.actions(uri, text[offset_of(text, first.range.start) :])
            fixes.append(time.perf_counter() - start)
            assert offered, "The script has no finding with a fix."
            flakes.append(pyflakes_seconds(editor.texts[uri]))
    # The first round's CPU time holds the loading of libcst. The clock ticks too coarsely for a median.
    ours, theirs = statistics.mean(checks[1:]), statistics.mean(flakes[1:])
    print(f"{text.count(chr(10))} lines, {ROUNDS} edits")
    print(f"re-check, CPU time: {ours * 1000:.0f} ms; pyflakes {theirs * 1000:.0f} ms; ratio {ours / theirs:.2f}")
    print(f"quick fix, wall time: median {statistics.median(fixes) * 1000:.0f} ms, worst {max(fixes) * 1000:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("script", nargs="?", type=Path)
    script = parser.parse_args().script
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(Path(folder), script.read_text(encoding="utf-8") if script else training_script()))


if __name__ == "__main__":
    main()
