"""Where a run keeps its files."""

from pathlib import Path

import torch


def run_folder(root, name):
    folder = Path(root) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def restore(folder, model, optimizer):
    if folder is None or not (folder / "last.pt").exists():
        return 0
    state = torch.load(folder / "last.pt", map_location="cpu")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    return state["step"]
