"""Where a run keeps its files."""

from pathlib import Path

import torch
import torch.distributed as dist


def run_folder(root, name):
    if dist.get_rank() != 0:
        return None
    folder = Path(root) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def restore(folder, model, optimizer):
    if folder is None or not (folder / "last.pt").exists():
        return 0
    state = torch.load(folder / "last.pt", map_location="cpu")
    model.load_state_dict(state["model"])  # expect: rank-only-state
    optimizer.load_state_dict(state["optimizer"])
    return state["step"]
