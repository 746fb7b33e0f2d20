"""Warnings, hints and quick fixes, as a user of the built VSIX meets them."""

import json

import pytest
from playwright.sync_api import expect

HEAD = """\
import torch
from accelerate import Accelerator
from transformers import AutoModelForSeq2SeqLM

accelerator = Accelerator()
model = AutoModelForSeq2SeqLM.from_pretrained("t5-small")
optimizer = torch.optim.AdamW(model.parameters())
model, optimizer = accelerator.prepare(model, optimizer)

"""
UNWRAP = HEAD + 'if accelerator.is_main_process:\n    model.push_to_hub("me/summarizer")\n'
GUARD = HEAD + 'torch.save({"epoch": 3}, "progress.pt")  # for resuming\n'
COLLATOR = """\
import torch.multiprocessing as mp
from torch.utils.data import DataLoader
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, DataCollatorForSeq2Seq

mp.set_start_method("spawn")
tokenizer = AutoTokenizer.from_pretrained("t5-small")
model = AutoModelForSeq2SeqLM.from_pretrained("t5-small")
model.gradient_checkpointing_enable()
collator = DataCollatorForSeq2Seq(tokenizer, model=model)
loader = DataLoader(["a", "b"], collate_fn=collator, num_workers=2)
for batch in loader:
    model(**batch)
"""
CELLS = [("markdown", "# Summarizer"), ("code", f"%pip install accelerate\n{HEAD.strip()}"), ("code", "model.config")]


@pytest.fixture(scope="module")
def workbench(start_workbench, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fixing") / "summarizer"
    folder.mkdir()
    for name, text in {"upload.py": UNWRAP, "progress.py": GUARD, "collate.py": COLLATOR, "hints.py": UNWRAP}.items():
        (folder / name).write_text(text)
    cells = [
        {"cell_type": kind, "metadata": {}, "source": text}
        | ({"outputs": [], "execution_count": None} if kind == "code" else {})
        for kind, text in CELLS
    ]
    metadata = {"language_info": {"name": "python"}}
    for name in ("train.ipynb", "whole.ipynb"):
        (folder / name).write_text(
            json.dumps({"nbformat": 4, "nbformat_minor": 2, "metadata": metadata, "cells": cells})
        )
    with start_workbench(folder) as workbench:
        yield workbench


def test_unwrap_from_the_light_bulb(workbench):
    workbench.open("upload.py")
    expect(workbench.status).to_be_visible()
    expect(workbench.squiggles()).to_have_count(1)
    workbench.go_to("upload.py", "push_to_hub")
    hover = workbench.hover()
    expect(hover).to_contain_text("rankwise(wrapped-attribute)")
    expect(hover).to_contain_text("Fix:")
    workbench.screenshots("hover")
    workbench.page.keyboard.press("Escape")
    workbench.go_to("upload.py", "model.push_to_hub")
    action = workbench.light_bulb("unwrap_model")
    workbench.screenshots("quick-fix")
    workbench.choose(action)
    assert workbench.saved("upload.py") == UNWRAP.replace("model.push", "accelerator.unwrap_model(model).push")


def test_guard_from_the_light_bulb(workbench):
    workbench.open("progress.py")
    expect(workbench.squiggles()).to_have_count(1)
    workbench.go_to("progress.py", "torch.save")
    workbench.choose(workbench.light_bulb("is_main_process"))
    guarded = GUARD.replace("torch.save", "if accelerator.is_main_process:\n    torch.save")
    assert workbench.saved("progress.py") == guarded


def test_replace_the_collator_from_the_light_bulb(workbench):
    workbench.open("collate.py")
    expect(workbench.squiggles()).to_have_count(1)
    workbench.go_to("collate.py", "model=model")
    workbench.choose(workbench.light_bulb("model"))
    assert workbench.saved("collate.py") == COLLATOR.replace(", model=model", "")


def test_a_branch_says_who_runs_it_also_after_a_restart(workbench):
    workbench.open("hints.py")
    hint = workbench.page.locator(".view-line:visible", has_text="is_main_process")
    expect(hint).to_contain_text("rank 0 only")
    workbench.run("Rankwise: Restart Server")
    workbench.run("Rankwise: Show Output")
    expect(workbench.page.locator(".panel .view-line", has_text="Using Python")).to_have_count(2)
    workbench.run("View: Toggle Panel Visibility")
    expect(workbench.status).to_be_visible()
    expect(hint).to_contain_text("rank 0 only")
    workbench.run("Rankwise: Apply All Safe Fixes")
    assert "unwrap_model(model)" in workbench.saved("hints.py")


def test_a_fix_lands_in_its_notebook_cell(workbench):
    workbench.open("train.ipynb")
    expect(workbench.squiggles()).to_have_count(1)
    workbench.page.locator(".notebookOverlay .view-line", has_text="model.config").click(position={"x": 20, "y": 8})
    action = workbench.light_bulb("unwrap_model")
    workbench.screenshots("notebook")
    workbench.choose(action)
    sources = ["".join(cell["source"]) for cell in json.loads(workbench.saved("train.ipynb"))["cells"]]
    assert sources == [CELLS[0][1], CELLS[1][1], "accelerator.unwrap_model(model).config"]


def test_all_safe_fixes_are_applied_to_a_notebook_with_no_cell_being_edited(workbench):
    workbench.open("whole.ipynb")
    expect(workbench.squiggles()).to_have_count(1)
    workbench.run("Rankwise: Apply All Safe Fixes")
    assert "accelerator.unwrap_model(model).config" in workbench.saved("whole.ipynb")
