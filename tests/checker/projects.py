"""Small projects on disk, and the scripts that the checker's and the command line's tests share."""

import json

# One error, on line 6, with a safe fix.
BAD = """\
import os
import torch
from torch.nn.parallel import DistributedDataParallel as DDP
torch.distributed.init_process_group()
local_rank = int(os.environ["LOCAL_RANK"])
model = DDP(torch.nn.Linear(1, 1), device_ids=local_rank)
"""
GOOD = BAD.replace("device_ids=local_rank", "device_ids=[local_rank]")
RULE = "device-ids-not-list"

# Correct alone. Given a wrapped model by `calling`, it has a `wrapped-attribute` on line 2.
EXPORT = "def export(model):\n    return model.config\n"


def calling(imports, call="export(model)"):
    return f"{GOOD}{imports}\n{call}\n"


def notebook(*cells):
    """A cell that starts with `# ` is Markdown."""
    cells = [
        {"cell_type": "markdown" if cell.startswith("# ") else "code", "source": cell.splitlines(keepends=True)}
        for cell in cells
    ]
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}, indent=1) + "\n"


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder
