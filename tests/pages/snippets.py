"""The snippets as the scripts that a user gets by accepting every default."""

import json
import re
import textwrap
from pathlib import Path

_FILE = Path(__file__).parents[2] / "snippets" / "python.json"
SNIPPETS = {snippet["prefix"]: snippet for snippet in json.loads(_FILE.read_text(encoding="utf-8")).values()}

_TAB_STOP = re.compile(r"\$\{(\d+):([^}]*)\}|\$(\d+)")

# What a snippet that is no whole script expects around it.
_SET_UP = """\
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader
from transformers import GPT2Config, GPT2ForSequenceClassification

accelerator = Accelerator(dataloader_config=DataLoaderConfiguration(use_seedable_sampler=True))
torch.manual_seed(0)
epochs = 2
rows = [{"input_ids": torch.tensor([token, token]), "labels": token % 2} for token in range(1, 22)]
model = GPT2ForSequenceClassification(GPT2Config(vocab_size=32, n_embd=8, n_layer=1, n_head=2, pad_token_id=0))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.05)
model, optimizer, loader, eval_loader = accelerator.prepare(
    model, optimizer, DataLoader(rows, batch_size=4, shuffle=True), DataLoader(rows, batch_size=4)
)
"""
_IN_A_STEP = """\
for step in range(500):
    loss = model(**next(iter(loader))).loss
    accelerator.backward(loss)
    optimizer.step()
    optimizer.zero_grad()
"""


def expand(prefix):
    body = "\n".join(SNIPPETS[prefix]["body"]).replace("\t", "    ")
    defaults = {"0": ""} | {number: default for number, default, _ in _TAB_STOP.findall(body) if number}
    return _TAB_STOP.sub(lambda stop: defaults[stop[1] or stop[3]], body) + "\n"


def script(prefix):
    text = expand(prefix)
    if SNIPPETS[prefix].get("isFileTemplate"):
        return text
    if re.search(r"\bbreak\b", text):
        text = _IN_A_STEP + textwrap.indent(text, "    ")
    return _SET_UP + text + "accelerator.end_training()\n"
